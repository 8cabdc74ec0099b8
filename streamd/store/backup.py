"""Copies a store as it was at one moment, while its daemon goes on.

That moment is a snapshot of the journal, which says how far each stream's archives reached. They only grow.
"""

import contextlib
import filecmp
import os
import secrets
from collections.abc import Callable
from pathlib import Path

from streamd import files
from streamd.archive.limits import Limits
from streamd.archive.marks import Damaged
from streamd.sdk import StreamdError
from streamd.store import layout
from streamd.store.bucket import is_url
from streamd.store.bucket_storage import BucketStorage
from streamd.store.folder_storage import FolderStorage
from streamd.store.gaps import missing_archives
from streamd.store.journal_file import JournalReader, StreamRow
from streamd.store.layout import OWN_FOLDER
from streamd.store.names import is_under
from streamd.store.own_files import claimed, raise_version
from streamd.store.query import Query
from streamd.store.reader import StoreReader
from streamd.store.shortfalls import Shortfalls
from streamd.store.storage import Storage
from streamd.store.store_files import Location, StoreFiles, storage_at
from streamd.store.stream_copy import StreamCopy
from streamd.store.verification import Verifier

_JOURNAL = "journal.db"
_DOUBTED = "doubted"
"""Lists the streams that had flaws, or `OWN_FOLDER`, whose files the next backup compares again."""
_RESTORED = "restored"
"""Holds the stamp of the backup that a store came from, and that of the history which began there."""


class IncompleteBackupError(StreamdError):
    def __init__(self, problems: list[str]) -> None:
        super().__init__("; ".join(problems))
        self.problems = problems


def back_up(store: Location, target: Location, warn: Callable[[str], object] = lambda _: None) -> int:
    """Returns the number of streams. What an earlier backup in `target` has already is not copied again.

    It goes on past what is damaged or missing, and then raises an `IncompleteBackupError`.
    """
    origin = storage_at(store)
    if not layout.journal_path(origin.path).is_file():
        raise StreamdError(f"there is no store at {store}")
    version = layout.check_version(origin.path) or layout.VERSION
    backup = BucketStorage(str(target)) if is_url(target) else FolderStorage(Path(target))
    _check_target(origin, backup)
    with claimed(backup.path):
        _stamp_backup(origin, backup)
        raise_version(backup.path, version)  # the release that wrote the store can read its backup
        backup.save_own_file("version", layout.version_path(backup.path))
        snapshot, journal = backup.path / OWN_FOLDER / "snapshot.db", layout.journal_path(backup.path)
        rows, problems = _take_snapshot(layout.journal_path(origin.path), snapshot)
        problems += _copy_files(origin, backup, rows, warn)
        # Last, because archives that are ahead of their journal are a store too, and the reverse is not.
        for suffix in ("-wal", "-shm"):
            Path(f"{journal}{suffix}").unlink(missing_ok=True)
        snapshot.replace(journal)
        files.sync_folder(journal.parent)
        backup.save_own_file(_JOURNAL, journal)
        problems += _lacking(origin, backup, rows, warn)
    if problems:
        raise IncompleteBackupError(problems)
    return len(rows)


def _copy_files(
    origin: Storage, backup: Storage, rows: list[StreamRow], warn: Callable[[str], object]
) -> list[str]:
    """Returns what is wrong with them."""
    held, doubted = backup.own_files(), backup.own_file(_DOUBTED)
    were_flawed = doubted.read_bytes().decode().split("\n") if doubted.exists() else []

    def trusted_to_ns(name: str) -> int:
        return held[_JOURNAL].changed_ns if _JOURNAL in held and name not in were_flawed else 0

    problems = _copy_own_files(origin, backup, trusted_to_ns(OWN_FOLDER))
    flawed = [OWN_FOLDER] * bool(problems)
    with StoreFiles(origin) as source, StoreFiles(backup) as earlier:
        for row in rows:
            flaws = StreamCopy(source, earlier, row, trusted_to_ns(row.name)).run()
            flawed += [row.name] * bool(flaws)
            if flaws and row.watched and _is_made_good(origin, row.name):
                warn(f"{flaws[0]}; all of its files have been stored again")
            else:
                problems += flaws
    _save(backup, _DOUBTED, "\n".join(flawed).encode())
    return problems


def _lacking(
    origin: Storage, backup: Storage, rows: list[StreamRow], warn: Callable[[str], object]
) -> list[str]:
    problems = []
    with StoreFiles(origin) as source, StoreFiles(backup) as copy:
        for row in rows:
            if (end := copy.erased_to(row.name)) and any(
                name.offset < end for name in copy.archives(row.name)
            ):
                warn(f"the backup still has {row.name}, which has been erased from the store")
            lacking = missing_archives(copy, row.name)
            if lacking and row.watched and _is_made_good(backup, row.name):
                continue
            problems += [f"{row.name}: {gap.loss}" for gap in lacking]
            for gap in () if lacking else missing_archives(source, row.name):
                warn(f"the store lacks {row.name}/{gap.first}, which the backup has")
        if waiting := sum(
            len(paths) for _, paths in (copy.ask_journal(JournalReader.unstored) or {}).values()
        ):
            warn(f"{waiting:,} watched files are not archived yet, and so not in the backup")
    return problems


