"""`streamd.Store`: a store's messages for Python."""

import contextlib
import math
import os
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import NamedTuple

from streamd.archive.limits import DEFAULT_MAX_MEMORY, Limits
from streamd.sdk import DamagedError
from streamd.store import reader
from streamd.store.cursor import StreamCursor
from streamd.store.groups import group_of
from streamd.store.query import Query
from streamd.store.readings import readings
from streamd.store.samples import folder_of
from streamd.store.selection import Selection
from streamd.store.shortfalls import Shortfalls
from streamd.units import parse_moment

Moment = datetime | date | str | None

_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)


class Record(NamedTuple):
    time: datetime
    """When it arrived, in UTC."""
    stream: str
    topic: str | None
    payload: bytes


class Store:
    """Reads a store, whether or not a daemon is writing to it."""

    def __init__(
        self, path: str | os.PathLike[str], *, threads: int = 0, max_memory: int = DEFAULT_MAX_MEMORY
    ) -> None:
        self.path = Path(path)
        self._limits = Limits(threads, max_memory)
        reader.StoreReader(self.path, with_journal=False)

    def records(self, stream: str = "*", *, since: Moment = None, until: Moment = None) -> Iterator[Record]:
        """The messages of a stream, or of all that match a glob. A time with no zone is local."""
        times = time_range(since, until)
        with reader.StoreReader(self.path, self._limits) as store:
            shortfalls = Shortfalls(store, _refuse, lambda _: None, times)
            found = readings(Query(store, stream, prefer_exact=True), times, shortfalls)
            with contextlib.closing(found):
                for reading in found:
                    for batch in record_batches(reading):
                        yield from batch


def _refuse(message: str) -> None:
    raise DamagedError(message)


def record_batches(reading: StreamCursor) -> Iterator[list[Record]]:
    group, names = group_of(reading.name), dict[str | None, str]()
    for messages in reading.messages():
        for topic in {message.topic for message in messages} - names.keys():
            names[topic] = group.name_of(topic) if group and topic is not None else folder_of(reading.name)
        yield [Record(utc_time(at), names[topic], topic, payload) for topic, at, payload in messages]


def utc_time(microseconds: int) -> datetime:
    return _EPOCH + microseconds * _MICROSECOND


def time_range(since: Moment, until: Moment) -> Selection:
    return Selection(since=_microseconds(since, -math.inf), until=_microseconds(until, math.inf))


def _microseconds(moment: Moment, default: float) -> float:
    if moment is None:
        return default
    if isinstance(moment, str):
        moment = parse_moment(moment)
    elif not isinstance(moment, datetime):
        moment = datetime.combine(moment, time())
    # By datetime's own method, since pandas refuses to place a time that has no zone.
    return (
        datetime.astimezone(datetime.combine(moment.date(), moment.timetz()), UTC) - _EPOCH
    ) // _MICROSECOND
