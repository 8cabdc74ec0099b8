"""Primed models. A model is the chunks of a sample with their payloads, which a coder learns before its own.

That serves every codec, holds no code, and leaves a codec's tables free to change.
"""

import functools
import hashlib
from pathlib import Path
from typing import Any

import msgspec
import zstandard

from streamd.sdk import Codec, Decoder, Encoder, Lesson, Options, StreamdError
from streamd.untrusted_data import unframed, unpacked

MAGIC = b"\x89SMM\x01"
MAX_SAMPLE = 64 << 20

_MAX_SIZE = 4 * MAX_SAMPLE
_DIGEST_SIZE = 16


class Model(msgspec.Struct, frozen=True, array_like=True):
    codec: str
    codec_version: int
    options: dict[str, Any]
    lessons: list[Lesson]
    reference: bytes | None = None
    """The hash of the reference that it was trained with."""

    def to_bytes(self) -> bytes:
        packer = zstandard.ZstdCompressor(level=12, write_checksum=True)
        return MAGIC + packer.compress(msgspec.msgpack.encode(self))


def load_model(path: Path) -> tuple[Model, bytes]:
    """A model and its hash."""
    status = path.stat()
    return _load(path, (status.st_ino, status.st_size, status.st_ctime_ns))


@functools.lru_cache(maxsize=16)
def _load(path: Path, _version: object) -> tuple[Model, bytes]:
    with path.open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            raise StreamdError(f"{path} is not a model that `streamd train` has made")
        frame = file.read(_MAX_SIZE)
    try:
        plain = unframed(frame, _MAX_SIZE)
        model = unpacked(plain, Model)
        sizes = [len(lesson.chunk) for lesson in model.lessons]
        if not all(sizes) or sum(sizes) > MAX_SAMPLE:
            raise ValueError(f"its sample has an empty chunk, or more than {MAX_SAMPLE} bytes")
        return model, hashlib.sha256(plain).digest()[:_DIGEST_SIZE]
    except ValueError as error:
        raise StreamdError(f"the model {path} is damaged: {error}") from error


class Coders:
    """Makes a codec's encoders and decoders. Each first learns the model, if there is one."""

    def __init__(self, codec: Codec[Any], options: Options, model: Model | None = None) -> None:
        self.codec = codec
        self.options = options
        self._lessons = model.lessons if model else []

    def encoder(self) -> Encoder:
        encoder = self.codec.encoder(self.options)
        if self._lessons:
            encoder.learn(self._lessons)
        return encoder

    def decoder(self) -> Decoder:
        decoder = self.codec.decoder(self.options)
        if self._lessons:
            decoder.learn(self._lessons)
        return decoder
