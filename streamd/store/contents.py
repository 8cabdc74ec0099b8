"""What a store's streams hold, found without decoding them."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator

from streamd.archive.catalog import Catalog, StoredFile, indexed_catalog, walked_catalog
from streamd.archive.marks import FileCursor
from streamd.archive.walker import Loss, Step, Walker
from streamd.sdk import DamagedError
from streamd.store import layout
from streamd.store.groups import group_of
from streamd.store.journal_file import JournalReader
from streamd.store.layout import ArchiveName
from streamd.store.names import escape
from streamd.store.reader import Store


class Contents:
    """One stream's."""

    def __init__(self, store: Store, name: str) -> None:
        self.catalog = Catalog()
        """Of its archives, and for the topics of a group also of the journal."""
        self.stored = 0
        self.losses: list[Loss] = []
        # Asked first: what leaves the journal meanwhile is then in the archives.
        tail = store.ask_journal(lambda journal: _journal_steps(journal, name)) or []
        for catalog, stored, losses in _archive_catalogs(store, name):
            self.catalog.extend(catalog)
            self.stored += stored
            self.losses += losses
        self.archived, end = self.catalog.size, self.catalog.end
        tail = [step for step in tail if step.offset + step.size > end]
        self.waiting = sum(step.offset + step.size - max(step.offset, end) for step in tail)
        """Bytes that are only in the journal."""
        for step in tail:
            self.catalog.add_step(step)


def _journal_steps(journal: JournalReader, name: str) -> list[Step]:
    """Only a group's have their marks."""
    if (row := journal.stream(name)) is None:
        return []
    places = [place for place in journal.places(row.id, 0)[0] if place.offset + place.size > row.archived]
    if group_of(name) is None:
        return [Step(place.offset, place.size, []) for place in places]
    return [
        Step(entry.offset, len(entry.data), [entry.mark]) for entry in journal.entries(row.id, iter(places))
    ]


def _archives(store: Store, name: str) -> Iterator[tuple[ArchiveName, int]]:
    folder = store.path / name
    for archive in layout.archives_in(folder):
        if (descriptor := layout.open_archive(folder, archive)) is not None:
            try:
                yield archive, descriptor
            finally:
                os.close(descriptor)


def _archive_catalogs(store: Store, name: str) -> Iterator[tuple[Catalog, int, list[Loss]]]:
    for archive, descriptor in _archives(store, name):
        indexed = indexed_catalog(descriptor)
        catalog, losses = (indexed, []) if indexed else walked_catalog(descriptor, growing=archive.is_open)
        cause = f"{store.path / name / str(archive)}: "
        named = [loss._replace(cause=cause + loss.cause) for loss in losses if not archive.is_open]
        yield catalog, os.fstat(descriptor).st_size, named


def holds_topic(store: Store, name: str, is_wanted: Callable[[str], bool]) -> bool:
    """It looks no further than the first archive that has one."""
    tail = Catalog()
    for step in store.ask_journal(lambda journal: _journal_steps(journal, name)) or []:
        tail.add_step(step)
    catalogs = itertools.chain([tail], (found[0] for found in _archive_catalogs(store, name)))
    return any(is_wanted(topic) for catalog in catalogs for topic in catalog.topics)


def holds_files(store: Store, name: str) -> bool:
    for _, descriptor in _archives(store, name):
        with contextlib.suppress(DamagedError):
            for step in Walker(descriptor, growing=True).steps():
                return any(isinstance(mark, FileCursor) for mark in step.marks)
    return False


def file_path(stream: str, cursor: FileCursor) -> bytes:
    """Where `restore` puts a file. A stream from another daemon has that one's name in front."""
    folder = "/" + escape(os.fsdecode(cursor.name.rpartition(b"/")[0]))
    return (
        stream.removesuffix(folder).encode() + b"/" + cursor.name if stream.endswith(folder) else cursor.name
    )


def latest_versions(files: list[StoredFile]) -> list[StoredFile]:
    return list({file.cursor.name: file for file in files}.values())
