"""Where the information in a sequence is: the bits that each base takes, given all before it."""

import codecs
import gzip
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamd.sdk import StreamdError
from streamd_dna import sniffing
from streamd_dna.kernels import Model, Stream
from streamd_dna.options import FASTA_PRESETS

Bits: TypeAlias = NDArray[np.float32]
File: TypeAlias = str | os.PathLike[str]

_PIECE_SIZE = 4 << 20
_NOT_A_BASE = 4
_CODES = bytes({65: 0, 67: 1, 71: 2, 84: 3, 85: 3}.get(letter & ~32, _NOT_A_BASE) for letter in range(256))
_TITLE = re.compile(rb"^>[ \t]*(\S*).*", re.MULTILINE)
_COMMENT = re.compile(rb"^;.*", re.MULTILINE)


def profile(sequence: File, given: Iterable[File] = ()) -> dict[str, Bits]:
    """The bits of each position of each record in a FASTA file, after learning the files `given`.

    A record is named by the first word of its title. Letters other than A, C, G, T and U get NaN.
    """
    known = [codes for file in given for _, codes in _records(Path(file))]
    records = list(_records(Path(sequence)))
    if len(dict(records)) < len(records):
        raise StreamdError(f"{sequence}: two records have the same name, so a position would be ambiguous")
    total = sum(map(len, known)) + sum(len(codes) for _, codes in records)
    # Shorter seeds find more distant relatives, and in a small genome they are still rare by chance.
    options = FASTA_PRESETS["max"]
    seed = min(max(total.bit_length() // 2 + 2, 8), options.expert_seed)
    model = Model(Stream.BASES, msgspec.structs.replace(options, expert_seed=seed))
    for codes in known:
        _learn(model, codes)
    return {name: _learn(model, codes) for name, codes in records}


def _records(path: Path) -> Iterator[tuple[str, bytes]]:
    try:
        text = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise StreamdError(f"{path}: the gzip data is cut short or damaged: {error}") from error
    text = _COMMENT.sub(b"", text.removeprefix(codecs.BOM_UTF8).replace(b"\r", b"\n"))
    if not sniffing.is_nucleotide_fasta(text[:_PIECE_SIZE].translate(None, b" \t")):
        raise StreamdError(f"{path}: not a FASTA file of nucleotides")
    untitled, *parts = _TITLE.split(text)
    if untitled.strip() and not parts:
        parts = [os.fsencode(path.stem.replace(" ", "_")), untitled]
    for name, lines in zip(parts[::2], parts[1::2], strict=True):
        yield name.decode(errors="replace") or "unnamed", lines.translate(_CODES, b" \t\n")


def _learn(model: Model, codes: bytes) -> Bits:
    bits = np.full(len(codes), np.nan, np.float32)
    for start in range(0, len(codes), _PIECE_SIZE):
        piece = np.frombuffer(codes[start : start + _PIECE_SIZE], np.uint8)
        is_base = piece != _NOT_A_BASE
        chances = np.frombuffer(model.chances(piece[is_base].tobytes()), np.float32)
        bits[start : start + _PIECE_SIZE][is_base] = -np.log2(chances)
    return bits
