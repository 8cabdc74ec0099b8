"""Hands each stream's, topic's and file's content to the lookout, and makes alerts of what it finds."""

import bisect
import contextlib
import functools
import heapq
import itertools
import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from streamd.codecs.attachments import Attachments
from streamd.codecs.choice import built_in_codecs
from streamd.codecs.registry import Settings
from streamd.daemon.config import Config, Route
from streamd.daemon.journal.stream import Stream
from streamd.protocol import Alert, Watching
from streamd.sdk import Arrival, Finding, Lookout, StreamdError, Subject
from streamd.store.groups import group_of
from streamd.store.names import as_text

TOO_FAST = "it arrives too fast"

_MOST_SUBJECTS = 200_000
_SKIP_SHOWN_SECONDS = 300
# The rows of these tables of MinKNOW and BCL Convert are reads or samples, and no series of readings.
_SEQUENCERS_TABLE = re.compile(
    r"/(?:(?:sequencing|barcoding)_summary|barcode_alignment"
    r"|Reports/(?:Demultiplex|Quality|Adapter|Index_Hopping|Top_Unknown)_)[^/]*$"
)

Key = tuple[str, str | None, str | None]
"""A stream, or the source of a shared one, with a topic or a file."""


class Content(NamedTuple):
    """Bytes that follow each other in a stream or a file."""

    stream: Stream
    pieces: Sequence[bytes]
    offset: int
    times: Sequence[int]
    """Of each piece, in microseconds since 1970."""
    heard: float
    """By `time.monotonic`."""
    topic: str | Sequence[str] | None = None
    file: str | None = None
    is_skipped: bool = False
    """There was no time to look at it. Its pieces are empty, or hold only its start."""


class Awaited(NamedTuple):
    """A stream or topic with a rhythm. It is saved, so that one which stops during a restart is missed."""

    stream: str
    topic: str | None
    usual_pause: float


@dataclass(slots=True)
class _Known:
    subject: Subject
    stream: str
    heard: float = 0
    skipped_at: float | None = None


@functools.lru_cache(maxsize=1 << 16)
def _home_of(stream: str) -> str:
    """A topic may move from one shard to another."""
    return group.source if (group := group_of(stream)) else stream


def key_of(stream: str, topic: str | None, file: str | None = None) -> Key:
    return _home_of(stream), topic, file


