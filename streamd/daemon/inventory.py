"""What the store holds, for the status. It is read as `streamd ls` reads it, and kept until it changes."""

import contextlib
import functools
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from streamd.archive.archive_file import ArchiveFile
from streamd.archive.catalog import Catalog, CatalogWalk, catalog_of
from streamd.archive.marks import Reads
from streamd.archive.read_figures import merged
from streamd.archive.walker import Loss
from streamd.daemon.journal.stream import Stream
from streamd.sdk import StreamdError
from streamd.store.contents import Contents, latest_versions
from streamd.store.layout import ArchiveName
from streamd.store.store_files import StoreFiles

# The most that one request spends on streams that were never counted, and then on those that have changed.
_FIRST_SECONDS, _AGAIN_SECONDS = 2.0, 0.3
_LISTING_SHARE = 0.02
_LEAST_KEPT_WALK = 1 << 20

# What MinKNOW, an Illumina sequencer and BCL Convert write last.
_END_OF_RUN = re.compile(rb"(?:^|/)(?:final_summary[^/]*|CopyComplete|FastqComplete)\.txt$")


class Holdings(NamedTuple):
    """One stream's."""

    size: int = 0
    stored: int = 0
    source_size: int = 0
    """What its files take where they came from, where a .gz is smaller than its content."""
    whole_files: frozenset[bytes] = frozenset()
    partial_files: frozenset[bytes] = frozenset()
    last_write_ns: int = 0
    ends_run: bool = False
    lost: int = 0
    reads: Reads | None = None
    size_with_reads: int = 0
    topics: Sequence[str] = ()
    is_current: bool = True


class _Counted(NamedTuple):
    holdings: Holdings
    stamp: object
    time: float


class Inventory:
    """For one thread at a time. A store is only read while somebody asks."""

    def __init__(self, store: Path) -> None:
        self._store = store
        self._names: set[str] = set()
        self._list_at = 0.0
        self._counted: dict[str, _Counted] = {}
        self._walks: dict[str, tuple[ArchiveName, CatalogWalk]] = {}

    def take(self, live: Mapping[str, Stream]) -> dict[str, Holdings | None]:
        """Of every stream. A large store takes several calls, and until then some have None."""
        with StoreFiles(self._store) as store:
            self._list(store)
            self._names |= {name for name, stream in live.items() if stream.size or stream.unstored}
            stamps = {name: self._stamp(name, live.get(name)) for name in self._names}
            self._counted = {name: each for name, each in self._counted.items() if name in stamps}
            changed = [name for name, each in self._counted.items() if each.stamp != stamps[name]]
            new = sorted(stamps.keys() - self._counted.keys(), key=lambda name: name not in live)
            self._count(store, new, stamps, _FIRST_SECONDS)
            self._count(
                store, sorted(changed, key=lambda name: self._counted[name].time), stamps, _AGAIN_SECONDS
            )
        return dict.fromkeys(stamps) | {
            name: each.holdings if each.stamp == stamps[name] else each.holdings._replace(is_current=False)
            for name, each in self._counted.items()
        }

    def _list(self, store: StoreFiles) -> None:
        if (started := time.monotonic()) >= self._list_at:
            self._names = set(store.streams())
            self._list_at = started + (time.monotonic() - started) / _LISTING_SHARE

    def _stamp(self, name: str, stream: Stream | None) -> object:
        """It changes when an archive grows, comes or goes."""
        with contextlib.suppress(OSError):
            return (self._store / name).stat().st_mtime_ns, stream and stream.archive.synced
        return None

    def _count(
        self, store: StoreFiles, names: Iterable[str], stamps: Mapping[str, object], seconds: float
    ) -> None:
        deadline = time.monotonic() + seconds
        for name in names:
            with contextlib.suppress(OSError, StreamdError):  # the audit reports those
                contents = Contents(store, name, functools.partial(self._catalog_of, name))
                self._counted[name] = _Counted(_holdings(contents), stamps[name], time.monotonic())
            if time.monotonic() > deadline:
                return

    def _catalog_of(self, stream: str, name: ArchiveName, file: ArchiveFile) -> tuple[Catalog, list[Loss]]:
        """An open archive has no index, so the walk through a large one goes on where it stopped."""
        walked, walk = self._walks.get(stream, (None, CatalogWalk()))
        if walked and walked.closed() == name:
            del self._walks[stream]
        if not name.is_open or file.size < _LEAST_KEPT_WALK:
            return catalog_of(file, growing=name.is_open)
        self._walks[stream] = name, walk if walked == name else CatalogWalk()
        return self._walks[stream][1].go_on(file, growing=True)


def _holdings(contents: Contents) -> Holdings:
    catalog, files = contents.catalog, latest_versions(contents.files)
    with_reads = [file for file in files if file.reads] if files else [catalog]
    return Holdings(
        size=contents.archived,
        stored=contents.stored,
        source_size=sum(file.original.size if file.original else file.size for file in files),
        whole_files=frozenset(file.cursor.name for file in files if file.is_whole),
        partial_files=frozenset(file.cursor.name for file in files if not file.is_whole),
        last_write_ns=max((file.cursor.mtime_ns for file in files), default=0),
        ends_run=any(_END_OF_RUN.search(file.cursor.name) for file in files),
        lost=0 if contents.is_made_good else contents.lost_size,
        reads=merged(*(each.reads for each in with_reads)),
        size_with_reads=sum(each.size for each in with_reads),
        topics=[*catalog.topics],
    )
