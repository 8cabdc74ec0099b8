"""Puts the new content of one open file into a batch, with the cursors that say whose it is."""

import os
import secrets
import stat
from dataclasses import dataclass

import msgspec

from streamd.archive.marks import FileCursor, FileStatus, GzipRecipe, Replaced
from streamd.daemon.journal.feed import Cutter
from streamd.daemon.journal.file_states import FileState, Signature
from streamd.daemon.monitoring.health import Health, log
from streamd.daemon.sources.folders.batch import Batch
from streamd.daemon.sources.folders.file_reader import FileReader
from streamd.daemon.sources.folders.folder import Folder
from streamd.gzip.recipes import NOT_REPRODUCIBLE, RecipeFinder

INCOMPLETE = "file incomplete"


@dataclass
class Intake:
    batch: Batch
    folder: Folder
    name: bytes
    descriptor: int | None
    """None if the file is gone, and what its reader holds is all."""
    reader: FileReader
    is_departed: bool
    state: FileState | None
    """The version that `reader` goes on from. It changes as content is added."""
    replaces: Replaced | None = None

    def read(self, cutter: Cutter, arrived: int) -> bool:
        """Returns whether that is all that the file has for now."""
        reader = self.reader
        while cutter.has_room:
            size = cutter.next_size(
                reader.buffer,
                lambda size: reader.fill(self.descriptor, size),
                lambda: reader.settled is not None and reader.may_end,
                shared=True,
            )
            if self.take(size, arrived, cutter.chunk_size):
                return True
        return False

    def take(self, size: int, arrived: int, chunk_size: int) -> bool:
        """So much of the reader's buffer. Returns whether that is all that the file has for now."""
        reader, state = self.reader, self.state
        data = reader.take(size)
        is_done = not size or (reader.at_end and not reader.buffer)
        status: FileStatus = "open"
        if is_done and reader.may_end and not reader.buffer:
            status = "whole"
        elif is_done and reader.settled is not None:
            status = "cut"
        if data or (reader.settled is not None if state is None else state.cursor.status != status):
            self._add(data, status, arrived, chunk_size)
        return is_done

    def _add(self, data: bytes, status: FileStatus, arrived: int, chunk_size: int) -> None:
        batch, name, reader = self.batch, self.name, self.reader
        found = reader.status if self.descriptor is None else os.fstat(self.descriptor)
        state = self.state
        # A file that is gone may add to a version that has another name and packing.
        kept = state.cursor if state and state.cursor.size and self.is_departed else None
        cursor = FileCursor(
            batch.offset,
            state.cursor.version if state else secrets.randbits(63),
            kept.name if kept else self.folder.path_of(name),
            reader.offset - len(data),
            reader.offset,
            reader.digest,
            status,
            kept.gzip if kept else reader.gzip,
            stat.S_IMODE(found.st_mode),
            found.st_mtime_ns,
            folder_modes=self.folder.modes(),
            replaces=state.cursor.replaces if state else self.replaces,
            sample=self.folder.sample,
        )
        first_offset = state.first_offset if state else batch.offset
        inode = state.inode if state and kept else found.st_ino
        self.state = FileState(cursor, first_offset, batch.archive_number, inode)
        unpacker = reader.unpacker if status == "whole" and cursor.gzip == reader.gzip else None
        original = [unpacker.original(cursor.end, cursor.name)] if unpacker else []
        batch.add(cursor, data, arrived=arrived, chunk_size=chunk_size, after=original)

    def record_recipe(self, recipes: RecipeFinder) -> None:
        batch, name, unpacker = self.batch, self.name, self.reader.unpacker
        if (state := self.state) is None or not unpacker or not self.folder.wants_recipe(state.cursor):
            return
        assert self.descriptor is not None
        original = unpacker.original(batch.offset, state.cursor.name)
        if state.cursor.examined == original.sha256:
            return
        if (runs := recipes.find(self.descriptor)) is None:
            log.warning("gzip file not reproducible", file=self.folder.shown(name), cause=NOT_REPRODUCIBLE)
        cursor = msgspec.structs.replace(
            state.cursor,
            at=batch.offset,
            start=state.cursor.size,
            renamed_from=None,
            examined=original.sha256,
        )
        self.state = msgspec.structs.replace(state, cursor=cursor, archive_number=batch.archive_number)
        batch.add(cursor, after=[original, GzipRecipe(cursor.at, cursor.name, runs)] if runs else [original])

    def finish(self, health: Health, settled: Signature | None) -> None:
        """The file has stopped changing, with the signature `settled` if it is still there."""
        if (state := self.state) is None:
            return
        if settled and self.descriptor is not None:
            now = {
                "mode": stat.S_IMODE(os.fstat(self.descriptor).st_mode),
                "mtime_ns": settled.mtime_ns,
                "folder_modes": self.folder.modes(),
            }
            if msgspec.structs.replace(state.cursor, **now) != state.cursor:
                state = self.batch.restate(state, **now)
            self.state = msgspec.structs.replace(state, inode=settled.inode, settled=settled)
        path = os.fsdecode(self.folder.path_of(self.name))
        if state.cursor.status == "cut":
            cause = (
                self.reader.damage
                or f"the {self.reader.gzip} data is cut short after {self.reader.read} bytes"
            )
            health.lose(INCOMPLETE, path, cause, file=self.folder.shown(self.name))
        else:
            health.regain(INCOMPLETE, path)
