"""The text codec, for logs, JSON, source code and prose in any language and encoding."""

import re
from collections.abc import Callable
from typing import Any

from streamd.sdk import Codec, Decoder, Encoder, Level, hookimpl
from streamd_text.coders import TextDecoder, TextEncoder
from streamd_text.options import LONGEST_RECORD, PRESETS, TextOptions, memory_needed

# Text has few control codes but those of layout, terminals and field separators. Noise has one in 15.
_CONTROL = re.compile("[\x00\x02-\x06\x10-\x1a\ufffd]")
_HEAD_SIZE = 8192
# A byte order mark, or a run of ASCII.
_WIDE_STARTS = {
    "utf-32-le": rb"\xff\xfe\0\0",
    "utf-32-be": rb"\0\0\xfe\xff",
    "utf-16-le": rb"\xff\xfe|([\t\n\r -~]\0){16}",
    "utf-16-be": rb"\xfe\xff|(\0[\t\n\r -~]){16}",
}


def _encoding(head: bytes) -> str:
    """Enough of it to tell control codes from parts of letters."""
    return next((name for name, start in _WIDE_STARTS.items() if re.match(start, head)), "latin-1")


class Text(Codec[TextOptions]):
    name = "text"
    version = 1
    summary = "Logs, JSON, code and prose: context models and a recurrent network"
    prunable = ("units", "contexts", "guesses")

    def preset(self, level: Level) -> TextOptions:
        return PRESETS[level]

    def encoder(self, options: TextOptions) -> Encoder:
        return TextEncoder(options)

    def decoder(self, options: TextOptions) -> Decoder:
        return TextDecoder(options)

    def memory(self, options: TextOptions, size: int) -> int:
        return memory_needed(options, size)

    def suitability(self, head: bytes) -> float:
        letters = head[:_HEAD_SIZE].decode(_encoding(head), "replace")
        return 0.2 * (len(_CONTROL.findall(letters)) < len(letters) / 100)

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
