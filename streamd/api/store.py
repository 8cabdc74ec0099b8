"""`streamd.Store`: a store's messages for Python."""

import contextlib
import os
import warnings
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from streamd.archive.limits import DEFAULT_MAX_MEMORY, Limits
from streamd.codecs.attachments import Attachments
from streamd.export import require_pyarrow
from streamd.export.request import Request, column_names
from streamd.sdk import DamagedError, InputWarning
from streamd.store import reader
from streamd.store.bucket import is_url
from streamd.store.cursor import StreamCursor
from streamd.store.groups import group_of
from streamd.store.loose_archives import is_plain_archive
from streamd.store.query import Query
from streamd.store.readings import readings
from streamd.store.samples import folder_of
from streamd.store.shortfalls import Shortfalls
from streamd.store.time_range import EPOCH, MICROSECOND, Moment, time_range

if TYPE_CHECKING:
    import pyarrow


class Record(NamedTuple):
    time: datetime
    """When it arrived, in UTC."""
    stream: str
    topic: str | None
    payload: bytes


class Store:
    """Reads a store, whether or not a daemon is writing to it. `path` may be s3://BUCKET/PREFIX."""

    def __init__(
        self, path: str | os.PathLike[str], *, threads: int = 0, max_memory: int = DEFAULT_MAX_MEMORY
    ) -> None:
        self.path = str(path) if is_url(path) else Path(path)
        self._limits = Limits(threads, max_memory)
        self._is_plain_archive = is_plain_archive(Path(self.path))
        if not self._is_plain_archive:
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

    def table(
        self,
        stream: str = "*",
        *,
        since: Moment = None,
        until: Moment = None,
        columns: Sequence[str] | None = None,
        time: str | None = None,
        time_format: str | None = None,
    ) -> "pyarrow.Table":
        """The readings as typed columns. `since` and `until` go by their own time, where they have one."""
        require_pyarrow()
        from streamd.export.table import Export

        names = column_names(columns) if isinstance(columns, str) else None if columns is None else [*columns]
        job = Export(request := Request(stream, time_range(since, until), names, time, time_format))
        if self._is_plain_archive:
            table = job.table(job.of_archive(Path(self.path), self._limits, Attachments()))
        else:
            with reader.StoreReader(self.path, self._limits) as store:
                shortfalls = Shortfalls(store, _refuse, lambda _: None, request.arrivals)
                table = job.table(job.of_store(store, shortfalls))
        for message in job.report.warnings:
            warnings.warn(message, InputWarning, stacklevel=2)
        return table


def _refuse(message: str) -> None:
    raise DamagedError(message)


def record_batches(reading: StreamCursor) -> Iterator[list[Record]]:
    group, names = group_of(reading.name), dict[str | None, str]()
    for messages in reading.messages():
        for topic in {message.topic for message in messages} - names.keys():
            names[topic] = group.name_of(topic) if group and topic is not None else folder_of(reading.name)
        yield [Record(utc_time(at), names[topic], topic, payload) for topic, at, payload in messages]


def utc_time(microseconds: int) -> datetime:
    return EPOCH + microseconds * MICROSECOND
