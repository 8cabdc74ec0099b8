"""Tells whether some process still writes to a file, which then must not be deleted."""

import contextlib
import errno
import fcntl
import os
import re
import signal
import stat
import sys
from pathlib import Path

_MOUNTS = Path("/proc/self/mountinfo")


def is_open_for_writing(descriptor: int) -> bool:
    """Linux tells a file's owner, or a process with CAP_LEASE, by refusing a lease. Others get False.

    `descriptor` must be open for reading only.
    """
    return _lease_refusal(descriptor) == errno.EAGAIN and not _is_on_share(descriptor)


def has_known_writer(descriptor: int) -> bool:
    """Where a lease says nothing, as on NFS, this also searches the processes that the user may look into."""
    if not _lease_refusal(descriptor):
        return False
    return is_open_for_writing(descriptor) or _is_written_by_visible_process(descriptor)


def hides_writers(descriptor: int) -> bool:
    """Another user's file may be open in that user's processes, of which Linux tells nothing."""
    return _lease_refusal(descriptor) == errno.EACCES


def _lease_refusal(descriptor: int) -> int | None:
    if sys.platform != "linux":
        return None
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # a writer's SIGIO would end the process
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return error.errno
    return None


def _is_written_by_visible_process(descriptor: int) -> bool:
    """Each open file is a link in /proc, whose permissions say how it was opened."""
    with contextlib.suppress(OSError):
        target = Path(f"/proc/self/fd/{descriptor}").readlink()
        return any(_writes_to(process, target) for process in Path("/proc").glob("[0-9]*"))
    return False


def _writes_to(process: Path, target: Path) -> bool:
    with contextlib.suppress(OSError):  # it has ended, or is another user's
        for link in (process / "fd").iterdir():
            with contextlib.suppress(OSError):
                if link.lstat().st_mode & stat.S_IWUSR and link.readlink() == target:
                    return True
    return False


def _is_on_share(descriptor: int) -> bool:
    """NFS and SMB also refuse a lease whenever the server has not delegated the file."""
    device = os.fstat(descriptor).st_dev
    mount = rb"(?m)^\d+ \d+ %d:%d .* - (nfs4?|cifs|smb3) " % (os.major(device), os.minor(device))
    return _MOUNTS.exists() and re.search(mount, _MOUNTS.read_bytes()) is not None
