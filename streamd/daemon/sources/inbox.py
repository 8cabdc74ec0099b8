"""Gathers a source's messages, and stores each batch of them in one commit."""

import functools
import math
import time
from collections import Counter, defaultdict

from streamd.daemon.journal.inlet import Inlet
from streamd.daemon.journal.journal import Append, Cursor
from streamd.daemon.journal.stream import Stream
from streamd.daemon.journal.stream_table import TooManyStreamsError, WrongKindError
from streamd.daemon.monitoring.health import log
from streamd.daemon.sources.shard_count import ShardCount
from streamd.daemon.sources.topic_kinds import TopicKinds
from streamd.store.groups import Group, group_of, shard_of
from streamd.store.names import escape

_BATCH_MESSAGES = 2000
_GATHERED_MESSAGES = 65_000
_BATCH_BYTES = 4 << 20
# Finer digits of an arrival time are the network's noise, and would cost more than most readings.
_MILLISECOND = 1000


class Inbox:
    """The topics' streams are under `name`. Times are kept to `time_step`, unless their route has one."""

    def __init__(self, inlet: Inlet, name: str, time_step: int = _MILLISECOND) -> None:
        self._inlet = inlet
        self._default_step = time_step
        self._name = name
        self._stream_name = functools.lru_cache(1 << 16)(self._route)
        self._time_step = functools.lru_cache(1 << 16)(self._step_for)
        self._config = inlet.config
        self._stored_at = -math.inf
        self._messages: list[tuple[str, bytes, int]] = []
        self._spreads: dict[str, ShardCount] = {}
        self._kinds = TopicKinds(inlet.journal, name)
        self._size = 0
        self._has_overflowed = False

    def __len__(self) -> int:
        return len(self._messages)

    @property
    def is_full(self) -> bool:
        most = _GATHERED_MESSAGES if self._inlet.config.limits.commit_interval else _BATCH_MESSAGES
        return len(self._messages) >= most or self._size >= _BATCH_BYTES

    @property
    def wait(self) -> float:
        """For how many seconds more the batch should gather before it is stored."""
        due = self._stored_at + self._inlet.config.limits.commit_interval
        return 0 if self.is_full else max(due - time.monotonic(), 0)

    def add(self, topic: str, payload: bytes, arrived: int) -> None:
        self._messages.append((topic, payload, arrived))
        self._size += len(topic) + len(payload)

    def clear(self) -> None:
        self._messages, self._size = [], 0

    async def store(self, cursor: Cursor | None = None) -> None:
        """Return once the messages are durable, and with them the source's `cursor`."""
        if self._config is not self._inlet.config:
            self._config = self._inlet.config
            self._stream_name.cache_clear()
            self._time_step.cache_clear()
            self._spreads.clear()
        batches = self._batches()
        if sum(self._kinds.note(messages) for name, messages in batches.items() if group_of(name)):
            self._stream_name.cache_clear()
            batches = self._batches()
        if self._spreads:
            self._measure(batches)
        self.clear()
        if appends := [self._append(name, messages) for name, messages in batches.items()]:
            appends[-1].cursor, self._stored_at = cursor, time.monotonic()
            await self._inlet.journal.append_when_possible(appends)

    def _batches(self) -> dict[str, list[tuple[str, bytes, int]]]:
        batches = defaultdict(list)
        for message in self._messages:
            batches[self._stream_name(message[0])].append(message)
        return batches

    def _route(self, topic: str) -> str:
        name = escape(f"{self._name}/{topic}")
        if (route := self._config.route_for(name)) is None or route.group is None:
            return name
        shards = route.shards or self._spread(route.group).shards
        kind = "" if route.codec or route.model else self._kinds.of(topic)
        return str(Group(self._name, route.group, shard_of(topic, shards), shards, kind))

    def _spread(self, group: str) -> ShardCount:
        if group not in self._spreads:
            self._spreads[group] = ShardCount(self._name, group, self._inlet.journal.names())
        return self._spreads[group]

    def _measure(self, batches: dict[str, list[tuple[str, bytes, int]]]) -> None:
        counts: Counter[str | None] = Counter()
        for name, messages in batches.items():
            counts[group.name if (group := group_of(name)) else None] += len(messages)
        for name, spread in self._spreads.items():
            if counts[name] and spread.note(counts[name], self._messages[-1][2]):
                log.info("group spread", source=self._name, group=name, shards=spread.shards)
                self._stream_name.cache_clear()

    def _step_for(self, name: str) -> tuple[int, int]:
        """With what is added first. By default times go up, so that none is before its message was sent."""
        if (route := self._config.route_for(name)) and route.time_step:
            return max(round(route.time_step * 1e6), 1), 0
        return self._default_step, self._default_step - 1

    def _append(self, name: str, messages: list[tuple[str, bytes, int]]) -> Append:
        topics, payloads, times = zip(*messages, strict=True)
        pieces, topic = (
            [payload + b"\n" for payload in payloads],
            topics[0] if len(set(topics)) == 1 else list(topics),
        )
        step, added = self._time_step(name)
        rounded = [(at + added) // step * step for at in times]
        return Append(self._stream(name), pieces, rounded, topic, is_gathered=True)

    def _stream(self, name: str) -> Stream:
        """A message cannot be refused, so topics beyond the limit share a stream."""
        journal = self._inlet.journal
        try:
            return journal.stream(name, has_fallback=True)
        except (TooManyStreamsError, WrongKindError) as error:
            stream = journal.stream(str(Group(self._name, None)), over_limit=True)
            if not self._has_overflowed:
                log.warning("topics share a stream", stream=stream.name, cause=str(error))
            self._has_overflowed = True
            return stream
