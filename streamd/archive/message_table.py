"""The topics, times and sizes of a chunk's messages, in columns.

A sensor keeps its beat, so rows are sorted by topic and a time costs only its jitter. The order of arrival
then follows from the times.
"""

import bisect
import functools
import itertools
import re
import string
import zlib
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from streamd.archive import message_columns
from streamd.archive.coded_marks import CodedMessages
from streamd.archive.marks import LabelledPiece, Messages
from streamd.archive.message_columns import Column, Columns, inverse, ranks_by_time
from streamd.sdk import MAX_CHUNK, DamagedError, Event, MessageBatch

_KEY_LETTERS = 3
_OPENING_SIZE = len('{"":') + _KEY_LETTERS
_VALUE_LINE = re.compile(rb"^(?:[-+.\d]+(?:[eE][-+]?\d+)?|[{\[].*[}\]])$", re.MULTILINE)
_PROBE_SIZE = 4096


def pack(
    at: int,
    chunk: bytes,
    sizes: Sequence[int],
    times: Sequence[int],
    topics: Sequence[str],
    *,
    shared: bool = False,
) -> Messages:
    """The mark for a chunk of whole messages. In a `shared` stream, other chunks may have other topics."""
    names = sorted(set(topics))
    numbers = {name: number for number, name in enumerate(names)}
    which = np.array([numbers[topic] for topic in topics])
    places = np.argsort(which, kind="stable")
    earliest, unit, ticks = message_columns.in_ticks(np.array(times, np.int64)[places])
    columns = Columns(
        np.bincount(which), ticks, np.array(sizes, np.int64)[places], places - ranks_by_time(ticks)
    )
    table = message_columns.encode(names, unit, columns)
    return CodedMessages(at, earliest, int(ticks.max()) * unit, shared or len(names) > 1, table)


def arrange(mark: Messages, chunk: bytes, *, is_exact: bool) -> tuple[Messages, bytes]:
    """What a codec is given of a chunk of messages, and the mark that says so.

    Numbers and JSON get a key for their topic, by which a codec for telemetry keeps a model for each.
    """
    table = Table(mark)
    are_lines = chunk.count(b"\n") == len(table.sizes)
    # A loss may change the messages' sizes, and only line feeds can then tell them apart.
    if not mark.by_topic or not (are_lines or is_exact):
        batch = MessageBatch(
            chunk, (table.ends[table.order] - mark.at).tolist(), table.topics_of(table.order)
        )
        return msgspec.structs.replace(mark, by_topic=False), batch
    ends, probe = table.ends - mark.at, chunk[:_PROBE_SIZE]
    lines = [
        chunk[start:end] for start, end in zip((ends - table.sizes).tolist(), ends.tolist(), strict=True)
    ]
    added = len(lines) * (_OPENING_SIZE + 1)
    are_values = are_lines and 2 * len(_VALUE_LINE.findall(probe)) > probe.count(b"\n")
    # Keys would change the names that a loss is bounded by.
    if not (is_exact and are_values and len(chunk) + added <= MAX_CHUNK):
        topics = table.topics_of(np.arange(len(lines)))
        return mark, MessageBatch(b"".join(lines), np.cumsum(table.sizes).tolist(), topics)
    runs = []
    for topic, first, count in zip(table.topics, table.firsts.tolist(), table.counts.tolist(), strict=True):
        opening = b'{"%s":' % _key(topic)
        run = b"".join(lines[first : first + count])
        runs += [opening, run[:-1].replace(b"\n", b"}\n" + opening), b"}\n"]
    return msgspec.structs.replace(mark, added=added), b"".join(runs)


def placed_events(mark: Messages, given: bytes, events: Sequence[Event]) -> Iterator[Event]:
    """Events in what `arrange` gave, at their messages' places in the chunk.

    Without keys a codec takes many sensors for one, so its anomalies mean nothing.
    """
    table, row, counted = Table(mark), 0, 0
    for event in sorted(events, key=lambda event: event.offset):
        row, counted = (
            min(row + given.count(b"\n", counted, event.offset), len(table.sizes) - 1),
            event.offset,
        )
        if isinstance(given, MessageBatch):  # it may have more line feeds than rows
            row = min(bisect.bisect_right(given.ends, event.offset), len(table.sizes) - 1)
        key = _key(table.topics_of(np.array([row]))[0]).decode()
        if mark.added or event.kind != "anomaly":
            start = int(table.ends[row] - table.sizes[row]) - mark.at
            yield Event(event.kind, start, re.sub(rf"\A{key}(?:: |\.)", "", event.message))


