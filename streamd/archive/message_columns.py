"""How marks store the times and sizes of many messages, or of other pieces, in few bytes."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
import zstandard
from numpy.typing import NDArray

from streamd.archive.coded_marks import CodedArrivals, CodedMessages
from streamd.archive.marks import MAX_MARKS_SIZE, MAX_MESSAGES, Arrivals, Messages
from streamd.sdk import MAX_CHUNK, DamagedError, Native, pack_varint, unpack_varint
from streamd.sdk._sdk import ffi, lib
from streamd.untrusted_data import unframed, unpacked

Column = NDArray[np.int64]

_WORD = 8
_native = Native("message table", ffi, lib.sdk_kernels)


class Columns(NamedTuple):
    counts: Column
    """Each topic's rows. The other columns have a number for each row."""
    ticks: Column
    """Its time, in units after the earliest."""
    sizes: Column
    moves: Column
    """Its place in the stream, less its rank by time."""


class Head(msgspec.Struct, array_like=True):
    topics: Annotated[list[str], msgspec.Meta(min_length=1, max_length=MAX_MESSAGES)]
    unit: Annotated[int, msgspec.Meta(ge=1, le=1 << 62)]
    """Microseconds."""


class _CodedHead(Head):
    rows: Annotated[int, msgspec.Meta(ge=1, le=MAX_MESSAGES)]


class _PlanesHead(Head):
    widths: tuple[int, int, int, int, int, int]
    """The bytes in each column's numbers: counts, periods, first times, jitters, sizes and moves."""


def inverse(order: Column) -> Column:
    """Raises a `ValueError` unless each place is there once."""
    places = np.full_like(order, -1)
    if 0 <= order.min() <= order.max() < len(order):
        places[order] = np.arange(len(order))
    if places.min() < 0:
        raise ValueError("its rows are in no order")
    return places


def ranks_by_time(ticks: Column) -> Column:
    return inverse(np.argsort(ticks, kind="stable"))


def in_ticks(times: Column) -> tuple[int, int, Column]:
    """The earliest time, the largest unit that serves, and each time in those units after the earliest."""
    earliest = int(times.min())
    unit = int(np.gcd.reduce(times - earliest)) or 1
    return earliest, unit, (times - earliest) // unit


def coded_arrivals(mark: Arrivals) -> CodedArrivals:
    """For pieces that have no topic."""
    earliest, unit, ticks = in_ticks(np.cumsum(np.array(mark.steps, np.int64)))
    columns = Columns(np.array([len(ticks)]), ticks, np.array(mark.sizes, np.int64), np.zeros_like(ticks))
    return CodedArrivals(mark.at, earliest, encode([""], unit, columns), mark.unfinished)


def plain_arrivals(mark: CodedArrivals) -> Arrivals:
    """It may raise a `ValueError`."""
    head, columns = decode(CodedMessages(mark.at, mark.earliest, 0, False, mark.table))
    _, ticks, sizes, _ = columns()
    if not 0 <= sizes.min() <= sizes.max() <= MAX_CHUNK:
        raise ValueError("a piece's size is not valid")
    steps = np.diff(ticks * head.unit + mark.earliest, prepend=0)
    return Arrivals(mark.at, sizes.tolist(), steps.tolist(), None, mark.unfinished)


def encode(topics: list[str], unit: int, columns: Columns) -> bytes:
    """The table of `CodedMessages`."""
    head = msgspec.msgpack.encode(_CodedHead(topics, unit, len(columns.ticks)))
    head = min(head, zstandard.compress(head), key=len)
    coder = _code(columns, _periods(columns), (ffi.NULL, 0))
    return pack_varint(len(head)) + head + _native.bytes_from(_native.kernels.finish, coder)


def decode(mark: Messages) -> tuple[Head, Callable[[], Columns]]:
    """The head, and what gives the columns if they are needed. Both may raise a `ValueError`."""
    is_coded = isinstance(mark, CodedMessages)
    data = mark.table if is_coded else unframed(mark.table, MAX_MARKS_SIZE)
    size, start = unpack_varint(data)
    plain, rest = data[start : start + size], data[start + size :]
    if not is_coded:
        planes = unpacked(plain, _PlanesHead)
        return planes, lambda: _from_planes(planes, rest)
    is_framed = plain.startswith(zstandard.FRAME_HEADER)
    head = unpacked(unframed(plain, MAX_MARKS_SIZE) if is_framed else plain, _CodedHead)
    return head, lambda: _from_code(head, rest)


def _periods(columns: Columns) -> Column:
    """Each topic's median step, to three digits, so that topics with one beat get the same number."""
    counts = columns.counts - 1
    steps = np.delete(np.diff(columns.ticks, prepend=0), np.cumsum(columns.counts) - columns.counts)
    ranked = steps[np.lexsort((steps, np.repeat(np.arange(len(counts)), counts)))]
    medians = np.append(ranked, 0)[np.where(counts > 0, np.cumsum(counts) - (counts + 1) // 2, -1)]
    return np.array([round(median, 3 - len(str(abs(median)))) for median in medians.tolist()], np.int64)


def _code(columns: Columns, periods: Column, payload: tuple[Any, int]) -> Any:
    """With a payload it fills the columns. Returns the coder."""
    coder = _native.create("RangeCoder", _native.kernels.new_coder, payload)
    arrays = [ffi.from_buffer("int64_t[]", column) for column in (periods, *columns)]
    _native.check(_native.kernels.code_messages(coder, (len(periods), len(columns.ticks), *arrays)))
    return coder


def _from_code(head: _CodedHead, payload: bytes) -> Columns:
    periods, counts = np.zeros((2, len(head.topics)), np.int64)
    columns = Columns(counts, *np.zeros((3, head.rows), np.int64))
    try:
        _code(columns, periods, _native.span(payload))
    except DamagedError as error:
        raise ValueError(str(error)) from None
    return columns


def _from_planes(head: _PlanesHead, data: bytes) -> Columns:
    """As release 0.1.0 wrote them: the lowest byte of each of a column's numbers, then the next."""
    widths, start = iter(head.widths), 0

    def column(length: int) -> Column:
        nonlocal start
        if not 0 <= (width := next(widths)) <= _WORD:
            raise ValueError("a column's width is not valid")
        folded = np.zeros(length, "<u8")
        for plane in range(width):
            folded.view(np.uint8)[plane::_WORD] = np.frombuffer(data, np.uint8, length, start)
            start += length
        return (folded >> 1).astype(np.int64) ^ -(folded & 1).astype(np.int64)

    counts, periods, first_ticks = (column(len(head.topics)) for _ in range(3))
    if not 0 < counts.min() <= counts.max() <= MAX_MESSAGES >= (rows := int(counts.sum())):
        raise ValueError("a count is not valid")
    firsts, steps = np.cumsum(counts) - counts, np.repeat(periods, counts)
    steps[np.delete(np.arange(rows), firsts)] += column(rows - len(counts))
    sums = np.cumsum(steps)
    ticks, sizes = sums + np.repeat(first_ticks - sums[firsts], counts), column(rows)
    ranks_by_place, ranks = column(rows) + np.arange(rows), ranks_by_time(ticks)
    return Columns(counts, ticks, sizes, inverse(ranks_by_place)[ranks] - ranks)
