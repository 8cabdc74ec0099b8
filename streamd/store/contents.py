"""What a store's streams hold, found without decoding them."""

import itertools
import os
from collections.abc import Callable, Iterator

from streamd.archive.arrivals import first_time
from streamd.archive.catalog import Catalog, StoredFile, indexed_catalog, walked_catalog
from streamd.archive.marks import FileCursor
from streamd.archive.walker import Loss, Step, Walker
from streamd.sdk import DamagedError
from streamd.store import layout
from streamd.store.groups import group_of
from streamd.store.journal_file import JournalReader
from streamd.store.layout import ArchiveName
from streamd.store.names import escape
from streamd.store.reader import StoreReader
from streamd.store.selection import Selection


class Contents:
    """One stream's."""

    def __init__(self, store: StoreReader, name: str) -> None:
        self.catalog = Catalog()
        """Of its archives, and for the topics of a group also of the journal."""
        self.stored = 0
        self.losses: list[Loss] = []
        # Asked first: what leaves the journal meanwhile is then in the archives.
        tail = store.ask_journal(lambda journal: _journal_steps(journal, name)) or []
        for archive, descriptor in _archives(store, name):
            indexed = indexed_catalog(descriptor)
            catalog, losses = (
                (indexed, []) if indexed else walked_catalog(descriptor, growing=archive.is_open)
            )
            self.catalog.extend(catalog)
            self.stored += os.fstat(descriptor).st_size
            place = f"{store.path / name / str(archive)}: "
            self.losses += [loss._replace(cause=place + loss.cause) for loss in losses if not archive.is_open]
        self.archived, end = self.catalog.size, self.catalog.end
        tail = [step for step in tail if step.offset + step.size > end]
        self.waiting = sum(step.offset + step.size - max(step.offset, end) for step in tail)
        """Bytes that are only in the journal."""
        for step in tail:
            self.catalog.add_step(step)


def _journal_steps(journal: JournalReader, name: str) -> list[Step]:
    """A group's all have their marks. Of any other stream's, the first and the last do."""
    if (row := journal.stream(name)) is None:
        return []
    places = [place for place in journal.places(row.id, 0)[0] if place.offset + place.size > row.archived]
    marked = places if group_of(name) else places[:1] + places[1:][-1:]
    marks = {entry.offset: [entry.mark] for entry in journal.entries(row.id, iter(marked))}
    return [Step(place.offset, place.size, marks.get(place.offset, [])) for place in places]


def _archives(store: StoreReader, name: str) -> Iterator[tuple[ArchiveName, int]]:
    folder = store.path / name
    for archive in layout.archives_in(folder):
        if (descriptor := layout.open_archive(folder, archive)) is not None:
            try:
                yield archive, descriptor
            finally:
                os.close(descriptor)


def first_arrival(store: StoreReader, name: str, topics: Callable[[str], bool] | None = None) -> int | None:
    """The time of the stream's first bytes, or of the first message of those topics, if it has any."""
    selection = Selection(topics=topics)
    tail = store.ask_journal(lambda journal: _journal_steps(journal, name)) or []
    for step in itertools.chain(_archive_steps(store, name, topics), tail):
        if selection.may_want(step.marks) and (time := first_time(step.marks, topics)) is not None:
            return time
    return None


def _archive_steps(
    store: StoreReader, name: str, topics: Callable[[str], bool] | None = None
) -> Iterator[Step]:
    """It passes over damage, and over archives whose index has none of the topics."""
    for _, descriptor in _archives(store, name):
        if topics and (catalog := indexed_catalog(descriptor)) and not any(map(topics, catalog.topics)):
            continue
        walker = Walker(descriptor, growing=True)
        while True:
            try:
                yield from walker.steps()
                break
            except DamagedError:
                if not walker.skip_damage():
                    break


def holds_files(store: StoreReader, name: str) -> bool:
    first = next(_archive_steps(store, name), None)
    return first is not None and any(isinstance(mark, FileCursor) for mark in first.marks)


def file_path(stream: str, cursor: FileCursor) -> bytes:
    """Where `restore` puts a file. A stream from another daemon has that one's name in front."""
    folder = "/" + escape(os.fsdecode((cursor.renamed_from or cursor.name).rpartition(b"/")[0]))
    return (
        stream.removesuffix(folder).encode() + b"/" + cursor.name if stream.endswith(folder) else cursor.name
    )


def latest_versions(files: list[StoredFile]) -> list[StoredFile]:
    return list({file.cursor.name: file for file in files}.values())
