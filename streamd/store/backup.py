"""Copies a store as it was at one moment, while its daemon goes on.

That moment is a snapshot of the journal, which says how far each stream's archives reached. They only grow.
"""

import contextlib
import filecmp
import os
import secrets
import shutil
from collections.abc import Callable
from pathlib import Path

from streamd import files
from streamd.archive.limits import Limits
from streamd.archive.marks import Damaged
from streamd.sdk import StreamdError
from streamd.store import layout
from streamd.store.gaps import missing_archives
from streamd.store.journal_file import JournalReader, StreamRow
from streamd.store.layout import OWN_FOLDER
from streamd.store.own_files import claimed, raise_version
from streamd.store.query import Query
from streamd.store.reader import StoreReader
from streamd.store.shortfalls import Shortfalls
from streamd.store.store_files import StoreFiles
from streamd.store.stream_copy import StreamCopy
from streamd.store.verification import Verifier

_OWN_FILES = ("id", "token", "senders/*", "attachments/[!.]*/*", "received/*/[!.]*/*")
_INDEX_SUFFIX = ".smdi"
_TEMPORARY = ".streamd-"
_DOUBTED = "doubted"
"""Lists the streams that had flaws, whose archives the next backup compares again."""
_RESTORED = "restored"
"""Holds the stamp of the backup that a store came from, and that of the history which began there."""


class IncompleteBackupError(StreamdError):
    def __init__(self, problems: list[str]) -> None:
        super().__init__("; ".join(problems))
        self.problems = problems


def back_up(store: Path, target: Path, warn: Callable[[str], object] = lambda _: None) -> int:
    """Returns the number of streams. What an earlier backup in `target` has already is not copied again.

    It goes on past what is damaged or missing, and then raises an `IncompleteBackupError`.
    """
    if not layout.journal_path(store).is_file():
        raise StreamdError(f"there is no store at {store}")
    version = layout.check_version(store) or layout.VERSION
    _check_target(store, target)
    with claimed(target):
        _stamp(layout.backup_stamp_path(target), after=_stamps(store / OWN_FOLDER / _RESTORED))
        raise_version(target, version)  # the release that wrote the store can read its backup
        snapshot = target / OWN_FOLDER / "snapshot.db"
        rows, problems = _take_snapshot(layout.journal_path(store), snapshot)
        for pattern in _OWN_FILES:
            for path in (store / OWN_FOLDER).glob(pattern):
                # An index is built again when it is needed.
                if path.suffix != _INDEX_SUFFIX and not path.name.startswith(_TEMPORARY):
                    problems += _copy_own_file(path, target / path.relative_to(store))
        with StoreFiles(store) as source, StoreFiles(target) as earlier:
            journal, doubted = layout.journal_path(target), target / OWN_FOLDER / _DOUBTED
            copied_at = journal.stat().st_ctime_ns if journal.exists() else 0
            flawed, earlier_flawed = [], doubted.read_text().splitlines() if doubted.exists() else []
            for row in rows:
                flaws = StreamCopy(source, earlier, row, 0 if row.name in earlier_flawed else copied_at).run()
                flawed += [row.name] * bool(flaws)
                if flaws and row.watched and _is_made_good(store, row.name):
                    warn(f"{flaws[0]}; all of its files have been stored again")
                else:
                    problems += flaws
        with files.whole_file(doubted, overwrite=True, mode=0o600, sync=True) as file:
            file.write("\n".join(flawed).encode())
        # Last, because archives that are ahead of their journal are a store too, and the reverse is not.
        for suffix in ("-wal", "-shm"):
            Path(f"{layout.journal_path(target)}{suffix}").unlink(missing_ok=True)
        snapshot.replace(layout.journal_path(target))
        files.sync_folder(snapshot.parent)
        with StoreFiles(store) as source, StoreFiles(target) as copy:
            for row in rows:
                lacking = missing_archives(copy, row.name)
                if lacking and row.watched and _is_made_good(target, row.name):
                    continue
                problems += [f"{row.name}: {gap.loss}" for gap in lacking]
                for gap in () if lacking else missing_archives(source, row.name):
                    warn(f"the store lacks {row.name}/{gap.first}, which the backup has")
            if waiting := sum(
                len(paths) for _, paths in (copy.ask_journal(JournalReader.unstored) or {}).values()
            ):
                warn(f"{waiting:,} watched files are not archived yet, and so not in the backup")
    if problems:
        raise IncompleteBackupError(problems)
    return len(rows)


def _is_made_good(store: Path, stream: str) -> bool:
    """Whether all of a folder's files come back whole, in spite of what its archives have lost."""
    with StoreReader(store, Limits()) as reader:
        shortfalls = Shortfalls(reader, lambda _: None, lambda _: None)
        Verifier(Query(reader, stream, prefer_exact=True), shortfalls, minds_cut_files=False).decode()
    return not shortfalls.failures


def adopt(store: Path) -> None:
    """Once a daemon has run on a backup, it has data of its own, and no later backup may go over it."""
    if (marker := layout.backup_stamp_path(store)).exists():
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
    if (marker := layout.backup_stamp_path(target)).exists():
        if (id_file := layout.id_path(target)).exists() and id_file.read_bytes() != layout.id_path(
            store
        ).read_bytes():
            raise StreamdError(f"{target} is the backup of another store")
        if set(_stamps(marker)).isdisjoint(_stamps(store / OWN_FOLDER / _RESTORED)):
            raise StreamdError(f"the store was restored from another backup than {target}; use a new folder")
    elif target.exists() and any(path.name != "lost+found" for path in target.iterdir()):
        raise StreamdError(f"{target} is neither empty nor a backup that no daemon has run on")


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


def _copy_own_file(source: Path, target: Path) -> list[str]:
    """References and models never change, so one that has is damaged."""
    if target.exists() and filecmp.cmp(source, target):
        return []
    if target.exists() and source.parent.name not in (OWN_FOLDER, "senders"):
        return [f"{source} differs from its backup, which is kept"]
    files.make_private_folders(target.parent)
    with source.open("rb") as file, files.whole_file(target, overwrite=True, mode=0o600, sync=True) as copy:
        shutil.copyfileobj(file, copy)
    shutil.copystat(source, target)
    return []
