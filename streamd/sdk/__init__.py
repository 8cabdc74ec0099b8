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
    Subset,
)
from streamd.sdk.errors import DamagedError, InputWarning, StreamdError
from streamd.sdk.hooks import API_VERSION, hookimpl
from streamd.sdk.native import Native
from streamd.sdk.source import Inlet, Source, SourceOptions
from streamd.sdk.tasks import Tasks
from streamd.sdk.varint import pack_varint, unpack_varint

__all__ = [
    "API_VERSION",
    "LEVELS",
    "MAX_CHUNK",
    "Codec",
    "Coded",
    "DamagedError",
    "Decoder",
    "Encoder",
    "Event",
    "Inlet",
    "InputWarning",
    "Lesson",
    "Level",
    "Native",
    "Options",
    "Source",
    "SourceOptions",
    "StagedDecoder",
    "StagedEncoder",
    "StreamdError",
    "Subset",
    "Tasks",
    "hookimpl",
    "pack_varint",
    "unpack_varint",
]
