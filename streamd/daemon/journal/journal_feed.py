"""Feeds the packer from the journal."""

import bisect
import itertools
import time
from collections.abc import Iterator

from streamd.archive.marks import Arrivals, Damaged, LabelledPiece, Mark, Messages, differences
from streamd.daemon.journal.feed import Backlog, Cut, Cutter, Feed
from streamd.daemon.journal.file_states import FileChanges
from streamd.daemon.journal.stream import Stream
from streamd.daemon.monitoring.health import Health
from streamd.sdk import MAX_CHUNK
from streamd.store.groups import group_of
from streamd.store.journal_file import Entry, JournalReader, damaged_journal

_MIN_TABLE_MESSAGES = 4
_TURN_MESSAGES = 100_000  # each takes far more memory than its bytes
_TOPIC_CHARACTERS = 128  # so many count as a message, which keeps a chunk's marks readable


class JournalFeed(Feed):
    def __init__(self, stream: Stream, journal: JournalReader, health: Health) -> None:
        self._health = health
        self._stream = stream
        self._journal = journal
        self._looked_to = self._looking_to = stream.archived
        self._caught_up = self._holds_no_line = False
        self._since: float | None = None

    @property
    def backlog(self) -> Backlog:
        if (size := self._stream.size - self._looked_to) and self._since is None:
            self._since = time.monotonic()
        is_holding = self._looked_to > self._stream.archived
        return Backlog(size, self._since, False, is_holding, self._holds_no_line)

    def take(self, cutter: Cutter, flush: bool) -> None:
        tail = _Tail(self._stream, self._journal, self._health)
        if tail.has_messages():
            cutter.choose_by(tail.by_topic)
        while cutter.has_room and (
            size := cutter.next_size(
                tail.buffer, tail.fill, lambda: flush or tail.is_limited, shared=tail.has_messages()
            )
        ):
            cutter.put(tail.cut(tail.in_whole_messages(size)))
        # An archive may end here, and if it expires, the next must not start with half a message.
        while tail.offset > self._stream.archived and (size := tail.rest_of_message()):
            cutter.put(tail.cut(min(size, MAX_CHUNK)))
        self._caught_up = cutter.has_room and not tail.is_limited
        self._holds_no_line = self._caught_up and tail.is_bare()
        self._looking_to = tail.end if self._caught_up else tail.offset

    def rewind(self) -> None:
        self._looking_to = self._looked_to
        self._caught_up = False

    def commit(self) -> FileChanges:
        self._looked_to = self._looking_to
        if self._caught_up or self._looked_to == self._stream.size:
            self._since = None
        return {}


class _Tail:
    """The part of a stream that is only in the journal, read as it is needed."""

    def __init__(self, stream: Stream, journal: JournalReader, health: Health) -> None:
        self._health = health
        self.buffer = bytearray()
        self.offset = stream.archived
        self.end = stream.size
        self.is_limited = False
        """More is waiting than one turn should hold."""
        self._name = stream.name
        self._is_shared = group_of(stream.name) is not None
        self._journal = journal
        self._pieces: list[LabelledPiece] = []
        self._damaged: set[int] = set()  # the ends of pieces
        self._count = 0
        self._entries: Iterator[Entry] = journal.entries(stream.id, iter(stream.entries))

    def has_messages(self) -> bool:
        self.fill(0)
        return bool(self._pieces) and self._pieces[0][3] is not None

    def by_topic(self, size: int) -> bytes:
        """The first messages in the buffer, as a codec would be given them."""
        from streamd.archive import message_table  # a daemon with no broker needs no numpy

        end = self.offset + min(size, len(self.buffer))
        pieces = list(itertools.takewhile(lambda piece: piece[1] <= end and piece[3], self._pieces))
        if not pieces or pieces[0][0] != self.offset:
            return bytes(self.buffer[:size])
        data = bytes(self.buffer[: pieces[-1][1] - self.offset])
        table = _table(self.offset, data, pieces, self._is_shared)
        return message_table.arrange(table, data, is_exact=True)[1]

    def in_whole_messages(self, size: int) -> int:
        """That size, less any part of a message at its end. A codec cannot see where binary ones end."""
        count = bisect.bisect_right(self._pieces, self.offset + size, key=lambda piece: piece[1])
        return self._pieces[count - 1][1] - self.offset if count and self._pieces[count - 1][3] else size

    def rest_of_message(self) -> int:
        """The bytes that are left of a message that has been cut."""
        start, end, _, topic, _ = self._pieces[0] if self._pieces else (0, 0, 0, None, True)
        return end - self.offset if topic is not None and start < self.offset else 0

    def is_bare(self) -> bool:
        return bool(self._pieces) and self._pieces[0][0] == self.offset and b"\n" not in self.buffer

    def fill(self, size: int) -> None:
        while len(self.buffer) <= size and (filled := self.offset + len(self.buffer)) < self.end:
            if self._count >= _TURN_MESSAGES and self._pieces and self._pieces[-1][3] is not None:
                self.end, self.is_limited = filled, True
                return
            entry = next(self._entries, None)
            if entry is None or not entry.offset <= filled < entry.offset + len(entry.data):
                raise damaged_journal(self._journal.path, f"{self._name} lacks bytes at offset {filled}")
            self.buffer += memoryview(entry.data)[filled - entry.offset :]
            if isinstance(mark := entry.mark, Arrivals):
                self._pieces += (piece for piece in mark.pieces() if piece[1] > filled)
                topics = mark.topic if isinstance(mark.topic, list) else [mark.topic or ""]
                self._count += len(mark.sizes) + sum(map(len, topics)) // _TOPIC_CHARACTERS
            else:
                cause = f"{len(entry.data)} bytes from offset {entry.offset} fail their checksum"
                self._health.lose("journal entry damaged", self._name, cause)
                self._damaged.add(end := entry.offset + len(entry.data))
                self._pieces.append((entry.offset, end, 0, None, True))

    def cut(self, size: int) -> Cut:
        with memoryview(self.buffer) as view:
            data = bytes(view[:size])
        del self.buffer[:size]
        start, self.offset = self.offset, self.offset + size
        count = bisect.bisect_right(self._pieces, self.offset, key=lambda piece: piece[1])
        pieces, self._pieces = self._pieces[:count], self._pieces[count:]
        is_worth_a_table = self._is_shared or count >= _MIN_TABLE_MESSAGES
        if not pieces or pieces[-1][1] < self.offset:
            pieces.append(self._pieces[0])
        elif pieces[0][0] == start and is_worth_a_table and all(piece[3] for piece in pieces):
            return Cut(data, [_table(start, data, pieces, self._is_shared)])
        return Cut(data, list(self._marks(start, pieces)))

    def _marks(self, start: int, pieces: list[LabelledPiece]) -> Iterator[Mark]:
        for (damaged, topic), group in itertools.groupby(
            pieces, lambda piece: (piece[1] in self._damaged, piece[3])
        ):
            run = list(group)
            ends, times = [min(piece[1], self.offset) for piece in run], [piece[2] for piece in run]
            if damaged:
                yield Damaged(start, ends[-1] - start)
            else:
                yield Arrivals(
                    start, differences(start, ends), differences(0, times), topic, run[-1][1] > self.offset
                )
            start = ends[-1]


def _table(start: int, data: bytes, pieces: list[LabelledPiece], shared: bool) -> Messages:
    from streamd.archive import message_table  # a daemon with no broker needs no numpy

    _, ends, times, topics, _ = zip(*pieces, strict=True)
    return message_table.pack(start, data, differences(start, ends), times, topics, shared=shared)
