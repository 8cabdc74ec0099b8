"""The C model, as a Python object. Every call releases the GIL."""

import functools
import hashlib
from pathlib import Path

import zstandard

from streamd.sdk import Native, StreamdError
from streamd_text._text import ffi, lib
from streamd_text.options import TextOptions

native = Native("text", ffi, lib.text_kernels)

WEIGHTS = Path(__file__).parent / "weights"


def weights_name(packed: bytes) -> str:
    return hashlib.sha256(packed).hexdigest()[:8]


@functools.cache
def starting_weights(name: str) -> bytes:
    if not name:
        return b""
    path = WEIGHTS / f"{name}.zst"
    if not path.is_file():
        raise StreamdError(f"this release of streamd does not have the text codec's starting weights {name}")
    packed = path.read_bytes()
    if weights_name(packed) != name:
        raise StreamdError(f"{path} is damaged; install streamd again")
    return zstandard.decompress(packed)


def c_fields(options: TextOptions) -> dict[str, float]:
    fields = {name: getattr(options, name) for name, _ in ffi.typeof("TextOptions").fields}
    return fields if options.model == "mix" else fields | {"mixers": 0}


class Model:
    def __init__(self, options: TextOptions) -> None:
        starting = starting_weights(options.weights)
        shape = ffi.new("TextOptions *", c_fields(options))
        self._handle = native.create("Model", native.kernels.new_model, shape, native.span(starting))

    def encode(self, text: bytes) -> bytes:
        return native.bytes_from(native.kernels.encode, self._handle, native.span(text))

    def decode(self, payload: bytes, size: int) -> bytes:
        return native.bytes_from(native.kernels.decode, self._handle, native.span(payload), size)
