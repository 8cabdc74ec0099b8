"""A payload is each stream behind its size, and then the escaped bytes as a Zstandard frame.

Where there are streams of alignments and tags, a zero byte comes before them, which starts no frame.
With `loose_lines`, the frame first has the lines' endings, behind their size.
"""

from collections.abc import Sequence

import zstandard

from streamd.sdk import DamagedError, pack_varint, unpack_varint
from streamd_dna.kernels import COMMON_STREAMS, Stream
from streamd_dna.sniffing import BAM_MAGIC

_LONGEST_VARINT = 10
_MORE_STREAMS = b"\0"
_HEADER_LEVEL = 12


def join(streams: Sequence[bytes], escaped: bytes, endings: bytes | None) -> bytes:
    if endings is not None:
        escaped = pack_varint(len(endings)) + endings + escaped
    parts = [part for stream in streams for part in (pack_varint(len(stream)), stream)]
    if len(streams) > len(COMMON_STREAMS):
        parts.insert(2 * len(COMMON_STREAMS), _MORE_STREAMS)
    level = _HEADER_LEVEL if escaped.startswith(BAM_MAGIC) else 3
    return b"".join([*parts, zstandard.compress(escaped, level) if escaped else b""])


def split(payload: bytes) -> tuple[list[memoryview], memoryview]:
    rest, streams = memoryview(payload), []
    for stream in Stream:
        if stream == len(COMMON_STREAMS):
            if rest[:1] != _MORE_STREAMS:
                break
            rest = rest[1:]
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
    more = list(zip(Stream, streams, strict=False))[len(COMMON_STREAMS) :]
    return {
        "names": len(streams[Stream.NAMES]),
        **sequence,
        **{stream.name.lower(): len(data) for stream, data in more if data},
        "layout": len(streams[Stream.LAYOUT]),
        "escaped": len(escaped),
    }
