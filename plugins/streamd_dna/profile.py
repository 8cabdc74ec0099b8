"""Where the information in a sequence is: the bits that each base takes, given all before it."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamd.sdk import StreamdError
from streamd_dna import fasta_files
from streamd_dna.kernels import Model, Stream
from streamd_dna.presets import PRESETS

Bits: TypeAlias = NDArray[np.float32]
File: TypeAlias = str | os.PathLike[str]

_PIECE_SIZE = 4 << 20


def profile(sequence: File, given: Iterable[File] = ()) -> dict[str, Bits]:
    """The bits of each position of each record in a FASTA file, after learning the files `given`.

    A record is named by the first word of its title. Letters other than A, C, G, T and U get NaN.
    """
    known = [codes for file in given for _, codes in _records(Path(file))]
    records = _records(Path(sequence))
    if len(dict(records)) < len(records):
        raise StreamdError(f"{sequence}: two records have the same name, so a position would be ambiguous")
    total = sum(map(len, known)) + sum(len(codes) for _, codes in records)
    # Shorter seeds find more distant relatives, and in a small genome they are still rare by chance.
    options = PRESETS["fasta"]["max"]
    seed = min(max(total.bit_length() // 2 + 2, 8), options.expert_seed)
    model = Model(Stream.BASES, msgspec.structs.replace(options, expert_seed=seed))
    for codes in known:
        _learn(model, codes)
    return {name: _learn(model, codes) for name, codes in records}


def _records(path: Path) -> list[tuple[str, bytes]]:
    records = [(path.stem.replace(" ", "_"), bytearray())]  # bare sequence
    for piece in fasta_files.pieces(path):
        if isinstance(piece, str):
            records.append((piece or "unnamed", bytearray()))
        else:
            records[-1][1].extend(piece)
    return [(name, bytes(codes)) for name, codes in records[1:] or records]


def _learn(model: Model, codes: bytes) -> Bits:
    bits = np.full(len(codes), np.nan, np.float32)
    for start in range(0, len(codes), _PIECE_SIZE):
        piece = np.frombuffer(codes[start : start + _PIECE_SIZE], np.uint8)
        is_base = piece != fasta_files.NOT_A_BASE
        chances = np.frombuffer(model.chances(piece[is_base].tobytes()), np.float32)
        bits[start : start + _PIECE_SIZE][is_base] = -np.log2(chances)
    return bits
