"""Bounds what all watches together hold of the files that wait."""

import os
import resource
import threading

from streamd import files


class Allowance:
    def __init__(self, most: int) -> None:
        self.most = most
        self.used = 0
        self.lock = threading.RLock()  # the collector may free a share at any time

    def take(self, amount: int, *, is_fresh: bool) -> "Share | None":
        """Files that were there at the start get only half, so that they leave room for new ones."""
        with self.lock:
            if self.used + amount > (self.most if is_fresh else self.most // 2):
                return None
            self.used += amount
        return Share(self, amount)


class Share:
    """It goes back once nothing refers to it."""

    def __init__(self, allowance: Allowance, amount: int) -> None:
        self._allowance = allowance
        self._amount = amount

    def __del__(self) -> None:
        with self._allowance.lock:
            self._allowance.used -= self._amount


READ_AHEAD = Allowance(32 << 20)
_DESCRIPTORS = Allowance(0)
_MAX_DESCRIPTORS = 1 << 16


def raise_descriptor_limit() -> None:
    """Half of them may hold files open, and the rest are for connections and archives."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = max(soft, _MAX_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _MAX_DESCRIPTORS))
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
    _DESCRIPTORS.most = min(max(most // 2 - 512, 0), _MAX_DESCRIPTORS)


class HeldFile:
    """Keeps a file readable after it is deleted. It is closed once nothing refers to it."""

    def __init__(self, descriptor: int, share: Share) -> None:
        self.descriptor = descriptor
        self.inode = os.fstat(descriptor).st_ino
        self._share = share

    def __del__(self) -> None:
        os.close(self.descriptor)


def hold(folder: int, name: bytes, *, is_fresh: bool) -> HeldFile | None:
    """None if the file cannot be opened, or too many are held."""
    if (share := _DESCRIPTORS.take(1, is_fresh=is_fresh)) is None:
        return None
    try:
        with files.regular_file(folder, name) as descriptor:
            return HeldFile(os.dup(descriptor), share)
    except OSError:
        return None
