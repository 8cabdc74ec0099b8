"""Between numpy and Arrow by their buffers. pyarrow's own ways would import pandas, which is slow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Numbers = NDArray[np.int64]
Mask = NDArray[np.bool_]


def _bits(mask: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))


def from_mask(mask: Mask) -> pa.Array:
    return pa.Array.from_buffers(pa.bool_(), len(mask), [None, _bits(mask)])


def to_mask(flags: pa.Array) -> Mask:
    """A null is false."""
    valid, values = (
        np.unpackbits(np.frombuffer(bits, np.uint8), bitorder="little")[flags.offset :][: len(flags)]
        if bits
        else np.ones(len(flags), np.uint8)
        for bits in flags.buffers()
    )
    return (valid & values).astype(bool)


def from_numbers(numbers: Numbers, kind: pa.DataType | None = None, valid: Mask | None = None) -> pa.Array:
    buffers = [None if valid is None else _bits(valid), pa.py_buffer(np.ascontiguousarray(numbers, np.int64))]
    return pa.Array.from_buffers(kind or pa.int64(), len(numbers), buffers)


def to_numbers(array: pa.Array) -> Numbers:
    """The places of nulls hold anything."""
    return np.frombuffer(array.cast(pa.int64()).buffers()[1] or b"", np.int64)[array.offset :][: len(array)]


def from_bounds(data: bytes, bounds: Any) -> pa.Array:
    """Bytes, of which item i lies between bounds i and i + 1."""
    buffers = [None, pa.py_buffer(np.asarray(bounds, np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(bounds) - 1, buffers)


def from_texts(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode(errors="backslashreplace") for text in texts]
    return from_bounds(b"".join(encoded), np.cumsum([0, *map(len, encoded)])).view(pa.string())


def bounds_of(texts: pa.Array) -> NDArray[np.int32]:
    return np.frombuffer(texts.buffers()[1], np.int32)[texts.offset :][: len(texts) + 1]


def joined(texts: pa.Array) -> pa.Buffer:
    bounds = bounds_of(texts)
    return texts.buffers()[2][int(bounds[0]) : int(bounds[-1])]


def spread(values: pa.Array, places: Numbers, count: int) -> pa.Array:
    """An array of `count` that has the values at those places, and else nulls."""
    sources = np.full(count, -1)
    sources[places] = np.arange(len(places))
    return values.take(from_numbers(sources, valid=sources >= 0))
