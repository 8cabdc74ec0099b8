"""A payload is varints, for the count of pictures and each one's place, shape and range, then coded bits.

Every byte outside those pictures is coded exactly, by its frequency alone.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamd.sdk import (
    Coded,
    DamagedError,
    Decoder,
    Encoder,
    Event,
    Lesson,
    Odds,
    RangeCoder,
    pack_varint,
    unpack_varint,
)
from streamd_image.arrays import Array
from streamd_image.blocks import SIDE
from streamd_image.netpbm import Raster, Scanner
from streamd_image.options import ImageOptions
from streamd_image.pictures import PictureModel

_SLICE = 1 << 16
_STRAY = "this is not a binary PGM or PPM frame; it is stored exactly, but hardly compressed"


class _Picture(NamedTuple):
    raster: Raster
    factor: int
    """It divides every sample, as 16 does where a camera has put 12 bits at the top of 16."""
    top: int
    """The highest sample, over the factor."""


def _planes(content: Array, raster: Raster) -> Array:
    """A view of the samples, plane by plane."""
    samples = content[raster.start : raster.end].view(f">u{raster.depth}")
    return samples.reshape(raster.height, raster.width, raster.planes).transpose(2, 0, 1)


class _Model:
    def __init__(self, options: ImageOptions) -> None:
        self._options = options
        self._pictures: dict[int, PictureModel] = {}
        self._bytes = Odds(np.ones(256, int), step=32)

    def _code(self, coder: RangeCoder, content: Array, pictures: Sequence[_Picture]) -> None:
        """Leaves `content` as it decodes."""
        at = 0
        for raster, factor, top in pictures:
            self._code_bytes(coder, content[at : raster.start])
            if raster.planes not in self._pictures:
                self._pictures[raster.planes] = PictureModel(self._options, raster.planes)
            planes, at = _planes(content, raster), raster.end
            planes //= factor
            error = self._options.error // factor if raster.is_certain else 0
            planes[:] = self._pictures[raster.planes].code(coder, planes, top, error)
            planes *= factor
        self._code_bytes(coder, content[at:])

    def _code_bytes(self, coder: RangeCoder, content: Array) -> None:
        for at in range(0, len(content), _SLICE):
            content[at : at + _SLICE] = coder.code_array(self._bytes, content[at : at + _SLICE])


class ImageEncoder(_Model, Encoder):
    def __init__(self, options: ImageOptions) -> None:
        super().__init__(options)
        self._scanner = Scanner()

    def encode(self, chunk: bytes) -> Coded:
        content, coder, pictures = np.frombuffer(chunk, np.uint8).copy(), RangeCoder(), []
        rasters, stray = self._scanner.scan(chunk)
        for raster in rasters:
            if min(raster.height, raster.width) >= SIDE:
                planes = _planes(content, raster)
                factor = int(np.gcd.reduce(planes, axis=None)) or 1
                pictures.append(_Picture(raster, factor, int(planes.max()) // factor))
        self._code(coder, content, pictures)
        fields = [len(pictures), *(field for raster, *others in pictures for field in (*raster, *others))]
        return Coded(
            b"".join([*map(pack_varint, fields), coder.finish()]),
            events=() if stray is None else [Event("malformed", stray, _STRAY)],
            restored=content.tobytes() if self._options.error else None,
        )

    def learn(self, lessons: Sequence[Lesson]) -> None:
        super().learn(lessons)
        self._scanner = Scanner()  # the sample may have ended within a frame


class ImageDecoder(_Model, Decoder):
    def decode(self, payload: bytes, size: int) -> bytes:
        count, at = unpack_varint(payload)
        pictures: list[_Picture] = []
        for _ in range(count):
            fields = []
            for _ in range(len(Raster._fields) + 2):
                field, at = unpack_varint(payload, at)
                fields.append(field)
            raster, (factor, top) = Raster(*fields[:-2]), fields[-2:]
            if not (
                (pictures[-1].raster.end if pictures else 0) <= raster.start <= raster.end <= size
                and min(raster.height, raster.width) >= SIDE
                and raster.planes in (1, 3)
                and raster.depth in (1, 2)
                and 0 < factor * max(top, 1) < 256**raster.depth
            ):
                raise DamagedError("an image payload describes a picture that cannot be")
            pictures.append(_Picture(raster, factor, top))
        content = np.zeros(size, np.uint8)
        self._code(RangeCoder(payload[at:]), content, pictures)
        return content.tobytes()
