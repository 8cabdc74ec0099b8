"""Makes appends durable: all that are waiting share one transaction and one sync."""

import asyncio
import contextlib
import itertools
import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

import anyio
from isal import isal_zlib

from streamd import files
from streamd.archive.marks import Arrivals, differences
from streamd.daemon.config import Bounds
from streamd.daemon.journal import disk_room
from streamd.daemon.journal.database import Changes, Database, EntryRow
from streamd.daemon.journal.file_states import FileChanges, lost_between
from streamd.daemon.journal.recovery import report_damage
from streamd.daemon.journal.stream import Stream
from streamd.daemon.journal.stream_table import CROWDED, UNWRITABLE, StreamTable
from streamd.daemon.monitoring.health import Health
from streamd.sdk import StreamdError
from streamd.store import layout
from streamd.store.journal_file import EntryPlace, JournalReader, entry_checksum, pack_arrivals
from streamd.store.layout import ArchiveName

FULL = "journal full"
DISK_FULL = "disk nearly full"

_ENTRY_OVERHEAD = 64
_RETRY_INTERVAL = 0.25
_WORTH_A_COMMIT = 64 << 10
_ROOM_TO_GO_ON = 4 << 20
_DROP_ROWS = 2000
_DROP_BYTES = 32 << 20
_TOLERATED_GARBAGE = 16 << 20

T = TypeVar("T")


class UnavailableError(StreamdError):
    """Nothing was stored, and a later try may work."""


def now_in_microseconds() -> int:
    return time.time_ns() // 1000


class Cursor(NamedTuple):
    """How far a source has come, in its own terms."""

    owner: str
    place: bytes


@dataclass(slots=True)
class Append:
    stream: Stream
    pieces: list[bytes]
    times: list[int]
    topic: str | list[str] | None = None
    """A list has one for each piece."""
    offset: int | None = None
    """If set, the append happens only if the stream has this size."""
    crc: int | None = None
    """If set, the append happens only if the stream has this CRC-32."""
    cursor: Cursor | None = None
    """Becomes durable if and when the bytes do."""
    is_gathered: bool = False
    """Its source has waited out `commit_interval` already."""
    end: int | None = None
    """The stream's size after it, once it is durable. It stays None if a condition was not met."""


@dataclass
class _Batch:
    appends: list[Append] = field(default_factory=list)
    size: int = 0
    is_awaited: bool = False
    done: anyio.Event = field(default_factory=anyio.Event)
    failure: str | None = "the daemon is stopping"


