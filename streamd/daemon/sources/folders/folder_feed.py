"""One folder's files, as one stream: which of them a turn takes, and from where on."""

import contextlib
import math
import os
import time
from pathlib import Path

from streamd.daemon.journal.feed import Cutter, Feed
from streamd.daemon.journal.stream import FileChanges, Signature, Stream
from streamd.daemon.monitoring.health import Health, log
from streamd.daemon.sources.folders.batch import Batch
from streamd.daemon.sources.folders.changes import UNREADABLE, Change, Changes
from streamd.daemon.sources.folders.deletion import Deleter
from streamd.daemon.sources.folders.file_reader import FileReader, RewrittenError, open_source
from streamd.daemon.sources.folders.intake import Intake
from streamd.daemon.sources.folders.listing import Folder, Listing, signature
from streamd.daemon.sources.folders.moves import Move, record_move
from streamd.daemon.sources.folders.renames import Renames
from streamd.files import natural_order
from streamd.gzip.recipes import RecipeFinder
from streamd.sdk import StreamdError

_MAX_FILES_PER_TURN = 1000
_RECHECK_RATE = 10e6  # bytes a second, which takes about a hundredth of a core
_KEEP_READER_SIZE = 1 << 20  # a smaller file is cheaper to read again than to keep a reader for


