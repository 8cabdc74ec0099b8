"""Writes the journal's file."""

import contextlib
import os
import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from streamd import files
from streamd.daemon.journal.file_states import FileState
from streamd.sdk import StreamdError
from streamd.store import entry_files
from streamd.store.journal_file import MIGRATIONS, VERSION, Sighting, StreamRow, check_version, journal_errors

EntryRow = tuple[int, int, int, int, int | None, bytes, bytes, bytes]

# Python gives up the GIL for each statement, and a busy event loop is slow to hand it back.
_ROWS_PER_STATEMENT = 64
# A small commit writes two to four pages. Smaller ones would save little, as the disk's blocks are larger.
_PAGE_SIZE = 2048
_CHECKPOINT_SIZE = 2 << 20  # acks wait for a checkpoint, so each is kept small
_MOST_COPIED = 32 << 20
_IDS_PER_START = 1 << 40


@dataclass
class Changes:
    """Bookkeeping that rides along with the next commit."""

    streams: dict[int, StreamRow] = field(default_factory=dict)
    files: dict[tuple[int, bytes], FileState | None] = field(default_factory=dict)
    dropped: list[int] = field(default_factory=list)
    unstored: dict[tuple[int, bytes], Sighting | None] = field(default_factory=dict)
    cursors: dict[str, bytes | None] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.streams or self.files or self.dropped or self.unstored or self.cursors)

    def then(self, later: "Changes") -> "Changes":
        return Changes(
            self.streams | later.streams,
            self.files | later.files,
            self.dropped + later.dropped,
            self.unstored | later.unstored,
            self.cursors | later.cursors,
        )


