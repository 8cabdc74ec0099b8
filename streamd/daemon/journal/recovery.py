"""Brings the journal into line with the archives, which may be ahead of it after a crash."""

import contextlib
import itertools
import math
import time
from pathlib import Path

import msgspec

from streamd.archive.marks import FileCursor
from streamd.archive.records import Position
from streamd.archive.walker import Walker
from streamd.daemon.journal.database import Changes, Database
from streamd.daemon.journal.file_states import FileChanges, FileState, base_name, lost_between
from streamd.daemon.journal.open_archive import OpenArchive
from streamd.daemon.journal.stream import Stream
from streamd.daemon.monitoring.health import Health
from streamd.sdk import DamagedError
from streamd.store import layout
from streamd.store.folder_storage import FolderStorage
from streamd.store.journal_file import LOSS, JournalReader, LossNote, StreamRow, damaged_journal
from streamd.store.layout import ArchiveName
from streamd.store.own_files import senders

DAMAGED = "archive damaged"


def recover(store: Path, database: Database, journal: JournalReader, health: Health) -> list[Stream]:
    health.losses = {(note.kind, note.subject): note for note in journal.notes(LOSS, LossNote).values()}
    if database.lacks_commits:
        cause = "its last commits are missing, as when it or its log was damaged or removed"
        health.lose("acknowledged data may be lost", "journal", cause)
    if layout.unrecorded_path(store).exists():
        cause = "it could not be written when they were seen; any that are still there will be stored"
        health.lose("watched files may be missing", "journal", cause)
    rows = {row.id: row for row in journal.streams()}
    streams = {row.id: Stream.from_row(store, row) for row in rows.values()}
    try:
        for number, name, state in journal.query("SELECT stream, name, state FROM files"):
            streams[number].files[name] = msgspec.msgpack.decode(state, type=FileState)
    except (KeyError, TypeError, msgspec.DecodeError) as error:
        raise damaged_journal(journal.path, "a file's cursor cannot be read") from error
    unknown = set(FolderStorage(store).streams()) - {row.name for row in rows.values()}
    for number, name in zip(itertools.count(max(rows, default=0) + 1), sorted(unknown)):
        streams[number] = Stream(number, name, False, OpenArchive(store, name))

    changes, unstored = Changes(), journal.unstored()
    sites = senders(store)
    for stream in streams.values():
        if stream.name.partition("/")[0] in sites:
            _follow_received(stream)
            continue
        stream.unstored = unstored.get(stream.name, (0, {}))[1]
        before = dict(stream.files)
        _follow_archives(stream, rows.get(stream.id), health)
        for name in before.keys() | stream.files.keys():
            if before.get(name) != stream.files.get(name):
                changes.files[stream.id, name] = stream.files.get(name)
    changes.dropped = _load_entries(streams, journal)
    for stream in streams.values():
        if stream.archived > stream.size:
            stream.size, stream.crc = stream.archived, None
        if stream.row() != rows.get(stream.id):
            changes.streams[stream.id] = stream.row()
    changes.cursors.update(health.unsaved)
    health.unsaved.clear()
    database.commit([], changes)
    return list(streams.values())


def _load_entries(streams: dict[int, Stream], journal: JournalReader) -> list[int]:
    """Returns the entries that are archived already."""
    archived = []
    ends: dict[int, int] = {}
    for number, place, crc in journal.all_places():
        stream = streams.get(number)
        if stream is None or not all(isinstance(value, int) for value in place):
            raise damaged_journal(journal.path, f"entry {place.id} belongs to no stream")
        end = place.offset + place.size
        if end > stream.size:
            stream.size, stream.crc = end, crc
        if end <= stream.archived:
            archived.append(place.id)
        elif place.offset == ends.get(number, min(place.offset, stream.archived)):
            stream.entries.add(place)
            ends[number] = end
        else:
            raise damaged_journal(journal.path, f"{stream.name} lacks bytes before offset {place.offset}")
    for number, stream in streams.items():
        if stream.size > ends.get(number, stream.archived):
            raise damaged_journal(journal.path, f"{stream.name} lacks bytes before offset {stream.size}")
    return archived


