"""A payload's size tells its kind, so that a short message pays nothing for it.

Shorter than the chunk, it is the model's code. As long, it is the chunk itself, which the model has learned
but could not shrink. One byte longer, it is a chunk of noise that the model never saw, and a zero.
"""

import zstandard

from streamd.sdk import Coded, DamagedError, Decoder, Encoder
from streamd_text.kernels import Model
from streamd_text.options import TextOptions

_LEAST_NOISE = 2048  # below this, Zstandard can fail on text too


def is_noise(chunk: bytes) -> bool:
    parts = (chunk[:_LEAST_NOISE], chunk)  # the start is enough to tell most text
    return len(chunk) >= _LEAST_NOISE and all(
        len(zstandard.compress(part, 3)) > 0.99 * len(part) for part in parts
    )


class TextEncoder(Encoder):
    def __init__(self, options: TextOptions) -> None:
        self._model = Model(options)

    def encode(self, chunk: bytes) -> Coded:
        if is_noise(chunk):
            return Coded(chunk + b"\0")
        payload = self._model.encode(chunk)
        return Coded(payload if len(payload) < len(chunk) else chunk)


class TextDecoder(Decoder):
    def __init__(self, options: TextOptions) -> None:
        self._model = Model(options)

    def decode(self, payload: bytes, size: int) -> bytes:
        if len(payload) < size:
            return self._model.decode(payload, size)
        if len(payload) == size:
            self._model.encode(payload)
        elif payload[size:] != b"\0":
            raise DamagedError("a text payload is longer than its chunk")
        return bytes(payload[:size])
