"""Tells whether some process still writes to a file, which then must not be deleted."""

import errno
import fcntl
import os
import re
import signal
import sys
from pathlib import Path

_MOUNTS = Path("/proc/self/mountinfo")


def is_open_for_writing(descriptor: int) -> bool:
    """Linux tells a file's owner, or a process with CAP_LEASE, by refusing a lease. Others get False.

    `descriptor` must be open for reading only.
    """
    if sys.platform != "linux":
        return False
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # a writer's SIGIO would end the process
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return error.errno == errno.EAGAIN and not _is_on_share(descriptor)
    return False


def _is_on_share(descriptor: int) -> bool:
    """NFS and SMB also refuse a lease whenever the server has not delegated the file."""
    device = os.fstat(descriptor).st_dev
    mount = rb"(?m)^\d+ \d+ %d:%d .* - (nfs4?|cifs|smb3) " % (os.major(device), os.minor(device))
    return _MOUNTS.exists() and re.search(mount, _MOUNTS.read_bytes()) is not None
