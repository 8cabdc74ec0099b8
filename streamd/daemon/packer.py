"""Decides whose turn it is to be packed, and when an archive closes. One turn runs at a time."""

import asyncio
import contextlib
import heapq
import itertools
import math
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import anyio

from streamd.daemon.coder import Coder
from streamd.daemon.config import Config
from streamd.daemon.faults import CodecError, Faults
from streamd.daemon.feed import Feed
from streamd.daemon.health import Health, log
from streamd.daemon.journal import Journal
from streamd.daemon.journal_feed import JournalFeed
from streamd.daemon.pace import Pace
from streamd.daemon.recovery import forget_files_after
from streamd.daemon.routes import Routes
from streamd.daemon.stream import Stream
from streamd.store.journal_file import JournalReader

UNWRITABLE = "archive cannot be written"

_ENOUGH = 4 << 20
_NICENESS = 10
_RETRY_SECONDS = 1
_PATIENCE_SECONDS = 60
_SURVEY_SECONDS_PER_STREAM = 20e-6


@dataclass(eq=False, slots=True)
class _Track:
    stream: Stream
    feed: Feed
    cold: bool = False
    """It has lost its model or found no room for one, so its bytes wait for a large batch."""
    finishing: bool = False
    """Its archive closes once all that waits is packed."""
    ended: bool = False
    """Nothing more will come, so it is forgotten once its archive is closed."""
    urgent: bool = False
    """The journal needs its space."""
    holding_since: float = math.inf
    """When a turn left a partial record that no later bytes have ended."""
    retry_at: float | None = None
    queued_for: float = math.inf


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
        self._config = config
        self._journal = journal
        self._reader = reader
        self._health = health
        self._pace = Pace()
        self._routes = Routes(config, health)
        self._routes.on_ready = self._schedule_all
        self._coder = Coder(config, self._routes, faults, self._pace)
        self._tracks: dict[Stream, _Track] = {}
        self._timers: list[tuple[float, int, _Track]] = []
        self._order = itertools.count()
        self._due: dict[_Track, None] = {}
        self._wake = anyio.Event()
        self._stopping = False
        self._surveyed_at = self._forced_at = 0.0
        self._thread = ThreadPoolExecutor(1, "packer", initializer=_give_way)
        journal.on_append = self.notify
        for stream in journal.live:
            if not journal.is_received(stream.name):
                self.notify(stream)

    def reconfigure(self, config: Config) -> None:
        self._config = config
        self._coder.reconfigure(config)
        self._routes.reconfigure(config)
        self._schedule_all()

    def _schedule_all(self) -> None:
        for track in self._tracks.values():
            self._schedule(track)

    @property
    def steps_down(self) -> int:
        return self._pace.steps

    def backlog(self, stream: Stream) -> int:
        track = self._tracks.get(stream)
        return track.feed.waiting if track and stream.watched else max(stream.size - stream.archived, 0)

    async def set_feed(self, stream: Stream, feed: Feed | None) -> None:
        """A watcher supplies the feed of each of its streams, and takes it back when it stops."""
        track = self._track(stream)
        async with self.between_turns if track.feed.is_busy else contextlib.nullcontext():
            track.feed = feed or JournalFeed(stream, self._reader)
        self._schedule(track)

    def notify(self, stream: Stream) -> None:
        """The stream's feed has changed."""
        track = self._track(stream)
        if isinstance(track.feed, JournalFeed):
            track.feed.grew()
        self._note_unstored(track)
        self._schedule(track)
        if self._is_pressed:
            self._wake.set()

    def finish(self, stream: Stream) -> None:
        """Pack what the stream has, and close its archive."""
        track = self._track(stream)
        track.finishing, track.ended = True, not stream.watched
        self._schedule(track)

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
            self._wake = anyio.Event()
            if (track := self._next()) is not None:
                async with self.between_turns:
                    await self._turn(track)
                continue
            soonest = self._timers[0][0] if self._timers else math.inf
            watchful = self._is_pressed or self._pace.steps
            with anyio.move_on_after(
                min(soonest - time.monotonic(), _RETRY_SECONDS if watchful else math.inf)
            ):
                await self._wake.wait()

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()

    async def _drain(self) -> None:
        """Files keep their level. The journal may hold more than a slow codec could pack in a stop's time."""
        tracks = sorted(self._tracks.values(), key=lambda track: not self._coder.has_model(track.stream))
        for watched in (False, True):
            started = time.monotonic()
            for track in (track for track in tracks if track.stream.watched == watched):
                track.finishing = is_left = True
                while is_left:
                    self._pace.hurry(0 if watched else time.monotonic() - started)
                    is_left = await self._turn(track, draining=True) and track.feed.waiting_since is not None

    def _track(self, stream: Stream) -> _Track:
        if (track := self._tracks.get(stream)) is None:
            track = self._tracks[stream] = _Track(stream, JournalFeed(stream, self._reader))
        return track

    @property
    def _is_pressed(self) -> bool:
        return self._journal.used >= self._config.limits.journal // 2

    def _pack_at(self, track: _Track) -> float:
        if self._routes.is_preparing(track.stream.name) and not track.urgent:
            return math.inf
        return min(self._records_due_at(track), self._release_at(track))

    def _release_at(self, track: _Track) -> float:
        """Some senders never end a line."""
        if track.holding_since == math.inf:
            return math.inf
        longest = 0 if track.feed.holds_no_line else self._max_wait(track.stream)
        return track.holding_since + max(longest, self._config.packer.flush_after)

    def _records_due_at(self, track: _Track) -> float:
        feed, rules = track.feed, self._config.packer
        if feed.waiting_since is None:
            return 0 if track.urgent or (track.finishing and feed.recheck_at == math.inf) else feed.recheck_at
        if track.finishing or track.urgent:
            return 0
        if track.cold and not (feed.waiting >= _ENOUGH and self._coder.has_spare_room):
            return (
                0 if feed.waiting >= rules.batch_size else feed.waiting_since + self._max_wait(track.stream)
            )
        return 0 if feed.waiting >= _ENOUGH else min(feed.waiting_since + rules.flush_after, feed.recheck_at)

    def _max_wait(self, stream: Stream) -> float:
        """Only chunks are forwarded. Files come in large batches, which are worth more than the interval."""
        forward, longest = self._config.forward, self._config.packer.max_wait
        is_forwarded = forward is not None and not stream.watched and forward.takes(stream.name)
        return min(longest, forward.interval) if forward and is_forwarded else longest

    def _idle_at(self, track: _Track) -> float:
        is_unfinished = track.stream.archive.is_open or track.feed.is_holding
        if track.finishing or not is_unfinished:
            return math.inf
        return track.stream.last_arrival + self._config.packer.close_idle

    def _roll_at(self, track: _Track) -> float:
        archive, rules = track.stream.archive, self._config.packer
        if not archive.is_open:
            return math.inf
        return 0 if archive.position.byte >= rules.close_size else archive.opened_at + rules.close_age

    def _deadline(self, track: _Track) -> float:
        if track.retry_at is not None:
            return track.retry_at
        return min(self._pack_at(track), self._idle_at(track), self._roll_at(track), track.feed.tidy_at)

    def _schedule(self, track: _Track) -> None:
        """A timer that fires early is set again then, so only a sooner deadline needs a new one."""
        if (
            track.feed.is_busy
            or track in self._due
            or (deadline := self._deadline(track)) >= track.queued_for
        ):
            return
        track.queued_for = deadline
        heapq.heappush(self._timers, (deadline, next(self._order), track))
        if self._timers[0][2] is track:
            self._wake.set()

    def _next(self) -> _Track | None:
        now = time.monotonic()
        while self._timers and self._timers[0][0] <= now:
            deadline, _, track = heapq.heappop(self._timers)
            if deadline == track.queued_for:
                track.queued_for = math.inf
                self._due[track] = None
        self._survey(now)
        if len(self._timers) > 4 * len(self._tracks) + 1000:
            current = {timer[2]: timer for timer in self._timers if timer[0] == timer[2].queued_for}
            self._timers = sorted(current.values())
        while self._due:
            track = self._pick(now)
            del self._due[track]
            track.cold |= not (self._coder.has_model(track.stream) or self._coder.has_spare_room)
            if self._deadline(track) <= now:
                return track
            self._schedule(track)
        return None

    def _pick(self, now: float) -> _Track:
        """In turn, but the journal's space comes first, and a batch under way keeps its model."""
        first = next(iter(self._due))
        if self._is_pressed and first.stream.watched:
            if now - self._forced_at > _PATIENCE_SECONDS:
                self._forced_at = now
                return first
            first = next((track for track in self._due if track.urgent), first)
        if self._coder.has_spare_room or self._coder.has_model(first.stream):
            return first
        busy = (self._tracks.get(stream) for stream in self._coder.modelled)
        preferred = next((track for track in busy if track in self._due), None)
        if preferred is None or now - self._forced_at > _PATIENCE_SECONDS:
            self._forced_at = now
            return first
        return preferred

    def _survey(self, now: float) -> None:
        """This looks at many streams, so the more there are, the less often it is done."""
        if now - self._surveyed_at < len(self._tracks) * _SURVEY_SECONDS_PER_STREAM:
            return
        self._surveyed_at = now
        behind = [track for track in self._due if self._pack_at(track) <= now]
        in_files = sum(track.feed.waiting for track in behind if track.stream.watched)
        in_journal = sum(track.feed.waiting for track in behind if not track.stream.watched)
        self._pace.update(self._config, in_journal, in_files, now)
        if self._is_pressed:
            journalled = (stream for stream in self._journal.live if stream.entries)
            excess = self._journal.used - self._config.limits.journal // 4
            for stream in sorted(journalled, key=Journal.space_of, reverse=True):
                if excess <= 0:
                    break
                excess -= Journal.space_of(stream)
                self._track(stream).urgent = True
                self._schedule(self._track(stream))

    async def _turn(self, track: _Track, draining: bool = False) -> bool:
        """Returns whether it went well."""
        stream, feed, now = track.stream, track.feed, time.monotonic()
        track.finishing |= self._idle_at(track) <= now
        finishing = track.finishing
        # A partial record gives way to a full journal only when it is all that the stream has.
        flush = finishing or (track.urgent and feed.waiting_since is None) or self._release_at(track) <= now
        feed.is_busy = True
        try:
            await self._check_archive(track)
            if draining or self._pack_at(track) <= now:
                before = stream.archived
                await self._in_thread(self._coder.pack, stream, feed, flush)
                self._journal.archived(stream, feed.commit())
                if not feed.is_holding or stream.archived > before or track.holding_since == math.inf:
                    track.holding_since = now if feed.is_holding else math.inf
                track.urgent &= feed.waiting_since is not None and self._is_pressed
                track.cold &= not self._coder.has_model(stream)
            if finishing and feed.waiting_since is None and (draining or feed.recheck_at == math.inf):
                await self._close(stream)
                track.finishing, track.cold = False, True
            elif self._roll_at(track) <= now:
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
            self._schedule(track)
            if track.ended and stream not in self._journal.live:
                self._tracks.pop(stream, None)
            while self._coder.evicted:
                self._track(self._coder.evicted.pop()).cold = True

    def _note_unstored(self, track: _Track) -> None:
        if (files := track.feed.unstored()) is not None:
            self._journal.note_unstored(track.stream, files)

    async def _check_archive(self, track: _Track) -> None:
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
