"""Follows a file that was rotated, so that its last bytes are not missed and its first are not doubled."""

import bisect
import functools
import itertools

import msgspec

from streamd.daemon.journal.stream import FileState
from streamd.daemon.sources.folders.batch import Batch
from streamd.daemon.sources.folders.file_reader import starts_as_archived
from streamd.daemon.sources.folders.listing import Folder, Listing


class Renames:
    """For one turn. A file's heir starts with all that is archived of it, and has its inode or a longer name.

    An inode alone proves nothing, as a deleted file's is soon used again. So a whole file whose name is
    simply gone has an heir by inode only if size and time are the same too: a copy of it would otherwise
    take its place in `restore`.
    """

    def __init__(self, folder: Folder, opened: int, batch: Batch) -> None:
        self._folder = folder
        self._opened = opened
        self._batch = batch
        self.heirs: list[bytes] = []

    @functools.cached_property
    def _listing(self) -> Listing:
        return self._folder.contents(self._opened, followed=None).files

    @functools.cached_property
    def _names(self) -> list[bytes]:
        return sorted(self._listing)

    @functools.cached_property
    def _by_inode(self) -> dict[int, bytes]:
        return {signature.inode: name for name, signature in self._listing.items()}

    def follow(self, name: bytes) -> bool:
        """Move the state of `name` to its heir. Returns whether it has one."""
        state = self._batch.state(name)
        if state is None or not state.cursor.size or (heir := self._heir(name, state)) is None:
            return False
        self._batch.changes[name] = None
        self.follow(heir)  # rotation moves a row of files along
        state = self._batch.rename(state, self._folder.path_of(heir), self._folder.path_of(name))
        self._batch.changes[heir] = msgspec.structs.replace(
            state, inode=self._listing[heir].inode, settled=None
        )
        self.heirs.append(heir)
        return True

    def _heir(self, name: bytes, state: FileState) -> bytes | None:
        after = (self._names[at] for at in range(bisect.bisect_right(self._names, name), len(self._names)))
        candidates = list(itertools.takewhile(lambda other: other.startswith(name), after))
        same = self._by_inode.get(state.inode)
        if same is not None and same != name and (name in self._listing or self._may_be(same, state)):
            candidates.insert(0, same)
        for candidate in candidates:
            own = self._batch.state(candidate)
            if self._starts_with(candidate, state) and not (own and self._starts_with(candidate, own)):
                return candidate
        return None

    def _may_be(self, name: bytes, state: FileState) -> bool:
        """A name that `include` lacks, such as x.done, does not replace a settled file's own."""
        if (before := state.settled) is None:
            return True
        found = self._listing[name]
        is_same = (found.size, found.mtime_ns) == (before.size, before.mtime_ns)
        return is_same and self._folder.includes(name)

    def _starts_with(self, name: bytes, state: FileState) -> bool:
        return starts_as_archived(self._opened, name, state.cursor)
