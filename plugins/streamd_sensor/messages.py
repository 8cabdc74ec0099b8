"""Tells the kernels where a broker's messages end. csrc/sensor/messages reads binary ones field by field."""

import itertools
import struct
import zlib

from streamd.sdk import MessageBatch
from streamd_sensor.options import SensorOptions

_PLAIN_TEXT = bytes(range(32, 127)) + b"\t\r\n"


def are_modelled(options: SensorOptions, version: int) -> bool:
    return version >= 2 and not options.is_lossy


def ends_for_kernel(chunk: bytes) -> bytes:
    """A `MessageEnd` of csrc/sensor/api.h for each message, unless all are plain text."""
    if not isinstance(chunk, MessageBatch) or not chunk.translate(None, _PLAIN_TEXT):
        return b""
    keys = {topic: zlib.crc32(topic.encode(errors="replace")) for topic in set(chunk.topics)}
    pairs = zip(chunk.ends, map(keys.__getitem__, chunk.topics), strict=True)
    return struct.pack(f"{2 * len(chunk.ends)}I", *itertools.chain.from_iterable(pairs))
