"""Finds the archives that a stream lacks, and tells those that expired from those that are lost."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from streamd.archive.archive_file import ArchiveFile
from streamd.archive.catalog import catalog_of
from streamd.archive.walker import Loss
from streamd.store.layout import ArchiveName, ExpiredRange
from streamd.store.store_files import StoreFiles

EXPIRED = "they have expired"
MISSING = "an archive is missing, and there is no record that it expired"


class Gap(NamedTuple):
    first: ArchiveName
    """The first of the archives that are missing."""
    loss: Loss


def is_expired(loss: Loss) -> bool:
    return loss.cause == EXPIRED


def split_gap(start: int, end: int, expired: list[ExpiredRange], cause: str = MISSING) -> Iterator[Loss]:
    """The parts of a range that have expired, and those that are lost for `cause`."""
    for first, last in expired:
        if max(first, start) < min(last, end):
            if first > start:
                yield Loss(start, first, cause)
            yield Loss(max(first, start), start := min(last, end), EXPIRED)
    if start < end:
        yield Loss(start, end, cause)


def opened_archive(
    store: StoreFiles, stream: str, name: ArchiveName
) -> contextlib.AbstractContextManager[ArchiveFile | None]:
    return store.storage.open(stream, name) or contextlib.nullcontext()


def end_of(store: StoreFiles, stream: str, name: ArchiveName) -> int:
    """The stream offset after an archive's content, as far as that can be read."""
    with opened_archive(store, stream, name) as file:
        return name.offset if file is None else max(catalog_of(file, growing=True)[0].end, name.offset)


def missing_archives(store: StoreFiles, stream: str) -> list[Gap]:
    """By their numbers, so it opens no archive of a stream that is whole."""
    # A listing may miss an archive that is renamed meanwhile.
    return _gaps(store, stream) and _gaps(store, stream)


def _gaps(store: StoreFiles, stream: str) -> list[Gap]:
    row = store.row(stream)  # asked first, as the archives may only be ahead of it
    names, gaps, before = store.archives(stream), list[Gap](), None
    if row is not None:
        last = row.archive_number + (row.archived > row.archive_offset)
        names += [ArchiveName(last, row.archived, True)] * (not names or names[-1].number < last)
    for name in names:
        if name.number > (number := before.number + 1 if before else 0):
            start, expired = end_of(store, stream, before) if before else 0, store.expired(stream)
            losses = [loss for loss in split_gap(start, name.offset, expired) if not is_expired(loss)]
            if start >= name.offset and not any(first <= start <= end for first, end in expired):
                losses = [Loss(start, start, MISSING)]  # it had only names, or empty files
            gaps += [Gap(ArchiveName(number, loss.start, False), loss) for loss in losses]
        before = name
    return gaps
