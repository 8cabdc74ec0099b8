"""The index of an archive's content: where decoding can start, and what a reader would find from there."""

import itertools
from collections.abc import Iterable

import msgspec

from streamd.archive.arrivals import pieces_in
from streamd.archive.marks import Count, Mark, Time, messages_among
from streamd.archive.records import Chunk, Header, Marks, Position, Range, Record, Tally, spanning

LEAST_STORED = 16 << 10
"""Fewer stored bytes are not worth an entry of their own."""


class Entrance(msgspec.Struct, frozen=True, array_like=True):
    """The start of a segment."""

    byte: Count
    offset: Count
    index: Count

    def position(self) -> Position:
        return Position(self.byte, self.offset, self.index)


class Stretch(msgspec.Struct, frozen=True, array_like=True):
    """Chunks that follow each other in one archive."""

    offset: Count
    entrance: Entrance
    """That of the segment in which it starts."""
    tally: Tally
    arrivals: tuple[Time, Time] | None = None
    is_lossy: bool = False

    @property
    def end(self) -> int:
        return self.offset + self.tally.size


class Indexer:
    """Makes stretches of an archive's records, as they are written or read."""

    def __init__(self) -> None:
        self._stretches: list[Stretch] = []
        self._chunks: list[Stretch] = []  # those since the last tally
        self._entrance = Entrance(0, 0, 0)
        self._byte = 0
        self._is_lossy = False
        self._arrivals: Range | None = None

    def add(self, record: Record, after: Position) -> None:
        match record:
            case Header():
                if not record.index:  # in joined archives, offsets start again
                    self._end_stretch(None)
                self._entrance = Entrance(self._byte, record.offset, record.index)
                self._is_lossy = record.loss is not None
            case Marks():
                self._arrivals = _arrivals(record.marks)
            case Chunk(size):
                self._chunks.append(
                    Stretch(after.offset - size, self._entrance, Tally(size), self._arrivals, self._is_lossy)
                )
                self._arrivals = None
            case Tally():
                self._end_stretch(record)
        self._byte = after.byte

    def finish(self, last: Tally | None = None) -> list[Stretch]:
        """`last` is the tally of the latest chunks, if no record has it."""
        self._end_stretch(last)
        return self._stretches

    def _end_stretch(self, tally: Tally | None) -> None:
        chunks, self._chunks = self._chunks, []
        start = chunks[-1].end - tally.size if tally and chunks else None
        first = next((at for at, chunk in enumerate(chunks) if chunk.offset == start), len(chunks))
        # An earlier release, or a daemon that was stopped, has left these without a tally.
        for _, run in itertools.groupby(chunks[:first], lambda chunk: chunk.entrance.byte // LEAST_STORED):
            self._stretches.append(_merged([*run]))
        if chunks[first:]:
            self._stretches.append(_merged(chunks[first:], tally))


def _merged(chunks: list[Stretch], tally: Tally | None = None) -> Stretch:
    return Stretch(
        chunks[0].offset,
        chunks[0].entrance,
        tally or Tally(chunks[-1].end - chunks[0].offset),
        spanning(*(chunk.arrivals for chunk in chunks)),
        any(chunk.is_lossy for chunk in chunks),
    )


def _arrivals(marks: list[Mark]) -> Range | None:
    if table := messages_among(marks):
        return table.earliest, table.earliest + table.span
    times = [piece[2] for piece in pieces_in(marks)]
    return (min(times), max(times)) if times else None


def entrance_for(stretches: Iterable[Stretch], offset: int) -> Entrance | None:
    """The last one that is known at or before a stream offset."""
    known = [stretch.entrance for stretch in stretches if stretch.entrance.offset <= offset]
    return known[-1] if known else None
