"""Deletes the oldest closed archives, by age and by the store's size. A stream only ever loses its start."""

import contextlib
import errno
import heapq
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import anyio

from streamd.archive.catalog import catalog_of
from streamd.daemon.config import Config
from streamd.daemon.journal.disk_room import RESERVE
from streamd.daemon.journal.inlet import Inlet
from streamd.daemon.journal.journal import Cursor
from streamd.daemon.monitoring.health import log
from streamd.daemon.upkeep.rounds import run_round
from streamd.daemon.upkeep.store_clock import StoreClock
from streamd.sdk import StreamdError
from streamd.store.folder_storage import FolderStorage
from streamd.store.gaps import end_of, opened_archive
from streamd.store.groups import group_of
from streamd.store.journal_file import EXPIRED
from streamd.store.layout import ArchiveName, ExpiredRange
from streamd.store.own_files import senders
from streamd.store.storage import Status, Storage
from streamd.store.store_files import StoreFiles


class _Closed(NamedTuple):
    closed_at: float
    size: int
    stream: str
    name: ArchiveName
    end: int
    """The stream offset after its content."""


class Expiry:
    """`is_waiting` tells whether a stream's archive of that number has yet to be forwarded."""

    def __init__(self, clock: StoreClock, is_waiting: Callable[[str, int], bool]) -> None:
        self._clock = clock
        self._is_waiting = is_waiting
        self._complaint: str | None = None
        self._emptied: dict[str, int] = {}

    async def run(self, inlet: Inlet, stopping: anyio.Event) -> None:
        while not stopping.is_set():
            _, pause = await run_round(lambda: self.try_sweep(inlet.config))
            while self._emptied:
                stream, end = self._emptied.popitem()
                inlet.journal.note_cursor(Cursor(EXPIRED + stream, b"%d" % end))
            with anyio.move_on_after(pause):
                await stopping.wait()
        await anyio.to_thread.run_sync(self._clock.tick, True)

    def try_sweep(self, config: Config) -> None:
        self._clock.tick()
        try:
            complaint = self.sweep(config) if _may_expire(config) else None
        except (OSError, StreamdError) as error:
            complaint = str(error)
        if complaint and complaint != self._complaint:
            log.warning("expiry is held up", cause=complaint)
        self._complaint = complaint

    def sweep(self, config: Config) -> str | None:
        """Returns what kept it from doing all that it should."""
        size, queues = own_size(config.store), list[list[_Closed]]()
        with StoreFiles(config.store) as store:
            for stream in store.storage.streams():
                closed, stream_size = self._survey(config, store, stream)
                queues.append(closed)
                size += stream_size
            return next(iter(self._expire(config, store, queues, size)), None)

    def _expire(self, config: Config, store: StoreFiles, queues: list[list[_Closed]], size: int) -> list[str]:
        stuck, failures = set(), []
        for archive in heapq.merge(*queues):
            if archive.stream in stuck:
                continue
            is_old = _is_old(config, store, archive, self._clock.age(archive.closed_at))
            if not (is_old or size > (config.expiry.max_size or math.inf)):
                stuck.add(archive.stream)
                continue
            try:
                _delete(store.storage, archive, "max_age" if is_old else "max_size")
                size -= archive.size
            except OSError as error:
                stuck.add(archive.stream)
                failures.append(str(error))
        if size > (config.expiry.max_size or math.inf):
            failures.append("the store is over `max_size` with what is open or waits to be forwarded")
        return failures

    def _survey(self, config: Config, store: StoreFiles, stream: str) -> tuple[list[_Closed], int]:
        """The stream's first archives, as far as they may go, and the size of all."""
        closed, row, statuses = list[_Closed](), store.row(stream), list(_statuses(store.storage, stream))
        if not statuses:
            self._remove_folder(store, stream)
        # Recovery reads an archive until the journal has a durable note that it is closed.
        accounted = ArchiveName(row.archive_number, row.archive_offset, True) if row else None
        names = [name for name, _ in statuses]
        for (name, status), following in zip(statuses, [*names[1:], accounted], strict=False):
            if name.is_open or (accounted and name.number >= accounted.number):
                break
            if not config.expiry.unforwarded and self._is_waiting(stream, name.number):
                break
            is_adjacent = following is not None and following.number == name.number + 1
            end = following.offset if following and is_adjacent else end_of(store, stream, name)
            closed.append(_Closed(status.closed_ns / 1e9, status.size, stream, name, end))
        return closed, sum(status.size for _, status in statuses)

    def _remove_folder(self, store: StoreFiles, stream: str) -> None:
        """Each connection leaves one. It goes once the journal has the record of what expired."""
        folder = store.path / stream
        for expired in store.storage.expired(stream):
            if expired.end > (store.ask_journal(lambda journal: journal.expired_to(stream)) or 0):
                self._emptied[stream] = expired.end
            elif expired.end:
                (folder / str(expired)).unlink()
                with contextlib.suppress(OSError):
                    folder.rmdir()


def _may_expire(config: Config) -> bool:
    return bool(config.expiry.max_size or any(route.max_age for route in config.route))


def note_earlier_expiry(config: Config) -> None:
    """Version 1 kept no record. A stream's missing start counts as expired where the config allows that."""
    with StoreFiles(config.store) as store:
        sites = senders(config.store)
        for stream in store.streams():
            route, names, row = config.route_for(stream), store.archives(stream), store.row(stream)
            start = names[0].offset if names else row.archive_offset if row else 0
            if start and (
                config.expiry.max_size or (route and route.max_age) or stream.partition("/")[0] in sites
            ):
                store.storage.note_expired(stream, ExpiredRange(0, start))


def _is_old(config: Config, store: StoreFiles, archive: _Closed, age: float) -> bool:
    """Topics that share an archive may have other routes by now, and each of those must agree."""
    outlived = [route for route in config.route if route.max_age and age > route.max_age]
    names = [archive.stream]
    if outlived and (group := group_of(archive.stream)):
        with opened_archive(store, archive.stream, archive.name) as file:
            topics = catalog_of(file, growing=False)[0].topics if file else {}
        names = list(map(group.name_of, topics)) or names
    return all(config.route_for(name) in outlived for name in names)


def _statuses(storage: Storage, stream: str) -> Iterator[tuple[ArchiveName, Status]]:
    for name in storage.archives(stream):
        if status := storage.status(stream, name):
            yield name, status


def own_size(store: Path) -> int:
    """Of all but the archives."""
    return sum(status.size for name, status in FolderStorage(store).own_files().items() if name != RESERVE)


def _delete(storage: Storage, archive: _Closed, rule: str) -> None:
    """The record comes first, or a crash between the two would look like a loss."""
    expired = ExpiredRange(0, archive.end)
    try:
        storage.note_expired(archive.stream, expired)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        storage.delete(archive.stream, archive.name)
        storage.note_expired(archive.stream, expired)
    storage.delete(archive.stream, archive.name)
    log.info(
        "archive expired", stream=archive.stream, archive=str(archive.name), rule=rule, size=archive.size
    )
