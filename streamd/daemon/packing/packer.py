"""Runs the jobs that the schedule hands out, side by side, and tells the journal what they have archived."""

import asyncio
import math
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import anyio

from streamd.daemon.config import Config
from streamd.daemon.journal.feed import FALLBACK, Feed
from streamd.daemon.journal.journal import Journal
from streamd.daemon.journal.journal_feed import JournalFeed
from streamd.daemon.journal.stream import Stream
from streamd.daemon.monitoring.health import Health, log
from streamd.daemon.packing import allocator, turn
from streamd.daemon.packing.codec_events import Events
from streamd.daemon.packing.cores import Cores
from streamd.daemon.packing.faults import CodecError, Faults
from streamd.daemon.packing.level_governor import LevelGovernor
from streamd.daemon.packing.model_cache import ModelCache, NoRoomError
from streamd.daemon.packing.model_choice import ModelChooser
from streamd.daemon.packing.routes import Routes
from streamd.daemon.packing.schedule import Action, Demand, Job, Outcome, Schedule
from streamd.store.journal_file import JournalReader

UNWRITABLE = "archive cannot be written"

_NICENESS = 10
_MAX_THREADS = 4096  # they are started as they are needed, and hung ones do not come back
_RELEASE_SECONDS = 5
_WATCHFUL_SECONDS = 1
_SURVEY_SECONDS_PER_STREAM = 20e-6


def _give_way() -> None:
    """Acks come before codecs. On Linux a priority is a thread's own, and passes to those that it starts."""
    if sys.platform == "linux":
        os.nice(_NICENESS)


