"""Which files a watch takes, and listing them without following links."""

import contextlib
import os
import re
from collections.abc import Container, Sequence
from fnmatch import translate
from typing import NamedTuple

from streamd import files
from streamd.daemon.config import Watch
from streamd.daemon.stream import Signature

Listing = dict[bytes, Signature]
Parts = tuple[bytes, ...]

_FINAL_SUMMARY = re.compile(r"final_summary.*\.txt")


def signature(status: os.stat_result) -> Signature:
    return Signature(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _prefix(parts: Parts) -> str:
    return "".join(os.fsdecode(part) + "/" for part in parts)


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
    summaries: list[bytes]
    """MinKNOW writes one when all files of a run are written."""


class Tree:
    def __init__(self, watch: Watch) -> None:
        self.watch = watch
        self._include = _Globs(watch.include, re.IGNORECASE)
        self._exclude = _Globs(watch.exclude)

    def open(self, parts: Parts) -> contextlib.AbstractContextManager[int]:
        return files.folder_below(self.watch.path, parts)

    def path_in_archive(self, parts: Parts) -> bytes:
        return b"/".join([os.fsencode(self.watch.top), *parts])

    def includes(self, parts: Parts, name: bytes) -> bool:
        return self._include.match(_prefix(parts), os.fsdecode(name))

    def contents(self, folder: int, parts: Parts, followed: Container[bytes] | None) -> Contents:
        """`followed` are names to list although no glob includes them. None stands for all."""
        found = Contents({}, [], [])
        prefix = _prefix(parts)
        with os.scandir(folder) as entries:
            for entry in entries:
                name = os.fsencode(entry.name)
                if _FINAL_SUMMARY.fullmatch(entry.name):
                    found.summaries.append(name)
                if self._exclude.match(prefix, entry.name):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    found.folders.append(name)
                elif entry.is_file(follow_symlinks=False) and (
                    followed is None or name in followed or self._include.match(prefix, entry.name)
                ):
                    with contextlib.suppress(FileNotFoundError):
                        found.files[name] = signature(entry.stat(follow_symlinks=False))
        return found
