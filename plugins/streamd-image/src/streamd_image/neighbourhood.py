"""The order of the pixels, and which of the earlier ones predict each.

A picture is coded as a wave from its top left corner, so that numpy has a whole diagonal at a time. A pixel's
turn is x + 3y, and each plane runs behind the one before. So a pixel sees what is above it and to its left,
and all around it in the earlier planes and in the picture before.
"""

from collections.abc import Iterator

import numpy as np

from streamd_image.arrays import Array

_SLOPE, _LAG, _REACH = 3, 8, 4
_TURNS = 8

_BEFORE = sorted(
    ((y, x) for y in range(-_REACH, 1) for x in range(-_REACH, _REACH + 1) if x + _SLOPE * y < 0),
    key=lambda offset: offset[0] ** 2 + offset[1] ** 2,
)
_AROUND = [(-1, 0), (0, -1), (0, 0), (0, 1), (1, 0), (-1, -1), (-1, 1), (1, -1), (1, 1)]


def waves(planes: int, height: int, width: int) -> Iterator[tuple[list[int], Array, Array, Array]]:
    """Several turns at a time: where each turn ends, and their pixels' planes, rows and columns."""
    for first in range(0, width + _SLOPE * (height - 1) + _LAG * (planes - 1), _TURNS):
        top = max(0, (first - _LAG * planes - width) // _SLOPE)
        rows = np.arange(top, min(height, (first + _TURNS) // _SLOPE + 1))
        columns = first + np.arange(_TURNS)[:, None, None] - _LAG * np.arange(planes)[:, None] - _SLOPE * rows
        inside = (columns >= 0) & (columns < width)
        turn, plane, y = inside.nonzero()
        yield np.bincount(turn).cumsum().tolist(), plane, y + top, columns[inside]


class Neighbourhood:
    """In a stack of the last picture's planes and this one's."""

    def __init__(self, planes: int, neighbours: int) -> None:
        self._own = neighbours
        sets = [_BEFORE[:neighbours], _AROUND[: 7 if neighbours < 18 else 9], _AROUND[:5], _AROUND[:5]]
        offsets = [(-back, *offset) for back in range(planes + 1) for offset in sets[back]]
        self.offsets = np.array([*offsets, (0, 0, 0)])
        """Planes, rows and columns, with the pixel itself last."""
        identity = np.eye(len(self.offsets))
        differences = identity - identity[[offsets.index((plane, -1, 0)) for plane in self.offsets[:, 0]]]
        self.differences: Array = differences[differences.any(axis=1)]
        """Counts each from the one in its plane that is above the pixel, so that brightness drops out."""

    def places(self, shape: tuple[int, ...], plane: Array, y: Array, x: Array) -> Array:
        """For each pixel, its neighbours' indices in the flattened stack."""
        _, height, width = shape
        here = (plane * height + y) * width + x
        places: Array = here[:, None] + self.offsets @ (height * width, width, 1)

        edge = ((y < _REACH) | (y == height - 1) | (x < _REACH) | (x >= width - _REACH)).nonzero()[0]
        here, plane, y, x = (each[edge, None] for each in (here, plane, y, x))
        rows, columns = (
            (y + self.offsets[:, 1]).clip(0, height - 1),
            (x + self.offsets[:, 2]).clip(0, width - 1),
        )
        # A neighbour that the edge has moved to a later turn gives way to the nearest earlier pixel.
        later = columns + _SLOPE * rows >= x + _SLOPE * y
        later[:, self._own :] = False
        nearest = here - np.where(x > 0, 1, width * (y > 0))
        places[edge] = np.where(
            later, nearest, ((plane + self.offsets[:, 0]) * height + rows) * width + columns
        )
        return places
