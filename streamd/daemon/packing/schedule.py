"""Decides which stream is packed next, and when an archive closes. It does no I/O and reads no clock.

The packer tells it what each stream has (`update`), asks it for jobs (`next_job`) and says how each went
(`finish_job`, `put_off`). A stream is in one of four phases, and only `_move` changes that:

    WAITING --its time comes--> DUE --a thread is free--> RUNNING --the job ends--> WAITING
                                 ^                           |
                                 +-- another job ends -- BLOCKED <-- running jobs hold all the memory

A stream with a model is packed every few seconds. But each chunk has a cost of its own, and the journal is as
durable and readable as an archive, so a quiet stream stays there until it has enough. A stream that finds no
room for a model awaits a batch, since a new model for each trickle would compress badly. It tries again as
soon as there is room.
"""

import enum
import heapq
import itertools
import math
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

from streamd.daemon.config import Packing
from streamd.daemon.journal.feed import Backlog

Key = TypeVar("Key", bound=Hashable)
Key_co = TypeVar("Key_co", bound=Hashable, covariant=True)

OVERDUE_SECONDS = 10
"""A job that has run this long may be hung, so it no longer keeps others from starting."""

_ENOUGH = 4 << 20
# Of the journal's space. More would gain little, and a daemon that stops has to pack it all.
_WORTH_A_CHUNK = 256 << 10
_FLUSH_SECONDS = 10
_IDLE_SECONDS = 2 * 3600
_RISK_SECONDS = 1
_RETRY_SECONDS = 1
_PATIENCE_SECONDS = 60


def flush_seconds(rules: Packing) -> float:
    return rules.flush_after or _FLUSH_SECONDS


class Room(Protocol[Key_co]):
    """The model cache, as the schedule sees it."""

    def modelled(self) -> Collection[Key_co]: ...

    def room_at(self, size: int) -> float:
        """From when there is room for one more model of that size."""


class Demand(NamedTuple):
    """All that the schedule knows of a stream."""

    backlog: Backlog
    last_arrival: float
    max_wait: float
    is_watched: bool = False
    journal_space: int = 0
    archive_size: int = 0
    """Of its open archive, or 0 without one."""
    archive_opened_at: float = 0
    awaits_route: bool = False
    """Its reference or model is being prepared."""
    runs_alone: bool = False
    """It was at work when the daemon died, and another death must show whether its codec is the cause."""
    is_forwarded: bool = False
    has_come_back: bool = False
    """It has gone on after an archive was closed."""


class Action(enum.Enum):
    CLOSE = enum.auto()
    DELETE_SOURCES = enum.auto()
    PACK = enum.auto()


class Job(NamedTuple, Generic[Key]):
    stream: Key
    action: Action
    flush: bool = False
    """A partial record is packed too."""
    may_evict: bool = False
    """It cannot wait for room, so models in use give way too."""
    is_urgent: bool = False


class Outcome(enum.Enum):
    DONE = enum.auto()
    NOTHING_TAKEN = enum.auto()
    FAILED = enum.auto()


class Phase(enum.Enum):
    WAITING = enum.auto()
    DUE = enum.auto()
    BLOCKED = enum.auto()
    RUNNING = enum.auto()


@dataclass(eq=False, slots=True)
class PackState(Generic[Key]):
    stream: Key
    demand: Demand
    phase: Phase = Phase.WAITING
    is_ending: bool = False
    """Its archive closes once all that waits is packed."""
    is_urgent: bool = False
    """The journal needs its space, or the daemon is stopping."""
    awaits_batch: bool = False
    model_size: int = 0
    """Roughly that of the model which it last found no room for."""
    holding_since: float = math.inf
    """When a turn left a partial record that no later bytes have ended."""
    retry_at: float | None = None
    timer: float = math.inf
    started_at: float = 0


