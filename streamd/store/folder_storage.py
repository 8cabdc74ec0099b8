"""Archives in a folder, with a subfolder for each stream."""

import contextlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path

from streamd import files
from streamd.archive.archive_file import ArchiveFile, LocalFile
from streamd.store import layout
from streamd.store.layout import ArchiveName, ExpiredRange
from streamd.store.storage import Status, Storage


class FolderStorage(Storage):
    def __init__(self, path: Path) -> None:
        self.path = path

    def path_of(self, stream: str, name: ArchiveName) -> Path:
        return self.path / stream / str(name)

    def streams(self) -> list[str]:
        return layout.archived_streams(self.path)

    def archives(self, stream: str) -> list[ArchiveName]:
        return layout.archives_in(self.path / stream)

    def expired(self, stream: str) -> list[ExpiredRange]:
        return layout.expired_in(self.path / stream)

    def status(self, stream: str, name: ArchiveName) -> Status | None:
        with contextlib.suppress(FileNotFoundError):
            found = self.path_of(stream, name).stat()
            return Status(found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        return None

    def open(self, stream: str, name: ArchiveName) -> ArchiveFile | None:
        for candidate in (name, name.closed()):  # it may have been closed since it was listed
            with contextlib.suppress(FileNotFoundError):
                return LocalFile(os.open(self.path_of(stream, candidate), os.O_RDONLY))
        return None

    def place_of(self, stream: str, name: ArchiveName) -> str:
        return str(self.path_of(stream, name))

    def put(self, stream: str, name: ArchiveName, pieces: Iterable[bytes], closed_ns: int) -> None:
        files.make_private_folders(self.path / stream)
        with files.whole_file(
            path := self.path_of(stream, name), overwrite=True, mode=0o600, sync=True
        ) as file:
            file.writelines(pieces)
        os.utime(path, ns=(closed_ns, closed_ns))

    def delete(self, stream: str, name: ArchiveName) -> None:
        self.path_of(stream, name).unlink(missing_ok=True)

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
