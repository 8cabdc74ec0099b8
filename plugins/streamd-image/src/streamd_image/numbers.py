"""Codes signed numbers whose likely size is known."""

import itertools

import numpy as np

from streamd.sdk import Odds, RangeCoder
from streamd_image.arrays import Array

SIZE_UNIT = 16
"""A likely size of 1."""

# A number is folded to 0, 1, -1, 2, ... and coded as a token and plain bits. Tokens widen eight at a time.
_WIDTHS = np.array([0] * 32 + [width for width in range(2, 19) for _ in range(8)])
_STARTS = np.cumsum(1 << _WIDTHS) - (1 << _WIDTHS)
_SIZES = np.array(list(itertools.accumulate(range(72), lambda size, _: size + 1 + size // 7, initial=1)))
_STEP = 64


class Numbers:
    def __init__(self, kinds: int) -> None:
        # Counts start as a bell with heavy tails, of each size.
        spread = (_STARTS + (1 << _WIDTHS) // 2) * (SIZE_UNIT / 5) / (_SIZES[:, None] + 1)
        fall = 1 + spread * spread
        bell = np.rint((1 << _WIDTHS) * float(1 << 24) / (fall * fall * fall))
        counts = 1 + (bell * 128 * _STEP / bell.sum(axis=1, keepdims=True)).astype(np.int64)
        self._odds = Odds(np.tile(counts, (kinds, 1)), step=_STEP, limit=1 << 20)

    def code(self, coder: RangeCoder, numbers: Array, sizes: Array, kinds: Array | int) -> Array:
        folded = np.abs(2 * numbers - 0.5).astype(np.int64)
        contexts = _SIZES[:-1].searchsorted(sizes) + kinds * len(_SIZES)
        tokens = coder.code_array(self._odds, _STARTS[1:].searchsorted(folded, "right"), contexts)
        starts, widths = _STARTS[tokens], _WIDTHS[tokens]
        if widths.any():
            starts += coder.code_bits(folded - starts, widths)
        unfolded: Array = (starts + 1 >> 1) * (2 * (starts & 1) - 1)
        return unfolded