class Journal(StreamTable):
    """Lives on the event loop. `on_waiting` hears of a stream that has more to pack."""

    def __init__(
        self,
        store: Path,
        database: Database,
        reader: JournalReader,
        streams: Sequence[Stream],
        bounds: Bounds,
        health: Health,
    ) -> None:
        super().__init__(store, reader, streams, bounds, health)
        self.used = sum(_cost(place.size) for stream in self.live for place in stream.entries)
        self.unarchived = sum(place.size for stream in self.live for place in stream.entries)
        self.on_waiting: Callable[[Stream], object] = lambda _: None
        self.on_stored: Callable[[Sequence[Append]], object] = lambda _: None
        self.on_archived: Callable[[Stream], object] = lambda _: None
        self.on_end: Callable[[Stream], object] = lambda _: None
        """A source calls it with a stream that it expects no more of."""
        self.on_erased: Callable[[Stream], object] = lambda _: None
        self.busy_since: float | None = None
        self._database = database
        self._entry_ids = itertools.count(database.first_id)
        self._batch = _Batch()
        self._committing: _Batch | None = None
        self._garbage: list[EntryPlace] = []
        self._garbage_cost = 0
        self._sweeping = False
        self._stopping = self._is_hurried = False
        self._committed_at = -math.inf
        self._refused = 0
        """The size of the last append that the disk had no room for, until it has."""
        self._may_shrink = True
        self._lacks_sightings = layout.unrecorded_path(store).exists()
        self._thread = anyio.CapacityLimiter(1)  # its own, so that no other work can delay an ack

    def forget_cursor(self, owner: str) -> None:
        self._changes.cursors[owner] = None
        self._wake.set()

    def note_cursor(self, cursor: Cursor) -> None:
        """Nobody waits for this."""
        self._changes.cursors[cursor.owner] = cursor.place
        self._wake.set()

    async def save_cursor(self, cursor: Cursor) -> None:
        while True:
            self.note_cursor(cursor)
            await (batch := self._batch).done.wait()
            if batch.failure is None:
                return
            await anyio.sleep(_RETRY_INTERVAL)

    async def save_losses(self) -> None:
        """If that fails, it is a problem of its own, and is tried again."""
        self._take_losses()
        with contextlib.suppress(UnavailableError):
            await self.commit_now()

    async def commit_now(self) -> None:
        """All that has been noted so far."""
        batch = self._batch
        batch.is_awaited = True
        self._wake.set()
        await batch.done.wait()
        if batch.failure is not None:
            raise UnavailableError(batch.failure)

    async def scrub(self) -> None:
        """Leaves nothing of the entries that are archived or erased in the journal's files."""
        self._changes.dropped += [place.id for place in self._garbage]
        self._garbage, self._garbage_cost = [], 0
        await self.commit_now()
        await anyio.to_thread.run_sync(self._database.vacuum, limiter=self._thread)
        # A reader or a backup may still be at the old pages or files.
        while not await anyio.to_thread.run_sync(self._database.drop_leftovers, limiter=self._thread):
            await anyio.sleep(_RETRY_INTERVAL)

    def _take_losses(self) -> None:
        while self._health.unsaved:
            self._changes.cursors.update([self._health.unsaved.popleft()])

    async def settle(self) -> None:
        """Wait for the appends under way, which go on even if their callers were cancelled."""
        for batch in (self._committing, self._batch):
            if batch and batch.appends:
                await batch.done.wait()

    def cursor(self, owner: str) -> bytes | None:
        return _cursor_in(self._reader, owner)

    @staticmethod
    def space_of(stream: Stream) -> int:
        return stream.size - stream.archived + _ENTRY_OVERHEAD * len(stream.entries)

    def notes(self, prefix: str, kind: type[T]) -> dict[str, T]:
        return self._reader.notes(prefix, kind)

    @property
    def excess(self) -> int:
        """How many bytes should be packed at once, because the journal or the disk is short of room."""
        if self._refused:
            return self.used
        return self.used - self.bounds.journal // 4 if self.used >= self.bounds.journal // 2 else 0

    def check_disk(self, stream: Stream, size: int) -> None:
        """Whether the stream's archive may grow by that much. Any thread may ask."""
        if stream.watched:
            disk_room.check_room_for_files(self._store, self.unarchived, size)

    def check_room(self, size: int = 1) -> None:
        """For so many more bytes."""
        if self.used >= self.bounds.journal:
            self._health.report(FULL, "journal", f"it holds {self.used} bytes that are not archived yet")
            raise UnavailableError("the journal is full")
        under_way = self._batch.size + (self._committing.size if self._committing else 0)
        if size + under_way > disk_room.room_for_entries(self._store, self.unarchived):
            self._health.report(DISK_FULL, "store", "what is free is needed to pack the journal")
            self._refused = size
            self._wake.set()
            raise UnavailableError("the store's disk is nearly full")

    async def append(self, appends: Sequence[Append]) -> None:
        """Return once all are durable. Raises `UnavailableError` if none was stored."""
        self.check_room(size := sum(len(piece) for append in appends for piece in append.pieces))
        batch = self._batch
        batch.size += size
        batch.appends += appends
        self._wake.set()
        await batch.done.wait()
        if batch.failure is not None:
            raise UnavailableError(batch.failure)

    async def append_when_possible(self, appends: Sequence[Append]) -> None:
        """For a source that pushes back by not reading."""
        while True:
            try:
                return await self.append(appends)
            except UnavailableError:
                await anyio.sleep(_RETRY_INTERVAL)

    def archived(self, stream: Stream, files: FileChanges) -> None:
        """Note what the stream's archives now hold. Nobody waits for this: recovery can work it out again."""
        stream.apply(files)
        if stream.archived > stream.size:  # it did not come through the journal
            stream.meter.add_received(stream.archived - stream.size)
            stream.meter.add_arrival(0 if stream.watched else stream.archived - stream.size)
            stream.size = stream.archived
        self._save(stream)
        self._changes.files.update(((stream.id, name), state) for name, state in files.items())
        places = stream.entries.take_below(stream.archived)
        cost = sum(_cost(place.size) for place in places)
        self._garbage += places
        self._garbage_cost += cost
        self.used -= cost
        self.unarchived -= sum(place.size for place in places)
        if stream.entries or stream.archive.is_open:
            self.live.add(stream)
        else:
            self.live.discard(stream)
        if self.used < self.bounds.journal * 0.9:
            self._health.clear(FULL, "journal")
        if not self._is_crowded:
            self._health.clear(CROWDED, "limits.streams")
        if stream.feed:
            stream.feed.refresh([name for name, state in files.items() if state and state.is_lost])
        self.on_archived(stream)
        self._wake.set()

    def lose_archive(self, stream: Stream, name: ArchiveName, start: int, end: float, cause: str) -> None:
        """With the stream's lock. The files that had bytes from `start` to `end` are stored again."""
        report_damage(self._health, stream.name, name, start, cause)
        self.archived(stream, lost_between(stream.files, start, end))
        self.note_unstored(stream)

    async def run(self) -> None:
        failing, loop = False, asyncio.get_running_loop()
        self._health.on_unsaved = lambda: loop.call_soon_threadsafe(lambda: self._wake.set())
        self._wake.set()
        while True:
            with anyio.move_on_after(_RETRY_INTERVAL if failing or self._refused else math.inf):
                await self._wake.wait()
            self._wake = anyio.Event()
            while (wait := self._gathering_time()) > 0:
                with anyio.move_on_after(wait):
                    await self._wake.wait()
                self._wake = anyio.Event()
            self._sweep()
            self._take_losses()
            if self._batch.appends or self._batch.is_awaited or self._changes or failing:
                failing = not await self._commit()
            if self._refused:
                await self._find_room()
            if self._stopping and (failing or not (self._sweeping or self._changes)):
                if not (failing or any(stream.entries for stream in self.live)):
                    with contextlib.suppress(OSError):  # the next start drops them then
                        await anyio.to_thread.run_sync(self._database.drop_all_entries, limiter=self._thread)
                    await self._shrink()
                return
            if self._stopping or (self._sweeping and not failing):
                self._wake.set()

    async def _find_room(self) -> None:
        if self.unarchived or self._garbage:
            if stream := next((stream for stream in self.live if stream.entries), None):
                self.on_waiting(stream)  # the packer then sees the excess
        elif self._may_shrink:
            await self._shrink()
        if disk_room.room_for_entries(self._store, self.unarchived) >= min(self._refused, _ROOM_TO_GO_ON):
            self._refused = 0
            self._health.clear(DISK_FULL, "store")

    async def _shrink(self) -> None:
        self._may_shrink = False
        with contextlib.suppress(OSError):
            self._may_shrink = await anyio.to_thread.run_sync(self._database.shrink, limiter=self._thread)

    def _gathering_time(self) -> float:
        """Every commit writes whole pages. Bookkeeping waits longer, so that it rides along with appends."""
        appends, interval = self._batch.appends, self.bounds.commit_interval
        if (
            not interval
            or self._is_hurried
            or self._sweeping
            or self._batch.is_awaited
            or any(append.is_gathered for append in appends)
        ):
            return 0
        if self._batch.size >= _WORTH_A_COMMIT:
            return 0
        return self._committed_at + interval * (1 if appends else 2) - time.monotonic()

    def hurry(self) -> None:
        """The daemon is stopping, so commits wait no more."""
        self._is_hurried = True
        self._wake.set()

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()

    def _sweep(self) -> None:
        """Drop archived entries. Streams share pages, so waiting for more saves rewriting those often."""
        tolerated = max(self.used // 4, min(4 * self.used, _TOLERATED_GARBAGE, self.bounds.journal // 4))
        # A daemon that stops drops them all at once, at the end.
        is_due = self._refused or (self._garbage_cost > tolerated and not self._is_hurried)
        if is_due and self._garbage and not self._sweeping:
            self._garbage.sort(reverse=True)
            self._sweeping = True
        dropped, size = self._changes.dropped, 0
        while self._sweeping and self._garbage and len(dropped) < _DROP_ROWS and size < _DROP_BYTES:
            place = self._garbage.pop()
            dropped.append(place.id)
            size += _cost(place.size)
        self._garbage_cost -= size
        self._sweeping &= bool(self._garbage)

    async def _commit(self) -> bool:
        self._committed_at = time.monotonic()
        batch, self._batch = self._batch, _Batch()
        changes, self._changes = self._changes, Changes()
        self._committing, self.busy_since = batch, time.monotonic()
        try:
            stored = await anyio.to_thread.run_sync(self._write, batch.appends, changes, limiter=self._thread)
        except OSError as error:
            self._changes = changes.then(self._changes)
            self._health.report(UNWRITABLE, "journal", error)
            batch.failure = f"the {UNWRITABLE}"
            self._note_failure()
        else:
            if self._lacks_sightings:
                layout.unrecorded_path(self._store).unlink(missing_ok=True)
                self._lacks_sightings = False
            self._health.clear(UNWRITABLE, "journal")
            self._account(stored)
            self.on_stored(batch.appends)
            self._unsaved = {stream for stream in self._unsaved if stream.id in self._changes.streams}
            batch.failure = None
        finally:
            self._committing = self.busy_since = None
            batch.done.set()
        return batch.failure is None

    def _note_failure(self) -> None:
        """Readers must not take the store for whole while it cannot say which files wait."""
        if any(self._changes.unstored.values()):
            with contextlib.suppress(OSError):
                if disk_room.is_full(self._store):
                    disk_room.give_up_reserve(self._store)
                layout.unrecorded_path(self._store).touch(0o600)
                self._lacks_sightings = True

    def _write(self, appends: list[Append], changes: Changes) -> list[tuple[Append, EntryPlace, int | None]]:
        """Offsets are given out here, so that a commit that fails leaves nothing to undo."""
        tips: dict[Stream, tuple[int, int | None]] = {}
        rows: list[EntryRow] = []
        stored = []
        for append in appends:
            stream = append.stream
            offset, crc = tips.get(stream) or (stream.size, stream.crc)
            if append.offset not in (None, offset) or append.crc not in (None, crc):
                continue
            data = b"".join(append.pieces)
            crc = None if crc is None else isal_zlib.crc32(data, crc)
            steps = differences(0, append.times)
            arrivals = pack_arrivals(Arrivals(offset, list(map(len, append.pieces)), steps, append.topic))
            place = EntryPlace(next(self._entry_ids), offset, len(data))
            checksum = entry_checksum(stream.id, arrivals, data)
            rows.append((place.id, stream.id, offset, place.size, crc, checksum, arrivals, data))
            stored.append((append, place, crc))
            tips[stream] = offset + place.size, crc
        cursors = dict(append.cursor for append, _, _ in stored if append.cursor)
        self._database.commit(rows, changes.then(Changes(cursors={**cursors})))
        return stored

    def _account(self, stored: list[tuple[Append, EntryPlace, int | None]]) -> None:
        now = time.monotonic()
        for append, place, crc in stored:
            stream = append.stream
            stream.entries.add(place)
            stream.size = append.end = place.offset + place.size
            stream.crc, stream.last_arrival = crc, now
            stream.meter.add_received(place.size)
            stream.meter.add_arrival(place.size)
            self.used += _cost(place.size)
            self.unarchived += place.size
            self._may_shrink = True
        for stream in dict.fromkeys(append.stream for append, _, _ in stored):
            self.live.add(stream)
            self.on_waiting(stream)


def _cursor_in(reader: JournalReader, owner: str) -> bytes | None:
    rows = reader.query("SELECT place FROM cursors WHERE owner = ?", [owner])
    return rows[0][0] if rows else None


def foreign_cursor(store: Path, store_id: str, owner: str) -> bytes | None:
    """A cursor in another daemon's store. Raises if that store is not at this path."""
    if layout.id_path(store).read_bytes().strip() != store_id.encode():
        raise StreamdError(f"{store} is another store")
    with contextlib.closing(JournalReader(path := layout.journal_path(store))) as reader:
        place = _cursor_in(reader, owner)
        # A daemon that was killed during a commit leaves it readable, but not synced.
        with contextlib.suppress(FileNotFoundError), files.opened(Path(f"{path}-wal"), os.O_RDONLY) as log:
            os.fsync(log)
    return place


def _cost(size: int) -> int:
    return size + _ENTRY_OVERHEAD
