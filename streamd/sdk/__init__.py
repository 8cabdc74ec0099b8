"""All that a plugin may import from streamd."""

from streamd.sdk.codec import (
    LEVELS,
    MAX_CHUNK,
    Codec,
    Coded,
    Decoder,
    Encoder,
    Event,
    Lesson,
    Level,
    Options,
    StagedDecoder,
    StagedEncoder,
)
from streamd.sdk.errors import DamagedError, InputWarning, StreamdError
from streamd.sdk.hooks import hookimpl
from streamd.sdk.native import Native
from streamd.sdk.tasks import Tasks
from streamd.sdk.varint import pack_varint, unpack_varint

__all__ = [
    "LEVELS",
    "MAX_CHUNK",
    "Codec",
    "Coded",
    "DamagedError",
    "Decoder",
    "Encoder",
    "Event",
    "InputWarning",
    "Lesson",
    "Level",
    "Native",
    "Options",
    "StagedDecoder",
    "StagedEncoder",
    "StreamdError",
    "Tasks",
    "hookimpl",
    "pack_varint",
    "unpack_varint",
]
