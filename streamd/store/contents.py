"""What a store's streams hold, found without decoding them."""

import functools
import itertools
import os
from collections.abc import Callable, Iterator

from streamd.archive.archive_file import ArchiveFile
from streamd.archive.arrivals import first_time
from streamd.archive.catalog import Catalog, StoredFile, catalog_of, indexed_catalog
from streamd.archive.marks import FileCursor
from streamd.archive.read_figures import ReadFigures, figures_of
from streamd.archive.walker import Loss, Step, Walker
from streamd.sdk import DamagedError
from streamd.store import layout
from streamd.store.gaps import is_expired, missing_archives, opened_archive, split_gap
from streamd.store.groups import group_of
from streamd.store.journal_file import JournalReader
from streamd.store.layout import ArchiveName
from streamd.store.names import escape
from streamd.store.samples import folder_of
from streamd.store.selection import Selection
from streamd.store.store_files import StoreFiles

CatalogOf = Callable[[ArchiveName, ArchiveFile], tuple[Catalog, list[Loss]]]


def _read_catalog(name: ArchiveName, file: ArchiveFile) -> tuple[Catalog, list[Loss]]:
    return catalog_of(file, growing=name.is_open)


class Contents:
    """One stream's."""

    def __init__(self, store: StoreFiles, name: str, catalog_of: CatalogOf = _read_catalog) -> None:
        self.catalog = Catalog()
        """Of its archives, and for the topics of a group also of the journal."""
        self.stored = 0
        self._was_erased = store.erased_to(name) is not None
        self.losses: list[Loss] = []
        """The bytes that are missing or damaged, as far as that shows without decoding."""
        # Asked first: what leaves the journal meanwhile is then in the archives.
        tail, row = store.ask_journal(lambda journal: _journal_steps(journal, name)) or [], store.row(name)
        start = end = store.storage.start_of(name)
        holes = []
        for archive, opened in _archives(store, name):
            catalog, losses = catalog_of(archive, opened)
            holes.append((end, archive.offset))
            end = max(catalog.end, archive.offset)
            self.catalog.extend(catalog)
            self.stored += opened.size
            place = f"{store.storage.place_of(name, archive)}: "
            self.losses += [loss._replace(cause=place + loss.cause) for loss in losses if not archive.is_open]
        holes.append((end, row.archived if row else end))
        ranges = store.expired(name)
        gaps = [loss for hole in holes for loss in split_gap(*hole, ranges)]
        self.expired = [loss for loss in gaps if is_expired(loss)]
        self._add_missing(store, name, [loss for loss in gaps if not is_expired(loss)])
        self.archived, end = self.catalog.size, max(end, *(last for _, last in holes))
        self.expired_size = sum((loss.end or 0) - loss.start for loss in self.expired)
        self.lost_size = max(end - start - self.archived - self.expired_size, 0)
        tail = [step for step in tail if step.offset + step.size > end]
        self.waiting = sum(step.offset + step.size - max(step.offset, end) for step in tail)
        """Bytes that are only in the journal."""
        for step in tail:
            self.catalog.add_step(step)

    def _add_missing(self, store: StoreFiles, name: str, holes: list[Loss]) -> None:
        """A hole is a missing archive, or the rest of one that is cut."""
        ends = {hole.start: hole.end for hole in holes}
        self.losses = [
            loss._replace(end=ends.pop(loss.start, None)) if loss.end is None else loss
            for loss in self.losses
        ]
        missing = {gap.loss.start: gap for gap in missing_archives(store, name)}
        for start in sorted(ends.keys() | {start for start, gap in missing.items() if gap.loss.end == start}):
            gap = missing.get(start)
            cause = (
                f"{gap.first} is missing, and there is no record that it expired"
                if gap
                else "an archive is cut short"
            )
            self.losses.append(Loss(start, ends.get(start, start), cause))

    @functools.cached_property
    def files(self) -> list[StoredFile]:
        """Each version of each file, oldest first, less those that were stored again as they were."""
        versions = self.catalog.files.values()
        replaced = {file.cursor.replaces.version for file in versions if file.cursor.replaces}
        if self._was_erased:  # of those, there may be news but no content
            replaced |= {file.cursor.version for file in versions if file.cursor.size and not file.size}
        # A file that was deleted and then restored to its place is the same file.
        distinct = {
            (cursor.name, cursor.digest, cursor.mtime_ns) if file.is_whole else cursor.version: file
            for file in versions
            if (cursor := file.cursor).version not in replaced
        }
        kept = {file.cursor.version for file in distinct.values()}
        return [file for file in versions if file.cursor.version in kept]

    @property
    def is_made_good(self) -> bool:
        """Whether all the lost bytes were those of files that have been stored again."""
        versions = self.catalog.files
        expired_to = max((loss.end or 0 for loss in self.expired), default=0)
        replaced = {file.cursor.replaces.version for file in versions.values() if file.cursor.replaces}
        again = [
            (file, old)
            for file in versions.values()
            if (old := file.cursor.replaces)
            and old.first >= expired_to
            and (file.size >= old.size or file.cursor.version in replaced)
        ]
        made_good = sum(
            old.size - (versions[old.version].size if old.version in versions else 0) for _, old in again
        )
        return made_good >= self.lost_size and all(self.precedes_a_copy(loss) for loss in self.losses)

    def precedes_a_copy(self, loss: Loss) -> bool:
        copies = (file for file in self.catalog.files.values() if file.cursor.replaces)
        return any(file.first >= (loss.end or loss.start) for file in copies)


