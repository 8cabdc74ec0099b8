"""Brings one stream's backup up to date, without ever giving up a byte that the backup holds."""

import copy
import os
import shutil
from pathlib import Path
from typing import BinaryIO, NamedTuple

from streamd import files
from streamd.archive.marks import Arrivals, Damaged
from streamd.archive.reader import READ_SIZE
from streamd.archive.records import End, Hash, Parser, Position
from streamd.archive.writer import Writer
from streamd.codecs.registry import Settings
from streamd.sdk import DamagedError
from streamd.store import layout
from streamd.store.gaps import end_of, is_expired, split_gap
from streamd.store.journal_file import Entry, StreamRow
from streamd.store.layout import ArchiveName, ExpiredRange
from streamd.store.store_files import StoreFiles, ask_for_audit

_PIECE_SIZE = 4 << 20


class _Checked(NamedTuple):
    intact: Position
    """After the last hash or end of the archive that passes its checksum."""
    damage: str | None


def _check(archive: BinaryIO, up_to: int | None = None) -> _Checked:
    """A closed archive, or an open one `up_to` a stream offset."""
    parser, intact = Parser(), Position()
    archive.seek(0)
    try:
        while data := archive.read(READ_SIZE):
            for record in parser.feed(data):
                if up_to is not None and parser.position.offset > up_to:
                    break
                if isinstance(record, Hash) or (up_to is None and record == End(last=True)):
                    intact = copy.copy(parser.position)
            if up_to is not None and parser.position.offset > up_to:
                break
        if up_to is None:
            parser.finish()
    except DamagedError as error:
        return _Checked(intact, str(error) if up_to is None or intact.offset < up_to else None)
    return _Checked(intact, "it is cut short" if intact.offset < (up_to or 0) else None)


class StreamCopy:
    """`row` is the stream as of the new snapshot, and `backup` still has the journal of the one before."""

    def __init__(self, store: StoreFiles, backup: StoreFiles, row: StreamRow) -> None:
        self._store = store
        self._backup = backup
        self._row = row
        self._folder = backup.path / row.name
        journal = layout.journal_path(backup.path)
        self._is_held_back = False
        """The backup keeps its open archive, and so cannot follow the new journal."""
        self._copied_at = journal.stat().st_ctime_ns if journal.exists() else 0

    def run(self) -> list[str]:
        """Returns what is wrong with the stream's archives."""
        row, problems = self._row, list[str | None]()
        held = {name.number: name for name in self._backup.archives(row.name)}
        for name in self._store.archives(row.name):
            if name.number < row.archive_number:
                problems.append(self._copy(name.closed(), held.get(name.number)))
            elif name.number == row.archive_number and row.archived > row.archive_offset:
                problems.append(self._copy(name._replace(is_open=True), held.get(name.number)))
        self._keep_what_has_left()
        return [*filter(None, problems)]

    def _copy(self, name: ArchiveName, held: ArchiveName | None) -> str | None:
        stream, target = self._row.name, self._folder / str(name)
        if (descriptor := self._store.open_archive(stream, name)) is None:  # it has just expired
            return None
        with os.fdopen(descriptor, "rb") as source:
            status, shown = os.fstat(descriptor), self._store.path_of(stream, name)
            if held == name and not name.is_open and self._is_unchanged(status, target.stat()):
                return None
            intact, damage = _check(source, self._row.archived if name.is_open else None)
            if damage:
                ask_for_audit(shown)
            if held is not None:
                with (self._folder / str(held)).open("rb") as kept:
                    size = _check(kept, 1 << 62 if held.is_open else None).intact.byte
                    if intact.byte < size + bool(damage) or not _start_alike(source, kept, size):
                        flaw = f"is damaged ({damage})" if damage else "has changed"
                        os.utime(kept.fileno())  # so that the next backup looks at both again
                        self._is_held_back |= held.is_open
                        return f"{shown} {flaw}; its backup is kept"
            copy_start(source, status.st_size if damage else intact.byte, target, is_sound=not damage)
        if held is not None and held != name:
            (self._folder / str(held)).unlink()
        return damage and f"{shown} is damaged ({damage}), and is copied as it is"

    def _is_unchanged(self, source: os.stat_result, held: os.stat_result) -> bool:
        is_alike = (source.st_size, source.st_mtime_ns) == (held.st_size, held.st_mtime_ns)
        return is_alike and max(source.st_ctime_ns, held.st_ctime_ns) <= self._copied_at

    def _keep_what_has_left(self) -> None:
        """Since the last backup, archives may have been closed and have expired."""
        stream, before = self._row.name, self._backup.row(self._row.name)
        names = self._backup.archives(stream)
        for name in names:
            if name.is_open and name.closed() in names:
                (self._folder / str(name)).unlink()
        has_moved_on = before and before.archive_number < self._row.archive_number
        if before and (has_moved_on or (self._is_held_back and before.archived < self._row.archived)):
            last = ArchiveName(before.archive_number, before.archive_offset, is_open=True)
            if last.closed() not in names:
                end = self._row.archive_offset if has_moved_on else self._row.archived
                later = [name.offset for name in names if name.number > last.number]
                self._close(last, before, until=min(later, default=end))
        expired = self._store.expired(stream)
        end, stop = before.archive_offset if before else 0, max((last for _, last in expired), default=0)
        for name in (
            [*self._backup.archives(stream), ArchiveName(0, self._row.archived, True)] if end < stop else ()
        ):
            for loss in filter(is_expired, split_gap(end, name.offset, expired)):
                layout.note_expired(self._folder, ExpiredRange(loss.start, loss.end or 0))
            if end <= name.offset < stop:
                end = end_of(self._backup, stream, name)
            elif name.offset >= stop:
                break

    def _close(self, name: ArchiveName, before: StreamRow, until: int) -> None:
        """With the bytes that only the earlier journal has, which is about to be replaced."""
        path, journal = self._folder / str(name), self._backup.journal
        places = journal.places(before.id, 0)[0] if journal else []
        if not (path.exists() or any(place.offset + place.size > before.archived for place in places)):
            return
        files.make_private_folders(self._folder)
        with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
            position = _check(file, 1 << 62).intact
            position.offset = max(position.offset, name.offset)
            if position.offset >= before.archived:  # else it was damaged, and stays as it is
                file.seek(position.byte)
                with Writer(file.write, Settings("zstd"), position=position) as writer:
                    for entry in journal.entries(before.id, iter(places)) if journal else ():
                        _write_entry(writer, entry, until)
                file.truncate()
                file.flush()
                os.fsync(file.fileno())
        path.rename(self._folder / str(name.closed()))
        files.sync_folder(self._folder)


