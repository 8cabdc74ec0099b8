"""Copies a store as it was at one moment, while its daemon goes on.

That moment is a snapshot of the journal, which says how far each stream's archives reached. They only grow.
"""

import contextlib
import os
import secrets
import shutil
from pathlib import Path
from typing import BinaryIO

from streamd import files
from streamd.archive.reader import READ_SIZE
from streamd.archive.records import Parser
from streamd.sdk import DamagedError, StreamdError
from streamd.store import layout
from streamd.store.journal_file import JournalReader, StreamRow
from streamd.store.layout import OWN_FOLDER, ArchiveName
from streamd.store.own_files import claimed

_OWN_FILES = ("id", "token", "senders/*", "attachments/[!.]*/*", "received/*/[!.]*/*")
_INDEX_SUFFIX = ".smdi"
_TEMPORARY = ".streamd-"
_MARKER = "backup"
"""Holds the stamp of its store's history, and one of its own."""
_RESTORED = "restored"
"""Holds the stamp of the backup that a store came from, and that of the history which began there."""


def back_up(store: Path, target: Path) -> int:
    """Returns the number of streams. What an earlier backup in `target` has already is not copied again."""
    if not layout.journal_path(store).is_file():
        raise StreamdError(f"there is no store at {store}")
    layout.check_version(store)
    _check_target(store, target)
    with claimed(target):
        _stamp(target / OWN_FOLDER / _MARKER, after=_stamps(store / OWN_FOLDER / _RESTORED))
        snapshot = target / OWN_FOLDER / "snapshot.db"
        rows = _take_snapshot(layout.journal_path(store), snapshot)
        for pattern in _OWN_FILES:
            for path in (store / OWN_FOLDER).glob(pattern):
                # An index is built again when it is needed.
                if path.suffix != _INDEX_SUFFIX and not path.name.startswith(_TEMPORARY):
                    _copy(path, target / path.relative_to(store))
        for row in rows:
            _copy_stream(row, store / row.name, target / row.name)
        # Last, because archives that are ahead of their journal are a store too, and the reverse is not.
        snapshot.replace(layout.journal_path(target))
        files.sync_folder(snapshot.parent)
    return len(rows)


def adopt(store: Path) -> None:
    """Once a daemon has run on a backup, it has data of its own, and no later backup may go over it."""
    if (marker := store / OWN_FOLDER / _MARKER).exists():
        _stamp(store / OWN_FOLDER / _RESTORED, after=_stamps(marker))
        marker.unlink()
        files.sync_folder(marker.parent)


def _stamps(path: Path) -> list[bytes]:
    return path.read_bytes().split() if path.exists() else [b"first"]


def _stamp(path: Path, after: list[bytes]) -> None:
    with files.whole_file(path, overwrite=True, mode=0o600, sync=True) as file:
        file.write(b" ".join([*after[-1:], secrets.token_hex(8).encode()]))


def _check_target(store: Path, target: Path) -> None:
    if target.resolve().is_relative_to(store.resolve()):
        raise StreamdError("a backup cannot be inside its store")
    own = target / OWN_FOLDER
    if (own / _MARKER).exists():
        if (id_file := layout.id_path(target)).exists() and id_file.read_bytes() != layout.id_path(
            store
        ).read_bytes():
            raise StreamdError(f"{target} is the backup of another store")
        if set(_stamps(own / _MARKER)).isdisjoint(_stamps(store / OWN_FOLDER / _RESTORED)):
            raise StreamdError(f"the store was restored from another backup than {target}; use a new folder")
    elif target.exists() and any(path.name != "lost+found" for path in target.iterdir()):
        raise StreamdError(f"{target} is neither empty nor a backup that no daemon has run on")


def _take_snapshot(journal: Path, snapshot: Path) -> list[StreamRow]:
    snapshot.unlink(missing_ok=True)
    files.create(snapshot, 0o600).close()
    with contextlib.closing(JournalReader(journal)) as reader:
        reader.has_tables()
        reader.query("VACUUM INTO ?", [str(snapshot)])
    with files.opened(snapshot, os.O_RDONLY) as descriptor:
        os.fsync(descriptor)
    with contextlib.closing(JournalReader(snapshot)) as reader:
        return reader.streams()


def _copy_stream(row: StreamRow, folder: Path, target: Path) -> None:
    for name in layout.archives_in(folder):
        if name.number < row.archive_number:
            with contextlib.suppress(FileNotFoundError):  # it has just expired
                _copy(folder / str(name), target / str(name))
    latest = ArchiveName(row.archive_number, row.archive_offset, is_open=True)
    for name in (latest, latest.closed()):
        if (folder / str(name)).exists() and not (target / str(latest.closed())).exists():
            with contextlib.suppress(FileNotFoundError), (folder / str(name)).open("rb") as archive:
                _copy_start(archive, _bytes_up_to(archive, row.archived), target / str(latest))
                break
    kept = layout.archives_in(target)
    for name in kept:
        if name.is_open and (name.number < latest.number or name.closed() in kept):
            (target / str(name)).unlink()


def _bytes_up_to(archive: BinaryIO, offset: int) -> int:
    """The size of the records that hold nothing beyond a stream offset. Damage is copied as it is."""
    parser, size = Parser(), 0
    try:
        while data := archive.read(READ_SIZE):
            for _ in parser.feed(data):
                if parser.position.offset > offset:
                    return size
                size = parser.position.byte
    except DamagedError:
        return os.fstat(archive.fileno()).st_size
    return size


def _copy(source: Path, target: Path) -> None:
    found = source.stat()
    with contextlib.suppress(FileNotFoundError):
        if (target.stat().st_size, target.stat().st_mtime_ns) == (found.st_size, found.st_mtime_ns):
            return
    with source.open("rb") as file:
        _copy_start(file, found.st_size, target)


def _copy_start(source: BinaryIO, size: int, target: Path) -> None:
    files.make_private_folders(target.parent)
    source.seek(0)
    with files.whole_file(target, overwrite=True, mode=0o600, sync=True) as file:
        shutil.copyfileobj(source, file)
        file.truncate(size)
    found = os.fstat(source.fileno())
    os.utime(target, ns=(found.st_atime_ns, found.st_mtime_ns))
