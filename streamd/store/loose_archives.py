"""Archives that were taken out of a store, perhaps under other names. Their marks say whose they are."""

import contextlib
import os
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from streamd import files
from streamd.archive.catalog import Catalog, catalog_of
from streamd.archive.walker import Walker
from streamd.sdk import DamagedError, StreamdError
from streamd.store.groups import Group
from streamd.store.layout import ArchiveName, is_archive_name
from streamd.store.names import escape

LooseStreams = dict[str, dict[ArchiveName, Path]]


class _Found(NamedTuple):
    stream: str
    start: int
    end: int
    path: Path


def loose_streams(path: Path) -> LooseStreams:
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


def _identify(path: Path) -> _Found | None:
    with files.opened(path, os.O_RDONLY) as descriptor:
        catalog, losses = catalog_of(descriptor, growing=path.suffix == ".part")
        start = max(catalog.end - catalog.size, 0)
        with contextlib.suppress(DamagedError, StopIteration):
            start = next(Walker(descriptor, growing=True).steps()).offset
    is_from_store = catalog.files or catalog.times
    if is_from_store and not losses and catalog.end - start != catalog.size:
        raise StreamdError(f"{path} is several archives joined, and a store's can be read only one by one")
    return _Found(_stream_name(path, catalog), start, catalog.end, path) if is_from_store else None


def _stream_name(path: Path, catalog: Catalog) -> str:
    """An archive holds the names of its files and topics, but not that of its stream."""
    for file in catalog.files.values():
        return escape(os.fsdecode((file.cursor.renamed_from or file.cursor.name).rpartition(b"/")[0]))
    name = escape(path.name.removesuffix(".part").removesuffix(".smd"))
    return str(Group(name, None)) if catalog.topics else name
