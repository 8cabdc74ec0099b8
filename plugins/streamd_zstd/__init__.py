"""Zstandard, for what no other codec makes smaller. A segment is one frame, flushed after each chunk."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, ClassVar

import msgspec
import zstandard

from streamd.sdk import Codec, Coded, DamagedError, Decoder, Encoder, Lesson, Level, Options, hookimpl

# A block of four bytes can stand for 128 kB, so a payload is unpacked in slices to bound the output.
_SLICE = 4096


class ZstdOptions(Options, frozen=True):
    effort: Annotated[int, msgspec.Meta(ge=1, le=22)]
    window_bits: Annotated[int, msgspec.Meta(ge=10, le=30)]


_PRESETS = {
    "fast": ZstdOptions(effort=1, window_bits=19, segment_size=16 << 20),
    "default": ZstdOptions(effort=3, window_bits=21, segment_size=32 << 20),
    "max": ZstdOptions(effort=19, window_bits=26, segment_size=128 << 20),
}


def _parameters(options: ZstdOptions) -> zstandard.ZstdCompressionParameters:
    return zstandard.ZstdCompressionParameters.from_level(options.effort, window_log=options.window_bits)


def _dictionary(lessons: Sequence[Lesson]) -> zstandard.ZstdCompressionDict:
    """Replaying the lessons would tie a model to the choices of one version of the library."""
    content = b"".join(lesson.chunk for lesson in lessons)
    return zstandard.ZstdCompressionDict(content, dict_type=zstandard.DICT_TYPE_RAWCONTENT)


class ZstdEncoder(Encoder):
    def __init__(self, options: ZstdOptions) -> None:
        self._start = functools.partial(zstandard.ZstdCompressor, compression_params=_parameters(options))
        self._frame = self._start().compressobj()

    def learn(self, lessons: Sequence[Lesson]) -> None:
        self._frame = self._start(dict_data=_dictionary(lessons)).compressobj()

    def encode(self, chunk: bytes) -> Coded:
        return Coded(self._frame.compress(chunk) + self._frame.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK))


class ZstdDecoder(Decoder):
    def __init__(self, options: ZstdOptions) -> None:
        self._start = functools.partial(zstandard.ZstdDecompressor, max_window_size=1 << options.window_bits)
        self._frame = self._start().decompressobj()

    def learn(self, lessons: Sequence[Lesson]) -> None:
        self._frame = self._start(dict_data=_dictionary(lessons)).decompressobj()

    def decode(self, payload: bytes, size: int) -> bytes:
        pieces = []
        for at in range(0, len(payload), _SLICE):
            try:
                pieces.append(self._frame.decompress(payload[at : at + _SLICE]))
            except zstandard.ZstdError as error:
                raise DamagedError(f"a zstd payload is damaged: {error}") from error
            size -= len(pieces[-1])
            if size < 0:
                raise DamagedError("a zstd payload holds more than its chunk")
        if size:
            raise DamagedError("a zstd payload holds less than its chunk")
        return b"".join(pieces)


class Zstd(Codec[ZstdOptions]):
    name = "zstd"
    version = 1
    summary = "Zstandard, for what no other codec makes smaller"
    speeds: ClassVar = {"fast": 500, "default": 300, "max": 3}
    finds_repeats = True

    def preset(self, level: Level) -> ZstdOptions:
        return _PRESETS[level]

    def tunable(self, options: ZstdOptions) -> Mapping[str, Sequence[object]]:
        return {"effort": range(1, 23), "window_bits": range(17, 28)}

    def encoder(self, options: ZstdOptions) -> Encoder:
        return ZstdEncoder(options)

    def decoder(self, options: ZstdOptions) -> Decoder:
        return ZstdDecoder(options)

    def memory(self, options: ZstdOptions, size: int) -> int:
        return _parameters(options).estimated_compression_context_size() + min(size, 1 << options.window_bits)

    def working_memory(self, options: ZstdOptions) -> int:
        """The library's output, and its copy."""
        return 3 * min(options.chunk_size, options.segment_size)

    def suitability(self, head: bytes) -> float:
        return 0.01

    def gain_over_fast(self, level: Level, head: bytes) -> float:
        """Codecs with a model gain more from their levels."""
        return 0 if level == "fast" else -0.05

    def boundary(self, data: bytes | bytearray, limit: int) -> int:
        return min(len(data), limit)


@hookimpl
def register_codecs(register: Callable[[Codec[Any]], None]) -> None:
    register(Zstd())
