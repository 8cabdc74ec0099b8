"""Zstandard frames and MessagePack from a file that may hold anything. All faults are a `ValueError`."""

from typing import TypeVar

import msgspec
import zstandard

T = TypeVar("T")


def unframed(frame: bytes, most: int) -> bytes:
    """The content of a frame, which must state its size."""
    try:
        if not 0 < zstandard.frame_content_size(frame) <= most:
            raise ValueError(f"its Zstandard frame does not state a size of 1 to {most} bytes")
        return zstandard.decompress(frame)
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from error


def unpacked(data: bytes, kind: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(data, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from error
