"""Codes a picture's pixels by how far the networks miss them. One routine encodes and decodes."""

import itertools

import numpy as np

from streamd.sdk import RangeCoder
from streamd_image.arrays import Array, one_blas_thread
from streamd_image.blocks import SIDE, BlockClasses
from streamd_image.neighbourhood import Neighbourhood, waves
from streamd_image.networks import Batch, Networks
from streamd_image.numbers import SIZE_UNIT, Numbers
from streamd_image.options import ImageOptions


class PictureModel:
    """For pictures of one number of planes. It keeps what it learns, and the last picture."""

    def __init__(self, options: ImageOptions, planes: int) -> None:
        self._class_count = options.classes
        self._classes = BlockClasses(options.classes)
        self._neighbourhood = Neighbourhood(planes, options.neighbours)
        self._networks = Networks(planes * options.classes, self._neighbourhood, options)
        self._numbers = Numbers(2 * planes)
        # The pixels and the misses, each of the last picture's planes and then this one's.
        self._stacks = np.zeros((2, 0, 0, 0), np.uint16)

    def code(self, coder: RangeCoder, source: Array, top: int, error: int) -> Array:
        """The planes as they decode: within `error` of `source`, and no higher than its `top`."""
        planes, height, width = source.shape
        if self._stacks.shape[2:] != (height, width):
            self._stacks = np.zeros((2, 2 * planes, height, width), np.uint16)
        for stack in self._stacks:
            stack[:planes], stack[planes:] = stack[planes:], 0
        classes = self._classes.code(coder, source[0], top)
        for ends, plane, y, x in waves(planes, height, width):
            with one_blas_thread():
                batch = Batch(
                    self._networks, plane * self._class_count + classes[y // SIDE, x // SIDE], 2 * error + 1
                )
                places = self._neighbourhood.places(self._stacks.shape[1:], planes + plane, y, x)
                wanted = source[plane, y, x]
                for now in itertools.starmap(slice, itertools.pairwise([0, *ends])):
                    self._code_turn(coder, batch, now, places[now], plane[now], wanted[now], top)
                self._networks.learn(batch)
        return self._stacks[0, planes:]

    def _code_turn(
        self,
        coder: RangeCoder,
        batch: Batch,
        now: slice,
        places: Array,
        plane: Array,
        wanted: Array,
        top: int,
    ) -> None:
        pixels, misses = self._stacks.reshape(2, -1)
        exact, sizes = batch.predict(now, pixels.take(places), misses.take(places))
        exact = np.minimum(np.maximum(exact, 0), top)
        guess = np.rint(exact)
        # Steps count towards the side on which the prediction fell, and how far it fell picks the odds.
        step, leans = np.copysign(batch.step, exact - guess), np.abs(exact - guess) > batch.step / 4
        steps = self._numbers.code(coder, np.rint((wanted - guess) / step), sizes, 2 * plane + leans)
        decoded = np.minimum(np.maximum(guess + steps * step, 0), top)
        missed = np.minimum(np.rint(np.abs(decoded - exact) * (SIZE_UNIT / batch.step)), 65535)
        pixels[places[:, -1]], misses[places[:, -1]] = decoded, missed
        batch.reveal(now, decoded, missed)
