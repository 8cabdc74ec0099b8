"""What a store's streams hold, found without decoding them."""

import contextlib
import os
from collections.abc import Iterator

from streamd.archive.catalog import Catalog, StoredFile, indexed_catalog, walked_catalog
from streamd.archive.marks import FileCursor
from streamd.archive.walker import Loss, Step, Walker
from streamd.sdk import DamagedError
from streamd.store import layout
from streamd.store.groups import group_of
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
        for catalog, stored, losses in _archive_catalogs(store, name):
            self.catalog.extend(catalog)
            self.stored += stored
            self.losses += losses
        self.archived = self.catalog.size
        self.waiting = 0
        """Bytes that are only in the journal."""
        if (row := store.ask_journal(lambda journal: journal.stream(name))) is None:
            return
        end = max(self.catalog.end, row.archived)
        places = store.ask_journal(lambda journal: journal.places(row.id, 0)[0]) or []
        places = [place for place in places if place.offset + place.size > end]
        self.waiting = places[-1].offset + places[-1].size - end if places else 0
        if group_of(name):
            entries = store.ask_journal(lambda journal: journal.entries(row.id, iter(places))) or iter(())
            while entry := store.ask_journal(lambda _: next(entries, None)):
                self.catalog.add_step(Step(entry.offset, len(entry.data), [entry.mark]))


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


def holds_topic(store: Store, stream: str, name: str) -> bool:
    """Whether a group has the topic of that name. The first archive that has it settles that."""
    group = group_of(stream)
    if group is None or not group.may_hold(name):
        return False
    return any(
        name in map(group.name_of, catalog.topics) for catalog, _, _ in _archive_catalogs(store, stream)
    ) or name in map(group.name_of, Contents(store, stream).catalog.topics)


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
