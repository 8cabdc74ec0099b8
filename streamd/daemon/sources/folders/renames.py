"""Knows a file again after it was rotated, renamed or packed, so that none of its bytes is missed or doubled.

A file goes on from a stored version if it starts with all of that, and has its inode or a related name. An
inode alone proves nothing, as a deleted file's is soon used again. A version whose name has gone to another
file is an orphan, and is remembered for a while, since several rotations may pass between two turns.
"""

import bisect
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import msgspec

from streamd import files
from streamd.archive.marks import Packing
from streamd.daemon.journal.file_states import FileState, base_name
from streamd.daemon.sources.folders.batch import Batch
from streamd.daemon.sources.folders.changes import Changes
from streamd.daemon.sources.folders.file_reader import FileReader, reader_after
from streamd.daemon.sources.folders.folder import Folder, Listing, file_at, repacked_from, rotated_from

_MAX_RELATIVES = 64
_CHEAP_LISTING = 1000


class Version(NamedTuple):
    name: bytes | None
    """None for an orphan."""
    state: FileState


def _keys(name: bytes, inode: int) -> list[bytes | int]:
    return [inode, *rotated_from(name)]


class Renames:
    """For one turn."""

    def __init__(self, folder: Folder, opened: int | None, batch: Batch, changes: Changes) -> None:
        self.heirs: list[bytes] = []
        """Files that have been given a version, and may have more."""
        self._folder = folder
        self._opened = opened
        self._batch = batch
        self._changes = changes

    @functools.cached_property
    def _index(self) -> tuple[Listing, list[bytes], dict[int, bytes]]:
        listing = self._folder.listing(self._opened)
        return listing, sorted(listing), {found.inode: name for name, found in listing.items()}

    @functools.cached_property
    def _unsure(self) -> dict[bytes | int, list[bytes]]:
        """The known names whose files have changed or gone, by their inodes and by their logs' names."""
        found = defaultdict[bytes | int, list[bytes]](list)
        changes = self._changes
        for name in {*changes.pending, *changes.missing, *(change.name for change in changes.departed)}:
            if state := self._batch.state(name):
                for key in _keys(name, state.inode):
                    found[key].append(name)
        return found

    def named(self, name: bytes) -> Version | None:
        return Version(name, state) if (state := self._batch.state(name)) else None

    def put(self, version: Version) -> None:
        if version.name is None:
            self._changes.orphans = [*self._changes.orphans[1 - _MAX_RELATIVES :], version.state]
        else:
            self._batch.changes[version.name] = version.state
            for key in _keys(version.name, version.state.inode):
                self._unsure[key].append(version.name)

    def remove(self, version: Version) -> None:
        if version.name is None:
            self._changes.orphans = [each for each in self._changes.orphans if each is not version.state]
        else:
            self._batch.changes[version.name] = None

    def free(self, name: bytes) -> bool:
        """Take a name from its version. Returns whether that has an heir, and so is no orphan."""
        if (version := self.named(name)) is None or self.follow(version):
            return True
        self.remove(version)
        self.put(version._replace(name=None))
        return False

    def is_in_place(self, version: Version) -> bool:
        """Whether the file of that name is still this version."""
        name, state = version
        if (
            name is None
            or (found := file_at(self._opened, name)) is None
            or state.inode not in (0, found.inode)
        ):
            return False
        change = self._changes.pending.get(name)
        if found == state.settled or (
            change and change.signature == found and change.reader and change.reader.is_at(state.cursor)
        ):
            return True
        try:
            return self._reader_after(name, state) is not None
        except FileNotFoundError:
            return False

    def forerunners(self, name: bytes, inode: int, mtime_ns: int | None = None) -> list[Version]:
        """The versions that a file may go on from, likeliest first. Packing keeps a file's `mtime_ns`."""
        logs, packed = rotated_from(name), repacked_from(name)
        keys = [*_keys(name, inode), name]
        names = [
            name,
            *logs,
            *packed,
            *(other for key in keys for other in self._unsure[key][-_MAX_RELATIVES:]),
        ]
        orphans = (Version(None, state) for state in self._changes.orphans)

        def may_lead_to_it(version: Version) -> bool:
            own = base_name(version.state.cursor.name)
            is_related = own in packed or not {own, *rotated_from(own)}.isdisjoint(logs)
            is_related |= version.state.cursor.mtime_ns == mtime_ns and name in rotated_from(own)
            return version.state.inode == inode or (is_related and version.state.cursor.size > 0)

        versions = filter(may_lead_to_it, [*filter(None, map(self.named, dict.fromkeys(names))), *orphans])
        return sorted(
            versions, key=lambda version: (-version.state.cursor.size, version.state.inode != inode)
        )

    def claim(self, name: bytes, descriptor: int, inode: int) -> bool:
        """Give a file the version that it goes on from under another name. Returns whether there is one."""
        for version in self.forerunners(name, inode):
            if version.name == name or not version.state.cursor.size or self.is_in_place(version):
                continue
            if self._may_take_name(name, version.state) and (
                reader := reader_after(descriptor, name, self._folder, version.state.cursor)
            ):
                self._hand_over(version, name, inode, reader.gzip)
                return True
        return False

    def follow(self, version: Version) -> bool:
        """Move a version that is no longer in place to its heir. Returns whether it has one."""
        if not version.state.cursor.size:
            return False
        try:
            heir = self._heir(version.state)
        except FileNotFoundError:  # logrotate is at work, and has just moved or packed it
            del self._index
            return self.follow(version)
        if heir is not None:
            self._hand_over(version, *heir)
            self.heirs.append(heir[0])
        return heir is not None

    def has_rotation_of(self, name: bytes, is_new_enough: Callable[[int], bool]) -> bool:
        if len(self._index[0]) < _CHEAP_LISTING:
            del self._index
        listing = self._index[0]
        others = (other for log in rotated_from(name) or [name] for other in self._longer_than(log))
        return any(rotated_from(other) and is_new_enough(listing[other].mtime_ns) for other in others)

    def _hand_over(self, version: Version, heir: bytes, inode: int, gzip: Packing | None) -> None:
        state = version.state
        self.remove(version)
        self.free(heir)  # rotation moves a row of files along
        if gzip != state.cursor.gzip:
            repacked = msgspec.structs.replace(state.cursor, gzip=gzip, status="repacked", examined=None)
            state = msgspec.structs.replace(state, cursor=repacked)
        before = self._folder.path_of(version.name) if version.name else state.cursor.name
        state = self._batch.rename(state, self._folder, heir, before)
        self.put(Version(heir, msgspec.structs.replace(state, inode=inode, settled=None)))

    def _heir(self, state: FileState) -> tuple[bytes, int, Packing | None] | None:
        (listing, _, by_inode), name = self._index, base_name(state.cursor.name)
        same = [found] if (found := by_inode.get(state.inode)) and self._may_take_name(found, state) else []
        longer = (other for start in [name, *rotated_from(name)] for other in self._longer_than(start))
        related = itertools.chain(same, filter(listing.__contains__, repacked_from(name)), longer)
        for candidate in itertools.islice(self._unsettled(related, name), _MAX_RELATIVES):
            if (reader := self._reader_after(candidate, state)) is None:
                continue
            if reader.status.st_ino != listing[candidate].inode:
                raise FileNotFoundError
            if not ((own := self.named(candidate)) and own.state.cursor.size and self.is_in_place(own)):
                return candidate, reader.status.st_ino, reader.gzip
        return None

    def _unsettled(self, names: Iterable[bytes], but: bytes) -> Iterator[bytes]:
        for name in names:
            own = self._batch.state(name)
            if name != but and not (own and own.settled == self._index[0][name]):
                yield name

    def _longer_than(self, start: bytes) -> Iterable[bytes]:
        names = self._index[1]
        later = (names[at] for at in range(bisect.bisect_right(names, start), len(names)))
        return itertools.takewhile(lambda name: name.startswith(start), later)

    def _may_take_name(self, name: bytes, state: FileState) -> bool:
        """A settled file whose own name is simply gone does not pass to x.done, or to a longer copy."""
        own, before = base_name(state.cursor.name), state.settled
        if before is None or rotated_from(name) or own in repacked_from(name) or file_at(self._opened, own):
            return True
        found = file_at(self._opened, name)
        is_same = found is not None and (found.size, found.mtime_ns) == (before.size, before.mtime_ns)
        return is_same and self._folder.includes(name)

    def _reader_after(self, name: bytes, state: FileState) -> FileReader | None:
        try:
            with files.regular_file(self._opened, name) as descriptor:
                return reader_after(descriptor, name, self._folder, state.cursor)
        except FileNotFoundError:
            raise
        except OSError:
            return None
