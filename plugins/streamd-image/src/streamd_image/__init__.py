"""The image codec, for streams of PGM and PPM camera frames."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from streamd.sdk import MAX_CHUNK, Codec, Decoder, Encoder, Level, hookimpl
from streamd_image import netpbm
from streamd_image.coders import ImageDecoder, ImageEncoder
from streamd_image.options import PRESETS, ImageOptions

STREAMD_API = 1


class Image(Codec[ImageOptions]):
    name = "image"
    version = 1
    summary = "PGM and PPM camera frames: a small network for each class of 8x8 block"
    prunable = ("units", "neighbours")

    def preset(self, level: Level) -> ImageOptions:
        return PRESETS[level]

    def encoder(self, options: ImageOptions) -> Encoder:
        return ImageEncoder(options)

    def decoder(self, options: ImageOptions) -> Decoder:
        return ImageDecoder(options)

    def memory(self, options: ImageOptions, size: int) -> int:
        """A frame is never cut below `MAX_CHUNK`, and a grey and a colour one are both remembered."""
        return (48 << 20) + 22 * min(size, MAX_CHUNK)

    def loss(self, options: ImageOptions) -> str | None:
        return f"each sample is kept within {options.error}" if options.error else None

    def tunable(self, options: ImageOptions) -> Mapping[str, Sequence[object]]:
        return {
            "classes": (1, 2, 3, 4, 6, 8),
            "units": (0, 2, 4, 8, 12, 16),
            "neighbours": (4, 6, 10, 12, 18, 24),
            "rate": (16, 32, 64, 128, 256),
            "every": (1, 2, 4, 8, 16, 32),
        }

    def record_ends(self, data: bytes) -> Sequence[int]:
        return list(netpbm.frame_ends(data, len(data)))

    def boundary(self, data: bytes | bytearray, limit: int) -> int:
        limit = min(limit, len(data))
        first = netpbm.next_frame(data, 0, limit)
        return max(netpbm.frame_ends(data, limit), default=limit if first is None else first.start)


@hookimpl
def register_codecs(register: Callable[[Codec[Any]], None]) -> None:
    register(Image())
