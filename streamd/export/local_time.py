"""Times without a zone are local, as they are for `--since`. All count in nanoseconds since 1970."""

import time
from collections.abc import Callable

import numpy as np

from streamd.export.arrays import Numbers
from streamd.store.selection import Selection

SECOND = 10**9

_STEP = 900  # zones change on a quarter of an hour
_LIMIT = 9e18  # about 2255, and near the most that 64 bits hold


def _shifted(times: Numbers, shift: Callable[[int], float]) -> Numbers:
    steps, places = np.unique(times // (_STEP * SECOND), return_inverse=True)
    shifts: Numbers = np.array([shift(step * _STEP) for step in steps.tolist()], np.int64)
    return times + shifts[places] * SECOND


def to_local(times: Numbers) -> Numbers:
    return _shifted(times, lambda second: time.localtime(second).tm_gmtoff)


def to_utc(times: Numbers) -> Numbers:
    return _shifted(times, lambda second: time.mktime((*time.gmtime(second)[:8], -1)) - second)


def bounds(times: Selection, *, local: bool) -> tuple[int, int]:
    """The first time that is wanted, and the first after those."""
    ends = [int(min(max(end * 1000, -_LIMIT), _LIMIT)) for end in (times.since, times.until)]
    shifts = [time.localtime(end // SECOND).tm_gmtoff * SECOND * local for end in ends]
    return ends[0] + shifts[0], ends[1] + shifts[1]
