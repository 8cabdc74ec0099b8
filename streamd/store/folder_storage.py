"""Archives in a folder, with a subfolder for each stream. One that is offloaded has left a pointer there."""

import contextlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path

from streamd import files
from streamd.archive.archive_file import ArchiveFile, LocalFile
from streamd.store import layout
from streamd.store.layout import ArchiveName, ExpiredRange
from streamd.store.pointers import DamagedPointer, Pointer, move_pointer, read_index, read_pointer
from streamd.store.storage import Status, Storage


class FolderStorage(Storage):
    def __init__(self, path: Path) -> None:
        self._path = path
        self.shown = str(path)

    @property
    def path(self) -> Path:
        return self._path

    def own_files(self) -> dict[str, Status]:
        own = self.path / layout.OWN_FOLDER
        found = ((str(path.relative_to(own)), _status(path)) for path in own.rglob("*") if path.is_file())
        return {name: status for name, status in found if status}

    def own_file(self, name: str) -> Path:
        return self.path / layout.OWN_FOLDER / name

    def save_own_file(self, name: str, source: Path) -> None:
        if source != (target := self.own_file(name)):
            with LocalFile(os.open(source, os.O_RDONLY)) as file:
                _write(target, file.pieces(), source.stat().st_mtime_ns)

    def pointer_path(self, stream: str, name: ArchiveName) -> Path:
        return self.path / stream / name.of_pointer

    def pointer(self, stream: str, name: ArchiveName) -> Pointer | None:
        return read_pointer(self.pointer_path(stream, name))

    def path_of(self, stream: str, name: ArchiveName) -> Path:
        return self.path / stream / str(name)

    def streams(self) -> list[str]:
        return layout.archived_streams(self.path)

    def archives(self, stream: str) -> list[ArchiveName]:
        return layout.archives_in(self.path / stream)

    def expired(self, stream: str) -> list[ExpiredRange]:
        return layout.expired_in(self.path / stream)

    def status(self, stream: str, name: ArchiveName) -> Status | None:
        """The pointer comes before the archive goes, so looking in this order misses neither."""
        if status := _status(self.path_of(stream, name)):
            return status
        if pointer := self.pointer(stream, name):
            return Status(pointer.size, pointer.closed_ns, pointer.closed_ns, is_offloaded=True)
        damaged = _status(self.pointer_path(stream, name)) if not name.is_open else None
        return damaged and damaged._replace(is_offloaded=True)

    def open(self, stream: str, name: ArchiveName) -> ArchiveFile | None:
        for candidate in (name, name.closed()):  # it may have been closed since it was listed
            with contextlib.suppress(FileNotFoundError):
                return LocalFile(os.open(self.path_of(stream, candidate), os.O_RDONLY))
        if pointer := self.pointer(stream, name):
            return pointer.open(read_index(self.pointer_path(stream, name)))
        return DamagedPointer() if self.pointer_path(stream, name).is_file() else None

    def place_of(self, stream: str, name: ArchiveName) -> str:
        pointer = None if (path := self.path_of(stream, name)).exists() else self.pointer(stream, name)
        return f"{pointer.url}/{pointer.key}" if pointer else str(path)

    def put(self, stream: str, name: ArchiveName, pieces: Iterable[bytes], closed_ns: int) -> None:
        _write(self.path_of(stream, name), pieces, closed_ns)

    def delete(self, stream: str, name: ArchiveName) -> None:
        """An object is only marked for `offloading.delete_objects`, so this needs no network."""
        self.path_of(stream, name).unlink(missing_ok=True)
        path = self.pointer_path(stream, name)
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):
            if pointer := read_pointer(path):
                files.make_private_folders(layout.pending_path(self.path))
                move_pointer(path, pointer.pending_in(self.path))
            else:
                path.unlink()  # it may be damaged

    def note_expired(self, stream: str, expired: ExpiredRange) -> None:
        """It needs no free block."""
        files.make_private_folders(folder := self.path / stream)
        (folder / str(expired)).touch(0o600)
        files.sync_folder(folder)
        for other in filter(expired.supersedes, self.expired(stream)):
            (folder / str(other)).unlink(missing_ok=True)

    def doubt(self, stream: str, name: ArchiveName) -> None:
        """A daemon looks again at each archive whose ctime is new."""
        with contextlib.suppress(OSError):
            (path := self.path_of(stream, name)).chmod(stat.S_IMODE(path.stat().st_mode))


def _status(path: Path) -> Status | None:
    with contextlib.suppress(FileNotFoundError):
        found = path.stat()
        return Status(found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    return None


def _write(path: Path, pieces: Iterable[bytes], written_ns: int) -> None:
    files.make_private_folders(path.parent)
    with files.whole_file(path, overwrite=True, mode=0o600, sync=True) as file:
        file.writelines(pieces)
    os.utime(path, ns=(written_ns, written_ns))
