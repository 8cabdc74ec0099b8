"""A payload is each stream behind its size, and then the escaped bytes as a Zstandard frame.

With `loose_lines`, the frame first has the lines' endings, behind their size.
"""

from collections.abc import Sequence

import zstandard

from streamd.sdk import DamagedError, pack_varint, unpack_varint
from streamd_dna.kernels import Stream

_LONGEST_VARINT = 10


def join(streams: Sequence[bytes], escaped: bytes, endings: bytes | None) -> bytes:
    if endings is not None:
        escaped = pack_varint(len(endings)) + endings + escaped
    parts = [part for stream in streams for part in (pack_varint(len(stream)), stream)]
    return b"".join([*parts, zstandard.compress(escaped) if escaped else b""])


def split(payload: bytes) -> tuple[list[memoryview], memoryview]:
    rest, streams = memoryview(payload), []
    for _ in Stream:
        size, start = unpack_varint(rest)
        if start + size > len(rest):
            raise DamagedError("a dna payload is cut short")
        streams.append(rest[start : start + size])
        rest = rest[start + size :]
    return streams, rest


def _unpacked(frame: memoryview, limit: int) -> bytes:
    try:
        if frame and not 0 < zstandard.frame_content_size(frame) <= limit:
            raise DamagedError("a dna payload escapes more bytes than its chunk has")
        return zstandard.decompress(frame) if frame else b""
    except zstandard.ZstdError as error:
        raise DamagedError(f"a dna payload is damaged: {error}") from error


def parts(payload: bytes, size: int, has_endings: bool) -> tuple[list[memoryview], bytes, bytes]:
    """The streams, the escaped bytes and the endings."""
    streams, frame = split(payload)
    if not has_endings:
        return streams, _unpacked(frame, size), b""
    both = _unpacked(frame, 3 * size + _LONGEST_VARINT)
    length, start = unpack_varint(both)
    return streams, both[start + length :], both[start : start + length]


def costs(payload: bytes) -> dict[str, int]:
    streams, escaped = split(payload)
    if not streams[Stream.BASES]:  # only protein has none
        sequence = {"residues": len(streams[Stream.QUALITIES])}
    else:
        bases = len(streams[Stream.BASES]) + len(streams[Stream.OVERLAPS])
        sequence = {"bases": bases, "qualities": len(streams[Stream.QUALITIES])}
    return {
        "names": len(streams[Stream.NAMES]),
        **sequence,
        "layout": len(streams[Stream.LAYOUT]),
        "escaped": len(escaped),
    }
