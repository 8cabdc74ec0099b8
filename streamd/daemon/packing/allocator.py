"""Keeps glibc's allocator fast for large buffers, and makes it give back what dropped models held."""

import ctypes
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def configure() -> None:
    """Before any thread starts."""
    if _GLIBC is not None:
        # Threads come and go with each turn, and each arena would keep the most that it ever held.
        _GLIBC.mallopt(_M_ARENA_MAX, 1)
        # Chunks reuse freed memory. Page faults otherwise take a third of the time of a fast stream.
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 16 << 20)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 128 << 20)


def release() -> None:
    if _GLIBC is not None:
        _GLIBC.malloc_trim(0)
