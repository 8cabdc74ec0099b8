"""What has changed in one folder and is not archived yet, kept so that it outlives its file.

A file that waits is held open, which keeps it from being deleted for us. Its newest bytes are also read
ahead, which keeps them from being truncated.
"""

import contextlib
import math
import os
import time
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from streamd.daemon.journal.file_states import FileState, Signature, base_name
from streamd.daemon.journal.journal import now_in_microseconds
from streamd.daemon.journal.stream import Stream
from streamd.daemon.monitoring.health import Health
from streamd.daemon.sources.folders.allowance import READ_AHEAD, HeldFile, Share, hold
from streamd.daemon.sources.folders.file_reader import FileReader, RewrittenError, reader_after
from streamd.daemon.sources.folders.folder import Folder, Listing, file_at, rotated_from
from streamd.store.journal_file import Sighting

UNREADABLE = "file cannot be read"

_MAX_READ_AHEAD = 4 << 20
_MAX_SKIPPED = 256 << 20  # reading ahead starts with a pass over what is archived
_MAX_TRUNCATED = 16
_READER_SIZE = 4 << 10


@dataclass(eq=False, slots=True)
class Change:
    """A file that has not settled and been archived as it now is."""

    name: bytes
    signature: Signature
    sighting: Sighting
    changed_at: float = field(default_factory=time.monotonic)
    waiting_since: float | None = field(default_factory=time.monotonic)
    """None once a turn has taken all that it could."""
    arrived: int = field(default_factory=now_in_microseconds)
    read: int = 0
    """How much of the file turns have looked at."""
    held: HeldFile | None = None
    reader: FileReader | None = None
    share: Share | None = None
    has_regrown: bool = False
    """It had settled before, as a log does in each pause."""


