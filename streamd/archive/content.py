"""A decoded chunk, and where the stream's offsets lie in it."""

import bisect
import functools
import itertools
import re
from dataclasses import dataclass

from streamd.archive.arrivals import inner_places, table_of
from streamd.archive.marks import FileCursor, LineCounts, Mark, messages_among
from streamd.archive.records import Header
from streamd.sdk import DamagedError


@dataclass
class Content:
    """A chunk and the marks stored ahead of it. Marks that no chunk follows come with no data.

    `size` is what the chunk was given. Lossy `data` may have another, so offsets go through `between`.
    """

    offset: int
    size: int
    decoded: bytes
    """As the codec gave it, which may be sorted by topic."""
    marks: list[Mark]
    header: Header | None = None

    @functools.cached_property
    def data(self) -> bytes:
        mark = messages_among(self.marks)
        return table_of(mark).sort_by_arrival(self.decoded) if mark and mark.by_topic else self.decoded

    @property
    def end(self) -> int:
        return self.offset + self.size

    @property
    def loss(self) -> str | None:
        return self.header.loss if self.header and self.size else None

    def between(self, start: int, end: int) -> bytes:
        """The data from one stream offset to another."""
        if self.offset <= start <= end < self.offset + self.size and self._line_starts is None:
            return self.data[start - self.offset : end - self.offset]  # spares two calls for each message
        return self.data[self._index(start) : self._index(end)]

    def piece(self, cursor: FileCursor) -> bytes:
        return self.between(cursor.at, cursor.end)

    def _index(self, offset: int) -> int:
        if offset >= self.end:
            return len(self.data)
        if self._line_starts is None:
            return max(offset - self.offset, 0)
        places, starts = self._line_starts
        return starts[bisect.bisect_right(places, offset)]

    @functools.cached_property
    def _line_starts(self) -> tuple[list[int], list[int]] | None:
        counts = next((mark.counts for mark in self.marks if isinstance(mark, LineCounts)), None)
        if counts is None:
            return None
        places = inner_places(self.marks, self.offset, self.end)
        lines = [0, *(found.end() for found in re.finditer(b"\n", self.data))]
        if len(counts) != len(places) or sum(counts) >= len(lines):
            raise DamagedError(f"the marks of the chunk at offset {self.offset} do not fit its lines")
        return places, [lines[line] for line in itertools.accumulate(counts, initial=0)]
