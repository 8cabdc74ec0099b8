"""The anomaly detector, for a whole channel at once."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamd_sensor._sensor import ffi
from streamd_sensor.kernels import native
from streamd_sensor.options import PRESETS

ANOMALY_BITS = PRESETS["default"].anomaly_bits
KINDS = ("new", "repeat", "back")
SHORTEST_FRAME = 4
LEAST_READINGS = 41
"""Fewer get no score: the detector only learns from them."""

Verdicts = NDArray[np.void]
_VERDICT = np.dtype(  # as in csrc/sensor/anomaly/detector.h
    [
        ("index", "u8"),
        ("length", "u4"),
        ("score", "f4"),
        ("chances", "f4", len(KINDS)),
        ("kind", "u1"),
        ("event", "?"),
    ],
    align=True,
)


def judge(values: ArrayLike, normal: ArrayLike = (), threshold: float = ANOMALY_BITS) -> Verdicts:
    """For every fourth sample and the last, the most surprising frame that ends there.

    It never looks ahead. With `normal` values, the detector learns from those and is then frozen.
    """
    values, normal = (np.ascontiguousarray(array, np.float64) for array in (values, normal))
    if values.ndim != 1 or normal.ndim != 1:
        raise ValueError("a channel has one dimension; judge each column by itself")
    verdicts, count = np.zeros(len(values) // SHORTEST_FRAME + 1, _VERDICT), ffi.new("size_t *")
    spans = native.span(normal.view(np.uint8)), native.span(values.view(np.uint8))
    native.check(native.kernels.judge(*spans, threshold, ffi.from_buffer(verdicts), count))
    return verdicts[: count[0]]


def threshold_among(channels: int, threshold: float = ANOMALY_BITS) -> float:
    """For each channel of a device that has so many."""
    return float(native.kernels.threshold_among(threshold, channels))


def frame_starts(verdicts: Verdicts) -> NDArray[np.int64]:
    """The index at which each frame starts. It may span missing values, which are not part of its length."""
    ends, lengths = verdicts["index"].astype(np.int64), verdicts["length"].astype(np.int64)
    before = np.arange(len(verdicts)) - lengths // SHORTEST_FRAME
    return np.where(before >= 0, ends[np.maximum(before, 0)], ends - lengths) + 1
