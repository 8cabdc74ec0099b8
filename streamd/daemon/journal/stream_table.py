"""Which streams there are, and the changes to their rows that wait for the journal's next commit."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from weakref import WeakValueDictionary

import anyio

from streamd.daemon.config import Bounds
from streamd.daemon.journal.database import Changes
from streamd.daemon.journal.open_archive import OpenArchive
from streamd.daemon.journal.stream import Stream
from streamd.daemon.monitoring.health import Health
from streamd.sdk import DamagedError, StreamdError
from streamd.store.journal_file import ERASED, ErasureNote, JournalReader, Sighting
from streamd.store.names import is_under
from streamd.store.own_files import senders

UNWRITABLE = "journal cannot be written"
CROWDED = "new streams are refused"


class TooManyStreamsError(StreamdError):
    pass


class WrongKindError(StreamdError):
    pass


class StreamTable:
    def __init__(
        self, store: Path, reader: JournalReader, streams: Sequence[Stream], bounds: Bounds, health: Health
    ) -> None:
        # Each connection is a stream, so one that nothing refers to is left to its row.
        self._streams = WeakValueDictionary({stream.name: stream for stream in streams})
        self.watched = [stream for stream in streams if stream.watched]  # a row lacks their files
        self._unsaved: set[Stream] = set()
        self.live = {stream for stream in streams if stream.entries or stream.archive.is_open}
        """The streams that have bytes in the journal or an open archive."""
        erasures = reader.notes(ERASED, ErasureNote)
        self.erased_files = {
            file: note.time_ns
            for note in sorted(erasures.values(), key=lambda note: note.time_ns)
            for file in note.files
        }
        """Each with the time of its erasure."""
        for stream in self.watched:
            stream.erased_to = erasures[stream.name].end if stream.name in erasures else None
        self.bounds = bounds
        self.senders = senders(store)
        self._store = store
        self._reader = reader
        self._health = health
        self._stream_ids = itertools.count(max((stream.id for stream in streams), default=0) + 1)
        self._changes = Changes()
        self._wake = anyio.Event()

    def find(self, name: str) -> Stream | None:
        if (stream := self._streams.get(name)) is not None:
            return stream
        try:
            row = self._reader.stream(name)
        except (OSError, DamagedError) as error:
            self._health.report(UNWRITABLE, "journal", error)
            raise
        if row is not None:
            stream = self._streams[name] = Stream.from_row(self._store, row)
        return stream

    def names(self) -> set[str]:
        return {*self._streams, *(name for (name,) in self._reader.query("SELECT name FROM streams"))}

    def has_streams_under(self, prefix: str) -> bool:
        return any(is_under(name, prefix) for name in self.names())

    def is_received(self, name: str) -> bool:
        return name.partition("/")[0] in self.senders

    def _save(self, stream: Stream) -> None:
        self._changes.streams[stream.id] = stream.row()
        self._unsaved.add(stream)

    def stream(
        self,
        name: str,
        *,
        watched: bool = False,
        received: bool = False,
        over_limit: bool = False,
        has_fallback: bool = False,
    ) -> Stream:
        """The stream of that name, which is created if need be."""
        if self.is_received(name) != received:
            raise WrongKindError(f"the stream {name!r} is a copy of another store's")
        stream = self.find(name)
        if stream is not None and stream.watched != watched:
            raise WrongKindError(
                f"the stream {name!r} {'holds' if stream.watched else 'is not for'} watched files"
            )
        if stream not in self.live and not (watched or over_limit) and self._is_crowded:
            error = TooManyStreamsError(f"there are already {self.bounds.streams} live streams")
            if not has_fallback:
                self._health.report(CROWDED, "limits.streams", error)
            raise error
        if stream is None:
            stream = Stream(next(self._stream_ids), name, watched, OpenArchive(self._store, name))
            self._streams[name] = stream
            self._save(stream)
            if watched:
                self.watched.append(stream)
                self._wake.set()
        if not watched:
            self.live.add(stream)
        return stream

    @property
    def _is_crowded(self) -> bool:
        return len(self.live) >= self.bounds.streams

    def note_unstored(self, stream: Stream) -> None:
        """With the stream's lock. Readers can then tell what they lack."""
        if stream.feed is not None and (files := stream.feed.unstored()) is not None:
            self.set_unstored(stream, files)

    def set_unstored(self, stream: Stream, files: dict[bytes, Sighting]) -> None:
        for path, _ in files.items() ^ stream.unstored.items():
            self._changes.unstored[stream.id, path] = files.get(path)
            self._wake.set()
        stream.unstored = files
