"""Which part of a stream is wanted, and cutting that out of a chunk."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from streamd.archive.arrivals import table_of
from streamd.archive.content import Content
from streamd.archive.marks import Arrivals, FileCursor, LabelledPiece, Mark, messages_among

Piece = tuple[str | None, int, bytes, bool]
"""Bytes that arrived together: their topic, their time, they themselves, and whether they end here."""

_BULK_SIZE = 1 << 20


class Selection(NamedTuple):
    """A range of stream offsets, and one of arrival times in microseconds since 1970. Ends are left out."""

    start: int = 0
    stop: float = math.inf
    since: float = -math.inf
    until: float = math.inf
    topics: Callable[[str], bool] | None = None
    versions: frozenset[int] | None = None
    """Of watched files."""

    @property
    def is_timed(self) -> bool:
        return (self.since, self.until) != (-math.inf, math.inf)

    @property
    def goes_by_marks(self) -> bool:
        return self.is_timed or self.topics is not None or self.versions is not None

    @property
    def is_bulk(self) -> bool:
        """Whether it is worth decoding ahead, which is wasted on a reader that picks."""
        return not self.is_timed and self.topics is None and self.stop - self.start > _BULK_SIZE

    def overlaps(self, earliest: int, latest: int) -> bool:
        return self.since <= latest and earliest < self.until

    def may_want(self, marks: list[Mark]) -> bool:
        """Whether the chunk with these marks has to be decoded."""
        if self.versions is not None and not self.is_timed:
            return any(isinstance(mark, FileCursor) and mark.version in self.versions for mark in marks)
        if self.goes_by_marks and (table := messages_among(marks)):
            return self.overlaps(table.earliest, table.earliest + table.span) and (
                self.topics is None or any(map(self.topics, table_of(table).topics))
            )
        return not self.goes_by_marks or any(self._arrivals(marks))

    def pieces(self, content: Content, fresh: int) -> list[Piece]:
        """What is wanted of a chunk, from the offset `fresh` on."""
        if (mark := messages_among(content.marks)) is None:
            return [
                (topic, time, content.between(max(start, fresh), end), is_whole)
                for start, end, time, topic, is_whole in self._arrivals(content.marks)
                if end > fresh
            ]
        table = table_of(mark)
        wanted = [self.topics is None or self.topics(topic) for topic in table.topics]
        rows = table.rows(wanted, self.since, self.until, fresh)
        if mark.by_topic:
            lines = table.lines(content.decoded, rows)
        else:
            ends = table.ends[rows]
            lines = list(map(content.between, (ends - table.sizes[rows]).tolist(), ends.tolist()))
        return list(
            zip(table.topics_of(rows), table.times[rows].tolist(), lines, [True] * len(rows), strict=True)
        )

    def _arrivals(self, marks: list[Mark]) -> Iterator[LabelledPiece]:
        is_wanted = self.versions is None
        for mark in marks:
            if isinstance(mark, FileCursor) and self.versions is not None:
                is_wanted = mark.version in self.versions
            elif isinstance(mark, Arrivals) and is_wanted:
                for piece in mark.pieces():
                    _, _, time, topic, _ = piece
                    if self.since <= time < self.until and (
                        self.topics is None or (topic is not None and self.topics(topic))
                    ):
                        yield piece


EVERYTHING = Selection()
