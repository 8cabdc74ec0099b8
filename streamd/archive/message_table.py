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
from typing import Annotated

import msgspec
import numpy as np
import zstandard
from numpy.typing import NDArray

from streamd.archive.marks import MAX_MARKS_SIZE, MAX_MESSAGES, LabelledPiece, Messages
from streamd.sdk import MAX_CHUNK, DamagedError, Event, MessageBatch, pack_varint, unpack_varint
from streamd.untrusted_data import unframed, unpacked

Column = NDArray[np.int64]

_WORD = 8
_KEY_LETTERS = 3
_OPENING_SIZE = len('{"":') + _KEY_LETTERS
_VALUE_LINE = re.compile(rb"^(?:[-+.\d]+(?:[eE][-+]?\d+)?|[{\[].*[}\]])$", re.MULTILINE)
_PROBE_SIZE = 4096
# Jitter is noise, in which short matches cost more than they save.
_PACKING = zstandard.ZstdCompressionParameters.from_level(5, min_match=6)


class _Head(msgspec.Struct, array_like=True):
    topics: Annotated[list[str], msgspec.Meta(min_length=1, max_length=MAX_MESSAGES)]
    unit: Annotated[int, msgspec.Meta(ge=1, le=1 << 62)]
    """Microseconds."""
    widths: tuple[int, int, int, int, int, int]
    """The bytes in each column's numbers: counts, periods, first times, jitters, sizes and moves."""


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
    counts, sorted_times = np.bincount(which), np.array(times, np.int64)[places]
    earliest, firsts = int(sorted_times.min()), np.cumsum(counts) - counts
    unit = int(np.gcd.reduce(sorted_times - earliest)) or 1
    ticks = (sorted_times - earliest) // unit
    steps = np.delete(np.diff(ticks, prepend=0), firsts)
    periods = _periods(steps, counts - 1)
    columns = [
        counts,
        periods,
        ticks[firsts],
        steps - np.repeat(periods, counts - 1),
        np.array(sizes)[places],
        _inverse(places[np.argsort(sorted_times, kind="stable")]) - np.arange(len(places)),
    ]
    planes = [_planes(column) for column in columns]
    head = msgspec.msgpack.encode([names, unit, [len(column) for column in planes]])
    blocks = [
        pack_varint(len(head)) + head,
        b"".join(itertools.chain(*planes[:3])),
        *itertools.chain(*planes[3:]),
    ]
    packer = zstandard.ZstdCompressor(compression_params=_PACKING).compressobj(sum(map(len, blocks)))
    # Each block of a frame has its own Huffman code.
    table = [packer.compress(block) + packer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK) for block in blocks]
    by_topic = shared or len(names) > 1
    span = int(sorted_times.max()) - earliest
    return Messages(at, earliest, span, by_topic, b"".join([*table, packer.flush()]))


def _periods(steps: Column, counts: Column) -> Column:
    """Each topic's median step, to two digits, so that topics with one beat get the same number."""
    ranked = steps[np.lexsort((steps, np.repeat(np.arange(len(counts)), counts)))]
    medians = np.append(ranked, 0)[np.where(counts > 0, np.cumsum(counts) - (counts + 1) // 2, -1)]
    return np.array([round(median, 2 - len(str(abs(median)))) for median in medians.tolist()], np.int64)


def _planes(column: Column) -> list[bytes]:
    """The lowest byte of each number, then the next, as far as any is not 0."""
    folded = ((column << 1) ^ (column >> 63)).astype("<u8")
    width = (int(folded.max(initial=0)).bit_length() + 7) // 8
    return [folded.view(np.uint8)[plane::_WORD].tobytes() for plane in range(width)]


def _inverse(order: Column) -> Column:
    inverse = np.empty_like(order)
    inverse[order] = np.arange(len(order))
    return inverse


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
    """A column is unpacked only when it is needed."""

    def __init__(self, mark: Messages) -> None:
        self._mark = mark
        try:
            self._data = unframed(mark.table, MAX_MARKS_SIZE)
            size, start = unpack_varint(self._data)
            head = unpacked(self._data[start : start + size], _Head)
        except ValueError:
            raise self._damaged() from None
        self.topics, self._widths, self._starts = head.topics, head.widths, [start + size]
        self._unit = head.unit
        if not all(0 <= width <= _WORD for width in head.widths):
            raise self._damaged()
        self.counts = self._column(0, len(self.topics))
        if not 0 < self.counts.min() <= self.counts.max() <= MAX_MESSAGES >= self.counts.sum():
            raise self._damaged()
        topics, rows = len(self.topics), int(self.counts.sum())
        self._lengths = [topics, topics, topics, rows - topics, rows, rows]
        for width, length in zip(head.widths, self._lengths, strict=True):
            self._starts.append(self._starts[-1] + width * length)
        self.firsts: Column = np.cumsum(self.counts) - self.counts
        """Each topic's first row."""

    def _damaged(self) -> DamagedError:
        return DamagedError(f"the table of the messages at offset {self._mark.at} is not valid")

    def _column(self, index: int, length: int | None = None) -> Column:
        length = self._lengths[index] if length is None else length
        width, start = self._widths[index], self._starts[index]
        if start + width * length > len(self._data):
            raise self._damaged()
        folded = np.zeros(length, "<u8")
        for plane in range(width):
            folded.view(np.uint8)[plane::_WORD] = np.frombuffer(
                self._data, np.uint8, length, start + plane * length
            )
        return (folded >> 1).astype(np.int64) ^ -(folded & 1).astype(np.int64)

    @functools.cached_property
    def times(self) -> Column:
        steps = np.repeat(self._column(1), self.counts)
        is_later = np.ones(len(steps), bool)
        is_later[self.firsts] = False
        steps[is_later] += self._column(3)
        sums = np.cumsum(steps)
        ticks = sums + np.repeat(self._column(2) - sums[self.firsts], self.counts)
        if not 0 <= ticks.min() <= ticks.max() <= self._mark.span // self._unit:
            raise self._damaged()
        return ticks * self._unit + self._mark.earliest

    @functools.cached_property
    def sizes(self) -> Column:
        sizes = self._column(4)
        if not 0 < sizes.min() <= sizes.max() <= MAX_CHUNK:
            raise self._damaged()
        return sizes

    @functools.cached_property
    def order(self) -> Column:
        """The rows, as they follow each other in the stream."""
        ranks = self._column(5) + np.arange(len(self.times))
        if (
            not 0 <= ranks.min() <= ranks.max() < len(ranks)
            or not np.bincount(ranks, minlength=len(ranks)).all()
        ):
            raise self._damaged()
        return np.argsort(self.times, kind="stable").take(ranks)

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
