"""What the daemon may use of this machine, which its control group may limit."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

from streamd.archive.limits import Limits

_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")
_DAEMON_SIZE = 192 << 20
_LEAST_MEMORY = 32 << 20


def default_threads() -> int:
    """Its cores, or as many as its CPU quota is worth."""
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([Limits(0).cores, *(math.ceil(quota / period) for quota, period in quotas)])


def default_memory() -> int:
    """A quarter of the machine's. A group's limit is the daemon's own, so models may have most of that."""
    files = [("", "memory.max"), ("", "memory.high"), ("memory", "memory.limit_in_bytes")]
    shares = [min(limit - _DAEMON_SIZE, limit * 3 // 4) for file in files for (limit,) in _limits(*file)]
    return max(min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4, *shares]), _LEAST_MEMORY)


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files, for each group that holds this process and sets a limit: cgroups(7).

    Version 2 has one tree, whose controller has no name.
    """
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            for group in (own := Path(path.lstrip("/")), *own.parents):
                with contextlib.suppress(OSError):
                    words = " ".join((_GROUPS / controller / group / name).read_text() for name in names)
                    if all(map(str.isdigit, words.split())):  # "max" and -1 stand for no limit
                        yield [*map(int, words.split())]
