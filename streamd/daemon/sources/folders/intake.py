"""Puts the new content of one open file into a batch, with the cursors that say whose it is."""

import os
import secrets
import stat
from dataclasses import dataclass

import msgspec

from streamd.archive.marks import FileCursor, FileStatus, GzipRecipe
from streamd.daemon.journal.feed import Cutter
from streamd.daemon.journal.stream import FileState, Signature
from streamd.daemon.monitoring.health import log
from streamd.daemon.sources.folders.batch import Batch
from streamd.daemon.sources.folders.file_reader import FileReader
from streamd.daemon.sources.folders.listing import Folder
from streamd.gzip.recipes import NOT_REPRODUCIBLE, RecipeFinder


@dataclass
class Intake:
    batch: Batch
    folder: Folder
    name: bytes
    descriptor: int
    reader: FileReader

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
            data = reader.take(size)
            is_done = not size or (reader.at_end and not reader.buffer)
            status: FileStatus = "open"
            if is_done and reader.may_end and not reader.buffer:
                status = "whole"
            elif is_done and reader.settled is not None:
                status = "cut"
            state = self.batch.state(self.name)
            if data or (reader.settled is not None if state is None else state.cursor.status != status):
                self._add(data, status, arrived, cutter.chunk_size)
            if is_done:
                return True
        return False

    def _add(self, data: bytes, status: FileStatus, arrived: int, chunk_size: int) -> None:
        batch, name, reader, found = self.batch, self.name, self.reader, os.fstat(self.descriptor)
        state = batch.state(name)
        cursor = FileCursor(
            batch.offset,
            state.cursor.version if state else secrets.randbits(63),
            self.folder.path_of(name),
            reader.offset - len(data),
            reader.offset,
            reader.digest,
            status,
            reader.gzip,
            stat.S_IMODE(found.st_mode),
            found.st_mtime_ns,
        )
        first_offset = state.first_offset if state else batch.offset
        batch.changes[name] = FileState(cursor, first_offset, batch.archive_number, found.st_ino)
        unpacker = reader.unpacker if status == "whole" else None
        original = [unpacker.original(cursor.end, cursor.name)] if unpacker else []
        batch.add(cursor, data, arrived=arrived, chunk_size=chunk_size, after=original)

    def record_recipe(self, recipes: RecipeFinder) -> None:
        batch, name, unpacker = self.batch, self.name, self.reader.unpacker
        if (state := batch.state(name)) is None or not unpacker or not self.folder.wants_recipe(state.cursor):
            return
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
        batch.changes[name] = msgspec.structs.replace(
            state, cursor=cursor, archive_number=batch.archive_number
        )
        batch.add(cursor, after=[original, GzipRecipe(cursor.at, cursor.name, runs)] if runs else [original])

    def settle(self, settled: Signature) -> None:
        if (state := self.batch.state(self.name)) is not None:
            self.batch.changes[self.name] = msgspec.structs.replace(
                state, inode=settled.inode, settled=settled
            )
            if state.cursor.status == "cut":
                cause = self.reader.damage or f"the gzip data is cut short after {self.reader.read} bytes"
                log.error("file incomplete", file=self.folder.shown(self.name), cause=cause)