class FolderFeed(Feed):
    def __init__(self, store: Path, stream: Stream, folder: Folder, health: Health) -> None:
        self.stream = stream
        self.settle: float = folder.watch.settle
        self.is_frozen = False
        """The daemon is stopping, so files that change from now on are left for its next start."""
        self._folder = folder
        self._health = health
        self._changes = Changes(stream, folder, health)
        self._deleter = Deleter(store, stream, folder)
        self._batch = Batch(stream)
        self._touched: dict[bytes, Change] = {}
        self._moves: dict[bytes, Move] = {}
        self._has_taken_moves = False
        self._recipes = RecipeFinder()
        self._waiting = 0

    @property
    def waiting(self) -> int:
        return self._waiting

    @property
    def is_holding(self) -> bool:
        return False  # what waits for a file to settle has a `recheck_at`

    def observe(self, listing: Listing, listed_at: float) -> bool:
        """Take in what the folder held at `listed_at`. Returns whether that is news."""
        if is_news := self._changes.observe(listing, listed_at):
            self._summarize()
        return is_news

    def note_moves(self, moves: dict[bytes, Move]) -> None:
        self._moves |= moves
        self._summarize()

    def _summarize(self) -> None:
        changes = self._changes.pending.values()
        waiting = [change for change in changes if change.waiting_since is not None]
        times = [change.waiting_since or 0 for change in waiting]
        times += [self._changes.listed_at] * bool(self._changes.missing or self._moves)
        self.waiting_since = min(times, default=None)
        self._waiting = sum(max(change.signature.size - change.read, 0) for change in waiting)
        looked = (self._quiet_at(change) for change in changes if change.waiting_since is None)
        self.recheck_at = min(looked, default=math.inf)
        self._deleter.look_again()

    def _quiet_at(self, change: Change) -> float:
        """A file is read again whole when it settles, so a large one that keeps growing waits longer."""
        is_patient = change.has_regrown and not self.is_frozen
        return change.changed_at + max(self.settle, is_patient * change.signature.size / _RECHECK_RATE)

    def take(self, cutter: Cutter, flush: bool) -> None:
        batch = self._batch = Batch(self.stream, cutter.put)
        for name, move in self._moves.items():
            record_move(batch, self._folder, name, move)
        self._has_taken_moves = True
        with contextlib.ExitStack() as stack:
            try:
                opened = stack.enter_context(self._folder.open())
            except (FileNotFoundError, NotADirectoryError):
                self.observe({}, time.monotonic())
            else:
                self._take_files(opened, cutter)
        self._changes.missing.clear()
        batch.end_chunk()

    def _take_files(self, opened: int, cutter: Cutter) -> None:
        known = self.stream.files
        if not self.is_frozen:
            self.observe(self._folder.contents(opened, known).files, time.monotonic())
        renames = Renames(self._folder, opened, self._batch)
        for name in self._changes.missing:
            renames.follow(name)
        # Known files go first: a new name may turn out to be one of them.
        for name in sorted(self._changes.pending, key=lambda name: (name not in known, natural_order(name))):
            self._take_heirs(opened, renames, cutter)
            self._take_file(opened, name, renames, cutter)
        self._take_heirs(opened, renames, cutter)

    def _take_heirs(self, opened: int, renames: Renames, cutter: Cutter) -> None:
        while renames.heirs:
            name = renames.heirs.pop()
            with contextlib.suppress(FileNotFoundError):
                self._changes.add(name, signature(os.lstat(name, dir_fd=opened)))
                self._take_file(opened, name, renames, cutter)

    def _take_file(self, opened: int, name: bytes, renames: Renames, cutter: Cutter) -> None:
        change = self._changes.pending.get(name)
        if change is None or not cutter.has_room or len(self._touched) >= _MAX_FILES_PER_TURN:
            return
        is_quiet = time.monotonic() >= self._quiet_at(change)
        if change.waiting_since is None and not is_quiet:
            return
        self._touched[name] = change
        record_move(self._batch, self._folder, name, Move(self._folder, None))  # the name is in use again
        try:
            with open_source(opened, name) as descriptor:
                found = signature(os.fstat(descriptor))
                settled = found if is_quiet and found == change.signature else None
                reader = self._reader(descriptor, name, change, settled, renames)
                self._take_heirs(opened, renames, cutter)  # the older bytes come first
                intake = Intake(self._batch, self._folder, name, descriptor, reader)
                is_done = intake.read(cutter, change.arrived)
                if is_done and settled is not None:
                    intake.record_recipe(self._recipes)
                if is_done and settled is not None and signature(os.fstat(descriptor)) == settled:
                    intake.settle(settled)
                    del self._changes.pending[name]
                elif is_done:
                    change.waiting_since = None
                    change.changed_at = time.monotonic() if is_quiet else change.changed_at
                keep = reader.damage is None and (not is_done or reader.read >= _KEEP_READER_SIZE)
                change.reader, change.read = reader if keep else None, reader.read
            self._health.clear(UNREADABLE, self._folder.shown(name))
        except (OSError, RewrittenError, StreamdError) as error:
            change.reader, change.waiting_since, change.changed_at = None, None, time.monotonic()
            if isinstance(error, FileNotFoundError):
                log.error("file vanished before it was stored", file=self._folder.shown(name))
                del self._changes.pending[name]
                self._changes.forget({name})
            elif not isinstance(error, RewrittenError):
                self._health.report(UNREADABLE, self._folder.shown(name), getattr(error, "strerror", error))

    def _reader(
        self, descriptor: int, name: bytes, change: Change, settled: Signature | None, renames: Renames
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
            log.warning("file rewritten", file=self._folder.shown(name), earlier_version=state.cursor.status)
            self._batch.changes[name] = None
        return FileReader(descriptor, name, settled)

    def rewind(self) -> None:
        now, self._has_taken_moves = time.monotonic(), False
        for name, change in self._touched.items():
            change.reader, change.waiting_since = None, change.waiting_since or now
            if name in (self._changes.listing or {}):
                self._changes.pending[name] = change
        self._changes.missing |= self._batch.changes.keys() - (self._changes.listing or {}).keys()
        self._touched, self._batch = {}, Batch(self.stream)
        self._summarize()

    def commit(self) -> FileChanges:
        changes = self._batch.changes
        if self._has_taken_moves:
            self._moves, self._has_taken_moves = {}, False
        self._changes.listed_at = (
            time.monotonic()
        )  # a scan that began during the turn knows less than the turn
        self._touched, self._batch = {}, Batch(self.stream)
        self._summarize()
        return changes

    def unstored(self) -> dict[bytes, int] | None:
        if self._changes.listing is None:
            return None
        return {
            self._folder.path_of(name): change.signature.mtime_ns
            for name, change in self._changes.pending.items()
            if change.waiting_since is not None
            or change.read < change.signature.size
            or name not in self.stream.files
        }

    def start_over(self) -> None:
        listing, self._changes.listing = self._changes.listing or {}, None
        for change in self._changes.pending.values():
            change.reader = None
        self.observe(listing, self._changes.listed_at)

    @property
    def tidy_at(self) -> float:
        return self._deleter.due_at(self._changes.listing or {})

    def tidy(self, may_decode: bool) -> None:
        deleted = self._deleter.delete(self._changes.listing or {}, may_decode)
        self._batch.changes.update(dict.fromkeys(deleted))
        self._changes.forget(deleted)
