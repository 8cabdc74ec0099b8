"""Runs a source that a plugin supplies."""

import asyncio
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from streamd.daemon.config import Plugged
from streamd.daemon.journal.inlet import Inlet
from streamd.daemon.journal.journal import Append, Cursor, now_in_microseconds
from streamd.daemon.retry import Retry
from streamd.daemon.sources import Source
from streamd.daemon.sources.inbox import Inbox
from streamd.store.names import escape

FAILING = "source is failing"

_RECOVERY_SECONDS = 30
_EPOCH = datetime.fromtimestamp(0, UTC)


class PluginSource(Source):
    """It is also the plugin's `Inlet`."""

    def __init__(self, inlet: Inlet, config: Plugged) -> None:
        super().__init__(inlet)
        self._name = config.name
        self._owner = f"source/{config.name}"
        self._source, self._options = config.resolve()
        self._inbox = Inbox(inlet, config.name, time_step=1)  # its messages may bring their own times

    async def append(self, stream: str, data: bytes, cursor: bytes | None = None) -> None:
        if data := bytes(memoryview(data)):  # the plugin may use its buffer again
            journal = self.inlet.journal
            append = Append(journal.stream(self._stream_name(stream)), [data], [now_in_microseconds()])
            append.cursor = self._as_cursor(cursor)
            await journal.append_when_possible([append])
            self._is_working()

    async def publish(
        self,
        stream: str,
        messages: Sequence[bytes],
        cursor: bytes | None = None,
        *,
        times: Sequence[float | datetime] | None = None,
    ) -> None:
        payloads = [bytes(memoryview(message)) for message in messages]
        arrivals = [now_in_microseconds()] * len(payloads) if times is None else [*map(_microseconds, times)]
        if len(arrivals) != len(payloads):
            raise ValueError(f"there are {len(payloads)} messages, but {len(arrivals)} times")
        for payload, arrived in zip(payloads, arrivals, strict=True):
            self._inbox.add(stream, payload, arrived)
        await self._inbox.store(self._as_cursor(cursor))
        self._is_working()

    def cursor(self) -> bytes | None:
        return self.inlet.journal.cursor(self._owner)

    def size(self, stream: str) -> int:
        found = self.inlet.journal.find(self._stream_name(stream))
        return found.size if found else 0

    async def run(self) -> None:
        """A task of its own is cancelled once, as a plugin written for asyncio expects."""
        task = asyncio.create_task(self._keep_running())
        await self.stopping.wait()
        task.cancel()
        try:
            await asyncio.wait([task])
        finally:
            self._is_working()

    async def _keep_running(self) -> None:
        retry = Retry(self.stopping)
        while not self.stopping.is_set():
            await self.inlet.journal.settle()  # so that `size` counts what an earlier run left under way
            started = time.monotonic()
            recovered = asyncio.get_running_loop().call_later(_RECOVERY_SECONDS, self._is_working)
            try:
                await self._source.run(self._options, self)
                self._is_working()
                return
            except (Exception, SystemExit) as error:
                self.inlet.health.report(FAILING, self._name, f"{type(error).__name__}: {error}")
            finally:
                recovered.cancel()
            if time.monotonic() - started > _RECOVERY_SECONDS:
                retry.reset()
            await retry.wait()

    def _as_cursor(self, place: bytes | None) -> Cursor | None:
        return None if place is None else Cursor(self._owner, bytes(memoryview(place)))

    def _is_working(self) -> None:
        self.inlet.health.clear(FAILING, self._name)

    def _stream_name(self, stream: str) -> str:
        return escape(f"{self._name}/{stream}")


def _microseconds(moment: float | datetime) -> int:
    """A `datetime` with no zone is local."""
    try:
        placed = moment if isinstance(moment, datetime) else datetime.fromtimestamp(float(moment), UTC)
        return (placed.astimezone(UTC) - _EPOCH) // timedelta(microseconds=1)
    except (ValueError, OverflowError, OSError):
        raise ValueError(f"the time {moment} is not a `datetime` or seconds since 1970") from None
