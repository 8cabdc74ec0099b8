"""Feeds the packer from the journal."""

import itertools
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from streamd.archive.marks import Arrivals, Damaged, Mark, differences
from streamd.daemon.feed import Cut, Cutter, Feed
from streamd.daemon.health import log
from streamd.daemon.stream import FileChanges, Stream
from streamd.store.journal_file import Entry, JournalReader, damaged_journal


class _Piece(NamedTuple):
    end: int
    time: int | None
    """None if the piece is damaged."""
    topic: str | None


class JournalFeed(Feed):
    def __init__(self, stream: Stream, journal: JournalReader) -> None:
        self._stream = stream
        self._journal = journal
        self._looked_to = self._looking_to = stream.archived
        self._caught_up = False

    @property
    def waiting(self) -> int:
        return self._stream.size - self._looked_to

    @property
    def is_holding(self) -> bool:
        return self._looked_to > self._stream.archived

    def grew(self) -> None:
        if self.waiting_since is None and self.waiting:
            self.waiting_since = time.monotonic()

    def take(self, cutter: Cutter, flush: bool) -> list[Cut]:
        tail = _Tail(self._stream, self._journal)
        cuts = []
        while cutter.has_room and (
            size := cutter.next_size(tail.buffer, tail.fill, lambda: flush, shared=False)
        ):
            cuts.append(tail.cut(size))
        self._caught_up = cutter.has_room
        self._looking_to = tail.end if self._caught_up else tail.offset
        return cuts

    def rewind(self) -> None:
        self._looking_to = self._looked_to
        self._caught_up = False

    def commit(self) -> FileChanges:
        self._looked_to = self._looking_to
        if self._caught_up or not self.waiting:
            self.waiting_since = None
        self.grew()
        return {}


class _Tail:
    """The part of a stream that is only in the journal, read as it is needed."""

    def __init__(self, stream: Stream, journal: JournalReader) -> None:
        self.buffer = bytearray()
        self.offset = stream.archived
        self.end = stream.size
        self._name = stream.name
        self._journal = journal
        self._pieces: deque[_Piece] = deque()
        self._entries: Iterator[Entry] = journal.entries(stream.id, iter(stream.entries))

    def fill(self, size: int) -> None:
        while len(self.buffer) <= size and (filled := self.offset + len(self.buffer)) < self.end:
            entry = next(self._entries, None)
            if entry is None or not entry.offset <= filled < entry.offset + len(entry.data):
                raise damaged_journal(self._journal.path, f"{self._name} lacks bytes at offset {filled}")
            self.buffer += memoryview(entry.data)[filled - entry.offset :]
            if isinstance(mark := entry.mark, Arrivals):
                self._pieces += (_Piece(end, at, mark.topic) for _, end, at in mark.pieces() if end > filled)
            else:
                log.error(
                    "journal entry damaged", stream=self._name, offset=entry.offset, size=len(entry.data)
                )
                self._pieces.append(_Piece(entry.offset + len(entry.data), None, None))

    def cut(self, size: int) -> Cut:
        with memoryview(self.buffer) as view:
            data = bytes(view[:size])
        del self.buffer[:size]
        start, self.offset = self.offset, self.offset + size
        pieces = []
        while self._pieces and self._pieces[0].end <= self.offset:
            pieces.append(self._pieces.popleft())
        unfinished = not pieces or pieces[-1].end < self.offset
        if unfinished:
            pieces.append(self._pieces[0]._replace(end=self.offset))
        return Cut(data, list(_marks(start, pieces, unfinished)))


def _marks(start: int, pieces: list[_Piece], unfinished: bool) -> Iterator[Mark]:
    for (damaged, topic), group in itertools.groupby(pieces, lambda piece: (piece.time is None, piece.topic)):
        run = list(group)
        ends, times = [piece.end for piece in run], [piece.time or 0 for piece in run]
        if damaged:
            yield Damaged(start, ends[-1] - start)
        else:
            is_cut = unfinished and run[-1] is pieces[-1]
            yield Arrivals(start, differences(start, ends), differences(0, times), topic, is_cut)
        start = ends[-1]