class Packer:
    def __init__(
        self, config: Config, journal: Journal, reader: JournalReader, faults: Faults, health: Health
    ) -> None:
        self._config = config
        self._journal = journal
        self._reader = reader
        self._health = health
        self._routes = Routes(config, health)
        rules, governor, events = config.packer, LevelGovernor(), Events()
        self.events = events
        chooser = ModelChooser(rules, self._routes, faults, governor, events)
        self._shared = turn.Shared(
            chooser, ModelCache(rules), Cores(rules.threads), governor, faults, events, journal.check_disk
        )
        self._schedule = Schedule[Stream](rules, self._shared.cache)
        self._journal_feeds: dict[Stream, JournalFeed] = {}
        self._threads = ThreadPoolExecutor(_MAX_THREADS, "packer", initializer=_give_way)
        self._wake = anyio.Event()
        self._wake_at = math.inf
        self._stopped_at: float | None = None
        self._release_at = math.inf
        self._surveyed_at = 0.0
        self._routes.on_ready = self._update_all
        journal.on_waiting, journal.on_end = self._update, self._end
        journal.on_erased = self._forget
        for stream in journal.live:
            if not journal.is_received(stream.name):
                self._update(stream)

    def reconfigure(self, config: Config) -> None:
        self._config, shared = config, self._shared
        self._schedule.rules = shared.cache.rules = config.packer
        shared.cores.count = config.packer.threads
        shared.chooser.reconfigure(config.packer)
        self._routes.reconfigure(config)
        self._update_all()

    @property
    def steps_down(self) -> int:
        return self._shared.governor.steps

    @property
    def busy_since(self) -> float | None:
        return self._schedule.oldest_start

    def stop(self) -> None:
        self._stopped_at = time.monotonic()
        self._schedule.drain()
        self._wake.set()

    async def run(self) -> None:
        """Returns after `stop`, once all that can be is in closed archives."""
        schedule = self._schedule
        with self._threads:
            async with anyio.create_task_group() as jobs:
                jobs.start_soon(self._routes.run)
                while True:
                    self._wake, now = anyio.Event(), time.monotonic()
                    self._survey(now)
                    while (job := schedule.next_job(now)) is not None:
                        jobs.start_soon(self._run, job)
                    if schedule.is_draining and not schedule.load:
                        break
                    if self._release_at <= now:
                        self._release_at = math.inf
                        self._threads.submit(allocator.release)
                    is_watchful = self._journal.excess or self.steps_down
                    latest = now + _WATCHFUL_SECONDS if is_watchful else math.inf
                    self._wake_at = min(schedule.wake_at(now), self._release_at, latest)
                    with anyio.move_on_after(self._wake_at - now):
                        await self._wake.wait()
                jobs.cancel_scope.cancel()

    def _survey(self, now: float) -> None:
        """This looks at many streams, so the more there are, the less often it is done."""
        if self._stopped_at is not None:  # the journal may hold more than a slow codec could pack in time
            self._shared.governor.hurry(now - self._stopped_at)
        elif now - self._surveyed_at >= len(self._schedule.states) * _SURVEY_SECONDS_PER_STREAM:
            self._surveyed_at = now
            self._schedule.press(self._journal.excess)
            self._shared.governor.update(self._config, *self._schedule.behind(now), now)

    def _feed(self, stream: Stream) -> Feed:
        if stream.feed is None and stream not in self._journal_feeds:
            self._journal_feeds[stream] = JournalFeed(stream, self._reader, self._health)
        return stream.feed or self._journal_feeds[stream]

    def _demand(self, stream: Stream) -> Demand:
        # Only chunks are forwarded. Files come in large batches, which are worth more than the interval.
        forward, max_wait = self._config.forward, self._config.packer.max_wait
        is_forwarded = bool(forward and forward.takes(stream.name))
        if forward and is_forwarded and not stream.watched:
            max_wait = min(max_wait, forward.interval)
        return Demand(
            self._feed(stream).backlog,
            stream.last_arrival,
            max_wait,
            stream.watched,
            Journal.space_of(stream),
            stream.archive.position.byte,
            stream.archive.opened_at,
            self._routes.is_preparing(stream.name),
            self._shared.faults.is_doubted(stream.id),
            is_forwarded,
            stream.archive.name.number > 0,
        )

    def _update(self, stream: Stream) -> None:
        self._schedule.update(stream, self._demand(stream))
        if self._schedule.next_timer < self._wake_at or self._journal.excess:
            self._wake.set()

    def _update_all(self) -> None:
        for stream in list(self._schedule.states):
            self._update(stream)

    def _end(self, stream: Stream) -> None:
        self._update(stream)
        self._schedule.end(stream)
        self._wake.set()

    def _forget(self, stream: Stream) -> None:
        """With the stream's lock."""
        self._journal_feeds.pop(stream, None)
        self._shared.cache.drop(stream)
        self._end(stream)

    async def _run(self, job: Job[Stream]) -> None:
        stream = job.stream
        async with stream.lock:
            try:
                await self._check_archive(stream)
                outcome = await self._perform(job, self._feed(stream))
            except NoRoomError as refusal:
                self._schedule.put_off(job, refusal.size)
                self._wake.set()
                return
            except (OSError, CodecError) as error:
                self._health.report(UNWRITABLE, stream.name, error)
                outcome = Outcome.FAILED
            else:
                self._health.clear(UNWRITABLE, stream.name)
            self._journal.note_unstored(stream)
        self._schedule.finish_job(job, outcome, self._demand(stream), now := time.monotonic())
        if stream not in self._schedule.states:
            self._journal_feeds.pop(stream, None)
            self._shared.cache.drop(stream)
        self._release_at = min(self._release_at, now + _RELEASE_SECONDS)
        self._wake.set()

    async def _perform(self, job: Job[Stream], feed: Feed) -> Outcome:
        stream, before = job.stream, job.stream.archived
        if job.action is Action.PACK:
            steps = 0 if stream.watched and self._schedule.is_draining else self.steps_down
            # With a stream for each core, handing a chunk from thread to thread would only cost time.
            threads = 1 if self._schedule.load >= self._shared.cores.count else self._shared.cores.count
            await self._in_thread(partial(turn.pack, self._shared, job, feed, steps=steps, threads=threads))
        elif job.action is Action.DELETE_SOURCES:
            await self._in_thread(partial(self._delete_sources, stream, feed))
        else:
            await self._close(stream)
        self._journal.archived(stream, {} if job.action is Action.CLOSE else feed.commit())
        return Outcome.DONE if stream.archived > before else Outcome.NOTHING_TAKEN

    async def _in_thread(self, function: Callable[[], object]) -> None:
        await asyncio.wrap_future(self._threads.submit(function))

    def _delete_sources(self, stream: Stream, feed: Feed) -> None:
        """That decodes archives, so it is noted like any other work of a codec."""
        faults = self._shared.faults
        name = self._routes.settings_for(stream.name).codec or stream.codec or FALLBACK
        faults.attempt(stream.id, name)
        try:
            with self._shared.cores.working():
                feed.delete_archived_sources(may_decode=faults.allows(stream.id, name))
        finally:
            faults.done(stream.id)

    async def _check_archive(self, stream: Stream) -> None:
        if not (archive := stream.archive).is_intact():
            name, end = archive.name, stream.archived
            self._shared.cache.drop(stream)
            await self._in_thread(archive.set_aside)
            self._journal.lose_archive(stream, name, name.offset, end, "it was cut or removed while open")

    async def _close(self, stream: Stream) -> None:
        self._shared.cache.drop(stream)
        if stream.archive.is_open:
            name, size = stream.archive.name, stream.archived - stream.archive.name.offset
            await self._in_thread(stream.archive.close)
            log.info("archive closed", stream=stream.name, archive=str(name.closed()), content=size)