class Database:
    """For one thread at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lacks_commits = False
        """Some that were acknowledged are gone."""
        with files.opened(path, os.O_RDWR | os.O_CREAT) as descriptor:  # SQLite's other files take its mode
            found = os.fstat(descriptor)
        self._inode = found.st_ino
        self._entry_files = entry_files.EntryFiles(path)
        with contextlib.ExitStack() as stack:
            self._connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            stack.callback(self._connection.close)
            with journal_errors(path):
                [(version,)] = self._connection.execute("PRAGMA user_version")
                starts = self._prepare(check_version(path, version))
                self._witness = stack.enter_context(
                    files.opened(path.with_name("acked"), os.O_RDWR | os.O_CREAT)
                )
                self._last_id = self._check_last_entry()
                self._filed = self._entry_files.ids()
                self._unused_files = {number for number in self._filed if not self._has_entry(number)}
            files.sync_folder(path.parent)
            self._resources = stack.pop_all()
        self.first_id: int = starts * _IDS_PER_START
        """Entry ids never repeat, so that a reader can ask for those after the last that it saw."""

    def _prepare(self, version: int) -> int:
        execute = self._connection.execute
        for setting in (
            f"page_size = {_PAGE_SIZE}",
            "synchronous = FULL",
            "fullfsync = ON",
            "secure_delete = OFF",
            "temp_store = MEMORY",  # or a statement of several rows copies its pages to /var/tmp
            f"journal_size_limit = {128 << 20}",
        ):
            execute(f"PRAGMA {setting}")
        if self._pragma("page_size") != _PAGE_SIZE and self._is_quick_to_copy():
            # With a reader or a full disk in the way, an older store keeps its pages until the next start.
            with contextlib.suppress(sqlite3.OperationalError):
                self._connection.executescript(
                    f"PRAGMA journal_mode = DELETE; PRAGMA page_size = {_PAGE_SIZE}; VACUUM"
                )
        execute("PRAGMA journal_mode = WAL")
        execute(f"PRAGMA wal_autocheckpoint = {_CHECKPOINT_SIZE // self._pragma('page_size')}")
        if steps := "".join(MIGRATIONS[version:]):
            self._connection.executescript(f"BEGIN; {steps} PRAGMA user_version = {VERSION}; COMMIT;")
        execute("UPDATE counters SET starts = starts + 1")
        return int(execute("SELECT starts FROM counters").fetchone()[0])

    def _pragma(self, name: str) -> int:
        [(value,)] = self._connection.execute(f"PRAGMA {name}")
        return int(value)

    def _is_quick_to_copy(self) -> bool:
        pages_in_use = self._pragma("page_count") - self._pragma("freelist_count")
        return pages_in_use * self._pragma("page_size") <= _MOST_COPIED

    def _has_entry(self, number: int) -> bool:
        return bool(self._connection.execute("SELECT 1 FROM entries WHERE id = ?", [number]).fetchall())

    def _check_last_entry(self) -> int:
        """SQLite takes damage in its log for a torn write, and drops all later commits without a word."""
        [(last,)] = self._connection.execute(
            "SELECT max(dropped_to, coalesce((SELECT max(id) FROM entries), 0)) FROM counters"
        )
        # The note stays ahead until the commit that reports this.
        self.lacks_commits = int.from_bytes(os.pread(self._witness, 8, 0)) > last
        return int(last)

    def _note_acked(self, entry: int) -> None:
        """It needs no sync: a note that lags behind raises no false alarm."""
        with contextlib.suppress(OSError):
            os.pwrite(self._witness, entry.to_bytes(8), 0)

    def commit(self, entries: Sequence[EntryRow], changes: Changes) -> None:
        """One transaction, and one sync unless some entries are large."""
        if not self.path.exists() or self.path.stat().st_ino != self._inode:
            raise StreamdError(f"the journal {self.path} was removed while it was in use")
        states = {
            key: (msgspec.msgpack.encode(state),) if state else None for key, state in changes.files.items()
        }
        # An inode's number may be beyond SQLite's integers.
        unstored = {
            key: seen and (*seen[:2], seen.inode.to_bytes(8)) for key, seen in changes.unstored.items()
        }
        cursors = {(owner,): None if place is None else (place,) for owner, place in changes.cursors.items()}
        large = {row[0]: row[-1] for row in entries if len(row[-1]) >= entry_files.LEAST_SIZE}
        rows = [(*row[:-1], b"") if row[0] in large else row for row in entries]
        with self._entry_files.added(large), journal_errors(self.path), self._connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            self._write(
                "DELETE FROM entries WHERE id IN (VALUES {})", [(number,) for number in changes.dropped]
            )
            if self._last_id in changes.dropped:
                connection.execute("UPDATE counters SET dropped_to = ?", [self._last_id])
            self._write("INSERT INTO entries VALUES {}", rows)
            self._write("REPLACE INTO streams VALUES {}", list(changes.streams.values()))
            self._update("files", "stream = ? AND name = ?", states)
            self._update("unstored", "stream = ? AND path = ?", unstored)
            self._update("cursors", "owner = ?", cursors)
            if not (entries or changes):  # a trial, which must write something
                connection.execute(f"PRAGMA user_version = {VERSION}")
        if entries:
            self._last_id = entries[-1][0]
        if entries or changes.cursors:
            self._note_acked(self._last_id)
        self._filed.update(large)
        self._unused_files |= self._filed.intersection(changes.dropped)
        self._delete_unused_files()

    def _delete_unused_files(self) -> None:
        if self._unused_files and self._entry_files.try_delete(self._unused_files):
            self._filed -= self._unused_files
            self._unused_files.clear()

    def _update(self, table: str, by_key: str, values: Mapping[Any, Sequence[object] | None]) -> None:
        """None deletes a row."""
        kept = [(*key, *value) for key, value in values.items() if value is not None]
        self._write(f"REPLACE INTO {table} VALUES {{}}", kept)
        self._connection.executemany(
            f"DELETE FROM {table} WHERE {by_key}",
            [key for key, value in values.items() if value is None],
        )

    def _write(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        for at in range(0, len(rows), _ROWS_PER_STATEMENT):
            group = rows[at : at + _ROWS_PER_STATEMENT]
            places = ",".join([f"({','.join('?' * len(group[0]))})"] * len(group))
            self._connection.execute(statement.format(places), [value for row in group for value in row])

    def drop_all_entries(self) -> None:
        """Dropping them one by one would write each of their pages again."""
        with journal_errors(self.path), self._connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            connection.execute("DELETE FROM entries")
            connection.execute("UPDATE counters SET dropped_to = ?", [self._last_id])
        self._unused_files |= self._filed

    def shrink(self) -> bool:
        """Give the disk back the pages that are free. That copies the others, so they should be few.

        Returns whether a later call may give more.
        """
        with journal_errors(self.path):
            if self._pragma("freelist_count") > self._pragma("page_count") // 8:
                self.vacuum()
        self.drop_leftovers()
        return bool(self._unused_files)

    def vacuum(self) -> None:
        with journal_errors(self.path):
            self._connection.execute("VACUUM")

    def drop_leftovers(self) -> bool:
        """Empties the log, and deletes the files of dropped entries. Returns whether that worked."""
        self._delete_unused_files()
        with journal_errors(self.path):
            [(is_busy, _, _)] = self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return not (is_busy or self._unused_files)

    def close(self) -> None:
        self._resources.close()