class Changes:
    def __init__(self, stream: Stream, folder: Folder, health: Health) -> None:
        self.listing: Listing = {}
        """The files that the stream takes."""
        self.pending: dict[bytes, Change] = {}
        self.departed: list[Change] = []
        """Files that were deleted, renamed, replaced or truncated while they waited, oldest first."""
        self.missing: set[bytes] = set()
        """Archived files that are gone, and may have been renamed."""
        self.orphans: list[FileState] = []
        """The latest versions whose names have gone to other files."""
        self.truncated: deque[tuple[bytes, bytes, int]] = deque(maxlen=_MAX_TRUNCATED)
        """The name, the first bytes and the size that files had before they were truncated."""
        self.has_looked = False
        self._stream = stream
        self._folder = folder
        self._health = health
        self._first_times: dict[bytes, float] = {}
        """For each file that has changed, the earliest time of its that is known."""

    def look(self, opened: int | None, names: Mapping[bytes, list[HeldFile]]) -> None:
        """`names` may have changed, and come with the files that have had them since the last look."""
        is_fresh, more = self.has_looked, set[bytes]()
        if not self.has_looked:
            more = self._stream.files.keys() | map(base_name, self._stream.unstored)
            self._note_gone_while_away(opened)
        for name in sorted(names.keys() | more):  # a log comes before its rotations
            self.look_at(opened, name, names.get(name, ()))
        changed = (self.pending[name] for name in names.keys() | more if name in self.pending)
        for change in sorted(changed, key=lambda change: -change.signature.mtime_ns) if opened else ():
            assert opened is not None
            self._keep(opened, change, is_fresh)
        self.has_looked = True

    def look_at(self, opened: int | None, name: bytes, sightings: Iterable[HeldFile] = ()) -> None:
        found, change = file_at(opened, name), self.pending.get(name)
        if found and not self._takes(name, found):
            found, sightings = None, ()
        if change and (found is None or found.inode != change.signature.inode):
            self._depart(change)
        elif change and found and found != change.signature and _is_rewritten(change, found):
            change.held = None
            self._depart(change)
        if found is None:
            self._health.clear(UNREADABLE, self._folder.shown(name))
            if (self.listing.pop(name, None) or not self.has_looked) and name in self._stream.files:
                self.missing.add(name)
        elif found != self.listing.get(name):
            self.note_change(name, found)
        for held in sightings:
            if not found or held.inode != found.inode:
                brief = Signature.of(os.fstat(held.descriptor))
                self._depart(Change(name, brief, brief.without_ctime, held=held))
            elif name in self.pending:
                self.pending[name].held = held

    def note_change(self, name: bytes, found: Signature) -> None:
        state, now = self._stream.files.get(name), time.monotonic()
        if self.has_looked:
            known = self.listing.get(name)
            self._stream.meter.add_arrival(max(found.size - (known.size if known else 0), 0))
        self.listing[name] = found
        if state and state.settled == found and not self._folder.lacks_recipe(state.cursor):
            self.pending.pop(name, None)
            return
        self._stream.last_arrival, self._first_times[name] = now, min(self._known_since(name), found.mtime_ns)
        change = self.pending.setdefault(name, Change(name, found, found.without_ctime, waiting_since=None))
        change.signature, change.changed_at = found, now
        if state and (before := state.settled) and before.inode == found.inode and before.size < found.size:
            change.has_regrown, change.read = True, change.read or before.size
        if change.waiting_since is None:
            # A file that was there at the start has waited since it was written.
            age = 0 if self.has_looked else max(time.time() - found.ctime_ns / 1e9, 0)
            change.waiting_since, change.arrived = now - age, now_in_microseconds()
            change.sighting = found.without_ctime

    def note_heir(self, opened: int | None, name: bytes) -> None:
        """It is taken whatever its name, and may have more than its version."""
        self.listing.setdefault(name, Signature(0, 0, 0, 0))
        self.look_at(opened, name)
        if opened is None or (found := self.listing.get(name)) is None:
            self.missing.add(name)
            return
        if (change := self.pending.get(name)) is None or not self._folder.includes(name):
            change = self.pending[name] = Change(
                name, found, found.without_ctime, held=change.held if change else None
            )
            change.changed_at -= max(time.time() - found.ctime_ns / 1e9, 0)
        change.reader, change.read, change.waiting_since = None, 0, change.waiting_since or time.monotonic()
        self._keep(opened, change, is_fresh=True)

    def drop_moved(self, arrived: Iterable[Signature]) -> None:
        """A file that has only moved within the watch is stored where it is now, and once."""
        if self.departed:
            inodes, times = {found.inode for found in arrived}, {found.mtime_ns for found in arrived}
            self.departed = [
                change
                for change in self.departed
                if change.name in self._stream.files
                or not (change.signature.inode in inodes if change.held else _has_moved(change, times))
            ]

    def forget(self, names: Iterable[bytes]) -> None:
        for name in names:
            self.listing.pop(name, None)
            self.pending.pop(name, None)
            self._first_times.pop(name, None)

    def _takes(self, name: bytes, found: Signature) -> bool:
        """A rotation written to since its log was first known may have lines that were never seen."""
        if self._folder.passes_over(name, found) or not self._folder.owns(name):
            return False
        if self._folder.includes(name) or name in self.listing or name in self._stream.files:
            return True
        return any(found.mtime_ns >= self._known_since(log) for log in rotated_from(name))

    def _known_since(self, name: bytes) -> float:
        state = self._stream.files.get(name)
        return self._first_times.get(name, state.cursor.mtime_ns if state else math.inf)

    def _depart(self, change: Change) -> None:
        self._first_times[change.name] = min(self._known_since(change.name), change.sighting.mtime_ns)
        if self.pending.get(change.name) is change:
            del self.pending[change.name]
            self.listing.pop(change.name, None)
        if not (
            change.held and any(each.held and each.held.inode == change.held.inode for each in self.departed)
        ):
            self.departed.append(change)

    def _note_gone_while_away(self, opened: int | None) -> None:
        for path, seen in self._stream.unstored.items():
            found = file_at(opened, name := base_name(path))
            if found is None or seen.inode not in (0, found.inode) or found.size < seen.size:
                self._depart(Change(name, Signature(seen.inode, seen.size, seen.mtime_ns, 0), seen))

    def _keep(self, opened: int, change: Change, is_fresh: bool) -> None:
        if change.held is None and (held := hold(opened, change.name, is_fresh=is_fresh)):
            change.held = held if held.inode == change.signature.inode else None
        if change.held:
            with contextlib.suppress(OSError, RewrittenError):  # the next look comes to that
                self._read_ahead(change, change.held.descriptor, is_fresh)

    def _read_ahead(self, change: Change, descriptor: int, is_fresh: bool) -> None:
        size, state, reader = change.signature.size, self._stream.files.get(change.name), change.reader
        start = reader.offset if reader else state.cursor.size if state and state.cursor.size < size else 0
        if size - start > _MAX_READ_AHEAD or (start > _MAX_SKIPPED and not reader):
            return
        if not (share := READ_AHEAD.take(size - start + _READER_SIZE, is_fresh=is_fresh)):
            return
        if reader is None:
            reader = FileReader(descriptor, change.name, self._folder)
            if state and start and reader.gzip is None:
                reader = reader_after(descriptor, change.name, self._folder, state.cursor) or reader
        if reader.gzip is None and size - reader.offset <= _MAX_READ_AHEAD:
            change.reader, change.share = reader, share
            reader.fill(descriptor, size - reader.offset)


def _is_rewritten(change: Change, found: Signature) -> bool:
    if found.size < change.signature.size:
        return True
    return bool(change.held and change.reader and not change.reader.continues(change.held.descriptor))


def _has_moved(change: Change, times: set[int]) -> bool:
    """An inode is soon used again, unless it is held. A file that is renamed or gzipped keeps its time."""
    return change.reader is None and change.signature.mtime_ns in times