def _write_entry(writer: Writer, entry: Entry, until: int) -> None:
    mark, end = entry.mark, min(entry.offset + len(entry.data), until)
    if not entry.offset <= writer.offset < end:
        return
    if isinstance(mark, Arrivals) and mark.topic is None:  # a body, of which a part may be archived
        while (at := writer.offset) < end:
            piece = entry.data[at - entry.offset : min(at + _PIECE_SIZE, end) - entry.offset]
            writer.mark(Arrivals(at, [len(piece)], mark.steps[:1], unfinished=at + len(piece) < end))
            writer.write_chunk(piece)
    else:
        pieces = (
            [piece for piece in mark.pieces() if writer.offset <= piece[0] < end]
            if isinstance(mark, Arrivals)
            else []
        )
        for start, stop, time, topic, _ in pieces:
            writer.mark(Arrivals(start, [stop - start], [time], topic))
        if not isinstance(mark, Arrivals):
            writer.mark(Damaged(writer.offset, end - writer.offset))
        writer.write_chunk(entry.data[writer.offset - entry.offset : end - entry.offset])


def _start_alike(one: BinaryIO, other: BinaryIO, size: int) -> bool:
    pieces = ((min(READ_SIZE, size - at), at) for at in range(0, size, READ_SIZE))
    return all(os.pread(one.fileno(), *piece) == os.pread(other.fileno(), *piece) for piece in pieces)


def copy_start(source: BinaryIO, size: int, target: Path, *, is_sound: bool = True) -> None:
    """Only a sound copy gets its source's time, so that a damaged one is looked at again."""
    files.make_private_folders(target.parent)
    source.seek(0)
    with files.whole_file(target, overwrite=True, mode=0o600, sync=True) as file:
        shutil.copyfileobj(source, file)
        file.truncate(size)
    if is_sound:
        found = os.fstat(source.fileno())
        os.utime(target, ns=(found.st_atime_ns, found.st_mtime_ns))
