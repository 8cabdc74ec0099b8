"""Deletes the oldest closed archives, by age and by the store's size. A stream only ever loses its start."""

import contextlib
import heapq
import math
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import anyio

from streamd import files
from streamd.archive.catalog import indexed_catalog, walked_catalog
from streamd.daemon.config import Config
from streamd.daemon.monitoring.health import log
from streamd.sdk import StreamdError
from streamd.store import layout
from streamd.store.groups import group_of
from streamd.store.journal_file import JournalReader

_MIN_INTERVAL = 1
_MAX_INTERVAL = 300
_CPU_SHARE = 0.002


class _Closed(NamedTuple):
    closed_at: float
    size: int
    stream: str
    path: Path


class Expiry:
    """`is_waiting` tells whether a stream's archive of that number has yet to be forwarded."""

    def __init__(self, config: Callable[[], Config], is_waiting: Callable[[str, int], bool]) -> None:
        self._config = config
        self._is_waiting = is_waiting
        self._started = time.time(), time.monotonic()
        self._complaint: str | None = None
        self._stopping = anyio.Event()

    def stop(self) -> None:
        self._stopping.set()

    async def run(self) -> None:
        while not self._stopping.is_set():
            config, cost = self._config(), 0.0
            if config.expiry.max_size or any(route.max_age for route in config.route):
                cost = await anyio.to_thread.run_sync(self._timed_sweep, config)
            with anyio.move_on_after(min(max(_MIN_INTERVAL, cost / _CPU_SHARE), _MAX_INTERVAL)):
                await self._stopping.wait()

    def _timed_sweep(self, config: Config) -> float:
        started = time.thread_time()
        try:
            complaint = self.sweep(config)
        except (OSError, StreamdError) as error:
            complaint = str(error)
        if complaint and complaint != self._complaint:
            log.warning("expiry is held up", cause=complaint)
        self._complaint = complaint
        return time.thread_time() - started

    def sweep(self, config: Config) -> str | None:
        """Returns what kept it from doing all that it should."""
        # A clock that jumps ahead must not age everything at once.
        now = min(time.time(), self._started[0] + time.monotonic() - self._started[1])
        with contextlib.closing(JournalReader(layout.journal_path(config.store))) as journal:
            accounted = {row.name: row.archive_number for row in journal.streams()}
        size = sum(map(_size, (config.store / layout.OWN_FOLDER).rglob("*")))
        queues, failures = [], list[str]()
        for stream in layout.archived_streams(config.store):
            closed, stream_size = self._survey(config, stream, accounted.get(stream, math.inf))
            queues.append(closed)
            size += stream_size
        stuck = set()
        for archive in heapq.merge(*queues):
            if archive.stream in stuck:
                continue
            is_old = _is_old(config, archive, now - archive.closed_at)
            if not (is_old or size > (config.expiry.max_size or math.inf)):
                stuck.add(archive.stream)
                continue
            try:
                _delete(archive, "max_age" if is_old else "max_size")
                size -= archive.size
            except OSError as error:
                stuck.add(archive.stream)
                failures.append(str(error))
        if size > (config.expiry.max_size or math.inf):
            failures.append("the store is over `max_size` with what is open or waits to be forwarded")
        return next(iter(failures), None)

    def _survey(self, config: Config, stream: str, accounted: float) -> tuple[list[_Closed], int]:
        """The stream's first archives, as far as they may go, and the size of all."""
        closed, size, may_go = [], 0, True
        for name, path, status in _statuses(config.store / stream):
            size += status.st_size
            # Recovery reads an archive until the journal has a durable note that it is closed.
            may_go = may_go and not name.is_open and name.number < accounted
            may_go = may_go and (config.expiry.unforwarded or not self._is_waiting(stream, name.number))
            if may_go:
                closed.append(_Closed(status.st_mtime, status.st_size, stream, path))
        return closed, size


def _is_old(config: Config, archive: _Closed, age: float) -> bool:
    """Topics that share an archive may have other routes by now, and each of those must agree."""
    outlived = [route for route in config.route if route.max_age and age > route.max_age]
    names = [archive.stream]
    if outlived and (group := group_of(archive.stream)):
        with files.opened(archive.path, os.O_RDONLY) as descriptor:
            catalog = indexed_catalog(descriptor) or walked_catalog(descriptor, growing=False)[0]
        names = list(map(group.name_of, catalog.topics)) or names
    return all(config.route_for(name) in outlived for name in names)


def _statuses(folder: Path) -> Iterator[tuple[layout.ArchiveName, Path, os.stat_result]]:
    for name in layout.archives_in(folder):
        with contextlib.suppress(FileNotFoundError):
            yield name, folder / str(name), (folder / str(name)).stat()


def _size(path: Path) -> int:
    with contextlib.suppress(FileNotFoundError):
        return path.stat().st_size if path.is_file() else 0
    return 0


def _delete(archive: _Closed, rule: str) -> None:
    archive.path.unlink(missing_ok=True)
    log.info(
        "archive expired", stream=archive.stream, archive=archive.path.name, rule=rule, size=archive.size
    )
    with contextlib.suppress(OSError):  # each connection leaves a folder
        archive.path.parent.rmdir()
