"""The text codec, for logs, JSON, source code and prose in any language and encoding."""

from collections.abc import Callable
from typing import Any, ClassVar

from msgspec.structs import replace

from streamd.sdk import ByteDecoder, ByteEncoder, Codec, Decoder, Encoder, Level, hookimpl
from streamd_text import sniffing
from streamd_text.kernels import Model
from streamd_text.lzma_race import RacingDecoder, RacingEncoder
from streamd_text.options import LONGEST_RECORD, PRESETS, TextOptions, memory_needed
from streamd_text.utf16 import Utf16Decoder, Utf16Encoder


class Text(Codec[TextOptions]):
    name = "text"
    version = 1
    summary = "Logs, JSON, code and prose: guessed fields, context models and a recurrent network"
    speeds: ClassVar = {"fast": 15, "default": 2, "max": 0.2}
    finds_repeats = True
    prunable = ("units", "contexts", "guesses")

    def preset(self, level: Level) -> TextOptions:
        return PRESETS[level]

    def preset_for(self, level: Level, head: bytes) -> TextOptions:
        races = level != "fast" and sniffing.is_binary(head)
        return replace(PRESETS[level], encoding=sniffing.utf16_of(head), lzma=races)

    def encoder(self, options: TextOptions) -> Encoder:
        if options.encoding:
            return Utf16Encoder(options)
        return RacingEncoder(options) if options.lzma else ByteEncoder(Model(options))

    def decoder(self, options: TextOptions) -> Decoder:
        if options.encoding:
            return Utf16Decoder(options)
        return RacingDecoder(options) if options.lzma else ByteDecoder(Model(options))

    def memory(self, options: TextOptions, size: int) -> int:
        return memory_needed(options, size)

    def working_memory(self, options: TextOptions) -> int:
        """LZMA's tables and its streams."""
        return options.lzma * ((32 << 20) + 2 * options.chunk_size)

    def suitability(self, head: bytes) -> float:
        return 0.2 if head else 0

    def gain_over_fast(self, level: Level, head: bytes) -> float:
        """The starting weights and most contexts are made for text, and do little for binary data."""
        return 0 if level == "fast" or sniffing.is_binary(head) else 0.2

    def boundary(self, data: bytes | bytearray, limit: int) -> int:
        reach = min(limit, len(data))
        return super().boundary(data, limit) or (reach if reach >= LONGEST_RECORD else 0)

    def tunable(self, options: TextOptions) -> dict[str, tuple[float, ...]]:
        if options.model == "quick":
            return {"table_bits": (19, 20, 22, 24)}
        learning = {"every": (1, 2, 4, 16), "rate": (0.0007, 0.0015, 0.003, 0.006)}
        if options.model == "network":
            return {"units": (32, 64, 128, 256), **learning}
        return {
            "units": (0, 32, 64, 128, 256),
            **learning,
            "contexts": (4, 6, 8, 10, 16, 24, 32, 48),
            "guesses": (1, 2, 4, 7, 15),
            "mixers": (4, 8, 12),
            "sure_bits": (3, 4, 6, 8, 12),
        }


@hookimpl
def register_codecs(register: Callable[[Codec[Any]], None]) -> None:
    register(Text())