def _key(topic: str) -> bytes:
    """The same in every chunk. If two topics get one key, they only share a model."""
    number, letters = zlib.crc32(topic.encode()), string.ascii_letters
    return bytes(
        ord(letters[number // len(letters) ** place % len(letters)]) for place in range(_KEY_LETTERS)
    )


class Table:
    """Its rows are unpacked only when they are needed."""

    def __init__(self, mark: Messages) -> None:
        self._mark = mark
        try:
            head, self._unpack = message_columns.decode(mark)
        except ValueError:
            raise self._damaged() from None
        self.topics, self._unit = head.topics, head.unit

    def _damaged(self) -> DamagedError:
        return DamagedError(f"the table of the messages at offset {self._mark.at} is not valid")

    @functools.cached_property
    def _columns(self) -> Columns:
        try:
            _, ticks, sizes, _ = columns = self._unpack()
        except ValueError:
            raise self._damaged() from None
        if not (
            0 <= ticks.min() <= ticks.max() <= self._mark.span // self._unit
            and 0 < sizes.min() <= sizes.max() <= MAX_CHUNK
        ):
            raise self._damaged()
        return columns

    @property
    def counts(self) -> Column:
        return self._columns.counts

    @property
    def sizes(self) -> Column:
        return self._columns.sizes

    @functools.cached_property
    def firsts(self) -> Column:
        """Each topic's first row."""
        return np.cumsum(self.counts) - self.counts

    @functools.cached_property
    def times(self) -> Column:
        return self._columns.ticks * self._unit + self._mark.earliest

    @functools.cached_property
    def order(self) -> Column:
        """The rows, as they follow each other in the stream."""
        try:
            return inverse(ranks_by_time(self._columns.ticks) + self._columns.moves)
        except ValueError:
            raise self._damaged() from None

    @functools.cached_property
    def ends(self) -> Column:
        """The stream offset where each row ends."""
        ends = np.empty_like(self.sizes)
        ends[self.order] = self._mark.at + np.cumsum(self.sizes[self.order])
        return ends

    def pieces(self) -> Iterator[LabelledPiece]:
        ends, order = self.ends[self.order], self.order
        columns = [(ends - self.sizes[order]).tolist(), ends.tolist(), self.times[order].tolist()]
        return zip(*columns, self.topics_of(order), itertools.repeat(True))

    def totals(self) -> list[tuple[str, int, int]]:
        """Each topic with its messages and their bytes."""
        sizes = np.add.reduceat(self.sizes, self.firsts)
        return list(zip(self.topics, self.counts.tolist(), sizes.tolist(), strict=True))

    def rows(self, wanted: Sequence[bool], since: float, until: float, after: int) -> Column:
        """In the stream's order: those of the wanted topics, in that time, that end after that offset."""
        is_chosen = np.repeat(wanted, self.counts) & (since <= self.times) & (self.times < until)
        if after > self._mark.at:
            is_chosen &= self.ends > after
        # One topic's rows are in order as they are, which saves sorting all the others.
        return self.order[is_chosen[self.order]] if sum(wanted) > 1 else np.flatnonzero(is_chosen)

    def topics_of(self, rows: Column) -> list[str]:
        return [self.topics[number - 1] for number in np.searchsorted(self.firsts, rows, "right").tolist()]

    def lines(self, data: bytes, numbers: Column) -> list[bytes]:
        """Those rows of data that goes by topic, without their keys."""
        bounds = np.flatnonzero(np.frombuffer(b"\n" + data, np.uint8) == ord("\n"))
        if len(bounds) > len(self.times) + 1:  # the messages hold line feeds of their own
            bounds = np.cumsum(np.append(0, self.sizes))
        if len(bounds) != len(self.times) + 1 or bounds[-1] != len(data):
            raise self._damaged()
        starts, ends = bounds[numbers].tolist(), bounds[numbers + 1].tolist()
        if self._mark.added:
            return [
                data[start + _OPENING_SIZE : end - 2] + b"\n" for start, end in zip(starts, ends, strict=True)
            ]
        return [data[start:end] for start, end in zip(starts, ends, strict=True)]

    def sort_by_arrival(self, data: bytes) -> bytes:
        return b"".join(self.lines(data, self.order))
