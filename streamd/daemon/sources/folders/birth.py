"""When a file was made. That tells a copy from a deleted file whose inode, size and time it has."""

import ctypes
import os
import struct

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800
_STATX = struct.Struct("=I76xqI164x")  # `stx_mask` and `stx_btime`
_statx = getattr(ctypes.CDLL(None), "statx", None)


def birth_ns(path: str) -> int:
    """It is 0 if the file is gone, or the system does not say."""
    found = ctypes.create_string_buffer(_STATX.size)
    if _statx is None or _statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, found):
        return 0
    mask, seconds, nanoseconds = _STATX.unpack(found)
    return int(seconds * 10**9 + nanoseconds) if mask & _STATX_BTIME else 0
