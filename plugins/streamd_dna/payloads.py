"""A payload is each stream behind its size, and then the escaped bytes as a Zstandard frame."""

from collections.abc import Sequence

import zstandard

from streamd.sdk import DamagedError, pack_varint, unpack_varint
from streamd_dna.kernels import Stream


def join(streams: Sequence[bytes], escaped: bytes) -> bytes:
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


def unpack_escaped(frame: memoryview, limit: int) -> bytes:
    try:
        if frame and not 0 < zstandard.frame_content_size(frame) <= limit:
            raise DamagedError("a dna payload escapes more bytes than its chunk has")
        return zstandard.decompress(frame) if frame else b""
    except zstandard.ZstdError as error:
        raise DamagedError(f"a dna payload is damaged: {error}") from error


def parts(payload: bytes, size: int) -> tuple[list[memoryview], bytes]:
    streams, escaped = split(payload)
    return streams, unpack_escaped(escaped, size)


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
