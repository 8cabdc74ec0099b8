"""One folder's files, as one stream."""

import contextlib
import math
import os
import secrets
import stat
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec

from streamd.archive.marks import FileCursor, FileStatus, GzipRecipe
from streamd.daemon.feed import Cut, Cutter, Feed
from streamd.daemon.folders.batch import Batch
from streamd.daemon.folders.deletion import delete_archived
from streamd.daemon.folders.file_reader import FileReader, RewrittenError, open_source
from streamd.daemon.folders.listing import Listing, Parts, Tree, signature
from streamd.daemon.folders.renames import Renames
from streamd.daemon.health import Health, log
from streamd.daemon.journal import now_in_microseconds
from streamd.daemon.stream import FileChanges, FileState, Signature, Stream, base_name
from streamd.files import natural_order
from streamd.gzip_recipes import NOT_REPRODUCIBLE, RecipeFinder
from streamd.sdk import StreamdError

UNREADABLE = "file cannot be read"

_MAX_FILES_PER_TURN = 1000
_KEEP_READER_SIZE = 1 << 20  # a smaller file is cheaper to read again than to keep a reader for


@dataclass(slots=True)
class _Change:
    """A file that has not settled and been archived as it now is."""

    signature: Signature
    changed_at: float
    waiting_since: float | None
    """None once a turn has taken all that it could."""
    arrived: int
    read: int = 0
    reader: FileReader | None = None


