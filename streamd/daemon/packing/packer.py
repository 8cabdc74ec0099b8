"""Runs the streams' turns, one at a time, and tells the journal what they have archived."""

import asyncio
import contextlib
import math
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import anyio

from streamd.daemon.config import Config
from streamd.daemon.journal.feed import Feed
from streamd.daemon.journal.journal import Journal
from streamd.daemon.journal.recovery import forget_files_after
from streamd.daemon.journal.stream import Stream
from streamd.daemon.monitoring.health import Health, log
from streamd.daemon.packing import allocator
from streamd.daemon.packing.faults import CodecError, Faults
from streamd.daemon.packing.journal_feed import JournalFeed
from streamd.daemon.packing.level_governor import LevelGovernor
from streamd.daemon.packing.routes import Routes
from streamd.daemon.packing.schedule import Schedule, Track
from streamd.daemon.packing.turn import Coder
from streamd.store.journal_file import JournalReader

UNWRITABLE = "archive cannot be written"

_NICENESS = 10
_RETRY_SECONDS = 1
_RELEASE_SECONDS = 5


def _give_way() -> None:
    """Acks come before codecs. On Linux a priority is a thread's own, and passes to those that it starts."""
    if sys.platform == "linux":
        os.nice(_NICENESS)


class Packer:
    def __init__(
        self, config: Config, journal: Journal, reader: JournalReader, faults: Faults, health: Health
    ) -> None:
        self.between_turns = anyio.Lock(fast_acquire=True)
        """While another task holds this, no feed is busy."""
        self.busy_since: float | None = None
        self._journal = journal
        self._reader = reader
        self._health = health
        self._pace = LevelGovernor()
        self._routes = Routes(config, health)
        self._coder = Coder(config, self._routes, faults, self._pace)
        self._schedule = Schedule(config, journal, reader, self._coder, self._routes, self._pace)
        self._routes.on_ready = self._schedule.update_all
        self._stopping = False
        self._release_at = math.inf
        self._thread = ThreadPoolExecutor(1, "packer", initializer=_give_way)
        journal.on_append, journal.on_end = self.notify, self.finish
        for stream in journal.live:
            if not journal.is_received(stream.name):
                self.notify(stream)

    def reconfigure(self, config: Config) -> None:
        self._schedule.config = config
        self._coder.reconfigure(config)
        self._routes.reconfigure(config)
        self._schedule.update_all()

    @property
    def steps_down(self) -> int:
        return self._pace.steps

    def backlog(self, stream: Stream) -> int:
        track = self._schedule.tracks.get(stream)
        return track.feed.waiting if track and stream.watched else max(stream.size - stream.archived, 0)

    async def set_feed(self, stream: Stream, feed: Feed | None) -> None:
        """A watcher supplies the feed of each of its streams, and takes it back when it stops."""
        track = self._schedule.track(stream)
        async with self.between_turns if track.feed.is_busy else contextlib.nullcontext():
            track.feed = feed or JournalFeed(stream, self._reader)
        self._schedule.update(track)

    def notify(self, stream: Stream) -> None:
        """The stream's feed has changed."""
        track = self._schedule.track(stream)
        if isinstance(track.feed, JournalFeed):
            track.feed.grew()
        self._note_unstored(track)
        self._schedule.update(track)
        if self._schedule.is_pressed:
            self._schedule.wake.set()

    def finish(self, stream: Stream) -> None:
        """Pack what the stream has, and close its archive."""
        track = self._schedule.track(stream)
        track.finishing = True
        self._schedule.update(track)

    async def run(self) -> None:
        """Returns after `stop`, once all that can be is in closed archives."""
        with self._thread:
            async with anyio.create_task_group() as preparing:
                preparing.start_soon(self._routes.run)
                await self._serve()
                preparing.cancel_scope.cancel()
            await self._drain()

    async def _in_thread(self, function: Callable[..., object], *args: object) -> None:
        self.busy_since = time.monotonic()
        try:
            await asyncio.wrap_future(self._thread.submit(function, *args))
        finally:
            self.busy_since = None

    async def _serve(self) -> None:
        while not self._stopping:
            self._schedule.wake = anyio.Event()
            if self._release_at <= time.monotonic():
                self._release_at = math.inf
                await self._in_thread(allocator.release)
            elif (track := self._schedule.next()) is not None:
                async with self.between_turns:
                    await self._turn(track)
                self._release_at = min(self._release_at, time.monotonic() + _RELEASE_SECONDS)
            else:
                await self._sleep()

    async def _sleep(self) -> None:
        wait = min(self._schedule.soonest, self._release_at) - time.monotonic()
        watchful = self._schedule.is_pressed or self._pace.steps
        with anyio.move_on_after(min(wait, _RETRY_SECONDS if watchful else math.inf)):
            await self._schedule.wake.wait()

    def stop(self) -> None:
        self._stopping = True
        self._schedule.wake.set()

    async def _drain(self) -> None:
        """Files keep their level. The journal may hold more than a slow codec could pack in a stop's time."""
        tracks = sorted(
            self._schedule.tracks.values(), key=lambda track: not self._coder.has_model(track.stream)
        )
        for watched in (False, True):
            started = time.monotonic()
            for track in (track for track in tracks if track.stream.watched == watched):
                track.finishing = is_left = True
                while is_left:
                    self._pace.hurry(0 if watched else time.monotonic() - started)
                    is_left = await self._turn(track, draining=True) and track.feed.waiting_since is not None

    async def _turn(self, track: Track, draining: bool = False) -> bool:
        """Returns whether it went well."""
        stream, feed, now = track.stream, track.feed, time.monotonic()
        track.finishing |= self._schedule.idle_at(track) <= now
        finishing = track.finishing
        # A partial record gives way to a full journal only when it is all that the stream has.
        flush = (
            finishing
            or (track.urgent and feed.waiting_since is None)
            or self._schedule.release_at(track) <= now
        )
        feed.is_busy = True
        try:
            await self._check_archive(track)
            if draining or self._schedule.pack_at(track) <= now:
                before = stream.archived
                await self._in_thread(self._coder.pack, stream, feed, flush)
                self._journal.archived(stream, feed.commit())
                if not feed.is_holding or stream.archived > before or track.holding_since == math.inf:
                    track.holding_since = now if feed.is_holding else math.inf
                track.urgent &= feed.waiting_since is not None and self._schedule.is_pressed
                track.cold &= not self._coder.has_model(stream)
            if finishing and feed.waiting_since is None and (draining or feed.recheck_at == math.inf):
                await self._close(stream)
                track.finishing, track.cold = False, True
            elif self._schedule.roll_at(track) <= now:
                await self._close(stream)
            if feed.tidy_at <= time.monotonic():
                await self._in_thread(self._coder.tidy, stream, feed)
                self._journal.archived(stream, feed.commit())
        except (OSError, CodecError) as error:
            self._health.report(UNWRITABLE, stream.name, error)
            track.retry_at = time.monotonic() + _RETRY_SECONDS
            return False
        else:
            self._health.clear(UNWRITABLE, stream.name)
            track.retry_at = None
            return True
        finally:
            feed.is_busy = False
            self._note_unstored(track)
            self._schedule.update(track)
            if not (stream.watched or stream in self._journal.live):
                self._schedule.forget(track)
            while self._coder.evicted:
                self._schedule.track(self._coder.evicted.pop()).cold = True

    def _note_unstored(self, track: Track) -> None:
        if (files := track.feed.unstored()) is not None:
            self._journal.note_unstored(track.stream, files)

    async def _check_archive(self, track: Track) -> None:
        stream = track.stream
        if stream.archive.is_intact():
            return
        log.error(
            "archive damaged", archive=str(stream.archive.path), cause="it was cut or removed while open"
        )
        forgotten = forget_files_after(stream, stream.archive.name.offset)
        self._coder.drop(stream)
        await self._in_thread(stream.archive.set_aside)
        self._journal.archived(stream, forgotten)
        track.feed.start_over()

    async def _close(self, stream: Stream) -> None:
        self._coder.drop(stream)
        if stream.archive.is_open:
            name, size = stream.archive.name, stream.archive.position.offset - stream.archive.name.offset
            await self._in_thread(stream.archive.close)
            log.info("archive closed", stream=stream.name, archive=str(name.closed()), content=size)
        self._journal.archived(stream, {})
