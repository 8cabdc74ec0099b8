"""One folder of a watched tree, and the names of its files. No symbolic link is followed."""

import contextlib
import functools
import os
import re
import stat
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from streamd import files
from streamd.archive.marks import FileCursor
from streamd.daemon.config import Watch
from streamd.daemon.journal.file_states import Signature
from streamd.daemon.sources.folders.birth import birth_ns
from streamd.gzip.packings import GZIP_KINDS, packing_named
from streamd.sdk import StreamdError
from streamd.store.file_filter import FileFilter
from streamd.store.journal_file import Sighting
from streamd.store.names import check_name, escape
from streamd.store.samples import sample_named_by, sample_stream

Listing = dict[bytes, Signature]
Parts = tuple[bytes, ...]

_PACKED = (b".gz", b".bgz", b".bz2", b".xz", b".zst")
_ROTATED = re.compile(rb"[\d._-]+(\.(b?gz|bz2|xz|zst))?")


class Tree:
    def __init__(self, watch: Watch, erased: Mapping[Sighting, int] | None = None) -> None:
        self.watch = watch
        self.erased = {} if erased is None else erased
        self.filter = FileFilter(watch.include, watch.exclude)
        self.modes: dict[Parts, int] = {}
        self.passed_over: dict[Parts, Listing] = {}
        """Files that were archived in another folder before they came here."""
        self.kept: dict[tuple[Parts, bytes], str | None] = {}
        """The sample of each file that does not go by its name."""

    def parts_of(self, path: bytes) -> Parts:
        """The folder of a file, from its path in archives."""
        return tuple(path.removeprefix(os.fsencode(self.watch.top)).split(b"/")[1:-1])


class Folder(NamedTuple):
    """As one stream sees it: the files of one sample, or those of none."""

    tree: Tree
    parts: Parts
    sample: str | None = None

    @property
    def watch(self) -> Watch:
        return self.tree.watch

    @property
    def stream_name(self) -> str:
        return sample_stream(escape(os.fsdecode(self.path_of())), self.sample)

    def owner_of(self, name: bytes) -> "Folder":
        """The same folder, as the stream sees it that takes this file."""
        sample = self.tree.kept.get((self.parts, name), sample_named_by(name))
        if sample is not None and not _has_room_for(self.path_of(), sample):
            sample = None
        return self._replace(sample=sample)

    def owns(self, name: bytes) -> bool:
        return self.owner_of(name).sample == self.sample

    def keep(self, name: bytes) -> None:
        if not self.owns(name):
            self.tree.kept[self.parts, name] = self.sample

    @property
    def _prefix(self) -> str:
        return "".join(os.fsdecode(part) + "/" for part in self.parts)

    def path_of(self, *names: bytes) -> bytes:
        """As archives have it."""
        return b"/".join([os.fsencode(self.watch.top), *self.parts, *names])

    def shown(self, *names: bytes) -> str:
        return str(self.watch.path.joinpath(*map(os.fsdecode, (*self.parts, *names))))

    @contextlib.contextmanager
    def open(self) -> Iterator[int | None]:
        """None if it is gone."""
        with contextlib.ExitStack() as stack:
            try:
                opened = stack.enter_context(files.folder_below(self.watch.path, self.parts))
            except (FileNotFoundError, NotADirectoryError):
                opened = None
            yield opened

    def includes(self, name: bytes) -> bool:
        return self.tree.filter.includes(self._prefix, os.fsdecode(name))

    @property
    def is_exact(self) -> bool:
        return self.watch.delete or self.watch.exact_gzip

    def wants_recipe(self, cursor: FileCursor) -> bool:
        """A BAM file always does, since its index holds only for the same bytes."""
        return (
            (self.is_exact or cursor.gzip == "bam") and cursor.gzip in GZIP_KINDS and cursor.status == "whole"
        )

    def lacks_recipe(self, cursor: FileCursor) -> bool:
        return not cursor.examined and self.wants_recipe(cursor)

    def modes(self) -> list[int]:
        """Its permissions, after those of the folders above it in the watch."""
        return [self.tree.modes.get(self.parts[:depth], 0o700) for depth in range(len(self.parts) + 1)]

    def excludes(self, name: bytes) -> bool:
        return self.tree.filter.excludes(self._prefix, os.fsdecode(name))

    def passes_over(self, name: bytes, found: Signature) -> bool:
        is_moved = self.tree.passed_over.get(self.parts, {}).get(name) == found
        erased_ns = self.tree.erased.get(found.without_ctime)
        return is_moved or (erased_ns is not None and birth_ns(self.shown(name)) <= erased_ns)

    def listing(self, opened: int | None) -> Listing:
        """Its files, whether they are included or not."""
        names = [] if opened is None else map(os.fsencode, os.listdir(opened))  # noqa: PTH208
        found = (
            (name, file_at(opened, name)) for name in names if self.owns(name) and not self.excludes(name)
        )
        return {name: file for name, file in found if file and not self.passes_over(name, file)}


@functools.lru_cache(1024)
def _has_room_for(path: bytes, sample: str) -> bool:
    """A stream's name can be only so long."""
    with contextlib.suppress(StreamdError):
        return bool(check_name(sample_stream(escape(os.fsdecode(path)), sample)))
    return False


def file_at(opened: int | None, name: bytes) -> Signature | None:
    """None unless the folder is there, and has a regular file of that name."""
    with contextlib.suppress(FileNotFoundError):
        if opened is not None and stat.S_ISREG((status := os.lstat(name, dir_fd=opened)).st_mode):
            return Signature.of(status)
    return None


def rotated_from(name: bytes) -> list[bytes]:
    """The names that logrotate may have made this one from, as a.log for a.log.1 or a.log-20270101.gz."""
    starts = (found.start() for found in re.finditer(rb"[.-]\d", name))
    return [name[:at] for at in starts if _ROTATED.fullmatch(name, at)]


def repacked_from(name: bytes) -> list[bytes]:
    """The names that gzip, gunzip or their like may have made this one from."""
    return [name.rpartition(b".")[0]] if packing_named(name) else [name + suffix for suffix in _PACKED]
