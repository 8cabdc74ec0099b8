"""Makes a primed model from samples."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from streamd.codecs.primed import Model
from streamd.sdk import Codec, Lesson, Options

DEFAULT_SIZE = 256 << 10

# It has many divisors, so that a piece of raw samples starts with the first channel.
_PIECE_SIZE = 20_160


def excerpts(codec: Codec[Any], samples: Iterable[bytes], size: int = DEFAULT_SIZE) -> list[bytes]:
    """About `size` bytes of whole records, evenly spread over the samples, from the first on."""
    piece_size = _PIECE_SIZE if size >= 8 * _PIECE_SIZE else min(size, _PIECE_SIZE // 8)
    pieces = [piece for sample in samples for piece in _pieces(codec, sample, piece_size)]
    total = sum(map(len, pieces))
    chosen, taken = [], 0
    for piece, passed in zip(pieces, itertools.accumulate(map(len, pieces), initial=0), strict=False):
        if taken * total <= passed * size:
            chosen.append(piece)
            taken += len(piece)
    return chosen


def train(
    codec: Codec[Any], options: Options, chunks: Sequence[bytes], reference: bytes | None = None
) -> Model:
    encoder = codec.encoder(options)
    lessons = [Lesson(chunk, encoder.encode(chunk).payload) for chunk in chunks]
    return Model(codec.name, codec.version, msgspec.structs.asdict(options), lessons, reference)


def _pieces(codec: Codec[Any], sample: bytes, size: int) -> Iterator[bytes]:
    at = 0
    while at < len(sample):
        window = sample[at : at + 16 * size]
        end = codec.boundary(window, size) or codec.boundary(window, len(window)) or size
        yield (piece := window if len(window) <= size else window[:end])
        at += len(piece)
