"""All that a plugin may import from streamd."""

import importlib
from typing import TYPE_CHECKING

from streamd.sdk.byte_coders import ByteDecoder, ByteEncoder, is_noise
from streamd.sdk.codec import (
    HEAD_SIZE,
    LEVELS,
    MAX_CHUNK,
    Codec,
    Coded,
    Decoder,
    Encoder,
    Event,
    FieldValue,
    Lesson,
    Level,
    Options,
    StagedDecoder,
    StagedEncoder,
    Subset,
)
from streamd.sdk.errors import DamagedError, InputWarning, StreamdError
from streamd.sdk.hooks import API_VERSION, hookimpl
from streamd.sdk.lookout import LITTLE_ROOM, NO_ROOM, Arrival, Coverage, Finding, Lookout, Subject
from streamd.sdk.message_batch import MessageBatch
from streamd.sdk.native import C_FLAGS, Native, get_include
from streamd.sdk.read_counts import ReadCounts
from streamd.sdk.source import Inlet, Source, SourceOptions
from streamd.sdk.tasks import Tasks
from streamd.sdk.varint import pack_varint, unpack_varint

if TYPE_CHECKING:
    from streamd.sdk.range_coder import Odds, RangeCoder
else:

    def __getattr__(name: str) -> object:
        """The range coder needs numpy, which would double the time that a command takes to start."""
        if name in ("Odds", "RangeCoder"):
            return getattr(importlib.import_module("streamd.sdk.range_coder"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "API_VERSION",
    "C_FLAGS",
    "HEAD_SIZE",
    "LEVELS",
    "LITTLE_ROOM",
    "MAX_CHUNK",
    "NO_ROOM",
    "Arrival",
    "ByteDecoder",
    "ByteEncoder",
    "Codec",
    "Coded",
    "Coverage",
    "DamagedError",
    "Decoder",
    "Encoder",
    "Event",
    "FieldValue",
    "Finding",
    "Inlet",
    "InputWarning",
    "Lesson",
    "Level",
    "Lookout",
    "MessageBatch",
    "Native",
    "Odds",
    "Options",
    "RangeCoder",
    "ReadCounts",
    "Source",
    "SourceOptions",
    "StagedDecoder",
    "StagedEncoder",
    "StreamdError",
    "Subject",
    "Subset",
    "Tasks",
    "get_include",
    "hookimpl",
    "is_noise",
    "pack_varint",
    "unpack_varint",
]
