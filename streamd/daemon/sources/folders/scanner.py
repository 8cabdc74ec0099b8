"""Finds what has changed in a watched tree. It runs in a thread.

The kernel's notices say so at once. They miss what other machines write to a share, and may overflow, so
behind them each folder's time is polled for new files, and less often every file's.
"""

import contextlib
import os
import re
import stat
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from inotify_simple import INotify, flags

from streamd.daemon.journal.file_states import Signature
from streamd.daemon.monitoring.health import log
from streamd.daemon.sources.folders.allowance import HeldFile, hold
from streamd.daemon.sources.folders.escapes import Escapes
from streamd.daemon.sources.folders.folder import Folder, Listing, Parts, Tree, repacked_from, rotated_from

# MinKNOW's is in the run's folder, and BCL Convert's in Logs below it.
_END_OF_RUN = re.compile(rb"final_summary.*\.txt|(FastqComplete\.txt)")
_NOTICES = flags.CREATE | flags.MODIFY | flags.ATTRIB | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO


@dataclass
class Known:
    """A folder as it was last seen, less what is excluded."""

    inode: int
    mtime_ns: int = 0
    files: Listing = field(default_factory=dict)
    links: set[bytes] = field(default_factory=set)
    folders: set[bytes] = field(default_factory=set)
    watch: int | None = None

    @property
    def names(self) -> set[bytes]:
        return self.files.keys() | self.links | self.folders


@dataclass
class News:
    changed: dict[Parts, dict[bytes, list[HeldFile]]] = field(default_factory=lambda: defaultdict(dict))
    """By folder, the names to look at. A new file is held from the moment that it is seen."""
    arrived: dict[tuple[bytes, int], Parts] = field(default_factory=dict)
    """By name and inode, the included files that were not there before."""
    ended_runs: list[Parts] = field(default_factory=list)
    new_modes: list[Parts] = field(default_factory=list)
    escaped: list[Parts] = field(default_factory=list)
    """Files and folders that left before they could be opened."""


