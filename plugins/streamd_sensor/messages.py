"""A broker's messages. Binary ones are read field by field in csrc/sensor/messages, or else hold samples.

The line feed after a message of samples would shift all that follows, so it is taken out. Such a payload
starts with `_MARK` and the messages' sizes.
"""

import itertools
import re
import struct
import zlib
from collections.abc import Sequence

import zstandard

from streamd.sdk import DamagedError, MessageBatch, pack_varint, unpack_varint
from streamd_sensor.options import SensorOptions

_MARK = b"\x5d\x2a\x4d\x18"
"""That of one of Zstandard's skippable frames, beside the escapes' mark."""
_PLAIN_TEXT = bytes(range(32, 127)) + b"\t\r\n"
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


def are_modelled(options: SensorOptions, version: int) -> bool:
    return version >= 2 and not options.is_lossy


def are_binary(head: bytes) -> bool:
    if not isinstance(head, MessageBatch):
        return False
    return bool(_CONTROL.search(head)) or len(head.decode(errors="ignore").encode()) < len(head) - 3


def ends_for_kernel(chunk: bytes) -> bytes:
    """A `MessageEnd` of csrc/sensor/api.h for each message, unless all are plain text."""
    if not isinstance(chunk, MessageBatch) or not chunk.translate(None, _PLAIN_TEXT):
        return b""
    keys = {topic: zlib.crc32(topic.encode(errors="replace")) for topic in set(chunk.topics)}
    pairs = zip(chunk.ends, map(keys.__getitem__, chunk.topics), strict=True)
    return struct.pack(f"{2 * len(chunk.ends)}I", *itertools.chain.from_iterable(pairs))


def has_mark(payload: bytes) -> bool:
    return payload.startswith(_MARK)


def samples_of(batch: MessageBatch) -> bytes:
    """With what there is of a last message that is cut short."""
    return b"".join(batch.messages()) + bytes(batch)[batch.ends[-1] :]


def with_sizes(payload: bytes, batch: MessageBatch) -> bytes:
    sizes = (end - start for start, end in itertools.pairwise([0, *batch.ends]))
    runs = [number for size, run in itertools.groupby(sizes) for number in (size, sum(1 for _ in run))]
    table = b"".join(map(pack_varint, runs))
    frame = zstandard.compress(table)
    is_packed = len(frame) < len(table)
    table = frame if is_packed else table
    return _MARK + pack_varint(2 * len(table) + is_packed) + table + payload


def split_sizes(payload: bytes, size: int) -> tuple[list[int], bytes]:
    """The messages' sizes with their line feeds, and the payload of their samples."""
    try:
        length, start = unpack_varint(payload, len(_MARK))
        table, sizes, at = payload[start : start + length // 2], list[int](), 0
        if length % 2:
            if not 0 <= zstandard.frame_content_size(table) <= 2 * size:
                raise ValueError("its table is too long")
            table = zstandard.decompress(table)
        while at < len(table):
            each, at = unpack_varint(table, at)
            count, at = unpack_varint(table, at)
            if not each or (size := size - each * count) < 0:
                raise ValueError("its messages do not fit their chunk")
            sizes += [each] * count
    except (ValueError, zstandard.ZstdError) as error:
        raise DamagedError(f"a sensor payload is damaged: {error}") from error
    return sizes, payload[start + length // 2 :]


def with_line_feeds(samples: bytes, sizes: Sequence[int]) -> bytes:
    ends = itertools.accumulate((size - 1 for size in sizes), initial=0)
    return b"\n".join(samples[start:end] for start, end in itertools.pairwise([*ends, len(samples)]))
