"""Reads the headers of WAV and NPY files, which say where the samples are and of what type."""

import math
import re
import struct
from typing import NamedTuple

from streamd_sensor.options import MAX_CHANNELS, sample_type

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_NO_END = 1 << 62
_UNKNOWN_SIZES = (0, 0x7FFF_F000, 0x7FFF_FFFF, 0x8000_0000, 0xFFFF_FFFF)


class Samples(NamedTuple):
    dtype: str
    channels: int
    start: int
    end: int
    runs: int = 1
    """How many signals lie one after the other."""


def is_container(head: bytes) -> bool:
    return re.match(rb"(?s)\x93NUMPY|(RIFF|RIFX|RF64)....WAVE", head) is not None


def samples_in(head: bytes) -> Samples | None:
    if not is_container(head):
        return None
    try:
        samples = _npy(head) if head.startswith(b"\x93NUMPY") else _wav(head)
        if samples is None or not 0 < samples.channels <= MAX_CHANNELS:
            return None
        return samples._replace(dtype=str(sample_type(samples.dtype)), end=min(samples.end, _NO_END))
    except (struct.error, ValueError):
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
    header = head[:start]
    kind = re.search(rb"'descr': *'([<>|=])([iufc])(\d+)'", header)
    shape = re.search(rb"'shape': *\(([\d, L]*)\)", header)
    if kind is None or shape is None or start > len(head):
        return None
    order, letter, size = kind[1].decode(), kind[2].decode(), int(kind[3])
    sizes = [int(number) for number in re.findall(rb"\d+", shape[1])]
    end, channels = start + size * math.prod(sizes), math.prod(sizes[1:])
    # Rows that are longer than they are many are signals.
    runs, is_wide = 1, channels > max([64, *sizes[:1]])
    if re.search(rb"'fortran_order': *True", header):
        runs, channels = (1, sizes[0]) if is_wide else (channels, 1)
    elif is_wide:
        runs, channels = sizes[0], 1
    if letter == "c":
        letter, size, channels = "f", size // 2, 2 * channels
    return Samples(f"{order}{letter}{size}", channels, start, end, max(runs, 1))
