"""Which files of a folder a watch takes."""

import re
from collections.abc import Sequence
from fnmatch import translate

from streamd.store.layout import OWN_FOLDER

# Our own temporary files, file systems' own folders, and what NFS calls a deleted file that is still open.
_NOT_DATA = re.compile(rf"{re.escape(OWN_FOLDER)}(-.*)?|lost\+found|\.snapshot|\.zfs|\.nfs[0-9a-f]{{24}}")


class _Globs:
    """A glob with a slash is for the path below the watched folder, and any other for the name."""

    def __init__(self, globs: Sequence[str], flags: re.RegexFlag = re.NOFLAG) -> None:
        names = [translate(glob) for glob in globs if "/" not in glob]
        paths = [translate(glob.strip("/")) for glob in globs if "/" in glob]
        self._names = re.compile("|".join(names) or "(?!)", flags)
        self._paths = re.compile("|".join(paths) or "(?!)", flags)

    def match(self, folder: str, name: str) -> bool:
        return bool(self._names.match(name) or self._paths.match(folder + name))


class FileFilter:
    """A `folder` is a path below the watched one that ends in a slash, or nothing."""

    def __init__(self, include: Sequence[str], exclude: Sequence[str]) -> None:
        self.includes = _Globs(include, re.IGNORECASE).match
        self._exclude = _Globs(exclude)

    def excludes(self, folder: str, name: str) -> bool:
        return self._exclude.match(folder, name) or bool(_NOT_DATA.fullmatch(name))
