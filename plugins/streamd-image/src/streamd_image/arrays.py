"""Arithmetic that gives the same bits on every machine.

Sums and matrix products are taken only of whole numbers, and stay below 2^53. Floats hold those exactly,
so the order in which a BLAS adds them is of no account. All else is + - * / and sqrt, element by element,
which IEEE 754 rounds in one way.
"""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

Array: TypeAlias = NDArray[Any]

ONE = 4096
"""A weight of 1."""

_BLAS, _BLAS_SETTING = ThreadpoolController(), threading.Lock()


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """On products this small, a BLAS's threads spin: on a busy machine they took 30 times as long.

    The setting is the whole process's, so only one coder at a time may change and restore it.
    """
    with _BLAS_SETTING, _BLAS.limit(limits=1, user_api="blas"):
        yield


def whole(numbers: Array, most: int) -> Array:
    rounded: Array = np.rint(numbers)
    return np.minimum(np.maximum(rounded, -most, out=rounded), most, out=rounded)
