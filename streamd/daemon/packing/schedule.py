"""Decides whose turn it is to be packed, and when an archive closes."""

import heapq
import itertools
import math
import time
from dataclasses import dataclass

import anyio

from streamd.daemon.config import Config
from streamd.daemon.journal.feed import Feed
from streamd.daemon.journal.journal import Journal
from streamd.daemon.journal.stream import Stream
from streamd.daemon.packing.journal_feed import JournalFeed
from streamd.daemon.packing.level_governor import LevelGovernor
from streamd.daemon.packing.routes import Routes
from streamd.daemon.packing.turn import Coder
from streamd.store.journal_file import JournalReader

_ENOUGH = 4 << 20
_PATIENCE_SECONDS = 60
_SURVEY_SECONDS_PER_STREAM = 20e-6


@dataclass(eq=False, slots=True)
class Track:
    stream: Stream
    feed: Feed
    cold: bool = False
    """It has lost its model or found no room for one, so its bytes wait for a large batch."""
    finishing: bool = False
    """Its archive closes once all that waits is packed."""
    urgent: bool = False
    """The journal needs its space."""
    holding_since: float = math.inf
    """When a turn left a partial record that no later bytes have ended."""
    retry_at: float | None = None
    queued_for: float = math.inf


class Schedule:
    """Times are those of `time.monotonic`, and 0 stands for at once."""

    def __init__(
        self,
        config: Config,
        journal: Journal,
        reader: JournalReader,
        coder: Coder,
        routes: Routes,
        pace: LevelGovernor,
    ) -> None:
        self.config = config
        self.tracks: dict[Stream, Track] = {}
        self.wake = anyio.Event()
        """Set when `soonest` has changed."""
        self._journal = journal
        self._reader = reader
        self._coder = coder
        self._routes = routes
        self._pace = pace
        self._timers: list[tuple[float, int, Track]] = []
        self._order = itertools.count()
        self._due: dict[Track, None] = {}
        self._idle: dict[int, None] = {}  # the ids of the streams last forgotten, which come back cold
        self._surveyed_at = self._forced_at = 0.0

    def track(self, stream: Stream) -> Track:
        if (track := self.tracks.get(stream)) is None:
            track = self.tracks[stream] = Track(
                stream, JournalFeed(stream, self._reader), stream.id in self._idle
            )
        return track

    def forget(self, track: Track) -> None:
        """Names come and go, so a stream with nothing open is left to its row in the journal."""
        self.tracks.pop(track.stream, None)
        self._due.pop(track, None)
        track.queued_for = math.inf
        if track.cold:
            self._idle[track.stream.id] = None
        if len(self._idle) > 2 * self.config.limits.streams:
            self._idle = dict.fromkeys(list(self._idle)[-self.config.limits.streams :])

    def update_all(self) -> None:
        for track in self.tracks.values():
            self.update(track)

    @property
    def soonest(self) -> float:
        return self._timers[0][0] if self._timers else math.inf

    @property
    def is_pressed(self) -> bool:
        return self._journal.used >= self.config.limits.journal // 2

    def pack_at(self, track: Track) -> float:
        if self._routes.is_preparing(track.stream.name) and not track.urgent:
            return math.inf
        return min(self._records_due_at(track), self.release_at(track))

    def release_at(self, track: Track) -> float:
        """Some senders never end a line."""
        if track.holding_since == math.inf:
            return math.inf
        longest = 0 if track.feed.holds_no_line else self._max_wait(track.stream)
        return track.holding_since + max(longest, self.config.packer.flush_after)

    def _records_due_at(self, track: Track) -> float:
        feed, rules = track.feed, self.config.packer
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
        forward, longest = self.config.forward, self.config.packer.max_wait
        is_forwarded = forward is not None and not stream.watched and forward.takes(stream.name)
        return min(longest, forward.interval) if forward and is_forwarded else longest

    def idle_at(self, track: Track) -> float:
        is_unfinished = track.stream.archive.is_open or track.feed.is_holding
        if track.finishing or not is_unfinished:
            return math.inf
        return track.stream.last_arrival + self.config.packer.close_idle

    def roll_at(self, track: Track) -> float:
        archive, rules = track.stream.archive, self.config.packer
        if not archive.is_open:
            return math.inf
        return 0 if archive.position.byte >= rules.close_size else archive.opened_at + rules.close_age

    def _deadline(self, track: Track) -> float:
        if track.retry_at is not None:
            return track.retry_at
        return min(self.pack_at(track), self.idle_at(track), self.roll_at(track), track.feed.tidy_at)

    def update(self, track: Track) -> None:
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
            self.wake.set()

    def next(self) -> Track | None:
        now = time.monotonic()
        while self._timers and self._timers[0][0] <= now:
            deadline, _, track = heapq.heappop(self._timers)
            if deadline == track.queued_for:
                track.queued_for = math.inf
                self._due[track] = None
        self._survey(now)
        if len(self._timers) > 4 * len(self.tracks) + 1000:
            current = {timer[2]: timer for timer in self._timers if timer[0] == timer[2].queued_for}
            self._timers = sorted(current.values())
        while self._due:
            track = self._pick(now)
            del self._due[track]
            track.cold |= not (self._coder.has_model(track.stream) or self._coder.has_spare_room)
            if self._deadline(track) <= now:
                return track
            self.update(track)
        return None

    def _pick(self, now: float) -> Track:
        """In turn, but the journal's space comes first, and a batch under way keeps its model."""
        first = next(iter(self._due))
        if self.is_pressed and first.stream.watched:
            if now - self._forced_at > _PATIENCE_SECONDS:
                self._forced_at = now
                return first
            first = next((track for track in self._due if track.urgent), first)
        if self._coder.has_spare_room or self._coder.has_model(first.stream):
            return first
        busy = (self.tracks.get(stream) for stream in self._coder.modelled)
        preferred = next((track for track in busy if track in self._due), None)
        if preferred is None or now - self._forced_at > _PATIENCE_SECONDS:
            self._forced_at = now
            return first
        return preferred

    def _survey(self, now: float) -> None:
        """This looks at many streams, so the more there are, the less often it is done."""
        if now - self._surveyed_at < len(self.tracks) * _SURVEY_SECONDS_PER_STREAM:
            return
        self._surveyed_at = now
        behind = [track for track in self._due if self.pack_at(track) <= now]
        in_files = sum(track.feed.waiting for track in behind if track.stream.watched)
        in_journal = sum(track.feed.waiting for track in behind if not track.stream.watched)
        self._pace.update(self.config, in_journal, in_files, now)
        if self.is_pressed:
            journalled = (stream for stream in self._journal.live if stream.entries)
            excess = self._journal.used - self.config.limits.journal // 4
            for stream in sorted(journalled, key=Journal.space_of, reverse=True):
                if excess <= 0:
                    break
                excess -= Journal.space_of(stream)
                self.track(stream).urgent = True
                self.update(self.track(stream))
