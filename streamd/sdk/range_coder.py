"""The shared range coder, for plugins in Python. Its output is the same in every release."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamd.sdk._sdk import ffi, lib
from streamd.sdk.errors import DamagedError
from streamd.sdk.native import Native

_MAX_TOTAL = 1 << 24
_BAD_SYMBOL = "a symbol or a context is outside the odds, or a symbol has a count of 0"

_native = Native("sdk", ffi, lib.sdk_kernels)


class Odds:
    """How often each symbol comes: one row of whole counts, or a row for each context.

    With a `step` they learn. A coded symbol's count grows by it, and a row is halved once it exceeds `limit`.
    """

    def __init__(self, counts: ArrayLike, *, step: int = 0, limit: int = 1 << 16) -> None:
        table = np.atleast_2d(_whole(counts))
        if table.ndim != 2 or not table.size or table.min() < 0 or table.max() > _MAX_TOTAL:
            raise ValueError(f"counts are one or more rows of numbers from 0 to {_MAX_TOTAL}")
        totals = table.sum(axis=1)
        if totals.min() < 1 or totals.max() > _MAX_TOTAL:
            raise ValueError(f"the counts of a context must add up to at least 1 and at most {_MAX_TOTAL}")
        if step and not 0 < step <= limit - table.shape[1] < limit <= _MAX_TOTAL:
            raise ValueError(f"`limit` must be from `step` plus the number of symbols to {_MAX_TOTAL}")
        self._arrays = [
            ffi.from_buffer("uint32_t[]", each.astype(np.uint32, "C")) for each in (table, totals)
        ]
        self._struct = ffi.new("Odds *", (*self._arrays, *table.shape, step, limit if step else _MAX_TOTAL))
        self._lock = threading.Lock()


class RangeCoder:
    """Encodes, or decodes a payload. One routine can serve both: each call takes values and returns them,
    and a decoder returns what the encoder took in place of what it is given.
    """

    def __init__(self, payload: bytes | None = None) -> None:
        self.decoding = payload is not None
        self._payload = (ffi.NULL, 0) if payload is None else _native.span(bytes(payload))
        self._handle = _native.create("RangeCoder", _native.kernels.new_coder, self._payload)
        # Calls release the GIL, and a coder or odds that two threads changed at once would wreck the heap.
        self._lock = threading.Lock()

    def code(self, odds: Odds, symbol: int, context: int = 0) -> int:
        place = ffi.new("int64_t *", symbol)
        with odds._lock:
            self._call(_native.kernels.code_symbols, _BAD_SYMBOL, odds._struct, place, [context], 1)
        return int(place[0])

    def code_array(self, odds: Odds, symbols: ArrayLike, contexts: ArrayLike = 0) -> NDArray[np.int64]:
        """As `code` on each in row-major order. The arguments are broadcast together."""
        with odds._lock:
            return self._call_on_arrays(
                _native.kernels.code_symbols, _BAD_SYMBOL, symbols, contexts, odds._struct
            )

    def code_bits(self, values: ArrayLike, widths: ArrayLike) -> NDArray[np.int64]:
        """Numbers that nothing predicts, each in 0 to 24 bits."""
        fault = "a width is not from 0 to 24, or a value does not fit its width"
        return self._call_on_arrays(_native.kernels.code_bits, fault, values, widths)

    def finish(self) -> bytes:
        """An encoder's payload. It does not mark its own end, so give the decoder exactly these bytes."""
        with self._lock:
            if self.decoding or self._handle is None:
                raise ValueError("only an encoder can be finished, and only once")
            handle, self._handle = self._handle, None
        return _native.bytes_from(_native.kernels.finish, handle)

    def _call_on_arrays(
        self, kernel: Callable[..., int], fault: str, values: ArrayLike, given: ArrayLike, *first: Any
    ) -> NDArray[np.int64]:
        both = np.empty((2, *np.broadcast(values, given).shape), np.int64)
        both[0], both[1] = _whole(values), _whole(given)
        start, count = ffi.from_buffer("int64_t[]", both), both.size // 2
        self._call(kernel, fault, *first, start, start + count, count)
        return both[0, ...]

    def _call(self, kernel: Callable[..., int], fault: str, *args: Any) -> None:
        try:
            with self._lock:
                if self._handle is None:
                    raise ValueError("the coder is finished")
                _native.check(kernel(self._handle, *args))
        except DamagedError:
            # A decoder's contexts and widths may come from what it has read.
            raise (DamagedError if self.decoding else ValueError)(fault) from None


def _whole(numbers: ArrayLike) -> NDArray[Any]:
    array = np.asarray(numbers)
    if array.dtype.kind not in "biu" and array.size:
        raise TypeError(f"the range coder takes whole numbers, not {array.dtype}")
    return array
