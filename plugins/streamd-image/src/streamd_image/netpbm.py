"""Finds the frames in a stream of binary PGM and PPM pictures."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_GAP = rb"(?:\s|#[^\r\n]{0,1024}+[\r\n]){1,64}+"
_NUMBER = rb"0{0,9}([1-9]\d{0,8})"
_HEADER = re.compile(rb"P([56])" + 3 * (_GAP + _NUMBER) + rb"([ \t]?\r?\n|\s(?=.))", re.DOTALL)
_KEPT_TAIL = 4096


class Raster(NamedTuple):
    start: int
    height: int
    width: int
    planes: int
    depth: int
    """The bytes of a sample."""
    is_certain: int
    """0 if the header may end later, so that other bytes would be a sample's high ones."""

    @property
    def row_size(self) -> int:
        return self.width * self.planes * self.depth

    @property
    def end(self) -> int:
        return self.start + self.height * self.row_size


class Frame(NamedTuple):
    header_size: int
    raster: Raster

    @property
    def start(self) -> int:
        return self.raster.start - self.header_size

    def end_in(self, data: bytes | bytearray, limit: int) -> int:
        """A frame that a camera broke off ends where another header comes."""
        again = _HEADER.search(data, max(self.raster.start, 0), min(self.raster.end + _KEPT_TAIL, limit))
        return min(again.start(), self.raster.end) if again else self.raster.end


def next_frame(data: bytes | bytearray, at: int, limit: int) -> Frame | None:
    if (match := _HEADER.search(data, at, limit)) is None:
        return None
    kind, width, height, top = map(int, match.groups()[:4])
    ending = match[5]
    # One byte ends a header. The rest of its line is pixels, unless the header's other lines end that way.
    is_certain = len(ending) == 1 or match[0].count(ending) > 1
    start = match.end() if is_certain else match.start(5) + 1
    return Frame(
        start - match.start(),
        Raster(start, height, width, 1 if kind == 5 else 3, 1 + (top > 255), is_certain),
    )


def frame_ends(data: bytes | bytearray, limit: int) -> Iterator[int]:
    end = 0
    while (frame := next_frame(data, end, limit)) and (end := frame.end_in(data, limit)) <= limit:
        yield end


class Scanner:
    """Follows the frames through chunks that are cut anywhere."""

    def __init__(self) -> None:
        self._frame: Frame | None = None  # under way; its places count from the next chunk's start
        self._tail = b""  # may hold the start of a header

    def scan(self, chunk: bytes) -> tuple[list[Raster], int | None]:
        """The whole rows of each frame in the chunk, and where the first bytes are that no frame explains."""
        data, shift = self._tail + chunk, len(self._tail)
        rasters, strays, at = [], [], 0
        frame = self._frame or next_frame(data, 0, len(data))
        while frame is not None:
            if data[at : max(frame.start, 0)].strip():
                strays.append(at)
            raster, at = frame.raster, frame.end_in(data, len(data))
            start = raster.start if raster.start >= 0 else raster.start % raster.row_size
            rows = (min(at, len(data)) - start) // raster.row_size
            rasters.append(raster._replace(start=start - shift, height=max(rows, 0)))
            if at > len(data):
                frame = frame._replace(raster=raster._replace(start=raster.start - len(data)))
                break
            frame = next_frame(data, at, len(data))
        if (rest := data[at:].strip()) and (len(rest) > _KEPT_TAIL or rest[:2] not in (b"P", b"P5", b"P6")):
            strays.append(at)
        self._frame, self._tail = frame, data[at:][-_KEPT_TAIL:]
        return rasters, max(strays[0] - shift, 0) if strays else None