def _follow_archives(stream: Stream, row: StreamRow | None, health: Health) -> None:
    """Take in the archives that the journal has not accounted for, and the open one."""
    store, storage, expected = stream.archive.store, stream.archive.storage, stream.archive.name
    names = [name for name in storage.archives(stream.name) if name.number >= expected.number]
    if row is not None and row.archived > row.archive_offset and not names:
        _lose(
            health, stream, expected._replace(offset=row.archive_offset), row.archive_offset, "it is missing"
        )
        stream.archive = OpenArchive(store, stream.name, expected.number + 1, row.archived)
    elif row is None and not names and (expired := storage.expired(stream.name)):  # no offset is used twice
        stream.archive = OpenArchive(store, stream.name, 1, expired[-1].end)
    for name in names:
        promised = stream.archived
        position, damage = _replay(stream, name, promised)
        archive = stream.archive = OpenArchive(store, stream.name, name.number, name.offset)
        # The journal lets go of bytes only once they are synced, so a tail that it still has was torn.
        if name.is_open and position.offset >= promised and (row is not None or damage is None):
            _reopen(archive, position)
            continue
        if damage or position.offset < promised:
            _lose(health, stream, name, position.offset, damage or "it is cut short")
        archive.position.offset = max(promised, position.offset)
        if damage and (row is None or stream.watched):
            archive.position.offset = max(archive.position.offset, _last_offset(stream, name))
        archive.set_aside()


def _follow_received(stream: Stream) -> None:
    """The sender keeps an archive until it is closed here, so whatever is not intact is simply sent again."""
    store, expected = stream.archive.store, stream.archive.name
    names = [name for name in stream.archive.storage.archives(stream.name) if name.number >= expected.number]
    for name in names[-1:]:
        position, _ = _replay(stream, name, promised=math.inf)
        archive = stream.archive = OpenArchive(store, stream.name, name.number, name.offset)
        if not name.is_open:
            archive.position = position
            archive.set_aside()
        elif position.byte:
            archive.position = position
            archive.append([], position)
            archive.sync_folders()
        else:
            archive.path.unlink()
    stream.size, stream.crc = stream.archived, None


def _reopen(archive: OpenArchive, position: Position) -> None:
    if not position.byte:
        archive.path.unlink()
        return
    archive.position, archive.opened_at = position, time.monotonic()
    archive.append([], position)  # cuts the tail, and syncs what a killed daemon had not
    archive.sync_folders()
    if not position.segments:
        archive.close()


def _replay(stream: Stream, name: ArchiveName, promised: float) -> tuple[Position, str | None]:
    """Apply the archive's file cursors from `promised` on. Returns how far it is intact, and any damage."""
    damage = None
    with stream.archive.storage.open_existing(stream.name, name) as file:
        walker = Walker(file, growing=name.is_open)
        try:
            for step in walker.steps():
                for mark in step.marks:
                    if isinstance(mark, FileCursor) and mark.at >= promised:
                        stream.watched = True
                        stream.apply(_moved(stream, mark, name.number))
        except DamagedError as error:
            damage = str(error)
    return walker.position if walker.position.byte else Position(offset=name.offset), damage


def _moved(stream: Stream, cursor: FileCursor, archive_number: int) -> FileChanges:
    name = base_name(cursor.name)
    old_name = base_name(cursor.renamed_from or cursor.name)
    before = stream.files.get(old_name)
    if before is None or before.cursor.version != cursor.version:
        known = stream.files.get(name)
        is_applied = known is not None and known.cursor == cursor
        return (
            {} if is_applied else {name: FileState(cursor, 0 if cursor.start else cursor.at, archive_number)}
        )
    if before.cursor == cursor:
        return {}
    return {old_name: None} | {name: FileState(cursor, before.first_offset, archive_number, before.inode)}


def _last_offset(stream: Stream, name: ArchiveName) -> int:
    """The highest offset that a damaged archive shows, so that no offset is used twice."""
    with stream.archive.storage.open_existing(stream.name, name) as file:
        walker = Walker(file, growing=True)
        while True:
            with contextlib.suppress(DamagedError):
                for _ in walker.steps():
                    pass
            reached = walker.position.offset
            if not walker.skip_damage():
                return reached


def _lose(health: Health, stream: Stream, name: ArchiveName, intact: int, cause: str) -> None:
    report_damage(health, stream.name, name, intact, cause)
    stream.apply(lost_between(stream.files, intact, math.inf))


def report_damage(health: Health, stream: str, name: ArchiveName, intact: int, cause: str) -> None:
    health.lose(DAMAGED, f"{stream}/{name.closed()}", cause, lasts=True, intact_to=intact)
