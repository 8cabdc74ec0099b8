"""Keeps the work of all turns together within `threads` cores."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Iterator

from streamd.daemon.packing.schedule import OVERDUE_SECONDS


class Cores:
    """They are handed out in order. A thread that keeps one too long may be hung, and no longer counts."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._lock = threading.Lock()
        self._taken_at: dict[int, float] = {}
        self._queue: deque[tuple[int, threading.Event]] = deque()

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        if threading.get_ident() in self._taken_at:  # a task has started another in its own thread
            yield
            return
        self._take()
        try:
            yield
        finally:
            self._give_back()

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Within `working`: let another thread have the core meanwhile."""
        self._give_back()
        try:
            yield
        finally:
            self._take()

    def _take(self) -> None:
        granted = threading.Event()
        self._queue.append((threading.get_ident(), granted))
        self._hand_out()
        while not granted.wait(1):
            self._hand_out()

    def _give_back(self) -> None:
        with self._lock:
            del self._taken_at[threading.get_ident()]
        self._hand_out()

    def _hand_out(self) -> None:
        with self._lock:
            now = time.monotonic()
            free = self.count - sum(now < at + OVERDUE_SECONDS for at in self._taken_at.values())
            for _ in range(min(free, len(self._queue))):
                thread, granted = self._queue.popleft()
                self._taken_at[thread] = now
                granted.set()
