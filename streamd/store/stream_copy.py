"""Brings one stream's backup up to date, without ever giving up a byte that the backup holds."""

import copy
import itertools
import tempfile
import time
from typing import NamedTuple

from streamd.archive.archive_file import ArchiveFile, LocalFile
from streamd.archive.marks import Arrivals, Damaged, differences
from streamd.archive.records import End, Hash, Parser, Position
from streamd.archive.writer import Writer
from streamd.codecs.registry import Settings
from streamd.sdk import DamagedError
from streamd.store import layout
from streamd.store.gaps import end_of, is_expired, opened_archive, split_gap
from streamd.store.journal_file import Entry, StreamRow
from streamd.store.layout import ArchiveName, ExpiredRange
from streamd.store.store_files import StoreFiles

_PIECE_SIZE = 4 << 20


class _Checked(NamedTuple):
    intact: Position
    """After the last hash or end of the archive that passes its checksum."""
    damage: str | None


def _check(archive: ArchiveFile, up_to: int | None = None) -> _Checked:
    """A closed archive, or an open one `up_to` a stream offset."""
    parser, intact = Parser(), Position()
    try:
        for data in archive.pieces():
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
    """`row` is the stream as of the new snapshot, and `backup` still has the journal of the one before.

    An archive and its copy are compared only if either has changed since `trusted_to_ns`.
    """

    def __init__(self, store: StoreFiles, backup: StoreFiles, row: StreamRow, trusted_to_ns: int) -> None:
        self._store = store
        self._backup = backup
        self._row = row
        self._trusted_to_ns = trusted_to_ns
        self._is_held_back = False
        """The backup keeps its open archive, and so cannot follow the new journal."""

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
        try:
            return self._copy_readable(name, held)
        except DamagedError as error:
            return f"{self._store.storage.place_of(self._row.name, name)} cannot be copied: {error}"

    def _copy_readable(self, name: ArchiveName, held: ArchiveName | None) -> str | None:
        stream, origin, target = self._row.name, self._store.storage, self._backup.storage
        with opened_archive(self._store, stream, name) as source:
            status = origin.status(stream, name) or origin.status(stream, name.closed())
            if source is None or status is None:  # it has just expired
                return None
            copied = target.status(stream, name) if held == name and not name.is_open else None
            if status.is_copied_by(copied, self._trusted_to_ns):
                return None
            shown = origin.place_of(stream, name)
            intact, damage = _check(source, self._row.archived if name.is_open else None)
            if damage:
                origin.doubt(stream, name)
            if held is not None and (kept := target.open(stream, held)):
                with kept:
                    size = _check(kept, 1 << 62 if held.is_open else None).intact.byte
                    if intact.byte < size + bool(damage) or source.digest(size) != kept.digest(size):
                        flaw = f"is damaged ({damage})" if damage else "has changed"
                        self._is_held_back |= held.is_open
                        return f"{shown} {flaw}; its backup is kept"
            target.put(stream, name, source.pieces(source.size if damage else intact.byte), status.closed_ns)
        if held is not None and held != name:
            target.delete(stream, held)
        return damage and f"{shown} is damaged ({damage}), and is copied as it is"

    def _keep_what_has_left(self) -> None:
        """Since the last backup, archives may have been closed and have expired."""
        stream, before = self._row.name, self._backup.row(self._row.name)
        names = self._backup.archives(stream)
        for name in names:
            if name.is_open and name.closed() in names:
                self._backup.storage.delete(stream, name)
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
                self._backup.storage.note_expired(stream, ExpiredRange(loss.start, loss.end or 0))
            if end <= name.offset < stop:
                end = end_of(self._backup, stream, name)
            elif name.offset >= stop:
                break

    def _close(self, name: ArchiveName, before: StreamRow, until: int) -> None:
        """With the bytes that only the earlier journal has, which is about to be replaced."""
        stream, target, journal = before.name, self._backup.storage, self._backup.journal
        places, status = journal.places(before.id, 0)[0] if journal else [], target.status(stream, name)
        if not (status or any(place.offset + place.size > before.archived for place in places)):
            return
        with (
            opened_archive(self._backup, stream, name) as kept,
            tempfile.TemporaryFile(dir=self._backup.path / layout.OWN_FOLDER) as rest,
        ):
            position = _check(kept, 1 << 62).intact if kept else Position()
            position.offset = max(position.offset, name.offset)
            size = kept.size if kept else 0
            if position.offset >= before.archived:  # else it was damaged, and stays as it is
                size = position.byte
                with Writer(rest.write, Settings("zstd"), position=position) as writer:
                    for entry in journal.entries(before.id, iter(places)) if journal else ():
                        _write_entry(writer, entry, until)
                rest.flush()
            pieces = itertools.chain(kept.pieces(size) if kept else (), LocalFile(rest.fileno()).pieces())
            target.put(stream, name.closed(), pieces, time.time_ns())
        target.delete(stream, name)


def _write_entry(writer: Writer, entry: Entry, until: int) -> None:
    mark, end = entry.mark, min(entry.offset + len(entry.data), until)
    if not entry.offset <= writer.offset < end:
        return
    if isinstance(mark, Arrivals) and mark.topic is None:  # bodies, of which a part may be archived
        while (at := writer.offset) < end:
            stop = min(at + _PIECE_SIZE, end)
            # An empty piece stays with the bytes before it.
            bodies = [body for body in mark.pieces() if body[1] > at and (body[0] < stop or body[1] == stop)]
            ends, times = [min(body[1], stop) for body in bodies], [body[2] for body in bodies]
            writer.mark(
                Arrivals(at, differences(at, ends), differences(0, times), None, bodies[-1][1] > stop)
            )
            writer.write_chunk(entry.data[at - entry.offset : stop - entry.offset])
    else:
        pieces = (
            [piece for piece in mark.pieces() if writer.offset <= piece[0] < end]
            if isinstance(mark, Arrivals)
            else []
        )
        for start, stop, arrived, topic, _ in pieces:
            writer.mark(Arrivals(start, [stop - start], [arrived], topic))
        if not isinstance(mark, Arrivals):
            writer.mark(Damaged(writer.offset, end - writer.offset))
        writer.write_chunk(entry.data[writer.offset - entry.offset : end - entry.offset])
