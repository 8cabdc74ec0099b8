"""Shares out something scarce among requests, such as memory, so that slow clients cannot keep all of it."""

import contextlib
import time
from collections.abc import Callable, Iterator

import anyio
from starlette.exceptions import HTTPException
from starlette.requests import Request

DROP = "streamd.drop"
"""In a request's scope: a function that ends its connection, given the cause."""

_BRISK_BYTES = 1 << 20
_BRISK_SECONDS = 1
_PATIENCE_SECONDS = 2.5
_POLL_SECONDS = 0.02


def busy(cause: object) -> HTTPException:
    return HTTPException(503, str(cause), {"Retry-After": "1"})


class Share:
    """What one request holds, and how long its client has taken over its latest bytes."""

    def __init__(self, drop: Callable[[str], object]) -> None:
        self.size = 0
        self.drop = drop
        self.is_dropped = self.is_waiting = False
        self._moved = 0
        self._waited = 0.0
        self._waiting_since: float | None = None

    @contextlib.contextmanager
    def waiting_for_client(self) -> Iterator[None]:
        self._waiting_since = started = time.monotonic()
        try:
            yield
        finally:
            self._waited += time.monotonic() - started
            self._waiting_since = None

    def note_moved(self, size: int) -> None:
        self._moved += size
        if self._moved >= _BRISK_BYTES:
            self._moved, self._waited = 0, 0

    @property
    def is_slow(self) -> bool:
        since = self._waiting_since
        return since is not None and self._waited + time.monotonic() - since > _BRISK_SECONDS


class Budget:
    """A share of up to `free` is always granted. `shortage` is the cause given for refusing a larger one."""

    def __init__(self, total: Callable[[], int], shortage: str, free: int = 0) -> None:
        self._total = total
        self._shortage = shortage
        self._free = free
        self._shares: dict[Share, None] = {}  # in order of age
        self._used = 0

    @contextlib.contextmanager
    def share(self, request: Request) -> Iterator[Share]:
        self._shares[share := Share(request.scope[DROP])] = None
        try:
            yield share
        finally:
            self.set(share, 0)
            del self._shares[share]

    def set(self, share: Share, size: int) -> None:
        self._used += size - share.size
        share.size = size

    async def grow(self, share: Share, size: int) -> None:
        """Waits a little for room, which slow clients have to make."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        try:
            while size > self._free and (lacking := self._used + size - share.size - self._total()) > 0:
                share.is_waiting = True
                self._drop_slow(lacking)
                if time.monotonic() > deadline or self._must_give_way(share):
                    raise busy(self._shortage)
                await anyio.sleep(_POLL_SECONDS)
        finally:
            share.is_waiting = False
        self.set(share, size)

    @property
    def _holders(self) -> list[Share]:
        """The smallest and newest come first, as they have the least work to lose."""
        holders = (share for share in reversed(self._shares) if share.size > self._free)
        return sorted(holders, key=lambda share: share.size)

    def _drop_slow(self, lacking: int) -> None:
        lacking -= sum(share.size for share in self._shares if share.is_dropped)
        for share in self._holders:
            if lacking > 0 and share.is_slow and not share.is_dropped:
                lacking, share.is_dropped = lacking - share.size, True
                share.drop(f"{self._shortage}, and this one was slow")

    def _must_give_way(self, share: Share) -> bool:
        """If all that hold something wait for more, none would get it."""
        holders = self._holders
        return holders[:1] == [share] and all(holder.is_waiting for holder in holders)
