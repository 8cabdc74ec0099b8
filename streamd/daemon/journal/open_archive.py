"""The end of a stream's archives, where the packer appends."""

import contextlib
import copy
import os
import time
from collections.abc import Iterable
from pathlib import Path

from streamd import files
from streamd.archive.archive_file import LocalFile
from streamd.archive.catalog import index_for
from streamd.archive.records import End, Position, frame
from streamd.archive.writer import Writer
from streamd.codecs.registry import Settings
from streamd.daemon.journal.feed import FALLBACK
from streamd.store.folder_storage import FolderStorage
from streamd.store.layout import ArchiveName


class OpenArchive:
    """Holds no descriptor between calls. All before `position` is synced."""

    def __init__(self, store: Path, stream: str, number: int = 0, offset: int = 0) -> None:
        self.store = store
        self._stream = stream
        self.name = ArchiveName(number, offset, is_open=True)
        self.position = Position(offset=offset)
        self.opened_at = 0.0
        self.synced = self.name, 0
        """The name and the synced size as one value, which another thread may read at any time."""
        self._ctime_ns = 0
        """As the last append left it."""
        self._was_touched = False

    @property
    def is_open(self) -> bool:
        """Whether there is a file yet."""
        return self.position.byte > 0

    @property
    def storage(self) -> FolderStorage:
        return FolderStorage(self.store)

    @property
    def folder(self) -> Path:
        return self.store / self._stream

    @property
    def path(self) -> Path:
        return self.folder / str(self.name)

    def is_intact(self) -> bool:
        """Whether the file is still there and no shorter than it was left."""
        try:
            return not self.is_open or self.path.stat().st_size >= self.position.byte
        except FileNotFoundError:
            return False

    def take_touch(self) -> bool:
        """Whether something else may have changed the file since the last call. Any thread may ask."""
        was_touched, self._was_touched = self._was_touched, False
        try:
            before, self._ctime_ns = self._ctime_ns, self.path.stat().st_ctime_ns
        except FileNotFoundError:
            return self.is_open
        return was_touched or before not in (0, self._ctime_ns)

    def append(self, records: Iterable[bytes], position: Position) -> None:
        """Write and sync `records`, which lead to `position`. After an `OSError`, none of them counts."""
        if not self.is_open:
            files.make_private_folders(self.folder)
            self.opened_at = time.monotonic()
        with files.opened(self.path, os.O_RDWR | (0 if self.is_open else os.O_CREAT)) as descriptor:
            self._was_touched |= self.is_open and self._ctime_ns not in (0, os.fstat(descriptor).st_ctime_ns)
            self._ctime_ns = 0
            os.ftruncate(descriptor, self.position.byte)
            try:
                with os.fdopen(descriptor, "wb", closefd=False) as file:
                    file.seek(self.position.byte)
                    file.writelines(records)
                os.fsync(descriptor)
                self._ctime_ns = os.fstat(descriptor).st_ctime_ns
                if not self.is_open:
                    self.sync_folders()
            except OSError:
                # After a failed sync the cache may show bytes that the disk does not have.
                with contextlib.suppress(OSError):
                    os.ftruncate(descriptor, self.position.byte)
                raise
        self.position = copy.copy(position)
        self.synced = self.name, position.byte

    def sync_folders(self) -> None:
        """All the way up, since a daemon may have been killed between making one and syncing it."""
        for folder in (Path(self._stream), *Path(self._stream).parents):
            files.sync_folder(self.store / folder)

    def close(self) -> None:
        """Add the end record, and give the file its final name. A call that failed can be repeated."""
        position, records = copy.copy(self.position), list[bytes]()
        if position.in_segment:
            with files.opened(self.path, os.O_RDWR) as descriptor:
                os.ftruncate(descriptor, position.byte)
                if index := index_for(LocalFile(descriptor), position.open_tally.tally):
                    records.append(frame(index, position))
            records.append(frame(End(last=True), position))
        elif position.segments:  # a crash fell between two segments, and only a segment can end an archive
            Writer(records.append, Settings(FALLBACK), position=position).close()
        if records:
            self.append(records, position)
        self.set_aside()

    def set_aside(self) -> None:
        """Close the file as it is. The next archive starts at the current offset."""
        with contextlib.suppress(FileNotFoundError):
            self.path.rename(self.folder / str(self.name.closed()))
        with contextlib.suppress(FileNotFoundError):
            files.sync_folder(self.folder)
        self.name = ArchiveName(self.name.number + 1, self.position.offset, is_open=True)
        self.position = Position(offset=self.position.offset)
        self.synced = self.name, 0
