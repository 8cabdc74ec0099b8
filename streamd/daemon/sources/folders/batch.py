"""What one turn takes from a folder: chunks, their marks, and the files' new states."""

import os
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from streamd.archive.marks import Arrivals, FileCursor, FilePart, Mark
from streamd.daemon.journal.feed import Cut
from streamd.daemon.journal.file_states import FileChanges, FileState
from streamd.daemon.journal.stream import Stream
from streamd.daemon.monitoring.health import log
from streamd.daemon.sources.folders.folder import Folder


class Batch:
    def __init__(self, stream: Stream, put: Callable[[Cut], None] = lambda _: None) -> None:
        self.offset = stream.archived
        """The stream offset of the next content."""
        self.changes: FileChanges = {}
        self.archive_number = stream.archive.name.number
        self._stream = stream
        self._put = put
        self._pieces: list[bytes] = []
        self._marks: list[Mark] = []
        self._chunk_start = self.offset
        self._may_join = False

    def state(self, name: bytes) -> FileState | None:
        return self.changes[name] if name in self.changes else self._stream.files.get(name)

    def add(
        self,
        cursor: FileCursor,
        data: bytes = b"",
        *,
        arrived: int = 0,
        chunk_size: int = 0,
        after: Iterable[Mark] = (),
    ) -> None:
        """Small files share a chunk, but a record with no line end is not run into the next file's."""
        is_full = self.offset - self._chunk_start + len(data) > chunk_size or not self._may_join
        if data and is_full and self._pieces:
            self.end_chunk()
        pieces, marks = self._pieces, self._marks
        marks.append(cursor)
        if data or not cursor.size:
            marks.append(FilePart(self.offset, cursor.name, cursor.start, cursor.gzip))
        if data:
            marks.append(Arrivals(self.offset, [len(data)], [arrived]))
            pieces.append(data)
            self.offset += len(data)
            self._may_join = data.endswith(b"\n")
        marks += after

    def restate(self, state: FileState, **fields: Any) -> FileState:
        """Notes something new of a file that has no new content, and returns its state with that."""
        cursor = msgspec.structs.replace(state.cursor, at=self.offset, start=state.cursor.size, **fields)
        self.add(cursor)
        return msgspec.structs.replace(state, cursor=cursor)

    def rename(self, state: FileState, folder: Folder, name: bytes, renamed_from: bytes) -> FileState:
        log.info("file renamed", file=os.fsdecode(state.cursor.name), to=os.fsdecode(folder.path_of(name)))
        return self.restate(
            state, name=folder.path_of(name), renamed_from=renamed_from, folder_modes=folder.modes()
        )

    def end_chunk(self) -> None:
        if self._marks:
            self._put(Cut(b"".join(self._pieces), self._marks))
        self._pieces, self._marks, self._chunk_start = [], [], self.offset
