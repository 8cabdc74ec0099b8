"""The shape of the image codec's models. README.md has each option."""

from typing import Annotated

from msgspec import Meta

from streamd.sdk import Level, Options


class ImageOptions(Options, frozen=True):
    error: Annotated[int, Meta(ge=0, le=65535)] = 0
    classes: Annotated[int, Meta(ge=1, le=8)] = 4
    units: Annotated[int, Meta(ge=0, le=16)] = 8
    rate: Annotated[int, Meta(ge=0, le=1024)] = 128
    neighbours: Annotated[int, Meta(ge=4, le=24)] = 12
    every: Annotated[int, Meta(ge=1, le=64)] = 4


_SEGMENT_SIZE = 1 << 30

PRESETS: dict[Level, ImageOptions] = {
    "fast": ImageOptions(segment_size=_SEGMENT_SIZE, classes=2, units=4, neighbours=6, every=16),
    "default": ImageOptions(segment_size=_SEGMENT_SIZE),
    "max": ImageOptions(segment_size=_SEGMENT_SIZE, units=16, neighbours=24, every=1),
}