class FolderFeed(Feed):
    def __init__(self, store: Path, stream: Stream, tree: Tree, parts: Parts, health: Health) -> None:
        self.stream = stream
        self.settle: float = tree.watch.settle
        self.is_frozen = False
        """The daemon is stopping, so files that change from now on are left for its next start."""
        self._store = store
        self._tree = tree
        self._parts = parts
        self._health = health
        self._listing: Listing | None = None
        self._listed_at = 0.0
        self._changes: dict[bytes, _Change] = {}
        self._missing: set[bytes] = set()
        self._batch = Batch(stream)
        self._touched: dict[bytes, _Change] = {}
        self._kept: set[int] = set()
        self._recipes = RecipeFinder()
        self._waiting = 0
        self._deletable: tuple[int, dict[bytes, FileState]] | None = None

    @property
    def waiting(self) -> int:
        return self._waiting

    @property
    def is_holding(self) -> bool:
        return False  # what waits for a file to settle has a `recheck_at`

    def observe(self, listing: Listing, listed_at: float) -> bool:
        """Take in what the folder held at `listed_at`. Returns whether that is news."""
        if listed_at < self._listed_at or listing == self._listing:
            return False
        known = self.stream.files.keys() if self._listing is None else self._listing.keys()
        inodes = {found.inode for found in listing.values()}
        for name in known - listing.keys():
            self._note_gone(name, inodes)
        if self._listing is None:
            self._note_gone_while_away(listing)
        for name, found in listing.items():
            if self._listing is None or self._listing.get(name) != found:
                self._note_change(name, found)
        self._listing, self._listed_at = listing, listed_at
        self._summarize()
        return True

    def _note_gone(self, name: bytes, inodes: set[int]) -> None:
        change, state = self._changes.pop(name, None), self.stream.files.get(name)
        self._health.clear(UNREADABLE, self._shown(name))
        if state is not None:
            self._missing.add(name)
        is_unstored = change is not None and change.waiting_since is not None and change.signature.size
        is_unfinished = state is not None and state.cursor.status == "open"
        if (is_unstored or is_unfinished) and not (change and change.signature.inode in inodes):
            log.error("file vanished before it was stored", file=self._shown(name))

    def _note_gone_while_away(self, listing: Listing) -> None:
        times = {found.mtime_ns for found in listing.values()}  # a renamed file keeps its own
        for path, mtime_ns in self.stream.unstored.items():
            if base_name(path) not in listing and mtime_ns not in times:
                log.error("file vanished before it was stored", file=self._shown(base_name(path)))

    def _note_change(self, name: bytes, found: Signature) -> None:
        state, now = self.stream.files.get(name), time.monotonic()
        if (
            state
            and state.settled == found
            and (state.cursor.examined or not self._wants_recipe(state.cursor))
        ):
            self._changes.pop(name, None)
            return
        self.stream.last_arrival = now
        change = self._changes.setdefault(name, _Change(found, now, None, 0))
        if change.signature.size > change.read and (
            found.inode != change.signature.inode or found.size < change.signature.size
        ):
            log.warning("file replaced before all of it was read", file=self._shown(name))
        change.signature, change.changed_at = found, now
        if change.waiting_since is None:
            # A file that was there at the start has waited since it was written.
            age = max(time.time() - found.ctime_ns / 1e9, 0) if self._listing is None else 0
            change.waiting_since, change.arrived = now - age, now_in_microseconds()

    def _summarize(self) -> None:
        changes = self._changes.values()
        waiting = [change for change in changes if change.waiting_since is not None]
        times = [change.waiting_since or 0 for change in waiting] + [self._listed_at] * bool(self._missing)
        self.waiting_since = min(times, default=None)
        self._waiting = sum(max(change.signature.size - change.read, 0) for change in waiting)
        looked = (change.changed_at for change in changes if change.waiting_since is None)
        self.recheck_at = min(looked, default=math.inf) + self.settle
        self._deletable = None

    def take(self, cutter: Cutter, flush: bool) -> list[Cut]:
        batch = self._batch = Batch(self.stream)
        with contextlib.ExitStack() as stack:
            try:
                folder = stack.enter_context(self._tree.open(self._parts))
            except (FileNotFoundError, NotADirectoryError):
                self.observe({}, time.monotonic())
                self._missing.clear()
                return []
            if not self.is_frozen:
                self.observe(
                    self._tree.contents(folder, self._parts, self.stream.files).files, time.monotonic()
                )
            renames = Renames(self._tree, self._parts, folder, batch)
            for name in self._missing:
                renames.follow(name)
            # Known files go first: a new name may turn out to be one of them.
            for name in sorted(
                self._changes, key=lambda name: (name not in self.stream.files, natural_order(name))
            ):
                self._take_heirs(folder, renames, cutter)
                self._take_file(folder, name, renames, cutter)
            self._take_heirs(folder, renames, cutter)
            self._missing.clear()
        return batch.cuts()

    def _take_heirs(self, folder: int, renames: Renames, cutter: Cutter) -> None:
        while renames.heirs:
            name, now = renames.heirs.pop(), time.monotonic()
            with contextlib.suppress(FileNotFoundError):
                found = signature(os.lstat(name, dir_fd=folder))
                self._changes[name] = _Change(found, now, now, now_in_microseconds())
                self._listing = (self._listing or {}) | {name: found}
                self._take_file(folder, name, renames, cutter)

    def _take_file(self, folder: int, name: bytes, renames: Renames, cutter: Cutter) -> None:
        change = self._changes.get(name)
        if change is None or not cutter.has_room or len(self._touched) >= _MAX_FILES_PER_TURN:
            return
        is_quiet = time.monotonic() - change.changed_at >= self.settle
        if change.waiting_since is None and not is_quiet:
            return
        self._touched[name] = change
        try:
            with open_source(folder, name) as descriptor:
                found = signature(os.fstat(descriptor))
                settled = found if is_quiet and found == change.signature else None
                reader = self._reader(descriptor, name, change, settled, renames)
                self._take_heirs(folder, renames, cutter)  # the older bytes come first
                is_done = self._read(descriptor, name, change, reader, cutter)
                if is_done and settled is not None:
                    self._record_recipe(descriptor, name, reader)
                if is_done and settled is not None and signature(os.fstat(descriptor)) == settled:
                    self._settle(name, reader, settled)
                elif is_done:
                    change.waiting_since = None
                    change.changed_at = time.monotonic() if is_quiet else change.changed_at
                keep = reader.damage is None and (not is_done or reader.read >= _KEEP_READER_SIZE)
                change.reader, change.read = reader if keep else None, reader.read
            self._health.clear(UNREADABLE, self._shown(name))
        except (OSError, RewrittenError, StreamdError) as error:
            change.reader, change.waiting_since, change.changed_at = None, None, time.monotonic()
            if isinstance(error, FileNotFoundError):
                log.error("file vanished before it was stored", file=self._shown(name))
                del self._changes[name]
                self._listing = {key: value for key, value in (self._listing or {}).items() if key != name}
            elif not isinstance(error, RewrittenError):
                self._health.report(UNREADABLE, self._shown(name), getattr(error, "strerror", error))

    def _reader(
        self, descriptor: int, name: bytes, change: _Change, settled: Signature | None, renames: Renames
    ) -> FileReader:
        """A reader at the file's cursor, or at its start if the file is not what the cursor says."""
        reader, state = change.reader, self._batch.state(name)
        if reader is not None and settled in (None, reader.settled) and reader.continues(descriptor):
            reader.settled = settled
            return reader
        reader = FileReader(descriptor, name, settled)
        is_other_inode = state is not None and state.inode not in (0, os.fstat(descriptor).st_ino)
        if state is None or (is_other_inode and renames.follow(name)):
            return reader
        if reader.skip_stored(descriptor, state.cursor):
            return reader
        if is_other_inode or not renames.follow(name):
            log.warning("file rewritten", file=self._shown(name), earlier_version=state.cursor.status)
            self._batch.changes[name] = None
        return FileReader(descriptor, name, settled)

    def _read(
        self, descriptor: int, name: bytes, change: _Change, reader: FileReader, cutter: Cutter
    ) -> bool:
        """Add the file's new content to the batch. Returns whether that is all it has for now."""
        while cutter.has_room:
            size = cutter.next_size(
                reader.buffer,
                lambda size: reader.fill(descriptor, size),
                lambda: reader.settled is not None and reader.may_end,
                shared=True,
            )
            data = reader.take(size)
            is_done = not size or (reader.at_end and not reader.buffer)
            status: FileStatus = "open"
            if is_done and reader.may_end and not reader.buffer:
                status = "whole"
            elif is_done and reader.settled is not None:
                status = "cut"
            state = self._batch.state(name)
            if data or (reader.settled is not None if state is None else state.cursor.status != status):
                self._add(descriptor, name, reader, data, status, change.arrived, cutter.chunk_size)
            if is_done:
                return True
        return False

    def _add(
        self,
        descriptor: int,
        name: bytes,
        reader: FileReader,
        data: bytes,
        status: FileStatus,
        arrived: int,
        chunk_size: int,
    ) -> None:
        batch, found = self._batch, os.fstat(descriptor)
        state = batch.state(name)
        cursor = FileCursor(
            batch.offset,
            state.cursor.version if state else secrets.randbits(63),
            self._tree.path_in_archive((*self._parts, name)),
            reader.offset - len(data),
            reader.offset,
            reader.digest,
            status,
            reader.gzip,
            stat.S_IMODE(found.st_mode),
            found.st_mtime_ns,
        )
        first_offset = state.first_offset if state else batch.offset
        batch.changes[name] = FileState(cursor, first_offset, self.stream.archive.name.number, found.st_ino)
        unpacker = reader.unpacker if status == "whole" else None
        original = [unpacker.original(cursor.end, cursor.name)] if unpacker else []
        batch.add(cursor, data, arrived=arrived, chunk_size=chunk_size, after=original)

    def _wants_recipe(self, cursor: FileCursor) -> bool:
        watch = self._tree.watch
        return (watch.delete or watch.exact_gzip) and cursor.gzip is not None and cursor.status == "whole"

    def _record_recipe(self, descriptor: int, name: bytes, reader: FileReader) -> None:
        batch = self._batch
        if (
            (state := batch.state(name)) is None
            or not reader.unpacker
            or not self._wants_recipe(state.cursor)
        ):
            return
        original = reader.unpacker.original(batch.offset, state.cursor.name)
        if state.cursor.examined == original.sha256:
            return
        if (runs := self._recipes.find(descriptor)) is None:
            log.warning("gzip file not reproducible", file=self._shown(name), cause=NOT_REPRODUCIBLE)
        cursor = msgspec.structs.replace(
            state.cursor,
            at=batch.offset,
            start=state.cursor.size,
            renamed_from=None,
            examined=original.sha256,
        )
        number = self.stream.archive.name.number
        batch.changes[name] = msgspec.structs.replace(state, cursor=cursor, archive_number=number)
        batch.add(cursor, after=[original, GzipRecipe(cursor.at, cursor.name, runs)] if runs else [original])

    def _settle(self, name: bytes, reader: FileReader, settled: Signature) -> None:
        if (state := self._batch.state(name)) is not None:
            self._batch.changes[name] = msgspec.structs.replace(state, inode=settled.inode, settled=settled)
            if state.cursor.status == "cut":
                cause = reader.damage or f"the gzip data is cut short after {reader.read} bytes"
                log.error("file incomplete", file=self._shown(name), cause=cause)
        del self._changes[name]

    def rewind(self) -> None:
        now = time.monotonic()
        for name, change in self._touched.items():
            change.reader, change.waiting_since = None, change.waiting_since or now
            if name in (self._listing or {}):
                self._changes[name] = change
        self._missing |= self._batch.changes.keys() - (self._listing or {}).keys()
        self._touched, self._batch = {}, Batch(self.stream)
        self._summarize()

    def commit(self) -> FileChanges:
        changes = self._batch.changes
        self._listed_at = time.monotonic()  # a scan that began during the turn knows less than the turn
        self._touched, self._batch = {}, Batch(self.stream)
        self._summarize()
        return changes

    def unstored(self) -> dict[bytes, int] | None:
        if self._listing is None:
            return None
        return {
            self._tree.path_in_archive((*self._parts, name)): change.signature.mtime_ns
            for name, change in self._changes.items()
            if change.waiting_since is not None
            or change.read < change.signature.size
            or name not in self.stream.files
        }

    def start_over(self) -> None:
        listing, self._listing = self._listing or {}, None
        for change in self._changes.values():
            change.reader = None
        self.observe(listing, self._listed_at)

    @property
    def tidy_at(self) -> float:
        """When the last of the files that may be deleted has been quiet for long enough."""
        if not self._tree.watch.delete or not (states := self._deletable_files()):
            return math.inf
        changed = max(state.settled.ctime_ns for state in states.values() if state.settled) / 1e9
        return time.monotonic() + changed + self._tree.watch.delete_after - time.time()

    def _deletable_files(self) -> dict[bytes, FileState]:
        number, listing = self.stream.archive.name.number, self._listing or {}
        if self._deletable is None or self._deletable[0] != number:
            states = {
                name: state
                for name, state in self.stream.files.items()
                if state.archive_number < number
                and state.cursor.status == "whole"
                and state.settled is not None
                and state.settled == listing.get(name)
                and state.cursor.version not in self._kept
                and (state.cursor.gzip is None or state.cursor.examined)
            }
            self._deletable = number, states
        return self._deletable[1]

    def tidy(self, may_decode: bool) -> None:
        states = self._deletable_files()
        deleted = []
        if may_decode:
            with self._tree.open(self._parts) as folder:
                deleted = delete_archived(self._store, self.stream.name, folder, states)
        self._batch.changes.update(dict.fromkeys(deleted))
        self._kept |= {states[name].cursor.version for name in states.keys() - deleted}
        self._listing = {
            name: found for name, found in (self._listing or {}).items() if name not in self._batch.changes
        }

    def _shown(self, name: bytes) -> str:
        return str(self._tree.watch.path.joinpath(*map(os.fsdecode, (*self._parts, name))))