class Subjects:
    """For one thread at a time, which is not the event loop's."""

    def __init__(self, config: Config, silent: set[Key]) -> None:
        self._config = config
        self._known: dict[Key, _Known] = {}
        self._options: dict[str, Mapping[str, object]] = {}
        self._silent_at_start = silent
        self._own_topics = {entry.topic for entry in config.alerts.mqtt}

    def __len__(self) -> int:
        return len(self._known)

    @functools.cached_property
    def _codec_and_lookout(self) -> tuple[str, Lookout]:
        made = ((codec.name, codec.lookout(self._config.alerts.memory)) for codec in built_in_codecs())
        return next((name, lookout) for name, lookout in made if lookout)

    @property
    def _lookout(self) -> Lookout:
        return self._codec_and_lookout[1]

    def _options_of(self, route: Route | None) -> Mapping[str, object]:
        """Another codec's options may have the same names."""
        if route is None:
            return {}
        if route.match not in self._options:
            codec, options = route.codec, route.options
            with contextlib.suppress(StreamdError, OSError):  # the packer says what is wrong with a model
                if route.model:
                    found, trained = Settings(attachments=Attachments(model=route.model)).resolve(b"")
                    layout = {name: getattr(trained, name, None) for name in ("dtype", "channels")}
                    codec, options = found.name, layout | options
            self._options[route.match] = options if codec == self._codec_and_lookout[0] else {}
        return self._options[route.match]

    def reconfigure(self, config: Config) -> None:
        if config is not self._config:
            self._config, self._own_topics = config, {entry.topic for entry in config.alerts.mqtt}
            self._options.clear()
            for key, known in self._known.items():
                self._configure(key, known)

    def _configure(self, key: Key, known: _Known) -> None:
        _, topic, file = key
        route = self._config.route_for(known.stream)
        is_own = topic in self._own_topics  # each alert could raise the next
        if is_own or (file and _SEQUENCERS_TABLE.search(file)):
            known.subject.configure({"anomaly_bits": 0}, None)
        else:
            silent_after = None if file else (route and route.silent_after) or 0
            known.subject.configure(self._options_of(route), silent_after)

    def _add(self, key: Key, stream: str, usual_pause: float = 0) -> _Known:
        known = self._known[key] = _Known(self._lookout.subject(usual_pause), stream)
        self._configure(key, known)
        return known

    def expect(self, awaited: Sequence[Awaited], now: float) -> None:
        added = [
            self._add(key, stream, pause)
            for stream, topic, pause in awaited
            if (key := key_of(stream, topic)) not in self._silent_at_start
        ]
        self._lookout.look([Arrival(known.subject, (), 0, now, False) for known in added])

    def awaited(self, *, only_topics: bool) -> list[Awaited]:
        return [
            Awaited(known.stream, topic and as_text(topic), pause)
            for (_, topic, _), known in self._known.items()
            if (topic is not None or not only_topics) and (pause := known.subject.usual_pause)
        ]

    def forget(self, key: Key) -> None:
        if known := self._known.pop(key, None):
            self._lookout.forget(known.subject)

    def look(self, contents: Sequence[Content]) -> list[tuple[Stream, Alert]]:
        arrivals, origins, alerts = [], [], []
        for content in contents:
            for topic, numbers in _by_topic(content):
                key = _home_of(content.stream.name), topic, content.file
                if (known := self._known.get(key)) is None:
                    known = self._add(key, content.stream.name)
                    if key in self._silent_at_start:
                        self._silent_at_start.remove(key)
                        finding = Finding("resumed", "heard again")
                        alerts.append((content.stream, _alert(finding, known.stream, key, time.time())))
                known.stream, known.heard = content.stream.name, content.heard
                pieces = content.pieces if numbers is None else [content.pieces[at] for at in numbers]
                if content.is_skipped:
                    known.skipped_at, pieces = content.heard, pieces if any(pieces) else ()
                arrivals.append(
                    Arrival(known.subject, pieces, content.offset, content.heard, topic is not None)
                )
                origins.append((content, key, numbers))
        starts_in = functools.cache(lambda index: _starts(origins[index][0].pieces))
        for index, finding in self._lookout.look(arrivals):
            content, key, numbers = origins[index]
            starts, offset = starts_in(index), finding.offset
            own_starts = starts if numbers is None else _starts(arrivals[index].pieces)
            piece = max(bisect.bisect_right(own_starts, offset) - 1, 0)
            if numbers is not None:
                piece, offset = numbers[piece], starts[numbers[piece]] + offset - own_starts[piece]
            alert = _alert(finding, content.stream.name, key, content.times[piece] / 1e6)
            alert.offset = content.offset + offset
            alerts.append((content.stream, alert))
        if (excess := len(self._known) - _MOST_SUBJECTS) > 0:
            count = excess + _MOST_SUBJECTS // 10
            for key in heapq.nsmallest(count, self._known, key=lambda key: self._known[key].heard):
                self.forget(key)
        return alerts

    def find_silent(self, now: float) -> list[Alert]:
        if not self._known:
            return []
        keys, all_known = list(self._known), list(self._known.values())
        found = self._lookout.find_silent([known.subject for known in all_known], now)
        return [_alert(finding, all_known[at].stream, keys[at], time.time()) for at, finding in found]

    def survey(self, now: float) -> dict[str, Watching]:
        """By stream."""
        streams: dict[str, Watching] = defaultdict(Watching)
        for known in self._known.values():
            channels, learning, shortfall = known.subject.coverage
            if channels and known.skipped_at is not None and now - known.skipped_at < _SKIP_SHOWN_SECONDS:
                shortfall = TOO_FAST
            watching = streams[known.stream]
            watching.channels += channels
            watching.learning += learning
            if shortfall:
                watching.shortfalls[shortfall] = watching.shortfalls.get(shortfall, 0) + 1
        return dict(streams)


def _by_topic(content: Content) -> Sequence[tuple[str | None, list[int] | None]]:
    """With the numbers of each topic's pieces, unless they are all its own."""
    if content.topic is None or isinstance(content.topic, str):
        return [(content.topic, None)]
    numbers = defaultdict(list)
    for number, topic in enumerate(content.topic):
        numbers[topic].append(number)
    return list(numbers.items())


def _starts(pieces: Sequence[bytes]) -> list[int]:
    return [0, *itertools.accumulate(map(len, pieces[:-1]))]


def _alert(finding: Finding, stream: str, key: Key, when: float) -> Alert:
    _, topic, file = key
    return Alert(
        kind=finding.kind,
        time=when,
        stream=stream,
        topic=topic and as_text(topic),
        file=file and as_text(file),
        device=finding.device,
        channel=finding.channel,
        value=finding.value,
        usual=finding.usual,
        measure=finding.measure,
        message=finding.message,
    )