def _is_made_good(store: Storage, stream: str) -> bool:
    """Whether all of a folder's files come back whole, in spite of what its archives have lost."""
    with StoreReader(store, Limits()) as reader:
        shortfalls = Shortfalls(reader, lambda _: None, lambda _: None)
        Verifier(Query(reader, stream, prefer_exact=True), shortfalls, minds_cut_files=False).decode()
    return not shortfalls.failures


def adopt(store: Path) -> None:
    """Once a daemon has run on a backup, it has data of its own, and no later backup may go over it."""
    if (marker := layout.backup_stamp_path(store)).exists():
        _save(FolderStorage(store), _RESTORED, _stamp_after(marker))
        marker.unlink()
        files.sync_folder(marker.parent)


def _stamps(path: Path) -> list[bytes]:
    return path.read_bytes().split() if path.exists() else [b"first"]


def _stamp_after(path: Path) -> bytes:
    return b" ".join([*_stamps(path)[-1:], secrets.token_hex(8).encode()])


def _history(store: Path) -> Path:
    marker = layout.backup_stamp_path(store)
    return marker if marker.exists() else store / OWN_FOLDER / _RESTORED


def _stamp_backup(origin: Storage, backup: Storage) -> None:
    """The copy of a backup is that same backup, so that a daemon on it can go on where that lies."""
    history = _history(origin.path)
    stamp = _stamp_after(history) if history.name == _RESTORED else history.read_bytes()
    _save(backup, layout.backup_stamp_path(backup.path).name, stamp)


def _save(storage: Storage, name: str, content: bytes) -> None:
    path = storage.path / OWN_FOLDER / name
    with files.whole_file(path, overwrite=True, mode=0o600, sync=True) as file:
        file.write(content)
    storage.save_own_file(name, path)


def _check_target(origin: Storage, backup: Storage) -> None:
    store, target = origin.path, backup.path
    if target.resolve().is_relative_to(store.resolve()) or (
        is_url(backup.shown) and is_under(backup.shown, origin.shown)
    ):
        raise StreamdError("a backup cannot be inside its store")
    if (marker := layout.backup_stamp_path(target)).exists():
        if (id_file := layout.id_path(target)).exists() and id_file.read_bytes() != layout.id_path(
            store
        ).read_bytes():
            raise StreamdError(f"{backup.shown} is the backup of another store")
        if set(_stamps(marker)).isdisjoint(_stamps(_history(store))):
            raise StreamdError(
                f"the store was restored from another backup than {backup.shown}; use a new folder"
            )
        backup.streams()  # one listing of a bucket, instead of one for each stream
    elif target.exists() and (
        any(path.name != "lost+found" for path in target.iterdir()) or backup.streams()
    ):
        raise StreamdError(f"{backup.shown} is neither empty nor a backup that no daemon has run on")
    elif isinstance(backup, BucketStorage):
        backup.check_apart()


def _take_snapshot(journal: Path, snapshot: Path) -> tuple[list[StreamRow], list[str]]:
    """Returns the streams, and the entries that are damaged."""
    snapshot.unlink(missing_ok=True)
    files.create(snapshot, 0o600).close()
    with contextlib.closing(JournalReader(journal)) as reader:
        reader.has_tables()
        try:
            reader.copy_to(snapshot)
        except OSError as error:
            raise StreamdError(
                f"the journal cannot be copied to {snapshot.parent}: {error.__cause__}"
            ) from error
    with files.opened(snapshot, os.O_RDONLY) as descriptor:
        os.fsync(descriptor)
    with contextlib.closing(JournalReader(snapshot)) as reader:
        reader.index()
        return (rows := reader.streams()), [
            f"{row.name}: {entry.mark.size} bytes from offset {entry.offset} are damaged in the journal"
            for row in rows
            for entry in reader.entries(row.id, iter(reader.places(row.id, 0)[0]))
            if isinstance(entry.mark, Damaged) and entry.offset + entry.mark.size > row.archived
        ]


def _copy_own_files(origin: Storage, backup: Storage, trusted_to_ns: int) -> list[str]:
    """References and models never change, so one that has is damaged."""
    held, problems = backup.own_files(), []
    for name, status in origin.own_files().items():
        # Whoever may read a bucket need not be one who may command the daemon.
        if not (layout.goes_with_archives(name) or (name == "token" and not is_url(backup.shown))):
            continue
        if layout.is_attachment(name) and status.is_copied_by(held.get(name), trusted_to_ns):
            continue
        source = origin.own_file(name)
        if name in held and filecmp.cmp(source, backup.own_file(name), shallow=False):
            continue
        if name in held and layout.is_attachment(name):
            problems.append(f"{origin.shown}/{OWN_FOLDER}/{name} differs from its backup, which is kept")
        else:
            backup.save_own_file(name, source)
    return problems
