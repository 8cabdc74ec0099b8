"""Keeps enough of the store's disk free to pack what the journal holds, and to start again."""

import contextlib
import errno
import os
from pathlib import Path

from streamd import files
from streamd.store.layout import OWN_FOLDER

RESERVE = "reserve"

_RESERVE_SIZE = 2 << 20
_MAX_MARGIN = 64 << 20
# New bytes go to SQLite's log and to its file, and their archive may be as large again.
_COPIES = 3


def spare_bytes(store: Path) -> int:
    """What is free beyond a margin for bookkeeping."""
    disk = os.statvfs(store)
    if not disk.f_blocks:  # a file system that does not say
        return 1 << 62
    return disk.f_bavail * disk.f_frsize - min(disk.f_blocks * disk.f_frsize // 8, _MAX_MARGIN)


def room_for_entries(store: Path, unarchived: int) -> int:
    return (spare_bytes(store) - unarchived) // _COPIES


def check_room_for_files(store: Path, unarchived: int, size: int) -> None:
    """Watched files can wait where they are, so the last of the disk is for the journal."""
    if spare_bytes(store) < unarchived + size:
        raise OSError(errno.ENOSPC, "the store's disk is nearly full")


def is_full(store: Path) -> bool:
    disk = os.statvfs(store)
    return bool(disk.f_blocks) and disk.f_bavail * disk.f_frsize < _RESERVE_SIZE


def keep_reserve(store: Path) -> None:
    """A file that is given up so that the daemon can start on a disk that others have filled."""
    path = store / OWN_FOLDER / RESERVE
    if not path.exists() and spare_bytes(store) > _RESERVE_SIZE:
        with contextlib.suppress(OSError), files.opened(path, os.O_WRONLY | os.O_CREAT) as descriptor:
            os.posix_fallocate(descriptor, 0, _RESERVE_SIZE)


def give_up_reserve(store: Path) -> None:
    (store / OWN_FOLDER / RESERVE).unlink(missing_ok=True)
