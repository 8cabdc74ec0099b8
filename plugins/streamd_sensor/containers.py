"""Reads the headers of WAV and NPY files, which say where the samples are and of what type."""

import ast
import math
import re
import struct
from typing import Any, NamedTuple

from streamd_sensor.options import MAX_CHANNELS, sample_types, spelled

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_NO_END = 1 << 62
_MOST_FIELDS = 4096
_UNKNOWN_SIZES = (0, 0x7FFF_F000, 0x7FFF_FFFF, 0x8000_0000, 0xFFFF_FFFF)


class Samples(NamedTuple):
    dtype: str
    channels: int
    start: int
    end: int
    runs: int = 1
    """How many signals lie one after the other."""
    is_plain: bool = True
    """All are numbers of one type, and none a date or a letter."""


def is_container(head: bytes) -> bool:
    return re.match(rb"(?s)\x93NUMPY|(RIFF|RIFX|RF64)....WAVE", head) is not None


def samples_in(head: bytes) -> Samples | None:
    if not is_container(head):
        return None
    try:
        samples = _npy(head) if head.startswith(b"\x93NUMPY") else _wav(head)
        if samples is None or not 0 < samples.channels <= MAX_CHANNELS:
            return None
        dtype = spelled(sample_types(samples.dtype, samples.channels))
        return samples._replace(dtype=dtype, end=min(samples.end, _NO_END))
    except (struct.error, ValueError, TypeError, SyntaxError, LookupError, RecursionError, MemoryError):
        return None


def _wav(head: bytes) -> Samples | None:
    order, at, dtype, channels, long_size = ">" if head[3:4] == b"X" else "<", 12, "", 0, 0
    (whole_size,) = struct.unpack_from(order + "I", head, 4)
    while True:
        name, size = struct.unpack_from(order + "4sI", head, at)
        at += 8
        if name == b"data":
            # A recorder that writes to a pipe cannot know the size.
            is_empty = not size and whole_size not in _UNKNOWN_SIZES and 8 + whole_size > at
            known = size if is_empty or size not in _UNKNOWN_SIZES else _NO_END
            return Samples(dtype, channels, at, at + (long_size or known))
        if name == b"ds64":
            (long_size,) = struct.unpack_from("<Q", head, at + 8)
        if name == b"fmt ":
            coding, channels, _, _, row_size = struct.unpack_from(order + "HHIIH", head, at)
            if coding == _EXTENSIBLE:
                (coding,) = struct.unpack_from(order + "H", head, at + 24)
            if coding not in (_PCM, _FLOAT) or not channels or row_size % channels:
                return None
            width = row_size // channels
            dtype = f"{order}{'f' if coding == _FLOAT else 'u' if width == 1 else 'i'}{width}"
        at += size + size % 2


def _npy(head: bytes) -> Samples | None:
    length = "<H" if head[6:7] == b"\x01" else "<I"
    start = 8 + struct.calcsize(length) + struct.unpack_from(length, head, 8)[0]
    if start > len(head):
        return None
    # Python 2 put an L after a size.
    text = re.sub(r"(?<=\d)L\b", "", head[8 + struct.calcsize(length) : start].decode("latin-1"))
    header = ast.literal_eval(text.strip())
    descr, sizes = header["descr"], [abs(int(size)) for size in header["shape"]]
    parts = _npy_parts(descr)
    end = start + sum(int(part[2:]) for part in parts) * math.prod(sizes)
    if not isinstance(descr, str):
        return Samples(",".join(parts), len(parts), start, end, is_plain=False)
    if descr[1] not in "iufcMm":
        return None
    channels = math.prod(sizes[1:])
    # Rows that are longer than they are many are signals.
    runs, is_wide = 1, channels > max([64, *sizes[:1]])
    if header["fortran_order"]:
        runs, channels = (1, sizes[0]) if is_wide else (channels, 1)
    elif is_wide:
        runs, channels = sizes[0], 1
    return Samples(parts[0], channels * len(parts), start, end, max(runs, 1), descr[1] not in "Mm")


def _npy_parts(descr: Any, repeats: int = 1) -> list[str]:
    """The types of the numbers that make up so many elements."""
    parts: list[str] = []
    if not isinstance(descr, str):
        for _, field, *shape in descr:
            parts += _npy_parts(field, math.prod(map(int, shape[0])) if shape else 1)
            if len(parts) > _MOST_FIELDS:
                break
    else:
        order, letter, size = descr[0], descr[1], int(descr[2:].partition("[")[0])
        kind, width, count = {
            "c": ("f", size // 2, 2),
            "U": ("u", 4, size),
            **dict.fromkeys("Mm", ("i", 8, 1)),
            **dict.fromkeys("bSV", ("u", 1, size)),
        }.get(letter, (letter, size, 1))
        parts, repeats = [f"{order}{kind}{width}"], repeats * count
    if len(parts) * repeats > _MOST_FIELDS:
        raise ValueError("too many fields")
    return parts * repeats
