"""Linear predictors that are fitted, by least squares, to what has been decoded."""

import numpy as np

from streamd_image.arrays import ONE, Array, whole

# Rows are taken so many at a time, so that their products add up exactly.
_MOST_VALUE, _MOST_ROWS = 1 << 18, 1 << 16
_KEEP = 0.95


class Regressions:
    """One predictor for each group. Each starts as `guess`, and is drawn to it as strongly as `ridge`."""

    def __init__(self, groups: int, guess: Array, ridge: int) -> None:
        self.weights: Array = np.tile(np.rint(guess * ONE), (groups, 1))
        self._prior = ridge * np.column_stack([np.eye(len(guess)), guess])
        self._sums = np.zeros((groups, *self._prior.shape))

    def observe(self, rows: Array, ends: list[int]) -> None:
        """Each row is inputs and then the target. Group by group, they stop at `ends`."""
        rows = whole(rows, _MOST_VALUE)
        for sums, start, end in zip(self._sums, [0, *ends], ends, strict=False):
            if end > start:
                np.trunc(sums * _KEEP, out=sums)
            for at in range(start, end, _MOST_ROWS):
                part = rows[at : min(at + _MOST_ROWS, end)]
                sums += (part.T @ part)[:-1]

    def fit(self) -> None:
        """By Gauss-Jordan elimination, since a library's solver rounds differently on each CPU."""
        system = self._sums + self._prior
        for column in range(system.shape[1]):
            pivot = system[:, column, column + 1 :] / np.maximum(system[:, column, column, None], 1)
            pivot = pivot.clip(-ONE, ONE)
            system[:, :, column + 1 :] -= system[:, :, column, None] * pivot[:, None]
            system[:, column, column + 1 :] = pivot
        self.weights = whole(system[:, :, -1] * ONE, 16 * ONE)