def _journal_steps(journal: JournalReader, name: str) -> list[Step]:
    """A group's all have their marks. Of any other stream's, the first and the last do."""
    if (row := journal.stream(name)) is None:
        return []
    places = [place for place in journal.places(row.id, 0)[0] if place.offset + place.size > row.archived]
    marked = places if group_of(name) else places[:1] + places[1:][-1:]
    marks = {entry.offset: [entry.mark] for entry in journal.entries(row.id, iter(marked))}
    return [Step(place.offset, place.size, marks.get(place.offset, [])) for place in places]


def _archives(store: StoreFiles, name: str) -> Iterator[tuple[ArchiveName, ArchiveFile]]:
    for archive in store.archives(name):
        with opened_archive(store, name, archive) as opened:
            if opened is not None:
                yield archive, opened


def first_arrival(store: StoreFiles, name: str, topics: Callable[[str], bool] | None = None) -> int | None:
    """The time of the stream's first bytes, or of the first message of those topics, if it has any."""
    selection = Selection(topics=topics)
    tail = store.ask_journal(lambda journal: _journal_steps(journal, name)) or []
    for step in itertools.chain(_archive_steps(store, name, topics), tail):
        if selection.may_want(step.marks) and (time := first_time(step.marks, topics)) is not None:
            return time
    return None


def _archive_steps(
    store: StoreFiles, name: str, topics: Callable[[str], bool] | None = None
) -> Iterator[Step]:
    """It passes over damage, and over archives whose index has none of the topics."""
    for _, opened in _archives(store, name):
        if topics and (catalog := indexed_catalog(opened)) and not any(map(topics, catalog.topics)):
            continue
        walker = Walker(opened, growing=True)
        while True:
            try:
                yield from walker.steps()
                break
            except DamagedError:
                if not walker.skip_damage():
                    break


def holds_files(store: StoreFiles, name: str) -> bool:
    if (row := store.row(name)) and not (layout.senders_path(store.path) / name.partition("/")[0]).exists():
        return bool(row.watched)
    for _, opened in itertools.islice(_archives(store, name), 1):
        if catalog := indexed_catalog(opened):
            return bool(catalog.files)
    first = next(_archive_steps(store, name), None)
    return first is not None and any(isinstance(mark, FileCursor) for mark in first.marks)


def file_path(stream: str, cursor: FileCursor) -> bytes:
    """Where `restore` puts a file. A stream from another daemon has that one's name in front."""
    folder = "/" + escape(os.fsdecode((cursor.renamed_from or cursor.name).rpartition(b"/")[0]))
    name = folder_of(stream)
    return name.removesuffix(folder).encode() + b"/" + cursor.name if name.endswith(folder) else cursor.name


def latest_versions(files: list[StoredFile]) -> list[StoredFile]:
    return list({file.cursor.name: file for file in files}.values())


def reads_of(catalog: Catalog, files: list[StoredFile]) -> ReadFigures | None:
    """Of a stream. A folder's are those of its files that hold reads, each in its latest version."""
    if not catalog.files:
        return figures_of([catalog.reads], catalog.size)
    counted = [file for file in latest_versions(files) if file.reads]
    return figures_of([file.reads for file in counted], sum(file.size for file in counted))
