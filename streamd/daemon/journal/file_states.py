"""What the journal knows of watched files."""

import os
from typing import NamedTuple, Self

import msgspec

from streamd.archive.marks import FileCursor
from streamd.store.journal_file import Sighting


class Signature(NamedTuple):
    """What `stat` says of a file. While it stays the same, so does the file."""

    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        return cls(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    @property
    def without_ctime(self) -> Sighting:
        """What a rename or a change of permissions leaves as it is."""
        return Sighting(self.mtime_ns, self.size, self.inode)


class FileState(msgspec.Struct, frozen=True, array_like=True):
    """How much of a watched file is archived."""

    cursor: FileCursor
    first_offset: int
    """The stream offset where this version of the file starts."""
    archive_number: int
    """The archive that holds the cursor."""
    inode: int = 0
    settled: Signature | None = None
    """Set once the file has stopped changing and has been checked against the cursor."""
    is_lost: bool = False
    """An archive with some of it is missing or damaged, so it is to be stored again."""


FileChanges = dict[bytes, FileState | None]


def base_name(path: bytes) -> bytes:
    return path.rpartition(b"/")[2]


def lost_between(files: dict[bytes, FileState], start: int, end: float) -> FileChanges:
    """The files that have bytes or their last cursor in a lost part of their stream."""

    def is_hit(state: FileState) -> bool:
        cursor = state.cursor
        return (state.first_offset < end and cursor.end > start) or start <= cursor.at == cursor.end <= end

    return {
        name: msgspec.structs.replace(state, settled=None, is_lost=True)
        for name, state in files.items()
        if is_hit(state)
    }