class Scanner:
    def __init__(self, tree: Tree, store: Path) -> None:
        self.known: dict[Parts, Known] = {}
        self.failures: dict[Parts, str] = {}
        self.notices: INotify | None = None
        self._tree = tree
        self._store = store
        self._watched: dict[int, Parts] = {}
        self._news = News()
        self._escapes = Escapes()
        self._is_first = True
        self._has_warned = False
        try:
            self.notices = INotify(nonblocking=True)
        except OSError as error:
            self._warn(error)

    def close(self) -> None:
        if self.notices is not None:
            self.notices.close()

    def take_news(self) -> News:
        news, self._news, self._is_first = self._news, News(), False
        return news

    def scan_all(self) -> None:
        self.read_notices()
        self._scan((), None, is_deep=True)

    def scan_folders(self) -> None:
        """Finds files that have come or gone, and not those that have grown."""
        self.read_notices()
        for parts, known in list(self.known.items()):
            folder = Folder(self._tree, parts)
            with contextlib.suppress(OSError):
                if os.stat(folder.shown()).st_mtime_ns != known.mtime_ns and parts in self.known:  # noqa: PTH116
                    self._scan(parts, known.names ^ {*os.listdir(os.fsencode(folder.shown()))})  # noqa: PTH208

    def read_notices(self) -> None:
        named: dict[Parts, set[bytes]] = defaultdict(set)
        for notice in self.notices.read(timeout=0) if self.notices else ():
            if notice.mask & flags.Q_OVERFLOW:
                self._escapes = Escapes()
                self._scan((), None, is_deep=True)
                return
            if notice.mask & flags.IGNORED:
                self._watched.pop(notice.wd, None)
            elif (parts := self._watched.get(notice.wd)) is not None:
                folder, name = Folder(self._tree, parts), os.fsencode(notice.name)
                named[parts] |= {name} - {b""}
                if name and (not notice.mask & flags.CREATE or self._is_wanted(folder, name, notice.mask)):
                    self._escapes.hear(notice, (*parts, name))
        for parts, names in named.items():
            if parts in self.known:
                self._scan(parts, names)
        self._news.escaped += [path for path in self._escapes.take() if not self._lives_on(path)]

    def _is_wanted(self, folder: Folder, name: bytes, mask: int) -> bool:
        return not folder.excludes(name) and bool(mask & flags.ISDIR or folder.includes(name))

    def _lives_on(self, path: Parts) -> bool:
        """As a file does that has been packed or rotated."""
        names = self.known[path[:-1]].files if path[:-1] in self.known else {}
        return any(name in names for name in [*repacked_from(path[-1]), *rotated_from(path[-1])])

    def _scan(self, top: Parts, names: set[bytes] | None, is_deep: bool = False) -> None:
        """None stands for all of a folder's names. New folders below it are scanned too."""
        queue = [(top, names)]
        while queue:
            parts, names = queue.pop()
            folder = Folder(self._tree, parts)
            try:
                with folder.open() as opened:
                    if opened is None and not parts:
                        os.stat(folder.shown())  # noqa: PTH116  # for the cause
                    if opened is None or os.path.samestat(os.fstat(opened), self._store.stat()):
                        self._forget(parts)
                    else:
                        queue += [
                            ((*parts, name), None) for name in self._read(folder, opened, names, is_deep)
                        ]
                self.failures.pop(parts, None)
            except OSError as error:
                self.fail(parts, error)

    def fail(self, parts: Parts, error: OSError) -> None:
        """All of the folder's files count as changed once it can be read again."""
        self.failures[parts] = error.strerror or str(error)
        if known := self.known.get(parts):
            known.files = {name: found._replace(ctime_ns=0) for name, found in known.files.items()}

    def _read(self, folder: Folder, opened: int, names: set[bytes] | None, is_deep: bool) -> list[bytes]:
        """Returns the folders in it that need a scan."""
        parts, status = folder.parts, os.fstat(opened)
        if (known := self.known.get(parts)) is None or known.inode != status.st_ino:
            self._forget(parts)
            known, names = self.known.setdefault(parts, Known(status.st_ino)), None
            self._escapes.see(parts)
        if names is None:
            self._ask_for_notices(folder, known)
            names = known.names | {*map(os.fsencode, os.listdir(opened))}
        known.mtime_ns = status.st_mtime_ns
        if self._tree.modes.get(parts) != (mode := stat.S_IMODE(status.st_mode)):
            self._news.new_modes += [parts] * (parts in self._tree.modes)
            self._tree.modes[parts] = mode
        below = []
        for name in names:
            try:
                found = None if folder.excludes(name) else os.lstat(name, dir_fd=opened)
            except FileNotFoundError:
                found = None
            kind = stat.S_IFMT(found.st_mode) if found else None
            if kind == stat.S_IFDIR:
                known.folders.add(name)
                inner = self.known.get((*parts, name))
                if inner is None:
                    self._escapes.expect((*parts, name), is_folder=True)
                below += [name] * (is_deep or not (inner and found and inner.inode == found.st_ino))
            elif name in known.folders:
                known.folders.remove(name)
                self._forget((*parts, name))
            if (kind == stat.S_IFLNK) != (name in known.links):
                known.links ^= {name}
                self._news.changed[parts].setdefault(name, [])
            self._note_file(
                folder, opened, name, Signature.of(found) if found and kind == stat.S_IFREG else None
            )
        return below

    def _note_file(self, folder: Folder, opened: int, name: bytes, found: Signature | None) -> None:
        parts, listing = folder.parts, self.known[folder.parts].files
        if found == (before := listing.get(name)):
            return
        held = self._news.changed[parts].setdefault(name, [])
        if found is None:
            del listing[name]
            return
        listing[name] = found
        if before is None and (end := _END_OF_RUN.fullmatch(name)):
            self._news.ended_runs.append(parts[:-1] if end[1] and parts[-1:] == (b"Logs",) else parts)
        is_new = before is None or before.inode != found.inode
        if (before is None or name in self._tree.passed_over.get(parts, ())) and folder.includes(name):
            self._news.arrived[name, found.inode] = parts
        if is_new and not self._is_first and folder.includes(name):
            held += filter(None, [hold(opened, name, is_fresh=True)])
            self._escapes.see((*parts, name))

    def _forget(self, top: Parts) -> None:
        queue = [top]
        while queue:
            self.failures.pop(parts := queue.pop(), None)
            if (known := self.known.pop(parts, None)) is None:
                continue
            queue += [(*parts, name) for name in known.folders]
            for name in known.files.keys() | known.links:
                self._news.changed[parts].setdefault(name, [])
            if self.notices and known.watch is not None and self._watched.get(known.watch) == parts:
                with contextlib.suppress(OSError):  # its last notices still come, up to `IGNORED`
                    self.notices.rm_watch(known.watch)

    def _ask_for_notices(self, folder: Folder, known: Known) -> None:
        """Asked again, the kernel gives the same number, also for a folder that has been renamed."""
        if self.notices is not None:
            try:
                known.watch = self.notices.add_watch(
                    folder.shown(), _NOTICES | flags.ONLYDIR | flags.EXCL_UNLINK
                )
                self._watched[known.watch] = folder.parts
            except FileNotFoundError:  # it has just left, and the folder above has a notice of that
                pass
            except OSError as error:
                self._warn(error)

    def _warn(self, error: OSError) -> None:
        if not self._has_warned:
            hint = "raise the limits in /proc/sys/fs/inotify"
            log.warning(
                "changes are found by polling", folder=str(self._tree.watch.path), cause=str(error), hint=hint
            )
        self._has_warned = True