class Schedule(Generic[Key]):
    """Times are in seconds on any clock, and 0 stands for at once."""

    def __init__(self, rules: Packing, room: Room[Key]) -> None:
        self.rules = rules
        self.states: dict[Key, PackState[Key]] = {}
        self.is_draining = False
        self._room = room
        self._in: dict[Phase, dict[PackState[Key], None]] = {phase: {} for phase in Phase}
        self._awaiting_batch: dict[int, dict[PackState[Key], None]] = {}  # by the size of their models
        self._timers: list[tuple[float, int, PackState[Key]]] = []
        self._order = itertools.count()
        self._is_pressed = False
        self._in_turn_at = 0.0

    def update(self, stream: Key, demand: Demand) -> None:
        if (state := self.states.get(stream)) is None:
            state = self.states[stream] = PackState(stream, demand)
            self._in[state.phase][state] = None
        state.demand = demand
        self._set_timer(state)

    def end(self, stream: Key) -> None:
        """Pack what the stream has, and close its archive."""
        self.states[stream].is_ending = True
        self._set_timer(self.states[stream])

    def drain(self) -> None:
        """The daemon is stopping. Each stream gets one more try, and `next_job` runs out."""
        self.is_draining = True
        for state in self.states.values():
            state.is_ending, state.is_urgent, state.retry_at = True, True, None
            self._set_timer(state)

    def press(self, excess: int) -> None:
        """The journal should be rid of so many bytes, so its largest streams go first."""
        self._is_pressed = excess > 0
        journalled = (state for state in self.states.values() if state.demand.journal_space)
        for state in sorted(journalled, key=lambda state: -state.demand.journal_space) if excess > 0 else ():
            state.is_urgent = True
            self._set_timer(state)
            if (excess := excess - state.demand.journal_space) <= 0:
                break

    def behind(self, now: float) -> tuple[int, int]:
        """The bytes that should have been packed by now: in the journal, and in files."""
        sizes = [0, 0]
        self._wake_up(now)
        for state in itertools.chain(self._in[Phase.DUE], self._in[Phase.BLOCKED], self._in[Phase.RUNNING]):
            if self._pack_at(state) <= now:
                sizes[state.demand.is_watched] += state.demand.backlog.size
        return sizes[0], sizes[1]

    @property
    def next_timer(self) -> float:
        return self._timers[0][0] if self._timers else math.inf

    @property
    def load(self) -> int:
        """How many streams are being packed, or wait for a thread."""
        return len(self._in[Phase.RUNNING]) + len(self._in[Phase.DUE])

    @property
    def oldest_start(self) -> float | None:
        return next((state.started_at for state in self._in[Phase.RUNNING]), None)

    def wake_at(self, now: float) -> float:
        """When `next_job` may have more, if nothing else happens."""
        times = [self.next_timer]
        times += [state.started_at + OVERDUE_SECONDS for state in self._active(now)]
        times += [at for at in map(self._room.room_at, self._awaiting_batch) if at > now]
        return min(times)

    def next_job(self, now: float) -> Job[Key] | None:
        self._wake_up(now)
        active = self._active(now)
        if len(active) >= self.rules.threads or any(state.demand.runs_alone for state in active):
            return None
        while (state := self._pick(now, is_blocked=bool(active and self._in[Phase.BLOCKED]))) is not None:
            if state.demand.runs_alone and active:
                return None
            if (job := self._job(state, now)) is not None:
                state.started_at = now
                self._move(state, Phase.RUNNING)
                return job
            self._move(state, Phase.WAITING)
        return None

    def put_off(self, job: Job[Key], model_size: int) -> None:
        """The job has found no room for its model."""
        state, step = self.states[job.stream], 1 << max(model_size.bit_length() - 4, 0)
        self._await_batch(state, False)
        state.model_size = (
            -(-model_size // step) * step
        )  # rounded up, so that there are few sizes to ask about
        self._await_batch(state, True)
        self._move(state, Phase.BLOCKED if job.may_evict else Phase.WAITING)

    def finish_job(self, job: Job[Key], outcome: Outcome, demand: Demand, now: float) -> None:
        state, backlog = self.states[job.stream], demand.backlog
        state.demand, state.retry_at = demand, None
        if outcome is Outcome.FAILED:
            state.retry_at = math.inf if self.is_draining else now + _RETRY_SECONDS
        elif job.action is Action.PACK:
            if not backlog.is_holding or outcome is Outcome.DONE or state.holding_since == math.inf:
                state.holding_since = now if backlog.is_holding else math.inf
            if job.is_urgent:  # else it became so meanwhile, and the job may have missed something
                state.is_urgent = backlog.since is not None and (self._is_pressed or self.is_draining)
            self._await_batch(state, False)
        elif job.action is Action.CLOSE and self._is_over(state):
            state.is_ending = self.is_draining and bool(demand.archive_size)
        self._move(state, Phase.WAITING)
        self._unblock()
        if not (demand.is_watched or demand.journal_space or demand.archive_size):
            self._forget(state)  # names come and go

    def _move(self, state: PackState[Key], phase: Phase) -> None:
        del self._in[state.phase][state]
        self._in[phase][state] = None
        state.phase, state.timer = phase, math.inf
        self._set_timer(state)

    def _forget(self, state: PackState[Key]) -> None:
        del self.states[state.stream], self._in[state.phase][state]
        self._await_batch(state, False)
        state.timer = math.inf

    def _unblock(self) -> None:
        """Those that were blocked go first."""
        if blocked := dict(self._in[Phase.BLOCKED]):
            for state in blocked:
                self._move(state, Phase.DUE)
            self._in[Phase.DUE] = blocked | self._in[Phase.DUE]

    def _await_batch(self, state: PackState[Key], does: bool) -> None:
        state.awaits_batch = does
        alike = self._awaiting_batch.setdefault(state.model_size, {})
        alike.setdefault(state) if does else alike.pop(state, None)
        if not alike:
            del self._awaiting_batch[state.model_size]

    def _offer_room(self, now: float) -> None:
        """To one stream at a time, as it may take all."""
        for size, states in self._awaiting_batch.items():
            waiting = (state for state in states if state.phase is Phase.WAITING)
            if self._room.room_at(size) <= now and (state := next(waiting, None)):
                self._move(state, Phase.DUE)
                return

    def _has_room(self, state: PackState[Key], now: float) -> bool:
        return state.stream in self._room.modelled() or self._room.room_at(state.model_size) <= now

    def _active(self, now: float) -> list[PackState[Key]]:
        return [state for state in self._in[Phase.RUNNING] if now < state.started_at + OVERDUE_SECONDS]

    def _set_timer(self, state: PackState[Key]) -> None:
        """A timer that fires early is set again then, so only a sooner time needs a new one."""
        if state.phase is Phase.WAITING and (at := self._due_at(state)) < state.timer:
            state.timer = at
            heapq.heappush(self._timers, (at, next(self._order), state))

    def _wake_up(self, now: float) -> None:
        while self._timers and self._timers[0][0] <= now:
            at, _, state = heapq.heappop(self._timers)
            if at == state.timer:
                self._move(state, Phase.DUE)
        if len(self._timers) > 4 * len(self.states) + 1000:
            current = {timer[2]: timer for timer in self._timers if timer[0] == timer[2].timer}
            self._timers = sorted(current.values())
        if not self._active(now):
            self._unblock()

    def _pick(self, now: float, is_blocked: bool) -> PackState[Key] | None:
        """In turn. But for up to a minute the journal's space comes first, and then a loaded model."""
        due = self._in[Phase.DUE]
        if not (due or is_blocked):
            self._offer_room(now)
        first, preferred = next(iter(due), None), None
        if first is None:
            return None
        if begun := self._begun_bulk_for(first):
            self._move(first, Phase.DUE)  # it gives its turn away, and so holds up no others
            return begun
        if self._is_pressed and first.demand.is_watched and not is_blocked:
            preferred = next((state for state in due if state.is_urgent), None)
        if preferred is None and (is_blocked or not self._has_room(first, now)):
            modelled = self._room.modelled()
            states = (self.states.get(stream) for stream in modelled)
            preferred = first if first.stream in modelled else next(filter(due.__contains__, states), None)
        if is_blocked:
            return preferred if now - self._in_turn_at <= _PATIENCE_SECONDS else None
        if preferred in (None, first) or now - self._in_turn_at > _PATIENCE_SECONDS:
            self._in_turn_at = now
            return first
        return preferred

    def _begun_bulk_for(self, state: PackState[Key]) -> PackState[Key] | None:
        """If a run's samples took turns, each would lose its model to the next."""
        modelled, due = self._room.modelled(), self._in[Phase.DUE]
        if not state.demand.backlog.is_bulk or state.stream in modelled:
            return None
        states = (self.states.get(stream) for stream in modelled)
        return next((each for each in states if each in due and each and each.demand.backlog.is_bulk), None)

    def _job(self, state: PackState[Key], now: float) -> Job[Key] | None:
        backlog = state.demand.backlog
        state.is_ending |= self._idle_at(state) <= now
        self._await_batch(state, backlog.since is not None and not self._has_room(state, now))
        if (state.retry_at or 0) > now:
            return None
        if self._close_at(state) <= now:
            return Job(state.stream, Action.CLOSE)
        if backlog.delete_at <= now:
            return Job(state.stream, Action.DELETE_SOURCES)
        if self._pack_at(state) > now and state.retry_at is None:
            return None
        # A partial record gives way to a full journal only when it is all that the stream has.
        is_released = self._release_at(state) <= now
        flush = state.is_ending or is_released or (state.is_urgent and backlog.since is None)
        may_evict = is_released or backlog.since is None or self._batch_at(state) <= now
        return Job(state.stream, Action.PACK, flush, may_evict, state.is_urgent)

    def _due_at(self, state: PackState[Key]) -> float:
        if state.retry_at is not None:
            return state.retry_at
        times = self._pack_at(state), self._idle_at(state), self._close_at(state)
        return min(*times, state.demand.backlog.delete_at)

    def _pack_at(self, state: PackState[Key]) -> float:
        backlog = state.demand.backlog
        if state.is_urgent:
            return 0
        if state.demand.awaits_route:
            return math.inf
        if backlog.since is None:
            if state.is_ending and backlog.is_holding:
                return 0
            return math.inf if self.is_draining else min(backlog.recheck_at, self._release_at(state))
        latest = min(self._batch_at(state), self._release_at(state))
        if state.awaits_batch:
            return latest
        flush_at = 0 if backlog.size >= _ENOUGH else backlog.since + self._flush_wait(state.demand)
        return min(flush_at, backlog.recheck_at, latest)

    def _flush_wait(self, demand: Demand) -> float:
        """Watched files and forwarded streams are of use only once they are in chunks."""
        is_awaited = demand.is_watched or demand.is_forwarded or self.rules.flush_after
        is_quiet = not is_awaited and demand.journal_space < _WORTH_A_CHUNK
        return self.rules.close_age / 2 if is_quiet else flush_seconds(self.rules)

    def _batch_at(self, state: PackState[Key]) -> float:
        """When waiting bytes are packed even if that costs another stream its model."""
        demand, backlog = state.demand, state.demand.backlog
        if state.is_ending or state.is_urgent or backlog.is_bulk or backlog.size >= self.rules.batch_size:
            return 0
        return (backlog.since or 0) + (_RISK_SECONDS if backlog.is_at_risk else demand.max_wait)

    def _release_at(self, state: PackState[Key]) -> float:
        """Some senders never end a line."""
        longest = 0 if state.demand.backlog.holds_no_line else state.demand.max_wait
        return state.holding_since + max(longest, flush_seconds(self.rules))

    def _idle_at(self, state: PackState[Key]) -> float:
        """A stream that has come back before is likely to again, so a night does not end its archive."""
        demand, seconds = state.demand, self.rules.close_idle
        if state.is_ending or not (demand.archive_size or demand.journal_space or demand.backlog.is_holding):
            return math.inf
        is_expected = demand.has_come_back and not demand.is_watched
        return demand.last_arrival + (seconds or (self.rules.close_age if is_expected else _IDLE_SECONDS))

    def _is_over(self, state: PackState[Key]) -> bool:
        backlog = state.demand.backlog
        is_packed = backlog.since is None and not (backlog.is_holding or state.is_urgent)
        return state.is_ending and is_packed and (self.is_draining or backlog.recheck_at == math.inf)

    def _close_at(self, state: PackState[Key]) -> float:
        demand = state.demand
        if self._is_over(state) or demand.archive_size >= self.rules.close_size:
            return 0
        return demand.archive_opened_at + self.rules.close_age if demand.archive_size else math.inf
