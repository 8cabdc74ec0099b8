"""The data of the journal's large entries, each in a file that is named after its id.

SQLite writes whole pages, and each of them twice. So its pages are small, for the sake of small entries, and
bulk goes past them. A file is synced before its row is committed, and deleted after its row is.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from streamd import files

LEAST_SIZE = 128 << 10
"""From here on, a file is worth its two further syncs."""


class EntryFiles:
    def __init__(self, journal: Path) -> None:
        self._folder = Path(f"{journal}-entries")

    def ids(self) -> set[int]:
        return {int(path.name) for path in self._folder.glob("*") if path.name.isdecimal()}

    def read(self, entry: int) -> bytes | None:
        try:
            return self._path(entry).read_bytes()
        except FileNotFoundError:
            return None

    @contextlib.contextmanager
    def added(self, contents: Mapping[int, bytes]) -> Iterator[None]:
        """They are durable when the block begins, and gone again if it fails."""
        try:
            for entry, data in contents.items():
                files.make_private_folders(self._folder)
                with files.create(self._path(entry), 0o600) as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
            if contents:
                files.sync_folder(self._folder)
            yield
        except BaseException:
            with contextlib.suppress(OSError):
                self._unlink(contents)
            raise

    def try_delete(self, entries: Iterable[int]) -> bool:
        """It fails while they are `held`."""
        with contextlib.suppress(OSError), self._locked(fcntl.LOCK_EX | fcntl.LOCK_NB):
            self._unlink(entries)
            return True
        return False

    def held(self) -> contextlib.AbstractContextManager[None]:
        """Keeps the daemon from deleting any, so that those of a snapshot can be copied."""
        return self._locked(fcntl.LOCK_SH)

    @contextlib.contextmanager
    def _locked(self, how: int) -> Iterator[None]:
        with files.opened(self._folder.parent, os.O_RDONLY | os.O_DIRECTORY) as descriptor:
            fcntl.flock(descriptor, how)
            yield

    def _unlink(self, entries: Iterable[int]) -> None:
        for entry in entries:
            self._path(entry).unlink(missing_ok=True)

    def _path(self, entry: int) -> Path:
        return self._folder / str(entry)
