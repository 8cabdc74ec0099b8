"""Archives that were taken out of a store, perhaps under other names. Their marks say whose they are."""

import contextlib
import os
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from streamd.archive.archive_file import LocalFile
from streamd.archive.catalog import Catalog, catalog_of
from streamd.archive.walker import Walker
from streamd.sdk import DamagedError, StreamdError
from streamd.store.folder_storage import FolderStorage
from streamd.store.groups import Group
from streamd.store.layout import ArchiveName, is_archive_name
from streamd.store.names import escape, unescape
from streamd.store.samples import sample_stream

LooseStreams = dict[str, dict[ArchiveName, Path]]


class _Found(NamedTuple):
    stream: str
    start: int
    end: int
    path: Path


class LooseStorage(FolderStorage):
    """One archive, or a folder in which any may have lost its place or its name."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._loose = _loose_streams(path)
        for stream, found in self._loose.items():
            if kept := {name: path / stream / str(name) for name in super().archives(stream)}:
                both = sorted([*kept.items(), *found.items()], key=lambda item: item[0].offset)
                self._loose[stream] = {name._replace(number=at): path for at, (name, path) in enumerate(both)}

    def path_of(self, stream: str, name: ArchiveName) -> Path:
        return self._loose.get(stream, {}).get(name) or super().path_of(stream, name)

    def streams(self) -> list[str]:
        return [*(super().streams() if self.path.is_dir() else ()), *self._loose]

    def archives(self, stream: str) -> list[ArchiveName]:
        return list(self._loose.get(stream) or super().archives(stream))

    def start_of(self, stream: str) -> int:
        """Archives that were taken out of their store stand for themselves."""
        return next(iter(self._loose[stream])).offset if stream in self._loose else 0


def _loose_streams(path: Path) -> LooseStreams:
    """Of one archive, or of those under a folder that have lost their place or their name."""
    paths = (
        [path]
        if path.is_file()
        else [
            found
            for found in sorted([*path.rglob("*.smd"), *path.rglob("*.smd.part")])
            if found.is_file() and (found.parent == path or not is_archive_name(found.name))
        ]
    )
    streams: LooseStreams = defaultdict(dict)
    ends: dict[str, int] = {}
    for stream, start, end, archive in sorted(filter(None, map(_identify, paths))):
        while start < ends.get(stream, 0):  # a copy, or from another store
            stream += "~"
        ends[stream] = end
        streams[stream][ArchiveName(len(streams[stream]), start, archive.suffix == ".part")] = archive
    if path.is_file() and not streams:
        raise StreamdError(f"{path} is not an archive from a store; `streamd decompress` reads others")
    return dict(streams)


def is_plain_archive(path: Path) -> bool:
    """Whether it is one that no daemon has made."""
    return path.is_file() and _identify(path) is None


def _identify(path: Path) -> _Found | None:
    with LocalFile(os.open(path, os.O_RDONLY)) as file:
        catalog, losses = catalog_of(file, growing=path.suffix == ".part")
        start = max(catalog.end - catalog.size, 0)
        with contextlib.suppress(DamagedError, StopIteration):
            start = next(Walker(file, growing=True).steps()).offset
    is_from_store = catalog.files or catalog.times
    if is_from_store and not losses and catalog.end - start != catalog.size:
        raise StreamdError(f"{path} is several archives joined, and a store's can be read only one by one")
    return _Found(_stream_name(path, catalog), start, catalog.end, path) if is_from_store else None


def _stream_name(path: Path, catalog: Catalog) -> str:
    """An archive holds the names of its files and topics, but not that of its stream."""
    for file in catalog.files.values():
        folder = (file.cursor.renamed_from or file.cursor.name).rpartition(b"/")[0]
        sample = file.cursor.sample and escape(os.fsdecode(unescape(file.cursor.sample)))  # it may be crafted
        return sample_stream(escape(os.fsdecode(folder)), sample)
    name = escape(path.name.removesuffix(".part").removesuffix(".smd"))
    return str(Group(name, None)) if catalog.topics else name
