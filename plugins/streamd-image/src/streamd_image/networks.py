"""A small network for each class of block in each plane.

A pixel's neighbours pass through a narrow channel of rectifying units, and also around it, to two outputs:
the pixel's value, and how far off that is likely to be. The channel learns by back-propagation. The outputs
are linear, so they are fitted exactly.
"""

import itertools

import numpy as np

from streamd_image.arrays import ONE, Array, whole
from streamd_image.neighbourhood import Neighbourhood
from streamd_image.numbers import SIZE_UNIT
from streamd_image.options import ImageOptions
from streamd_image.regression import Regressions

_WARM_UP = 32
_MOST_BLAME = 32


class Networks:
    def __init__(self, count: int, neighbourhood: Neighbourhood, options: ImageOptions) -> None:
        self.differences, self._options, self._lessons = neighbourhood.differences, options, 0
        inputs, seen = len(self.differences) - 1, len(neighbourhood.offsets)
        counter = np.arange(1, options.units * inputs + 1).reshape(options.units, inputs)
        self.channel: Array = np.tile(counter**3 * 40503 % 65521 * ONE // 65521 - ONE / 2, (count, 1, 1))

        value, size = np.zeros(inputs + options.units), np.zeros(seen + options.units)
        value[0] = 0.5  # halfway between the pixels above and to the left
        size[:4] = size[seen - 1] = 0.2
        self.values, self.sizes = Regressions(count, value, 1 << 16), Regressions(count, size, 1 << 20)

    def learn(self, batch: "Batch") -> None:
        order, ends = batch.groups.argsort(kind="stable"), np.bincount(batch.groups).cumsum().tolist()
        # A pixel counts for less where large misses are to be expected.
        trust = 256 / (np.maximum(batch.sizes[order, None], 0) + 24)
        scale, units = trust / batch.step, batch.units[order]
        inputs = np.rint(batch.pixels[order] @ self.differences.T * scale)
        self.values.observe(np.column_stack([inputs[:, :-1], units * scale, inputs[:, -1]]), ends)
        self.sizes.observe(batch.misses[order] * (trust / 4), ends)

        missed = whole((batch.pixels[:, -1] - batch.values)[order, None] * scale, _MOST_BLAME)
        blame = missed * np.sign(batch.unit_weights[order]) * (units > 0)
        for weights, (start, end) in zip(self.channel, itertools.pairwise([0, *ends]), strict=False):
            gradient = blame[start:end].T @ inputs[start:end, :-1]
            # Each unit moves equally far, however steep its slope is.
            pace = self._options.rate * gradient.shape[1] / (np.abs(gradient).sum(axis=1, keepdims=True) + 1)
            weights[:] = whole(weights + gradient * pace, 4 * ONE)

        self._lessons += 1
        if self._lessons < _WARM_UP or self._lessons % self._options.every == 0:
            self.values.fit()
            self.sizes.fit()


class Batch:
    """Pixels that are predicted with the same weights, a slice at a time, and then learned from together.

    `groups` says which network each is for. A miss counts in `SIZE_UNIT`s of the quantiser's `step`.
    """

    def __init__(self, networks: Networks, groups: Array, step: int) -> None:
        self.groups, self.step = groups, step
        count, units, inputs = networks.channel.shape
        # Weights take the differences in, so that no slice has to work them out.
        differences = networks.differences[:-1]
        direct = networks.values.weights[:, :inputs] @ differences
        direct[:, 0] += ONE
        self._first = np.concatenate([direct[:, None], networks.channel @ differences], axis=1)
        self._first = self._first.reshape(count * (1 + units), -1).T
        self._size_weights = networks.sizes.weights[groups]
        self.unit_weights = networks.values.weights[groups, inputs:]

        seen = differences.shape[1]
        self.pixels, self.units = np.empty((len(groups), seen)), np.empty((len(groups), units))
        self.misses = np.empty((len(groups), seen + units + 1))
        self.values, self.sizes = np.empty((2, len(groups)))

    def predict(self, now: slice, pixels: Array, misses: Array) -> tuple[Array, Array]:
        """From each pixel's neighbours, and the misses there: its value, and the likely size of its miss."""
        count, seen = pixels.shape
        self.pixels[now], self.misses[now, :seen] = pixels, misses
        self.misses[now, seen - 1] = SIZE_UNIT  # its own is not known yet, and a constant takes the place
        first = (self.pixels[now] @ self._first).reshape(count, -1, 1 + self.units.shape[1])
        first = first[np.arange(count), self.groups[now]]
        self.units[now] = units = np.rint(np.maximum(first[:, 1:], 0) / ONE)
        self.misses[now, seen:-1] = np.rint(units * (4 / self.step))
        self.values[now] = (first[:, 0] + np.einsum("ij,ij->i", units, self.unit_weights[now])) / ONE
        self.sizes[now] = np.einsum("ij,ij->i", self.misses[now, :-1], self._size_weights[now]) / ONE
        return self.values[now], self.sizes[now]

    def reveal(self, now: slice, pixels: Array, misses: Array) -> None:
        self.pixels[now, -1], self.misses[now, -1] = pixels, misses
