"""What an archive holds. A closed one says so in its last record, and any other is walked."""

import contextlib
import copy

import msgspec
import zstandard

from streamd.archive.archive_file import ArchiveFile
from streamd.archive.arrivals import table_of
from streamd.archive.marks import (
    MAX_MARKS_SIZE,
    Arrivals,
    Count,
    FileCursor,
    GzipOriginal,
    GzipRecipe,
    Messages,
    Reads,
    Time,
)
from streamd.archive.read_figures import merged
from streamd.archive.records import Index, Tally
from streamd.archive.stretches import LEAST_STORED, Indexer, Stretch
from streamd.archive.walker import Loss, Step, Walker, salvage
from streamd.sdk import DamagedError
from streamd.untrusted_data import unframed, unpacked


class StoredFile(msgspec.Struct, array_like=True):
    """One version of a watched file."""

    cursor: FileCursor
    """The last one."""
    first: Count
    """The stream offset of its first piece."""
    data_end: Count
    """The stream offset after its last byte."""
    size: Count
    """How much of its content is here."""
    stored: Count
    """Its share of the chunks that it is in."""
    is_lossy: bool
    original: GzipOriginal | None = None
    has_recipe: bool = False
    reads: Reads | None = None

    @property
    def is_whole(self) -> bool:
        return self.cursor.status == "whole" and self.size == self.cursor.size


class Catalog(msgspec.Struct, array_like=True):
    end: Count = 0
    """The stream offset after the content."""
    size: Count = 0
    times: tuple[Time, Time] | None = None
    """The lowest and the highest arrival time, which need not be the first and the last."""
    loss: str | None = None
    files: dict[int, StoredFile] = {}
    """By version, in the order in which they were last heard of."""
    topics: dict[str, tuple[Count, Count]] = {}
    """Each one's messages, and their bytes."""
    reads: Reads | None = None
    """Those that are in no file."""
    stretches: list[Stretch] = []
    stored: Count = 0
    """The archive's bytes before its index. In joined archives, the last index lies further on."""

    def add_step(self, step: Step, stored: int = 0, loss: str | None = None) -> None:
        self.end, self.size, self.loss = step.offset + step.size, self.size + step.size, self.loss or loss
        file = None
        for mark in step.marks:
            if isinstance(mark, FileCursor):
                size = mark.end - mark.at
                share = stored * size // max(step.size, 1)
                file = self._add_file(StoredFile(mark, mark.at, mark.end, size, share, bool(loss and size)))
            elif isinstance(mark, GzipOriginal):
                # One that ends a chunk is stored ahead of the next.
                if file := file or next(reversed(self.files.values()), None):
                    file.original, file.has_recipe = mark, False
            elif isinstance(mark, GzipRecipe) and file:
                file.has_recipe = True
            elif isinstance(mark, Reads):
                owner = self if mark.version is None else self.files.get(mark.version)
                if owner is not None:
                    owner.reads = merged(owner.reads, mark)
            elif isinstance(mark, Messages):
                self._add_times(mark.earliest, mark.earliest + mark.span)
                for topic, count, size in table_of(mark).totals():
                    self._add_topic(topic, count, size)
            elif isinstance(mark, Arrivals):
                for start, end, time, label, is_whole in mark.pieces():
                    self._add_times(time, time)
                    if label is not None:
                        self._add_topic(label, is_whole, end - start)

    def extend(self, later: "Catalog") -> None:
        self.end, self.size, self.loss = later.end, self.size + later.size, self.loss or later.loss
        self.reads = merged(self.reads, later.reads)
        if later.times:
            self._add_times(*later.times)
        for file in later.files.values():
            self._add_file(copy.copy(file))
        for topic, (count, size) in later.topics.items():
            self._add_topic(topic, count, size)

    def _add_times(self, low: int, high: int) -> None:
        self.times = (min(self.times[0], low), max(self.times[1], high)) if self.times else (low, high)

    def _add_topic(self, topic: str, count: int, size: int) -> None:
        before = self.topics.get(topic, (0, 0))
        self.topics[topic] = before[0] + count, before[1] + size

    def _add_file(self, file: StoredFile) -> StoredFile:
        if before := self.files.pop(file.cursor.version, None):
            if not (file.size or file.original or file.cursor.status == "repacked"):
                file.original, file.has_recipe = before.original, before.has_recipe
            file.data_end = file.data_end if file.size else before.data_end
            file.first, file.is_lossy = before.first, before.is_lossy or file.is_lossy
            file.size, file.stored = before.size + file.size, before.stored + file.stored
            file.reads = merged(before.reads, file.reads)
        self.files[file.cursor.version] = file
        return file


class CatalogWalk:
    """Reads an archive's marks. It can go on later, when the file has grown."""

    def __init__(self, indexer: Indexer | None = None) -> None:
        self._indexer = indexer
        self._walker: Walker | None = None
        self._catalog, self._losses, self._counted = Catalog(), list[Loss](), 0

    def go_on(self, file: ArchiveFile, *, growing: bool) -> tuple[Catalog, list[Loss]]:
        walker = self._walker = self._walker or Walker(file, growing=growing, indexer=self._indexer)
        walker.file = file

        def note(step: Step) -> bool:
            loss = walker.header.loss if walker.header else None
            self._catalog.add_step(step, walker.position.byte - self._counted, loss)
            self._counted = walker.position.byte
            return False

        list(salvage(walker, note, self._losses.append))
        return self._catalog, self._losses


def walked_catalog(
    file: ArchiveFile, *, growing: bool, indexer: Indexer | None = None
) -> tuple[Catalog, list[Loss]]:
    return CatalogWalk(indexer).go_on(file, growing=growing)


def indexed_catalog(file: ArchiveFile) -> Catalog | None:
    return _catalog_in(file.last_index())


def _catalog_in(index: Index | None) -> Catalog | None:
    with contextlib.suppress(ValueError):
        return unpacked(unframed(index.data, MAX_MARKS_SIZE), Catalog) if index else None
    return None


def stretches_of(file: ArchiveFile, *, growing: bool = False) -> list[Stretch] | None:
    """From its index, or else by reading it without decoding. None for a damaged archive."""
    index = file.last_index()
    if index and (catalog := _catalog_in(index)) and catalog.stored == index.byte:
        return catalog.stretches
    indexer = Indexer()
    try:
        for _ in Walker(file, growing=growing, indexer=indexer).steps():
            pass
    except DamagedError:
        return None
    return indexer.finish()


def catalog_of(file: ArchiveFile, *, growing: bool) -> tuple[Catalog, list[Loss]]:
    """With the damage that was met on the way, which with an index is none."""
    indexed = indexed_catalog(file)
    return (indexed, []) if indexed else walked_catalog(file, growing=growing)


def index_for(file: ArchiveFile, last_tally: Tally | None) -> Index | None:
    """The record to put before an open archive's end. A small archive is quick to walk, and gets none."""
    if file.size < LEAST_STORED:
        return None
    catalog, losses = walked_catalog(file, growing=True, indexer=(indexer := Indexer()))
    catalog.stretches, catalog.stored = indexer.finish(last_tally), file.size
    return None if losses else index_of(catalog)


def index_of(catalog: Catalog) -> Index | None:
    plain = msgspec.msgpack.encode(catalog)
    return Index(zstandard.compress(plain)) if len(plain) <= MAX_MARKS_SIZE else None
