"""What the daemon knows of a stream."""

import time
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import anyio

from streamd.daemon.journal.feed import Feed
from streamd.daemon.journal.file_states import FileChanges, FileState
from streamd.daemon.journal.open_archive import OpenArchive
from streamd.daemon.monitoring.meter import TOTAL, Meter
from streamd.store.journal_file import EntryPlace, Sighting, StreamRow


class Entries:
    """A stream's journal entries, oldest first. A thread may read them while more are added."""

    __slots__ = ("_ids", "_sizes", "_start")

    def __init__(self) -> None:
        self._ids = array("q")
        self._sizes = array("q")
        self._start = 0

    def __len__(self) -> int:
        return len(self._ids)

    def __iter__(self) -> Iterator[EntryPlace]:
        offset = self._start
        for number, size in zip(self._ids, self._sizes, strict=False):
            yield EntryPlace(number, offset, size)
            offset += size

    def add(self, place: EntryPlace) -> None:
        if not self._ids:
            self._start = place.offset
        self._sizes.append(place.size)
        self._ids.append(place.id)

    def take_below(self, offset: int) -> list[EntryPlace]:
        """Remove the entries that end at or before `offset`."""
        taken = []
        for place in self:
            if place.offset + place.size > offset:
                break
            taken.append(place)
        self._start += sum(self._sizes[: len(taken)])
        del self._ids[: len(taken)], self._sizes[: len(taken)]
        return taken


@dataclass(eq=False, slots=True, weakref_slot=True)
class Stream:
    id: int
    name: str
    watched: bool
    """Its content comes from a folder's files, and not through the journal."""
    archive: OpenArchive
    size: int = 0
    """How many bytes are durable."""
    crc: int | None = 0
    codec: str | None = None
    """What its content chose. A later segment may start where the content would not show it."""
    next_choice_at: int = 0
    """The offset from which its content is looked at again."""
    entries: Entries = field(default_factory=Entries)
    files: dict[bytes, FileState] = field(default_factory=dict)
    unstored: dict[bytes, Sighting] = field(default_factory=dict)
    """The paths of watched files that have bytes in no archive."""
    erased_to: int | None = None
    """For watched files, the offset up to which `streamd rm` has erased them."""
    last_arrival: float = field(default_factory=time.monotonic)
    meter: Meter = field(default_factory=lambda: Meter(TOTAL))
    feed: Feed | None = None
    """A watcher's, for as long as it runs."""
    lock: anyio.Lock = field(default_factory=lambda: anyio.Lock(fast_acquire=True))
    """Held for a turn, and by whatever else changes its feed or its files."""

    @classmethod
    def from_row(cls, store: Path, row: StreamRow) -> Self:
        archive = OpenArchive(store, row.name, row.archive_number, row.archived)
        return cls(row.id, row.name, bool(row.watched), archive, row.size, row.crc, row.codec)

    @property
    def archived(self) -> int:
        return self.archive.position.offset

    def row(self) -> StreamRow:
        number, offset, _ = self.archive.name
        return StreamRow(
            self.id, self.name, self.watched, self.size, self.crc, self.archived, number, offset, self.codec
        )

    def apply(self, changes: FileChanges) -> None:
        for name, state in changes.items():
            if state is None:
                self.files.pop(name, None)
            else:
                self.files[name] = state
