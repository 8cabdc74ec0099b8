"""Calls C kernels that are built on the headers in `csrc/common`."""

import ctypes
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from streamd.sdk.errors import DamagedError, StreamdError

C_FLAGS = ("-std=gnu11", "-fno-fast-math", "-ffp-contract=off", "-fno-strict-aliasing", "-fwrapv")
"""With these, the headers give the same bits under gcc and clang, on every CPU."""

_DAMAGED, _NO_MEMORY = 1, 2
_LARGE_COPY = 256 << 10
# Given NULL, it makes bytes for its caller to fill.
_new_bytes = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)


def get_include() -> str:
    """The folder for a C compiler's `-I`, under which are `common/range_coder.h` and the other headers."""
    return str(Path(__file__).with_name("include"))


class Native:
    """A cffi module whose `dispatch` function gives the table of kernels for a CPU path.

    The table has a `release` function, and the module has a `Span` of `data` and `size`.
    """

    def __init__(self, name: str, ffi: Any, dispatch: Callable[[bytes], Any]) -> None:
        self._name = name
        self._ffi = ffi
        self._dispatch = dispatch

    @functools.cached_property
    def kernels(self) -> Any:
        path = os.environ.get("STREAMD_CPU", "")
        table = self._dispatch(os.fsencode(path))
        if table == self._ffi.NULL:
            raise StreamdError(
                f"STREAMD_CPU={path} is not one of baseline, avx2 and avx512 that this CPU can run"
            )
        return table

    def check(self, status: int) -> None:
        if status == _DAMAGED:
            raise DamagedError(f"a {self._name} payload is damaged")
        if status == _NO_MEMORY:
            raise MemoryError

    def create(self, kind: str, constructor: Callable[..., int], *args: object) -> Any:
        """An object of a C type, which is released once nothing refers to it."""
        made = self._ffi.new(f"{kind} **")
        status = constructor(made, *args)
        handle = self._ffi.gc(made[0], self.kernels.release) if made[0] else None
        self.check(status)
        return handle

    def span(self, data: Any) -> tuple[Any, int]:
        """A `Span` argument that points into a buffer of bytes."""
        return self._ffi.from_buffer("uint8_t[]", data), len(data)

    def bytes_of(self, span: Any) -> bytes:
        """A copy of what a `Span` points to."""
        if span.size < _LARGE_COPY:
            return bytes(self._ffi.buffer(span.data, span.size))
        # ctypes lets go of the GIL, which a chunk's page faults would hold for milliseconds.
        copy: bytes = _new_bytes(None, span.size)
        ctypes.memmove(ctypes.c_char_p(copy), int(self._ffi.cast("uintptr_t", span.data)), span.size)
        return copy

    def bytes_from(self, kernel: Callable[..., int], *args: object) -> bytes:
        """Call a kernel whose last parameter is a `Span *`, and copy what it puts there."""
        result = self._ffi.new("Span *")
        self.check(kernel(*args, result))
        return self.bytes_of(result)
