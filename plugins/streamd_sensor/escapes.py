"""A chunk that holds no signal, such as prose or noise, escapes the model and is a zstd frame.

The frame's magic number tells it from the model's payloads, and both coders then start with a new model.
A lossy segment has no escapes.
"""

import zstandard

from streamd.sdk import DamagedError
from streamd_sensor.kernels import Model, Place
from streamd_sensor.options import SensorOptions

PROBE_SIZE = 64 << 10

_SMALLEST = 16 << 10
_MOST_LEARNING = 32 << 10


def is_escape(payload: bytes) -> bool:
    return payload[:4] == zstandard.FRAME_HEADER


def escaped(chunk: bytes, options: SensorOptions) -> bytes:
    return zstandard.compress(chunk, 7 if options.refit else 3)


def unescaped(payload: bytes, size: int) -> bytes:
    try:
        if zstandard.frame_content_size(payload) == size:
            return zstandard.decompress(payload)
    except zstandard.ZstdError as error:
        raise DamagedError(f"a sensor payload is damaged: {error}") from error
    raise DamagedError("a sensor payload is not the size of its chunk")


def wins(payload: bytes, probe: bytes) -> bool:
    """Whether zstd clearly beats a new model's payload."""
    size = len(zstandard.compress(probe, 1))
    return 1.25 * size < len(payload) or len(probe) < len(payload)


def is_repetitive(text: bytes, options: SensorOptions) -> bool:
    """Whether zstd does far better on the second half of a long text, once both have seen the first."""
    if len(text) < PROBE_SIZE // 2 or text.count(b"\n") < 16:
        return False
    model, middle = Model(options), text.rfind(b"\n", 0, len(text) // 2) + 1 or 1
    *_, (payload, _, _) = (model.encode(half, Place()) for half in (text[:middle], text[middle:]))
    return len(payload) > 1.3 * (len(zstandard.compress(text)) - len(zstandard.compress(text[:middle]))) + 200


def better_than(payload: bytes, chunk: bytes, options: SensorOptions) -> bytes | None:
    """The chunk's escape, if that is worth what the model has learned, or the payload looks like one."""
    if is_escape(payload):
        return escaped(chunk, options)
    if len(chunk) < _SMALLEST:
        return None
    size = max(len(chunk) // 32, _SMALLEST)
    probe = chunk[(len(chunk) - size) // 2 : (len(chunk) + size) // 2]
    if len(zstandard.compress(probe, 1)) * len(chunk) > 1.3 * len(payload) * size:
        return None
    frame = escaped(chunk, options)
    learning = min(len(frame) // 4, _MOST_LEARNING) if len(payload) < len(chunk) else 0
    return frame if len(frame) + learning < len(payload) else None
