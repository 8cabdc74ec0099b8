"""The journal's tables, and reading them."""

import contextlib
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import xxhash
import zstandard

from streamd.archive.marks import Arrivals, Damaged, Mark
from streamd.sdk import DamagedError, StreamdError
from streamd.store.entry_files import EntryFiles

VERSION = 2
"""In SQLite's `user_version`, so that a later release can change it and the tables in one transaction."""

# `entries` has no index by stream: with thousands of streams, each commit would rewrite most of its pages.
_FIRST_SCHEMA = """
CREATE TABLE counters (starts INTEGER NOT NULL, dropped_to INTEGER NOT NULL);
INSERT INTO counters VALUES (0, 0);
CREATE TABLE streams (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, watched INTEGER NOT NULL, size INTEGER NOT NULL,
    crc INTEGER, archived INTEGER NOT NULL, archive_number INTEGER NOT NULL,
    archive_offset INTEGER NOT NULL, codec TEXT);
CREATE TABLE entries (
    id INTEGER PRIMARY KEY, stream INTEGER NOT NULL, offset INTEGER NOT NULL, size INTEGER NOT NULL,
    crc INTEGER, checksum BLOB NOT NULL, arrivals BLOB NOT NULL, data BLOB NOT NULL);
CREATE TABLE files (
    stream INTEGER NOT NULL, name BLOB NOT NULL, state BLOB NOT NULL, PRIMARY KEY (stream, name))
    WITHOUT ROWID;
CREATE TABLE unstored (
    stream INTEGER NOT NULL, path BLOB NOT NULL, mtime_ns INTEGER NOT NULL, PRIMARY KEY (stream, path))
    WITHOUT ROWID;
CREATE TABLE cursors (owner TEXT PRIMARY KEY, place BLOB NOT NULL) WITHOUT ROWID;
"""
MIGRATIONS = [
    _FIRST_SCHEMA,
    """
ALTER TABLE unstored ADD size INTEGER NOT NULL DEFAULT 0;
ALTER TABLE unstored ADD inode BLOB NOT NULL DEFAULT x'';
""",
]
"""What leads from each version to the next, starting with an empty file."""

# The owners of those cursors that readers use start with these.
MOVES = "moves/"
EXPIRED = "expired/"
ERASED = "erased/"
FORWARD = "forward"
LOSS = "loss/"
SKIPPED = "skipped/"
WATCH = "watch/"

VANISHED = "file vanished before it was stored"

T = TypeVar("T")

_ARRIVALS = msgspec.msgpack.Decoder(Arrivals)
_READ_BYTES = 4 << 20
_READ_ROWS = 500
_MIN_PACKED_SIZE = 512


class StreamRow(NamedTuple):
    id: int
    name: str
    watched: bool
    size: int
    crc: int | None
    """CRC-32 of the first `size` bytes, unless a journal was lost."""
    archived: int
    archive_number: int
    """Archives with lower numbers are closed and accounted for."""
    archive_offset: int
    """Where the archive of that number starts."""
    codec: str | None


class Sighting(NamedTuple):
    """A watched file, as it was when it was seen to have bytes that are in no archive."""

    mtime_ns: int
    size: int = 0
    inode: int = 0


class LossNote(msgspec.Struct, array_like=True):
    kind: str
    subject: str
    cause: str
    time: float
    lasts: bool = False
    """It would be found again, so it is remembered after it is dismissed."""
    is_dismissed: bool = False

    @property
    def owner(self) -> str:
        return f"{LOSS}{self.kind}/{self.subject}"


class ErasureNote(NamedTuple):
    end: int
    """The stream offset up to which all is erased."""
    files: set[Sighting]
    """The watched files that it had, which are not to be stored again."""
    time_ns: int = 0
    """A file that was made after this is none of those."""


class Tally(NamedTuple):
    files: int = 0
    size: int = 0


class WatchNote(NamedTuple):
    path: bytes
    top: str
    """The folder that `restore` puts the tree in."""
    include: list[str]
    exclude: list[str]


class EntryPlace(NamedTuple):
    id: int
    offset: int
    size: int


