"""Which files a watch takes, and listing them without following links."""

import contextlib
import os
import re
from collections.abc import Container, Sequence
from fnmatch import translate
from typing import NamedTuple

from streamd import files
from streamd.archive.marks import FileCursor
from streamd.daemon.config import Watch
from streamd.daemon.journal.stream import Signature
from streamd.store.layout import OWN_FOLDER
from streamd.store.names import escape

Listing = dict[bytes, Signature]
Parts = tuple[bytes, ...]

# MinKNOW's is in the run's folder, and BCL Convert's in Logs below it.
_END_OF_RUN = re.compile(r"final_summary.*\.txt|(FastqComplete\.txt)")
_NOT_DATA = (OWN_FOLDER, "lost+found", ".snapshot", ".zfs")


def signature(status: os.stat_result) -> Signature:
    return Signature(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class _Globs:
    """A glob with a slash is for the path below the watched folder, and any other for the name."""

    def __init__(self, globs: Sequence[str], flags: re.RegexFlag = re.NOFLAG) -> None:
        names = [translate(glob) for glob in globs if "/" not in glob]
        paths = [translate(glob.strip("/")) for glob in globs if "/" in glob]
        self._names = re.compile("|".join(names) or "(?!)", flags)
        self._paths = re.compile("|".join(paths) or "(?!)", flags)

    def match(self, folder: str, name: str) -> bool:
        return bool(self._names.match(name) or self._paths.match(folder + name))


class Contents(NamedTuple):
    files: Listing
    folders: list[bytes]
    ended: dict[bytes, Parts]
    """The files that say that a run is all written, each with that run's folder."""


class Tree:
    def __init__(self, watch: Watch) -> None:
        self.watch = watch
        self.include = _Globs(watch.include, re.IGNORECASE)
        self.exclude = _Globs(watch.exclude)
        self.passed_over: dict[Parts, Listing] = {}
        """Files that were archived in another folder before they came here."""


class Folder(NamedTuple):
    tree: Tree
    parts: Parts

    @property
    def watch(self) -> Watch:
        return self.tree.watch

    @property
    def stream_name(self) -> str:
        return escape(os.fsdecode(self.path_of()))

    @property
    def _prefix(self) -> str:
        return "".join(os.fsdecode(part) + "/" for part in self.parts)

    def path_of(self, *names: bytes) -> bytes:
        """As archives have it."""
        return b"/".join([os.fsencode(self.watch.top), *self.parts, *names])

    def shown(self, *names: bytes) -> str:
        return str(self.watch.path.joinpath(*map(os.fsdecode, (*self.parts, *names))))

    def open(self) -> contextlib.AbstractContextManager[int]:
        return files.folder_below(self.watch.path, self.parts)

    def includes(self, name: bytes) -> bool:
        return self.tree.include.match(self._prefix, os.fsdecode(name))

    def wants_recipe(self, cursor: FileCursor) -> bool:
        watch = self.watch
        return (watch.delete or watch.exact_gzip) and cursor.gzip is not None and cursor.status == "whole"

    def lacks_recipe(self, cursor: FileCursor) -> bool:
        return not cursor.examined and self.wants_recipe(cursor)

    def contents(self, opened: int, followed: Container[bytes] | None) -> Contents:
        """`followed` are names to list although no glob includes them. None stands for all."""
        found, prefix, tree = Contents({}, [], {}), self._prefix, self.tree
        passed_over = tree.passed_over.get(self.parts, {})
        with os.scandir(opened) as entries:
            for entry in entries:
                name = os.fsencode(entry.name)
                if end := _END_OF_RUN.fullmatch(entry.name):
                    found.ended[name] = (
                        self.parts[:-1] if end[1] and self.parts[-1:] == (b"Logs",) else self.parts
                    )
                if tree.exclude.match(prefix, entry.name):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    found.folders.extend([name] * (entry.name not in _NOT_DATA))
                elif entry.is_file(follow_symlinks=False) and (
                    followed is None or name in followed or tree.include.match(prefix, entry.name)
                ):
                    with contextlib.suppress(FileNotFoundError):
                        if (status := signature(entry.stat(follow_symlinks=False))) != passed_over.get(name):
                            found.files[name] = status
        return found
