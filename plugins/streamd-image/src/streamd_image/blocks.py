"""Classes 8x8 blocks by their activity: the mean step between pixels that touch."""

import numpy as np

from streamd.sdk import Odds, RangeCoder
from streamd_image.arrays import Array

SIDE = 8

_STEPS = 2 * SIDE * (SIDE - 1)


class BlockClasses:
    def __init__(self, count: int) -> None:
        self._count = count
        self._odds = Odds(np.ones((count * count, count), int), step=2)
        # From 1 to 16 in 256, and closer together at the calm end.
        self._thresholds = (np.arange(1, count) + count) ** 4 * _STEPS // count**4

    def code(self, coder: RangeCoder, plane: Array, top: int) -> Array:
        """Each block's class, which is predicted from two in the row above."""
        padded = np.pad(plane, [(0, -length % SIDE) for length in plane.shape], "edge")
        rows = [np.zeros(padded.shape[1] // SIDE, np.int64)]
        for band in padded.reshape(-1, SIDE, len(rows[0]), SIDE):
            steps = sum(np.abs(np.diff(band.astype(np.int64), axis=axis)).sum(axis=(0, 2)) for axis in (0, 2))
            classes = self._thresholds.searchsorted(steps // (top // 256 + 1))
            rows.append(coder.code_array(self._odds, classes, rows[-1] * self._count + np.roll(rows[-1], 1)))
        return np.array(rows[1:])