class Entry(NamedTuple):
    offset: int
    data: bytes
    mark: Mark
    """Its arrival times, or that it is damaged."""


def pack_arrivals(arrivals: Arrivals) -> bytes:
    """A list of topics would otherwise take most of what a gateway writes to its disk."""
    plain = msgspec.msgpack.encode(arrivals)
    return plain if len(plain) < _MIN_PACKED_SIZE else zstandard.compress(plain, 1)


def entry_checksum(stream: int, arrivals: bytes, data: bytes) -> bytes:
    """SQLite checks its log, but not the pages of the database."""
    return xxhash.xxh3_64_digest(data, xxhash.xxh3_64_intdigest(arrivals, stream))


def check_version(path: Path, version: int) -> int:
    if version > VERSION:
        raise StreamdError(f"the journal {path} is of version {version}, and needs a newer streamd")
    return version


def damaged_journal(path: Path, cause: object) -> DamagedError:
    return DamagedError(f"the journal {path} is damaged ({cause}); move it away to go on from the archives")


@contextlib.contextmanager
def journal_errors(path: Path) -> Iterator[None]:
    """An `OSError` may pass, as a full disk does. A `DamagedError` will not."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        passing = isinstance(error, sqlite3.OperationalError)
        if passing and getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) != sqlite3.SQLITE_ERROR:
            raise OSError(f"{path}: {error}") from error
        raise damaged_journal(path, error) from error


def _connect(path: Path, options: str) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?{options}"
    with journal_errors(path):
        return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)


class JournalReader:
    """Every query is read to its end at once, because an open one keeps SQLite from reusing its log."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._entry_files = EntryFiles(path)
        # A query that began during another thread's would share its snapshot, and miss later commits.
        self._lock = threading.Lock()
        self._database = _connect(path, "mode=ro")
        try:
            self._database.execute("PRAGMA user_version").fetchall()
        except sqlite3.DatabaseError:
            # Even a reader makes files for the log, which it cannot on a full or a read-only disk.
            if not (log := Path(f"{path}-wal")).exists() or not log.stat().st_size:
                self._database.close()
                self._database = _connect(path, "mode=ro&immutable=1")
        self._places: dict[int, list[EntryPlace]] | None = None
        self._indexed_to = 0

    def query(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        with self._lock, journal_errors(self.path):
            return self._database.execute(statement, values).fetchall()

    def has_tables(self) -> bool:
        [(version,)] = self.query("PRAGMA user_version")
        return bool(check_version(self.path, version))

    def streams(self) -> list[StreamRow]:
        return [StreamRow(*row) for row in self.query("SELECT * FROM streams")]

    def stream(self, name: str) -> StreamRow | None:
        rows = self.query("SELECT * FROM streams WHERE name = ?", [name])
        return StreamRow(*rows[0]) if rows else None

    def unstored(self) -> dict[str, tuple[int, dict[bytes, Sighting]]]:
        """By stream: how much of it was archived, and the watched files that then had more."""
        found: dict[str, tuple[int, dict[bytes, Sighting]]] = {}
        statement = "SELECT name, archived, unstored.* FROM unstored JOIN streams ON id = stream"
        for name, archived, _, path, mtime_ns, *more in self.query(statement):
            size, inode = more or (0, b"")
            found.setdefault(name, (archived, {}))[1][path] = Sighting(mtime_ns, size, int.from_bytes(inode))
        return found

    def _cursors(self, prefix: str) -> Iterator[tuple[str, bytes]]:
        for owner, place in self.query("SELECT owner, place FROM cursors WHERE owner GLOB ?", [prefix + "*"]):
            yield owner.removeprefix(prefix), place

    def moves(self) -> dict[str, list[str]]:
        """By stream, the folders that its files have moved to."""
        return {stream: place.decode().split("\n") for stream, place in self._cursors(MOVES)}

    def notes(self, prefix: str, kind: type[T]) -> dict[str, T]:
        try:
            return {name: msgspec.msgpack.decode(place, type=kind) for name, place in self._cursors(prefix)}
        except msgspec.DecodeError as error:
            raise damaged_journal(self.path, error) from error

    def expired_to(self, stream: str) -> int:
        """For a stream that has once expired whole, and so lost its folder."""
        rows = self.query("SELECT place FROM cursors WHERE owner = ?", [EXPIRED + stream])
        return int(rows[0][0]) if rows else 0

    def erased_to(self, stream: str) -> int | None:
        rows = self.query("SELECT place FROM cursors WHERE owner = ?", [ERASED + stream])
        return msgspec.msgpack.decode(rows[0][0], type=ErasureNote).end if rows else None

    def has_forwarded(self) -> bool:
        return bool(self.query("SELECT 1 FROM cursors WHERE owner = ?", [FORWARD]))

    def all_places(self) -> Iterator[tuple[int, EntryPlace, int | None]]:
        """Every entry's stream, place and running CRC, oldest first."""
        statement = "SELECT stream, id, offset, size, crc FROM entries WHERE id > ? ORDER BY id LIMIT 10000"
        after = 0
        while rows := self.query(statement, [after]):
            for stream, after, offset, size, crc in rows:
                yield stream, EntryPlace(after, offset, size), crc

    def index(self) -> None:
        """Prepare to read many streams, with one pass over the entries instead of one each."""
        self._places = defaultdict(list)
        for stream, place, _ in self.all_places():
            self._places[stream].append(place)
            self._indexed_to = place.id

    def places(self, stream: int, after: int) -> tuple[list[EntryPlace], int]:
        """A stream's entries with ids above `after`, and the `after` that gives only later ones."""
        known = []
        if self._places is not None and not after:
            known, after = self._places[stream], self._indexed_to
        [(last,)] = self.query("SELECT coalesce(max(id), 0) FROM entries")
        statement = "SELECT id, offset, size FROM entries WHERE id > ? AND id <= ? AND stream = ? ORDER BY id"
        return known + [EntryPlace(*row) for row in self.query(statement, [after, last, stream])], max(
            after, last
        )

    def entries(self, stream: int, places: Iterator[EntryPlace]) -> Iterator[Entry]:
        """The entries at `places`, without those that have been dropped since."""
        while ids := _next_ids(places):
            statement = (
                "SELECT id, offset, size, checksum, arrivals, data FROM entries WHERE id IN ({}) ORDER BY id"
            )
            rows = self.query(statement.format(",".join("?" * len(ids))), ids)
            for number, offset, size, checksum, arrivals, data in rows:
                if size and not data:
                    data = self._entry_files.read(number)
                    if data is None and not self.query("SELECT 1 FROM entries WHERE id = ?", [number]):
                        continue
                yield _checked(stream, offset, size, checksum, arrivals, data)

    def copy_to(self, snapshot: Path) -> None:
        """As it is at one moment, with the data of all entries in that one file."""
        with self._entry_files.held():
            self.query("VACUUM INTO ?", [str(snapshot)])
            with journal_errors(snapshot), contextlib.closing(_connect(snapshot, "mode=rw")) as copy:
                copy.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
                for number in sorted(self._entry_files.ids()):
                    data = self._entry_files.read(number) or b""
                    copy.execute("UPDATE entries SET data = ? WHERE id = ?", [data, number])

    def close(self) -> None:
        self._database.close()


def _next_ids(places: Iterator[EntryPlace]) -> list[int]:
    ids, size = [], 0
    for place in places:
        ids.append(place.id)
        size += place.size
        if size >= _READ_BYTES or len(ids) == _READ_ROWS:
            break
    return ids


def _checked(stream: int, offset: int, size: int, checksum: object, arrivals: object, data: object) -> Entry:
    data = data if isinstance(data, bytes) else b""
    if isinstance(arrivals, bytes) and checksum == entry_checksum(stream, arrivals, data):
        plain = zstandard.decompress(arrivals) if arrivals.startswith(zstandard.FRAME_HEADER) else arrivals
        return Entry(offset, data, _ARRIVALS.decode(plain))
    return Entry(offset, data[:size].ljust(size, b"\0"), Damaged(offset, size))
