"""Coders around a model of bytes, which neither let it expand a chunk nor spend its time on noise.

A payload's size tells its kind, so that a short message pays nothing for it.

Shorter than the chunk, it is the model's code. As long, it is the chunk itself, which the model has learned
but could not shrink. One byte longer, it is a chunk of noise that the model never saw, and a zero.
"""

from typing import Protocol

import zstandard

from streamd.sdk.codec import Coded, Decoder, Encoder
from streamd.sdk.errors import DamagedError

_LEAST_NOISE = 2048  # below this, Zstandard can fail on text too


class ByteModel(Protocol):
    """It learns the same from a chunk, whether it encodes or decodes it."""

    def encode(self, chunk: bytes, /) -> bytes: ...

    def decode(self, payload: bytes, size: int, /) -> bytes: ...


def is_noise(chunk: bytes) -> bool:
    parts = (chunk[:_LEAST_NOISE], chunk)  # the start is enough to tell most text
    return len(chunk) >= _LEAST_NOISE and all(
        len(zstandard.compress(part, 3)) > 0.99 * len(part) for part in parts
    )


class ByteEncoder(Encoder):
    def __init__(self, model: ByteModel) -> None:
        self._model = model

    def encode(self, chunk: bytes) -> Coded:
        if is_noise(chunk):
            return Coded(chunk + b"\0")
        payload = self._model.encode(chunk)
        return Coded(payload if len(payload) < len(chunk) else chunk)


class ByteDecoder(Decoder):
    def __init__(self, model: ByteModel) -> None:
        self._model = model

    def decode(self, payload: bytes, size: int) -> bytes:
        if len(payload) < size:
            return self._model.decode(payload, size)
        if len(payload) == size:
            self._model.encode(payload)
        elif payload[size:] != b"\0":
            raise DamagedError("a payload is longer than its chunk")
        return bytes(payload[:size])
