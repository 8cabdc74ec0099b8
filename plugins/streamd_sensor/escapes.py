"""A chunk that holds no signal, such as prose or noise, escapes the model and is a zstd frame.

The frame's magic number tells it from the model's payloads, and both coders then start with a new model.
"""

import zstandard

from streamd.sdk import DamagedError
from streamd_sensor.options import SensorOptions

PROBE_SIZE = 64 << 10

_SMALLEST = 16 << 10
_MOST_LEARNING = 32 << 10


def are_allowed(options: SensorOptions, version: int) -> bool:
    return version >= 2 or not options.is_lossy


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


def better_than(payload: bytes, chunk: bytes, options: SensorOptions) -> bytes | None:
    """The chunk's escape, if that is worth what the model has learned, or the payload looks like one."""
    if is_escape(payload):
        return escaped(chunk, options)
    if len(chunk) < _SMALLEST:
        return None
    size = max(len(chunk) // 32, _SMALLEST)
    probe = chunk[(len(chunk) - size) // 2 : (len(chunk) + size) // 2]
    # Floats of unknown layout may mix several grids. zstd then learns their values, but not from a probe.
    hope = 2 if options.realign and "f" in options.dtype else 1.3
    if len(zstandard.compress(probe, 1)) * len(chunk) > hope * len(payload) * size:
        return None
    frame = escaped(chunk, options)
    learning = min(len(frame) // 4, _MOST_LEARNING) if len(payload) < len(chunk) else 0
    return frame if len(frame) + learning < len(payload) else None
