"""What has changed in one folder, and is not archived yet."""

import time
from dataclasses import dataclass

from streamd.daemon.journal.journal import now_in_microseconds
from streamd.daemon.journal.stream import Signature, Stream, base_name
from streamd.daemon.monitoring.health import Health, log
from streamd.daemon.sources.folders.file_reader import FileReader
from streamd.daemon.sources.folders.listing import Folder, Listing

UNREADABLE = "file cannot be read"


@dataclass(slots=True)
class Change:
    """A file that has not settled and been archived as it now is."""

    signature: Signature
    changed_at: float
    waiting_since: float | None
    """None once a turn has taken all that it could."""
    arrived: int
    read: int = 0
    reader: FileReader | None = None
    has_regrown: bool = False
    """It had settled before, as a log does in each pause."""


class Changes:
    def __init__(self, stream: Stream, folder: Folder, health: Health) -> None:
        self.listing: Listing | None = None
        self.listed_at = 0.0
        self.pending: dict[bytes, Change] = {}
        self.missing: set[bytes] = set()
        """Archived files that are gone, and may have been renamed."""
        self._stream = stream
        self._folder = folder
        self._health = health

    def observe(self, listing: Listing, listed_at: float) -> bool:
        """Take in what the folder held at `listed_at`. Returns whether that is news."""
        if listed_at < self.listed_at or listing == self.listing:
            return False
        known = self._stream.files.keys() if self.listing is None else self.listing.keys()
        inodes = {found.inode for found in listing.values()}
        for name in known - listing.keys():
            self._note_gone(name, inodes)
        if self.listing is None:
            self._note_gone_while_away(listing)
        for name, found in listing.items():
            if self.listing is None or self.listing.get(name) != found:
                self._note_change(name, found)
        self.listing, self.listed_at = listing, listed_at
        return True

    def _note_gone(self, name: bytes, inodes: set[int]) -> None:
        change, state = self.pending.pop(name, None), self._stream.files.get(name)
        self._health.clear(UNREADABLE, self._folder.shown(name))
        if state is not None:
            self.missing.add(name)
        is_unstored = change is not None and change.waiting_since is not None and change.signature.size
        is_unfinished = state is not None and state.cursor.status == "open"
        if (is_unstored or is_unfinished) and not (change and change.signature.inode in inodes):
            log.error("file vanished before it was stored", file=self._folder.shown(name))

    def _note_gone_while_away(self, listing: Listing) -> None:
        times = {found.mtime_ns for found in listing.values()}  # a renamed file keeps its own
        for path, mtime_ns in self._stream.unstored.items():
            if base_name(path) not in listing and mtime_ns not in times:
                log.error("file vanished before it was stored", file=self._folder.shown(base_name(path)))

    def _note_change(self, name: bytes, found: Signature) -> None:
        state, now = self._stream.files.get(name), time.monotonic()
        if state and state.settled == found and not self._folder.lacks_recipe(state.cursor):
            self.pending.pop(name, None)
            return
        self._stream.last_arrival = now
        change = self.pending.setdefault(name, Change(found, now, None, 0))
        if change.signature.size > change.read and (
            found.inode != change.signature.inode or found.size < change.signature.size
        ):
            log.warning("file replaced before all of it was read", file=self._folder.shown(name))
        change.signature, change.changed_at = found, now
        if state and (before := state.settled):
            change.has_regrown = before.inode == found.inode and before.size < found.size
        if change.waiting_since is None:
            # A file that was there at the start has waited since it was written.
            age = max(time.time() - found.ctime_ns / 1e9, 0) if self.listing is None else 0
            change.waiting_since, change.arrived = now - age, now_in_microseconds()

    def add(self, name: bytes, found: Signature) -> None:
        """For a file that the listing may lack."""
        now = time.monotonic()
        self.pending[name] = Change(found, now, now, now_in_microseconds())
        self.listing = (self.listing or {}) | {name: found}

    def forget(self, names: set[bytes]) -> None:
        self.listing = {name: found for name, found in (self.listing or {}).items() if name not in names}
