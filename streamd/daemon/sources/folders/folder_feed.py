"""One folder's files, or those of one sample in it, as one stream."""

import math
import time
from collections.abc import Collection, Mapping
from pathlib import Path

from streamd.daemon.journal.feed import Backlog, Cutter, Feed
from streamd.daemon.journal.file_states import FileChanges, Signature
from streamd.daemon.journal.stream import Stream
from streamd.daemon.monitoring.health import Health
from streamd.daemon.sources.folders.allowance import HeldFile
from streamd.daemon.sources.folders.batch import Batch
from streamd.daemon.sources.folders.changes import Change, Changes
from streamd.daemon.sources.folders.deletion import Deleter
from streamd.daemon.sources.folders.folder import Folder
from streamd.daemon.sources.folders.folder_turn import FolderTurn
from streamd.daemon.sources.folders.mate_sets import waiting_sets
from streamd.daemon.sources.folders.moves import Move, record_move
from streamd.gzip.recipes import RecipeFinder
from streamd.store.journal_file import Sighting
from streamd.store.samples import read_file

_RECHECK_RATE = 10e6  # bytes a second, which takes about a hundredth of a core
_SETTLES_FOR_A_MATE = 60  # how long a set waits for its R1 or R2, which a single-end run never has


class FolderFeed(Feed):
    def __init__(self, store: Path, stream: Stream, folder: Folder, health: Health) -> None:
        self.stream = stream
        self.changes = Changes(stream, folder, health)
        self.has_lost_moved_files = False
        self.has_run_ended = False
        self._folder = folder
        self._health = health
        self._settle: float = folder.watch.settle
        self._is_stopping = False
        self._deleter = Deleter(store, stream, folder, self.changes.listing)
        self._recipes = RecipeFinder()
        self._turn: FolderTurn | None = None
        self._taken: FileChanges = {}
        self._moves: dict[bytes, Move] = {}
        self._noted_at: float | None = None
        """Since when there are renames, moves or permissions to record."""
        self._checked_modes: list[int] = []
        self._backlog = Backlog()

    @property
    def backlog(self) -> Backlog:
        return self._backlog

    def look(self, names: Mapping[bytes, list[HeldFile]], arrived: Collection[Signature] = ()) -> None:
        """At names that may have changed. `arrived` are the files that are new anywhere in the watch."""
        with self._folder.open() as opened:
            self.changes.look(opened, names)
        self.changes.drop_moved(arrived)
        self.refresh()

    def note_moves(self, moves: dict[bytes, Move]) -> None:
        self._moves |= moves

    def hurry(self, settle: float) -> None:
        """The daemon is stopping."""
        self._settle, self._is_stopping = settle, True
        self.refresh()

    def refresh(self, lost: Collection[bytes] = ()) -> None:
        changes = self.changes
        for name in lost:
            self.has_lost_moved_files |= name not in changes.listing
            if name in changes.listing:
                changes.note_change(name, changes.listing[name])
                changes.pending[name].reader, changes.pending[name].read = None, 0
        has_notes = changes.missing or self._moves or self._with_old_modes() is not None
        self._noted_at = (self._noted_at or time.monotonic()) if has_notes else None
        waiting = [change for change in changes.pending.values() if change.waiting_since is not None]
        sets, now = self._waiting_sets(), time.monotonic()
        later = {change: at for at, mates in sets if at > now for change in mates}
        due = [change for change in waiting + changes.departed if change not in later]
        times = [change.waiting_since or change.changed_at for change in due]
        looked = (
            self._quiet_at(change) for change in changes.pending.values() if change.waiting_since is None
        )
        self._backlog = Backlog(
            size=sum(max(change.signature.size - change.read, 0) for change in waiting + changes.departed),
            since=min(times + [self._noted_at or 0] * bool(has_notes), default=None),
            is_at_risk=bool(changes.departed) or any(change.held is None for change in waiting),
            is_bulk=bool(sets),
            recheck_at=min([*looked, *later.values()], default=math.inf),
            delete_at=self._deleter.due_at(),
        )

    def _quiet_at(self, change: Change) -> float:
        """A file is read again whole when it settles, so a large one that keeps growing waits longer."""
        is_patient = change.has_regrown and not self._is_stopping
        return change.changed_at + max(self._settle, is_patient * change.signature.size / _RECHECK_RATE)

    def _waiting_sets(self) -> list[tuple[float, list[Change]]]:
        """Each with the time from which it is packed: once all of its files are there and have settled."""
        sets = []
        for mates in waiting_sets(self.changes.pending.values(), self._folder.sample is not None):
            file, at = read_file(mates[0].name), max(map(self._quiet_at, mates))
            if file and not (self.has_run_ended or self.changes.listing.keys() >= {*file.pair_names()}):
                at += (_SETTLES_FOR_A_MATE - 1) * self._settle
            sets.append((0 if self._is_stopping else at, mates))
        return sets

    def _with_old_modes(self) -> bytes | None:
        """The newest file that is here, if its folders' permissions have changed since its last cursor."""
        files, listing = self.stream.files, self.changes.listing
        if self._folder.modes() != self._checked_modes:
            here = [name for name in listing if name in files and name not in self.changes.pending]
            name = max(here, key=lambda name: files[name].cursor.at, default=None)
            if name and files[name].cursor.folder_modes not in ([], self._folder.modes()):
                return name
            self._checked_modes = self._folder.modes()
        return None

    def take(self, cutter: Cutter, flush: bool) -> None:
        stream, folder, now = self.stream, self._folder, time.monotonic()
        sets = {each.name: mates if at <= now else [] for at, mates in self._waiting_sets() for each in mates}
        turn = self._turn = FolderTurn(
            stream, folder, self._health, self.changes, self._recipes, self._quiet_at, cutter, sets
        )
        self._record_notes(turn.batch)
        with folder.open() as opened:
            turn.run(opened)
        turn.batch.end_chunk()
        self._taken = turn.batch.changes

    def _record_notes(self, batch: Batch) -> None:
        if (restated := self._with_old_modes()) is not None:
            batch.changes[restated] = batch.restate(
                self.stream.files[restated], folder_modes=self._folder.modes()
            )
        for name, move in self._moves.items():
            record_move(batch, self._folder, name, move)

    def rewind(self) -> None:
        if self._turn:
            self._turn.undo()
        self._turn, self._taken = None, {}
        self.refresh()

    def commit(self) -> FileChanges:
        if self._turn:
            self._moves = {}
        taken, self._turn, self._taken = self._taken, None, {}
        return taken

    def unstored(self) -> dict[bytes, Sighting] | None:
        if not self.changes.has_looked:
            return None
        files = self.stream.files
        unfinished = (
            change
            for name, change in self.changes.pending.items()
            if change.waiting_since is not None
            or change.read < change.signature.size
            or name not in files
            or files[name].cursor.status != "whole"
        )
        return {
            self._folder.path_of(each.name): each.sighting for each in [*unfinished, *self.changes.departed]
        }

    def discard(self) -> Collection[Sighting]:
        changes = self.changes
        had = [found.without_ctime for found in changes.listing.values()]
        changes.forget([*changes.listing, *changes.pending])
        changes.departed, changes.missing, self._moves = [], set(), {}
        return had

    def delete_archived_sources(self, may_decode: bool) -> None:
        deleted = self._deleter.delete(may_decode)
        self._taken = dict.fromkeys(deleted)
        self.changes.forget(deleted)
