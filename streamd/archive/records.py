"""The container's framing: records to bytes and back, with no I/O and no codec."""

import enum
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import msgspec
import zstandard

from streamd.archive.coded_marks import CodedArrivals, CodedMessages
from streamd.archive.marks import MAX_MARKS_SIZE, MAX_MESSAGES, Arrivals, Count, Mark, check_marks
from streamd.codecs.attachments import Need
from streamd.sdk import MAX_CHUNK, DamagedError, StreamdError, pack_varint, unpack_varint
from streamd.untrusted_data import unframed, unpacked

MAGIC = b"\x89SMD"
FORMAT_VERSION = 1
MAX_BODY = 4 * MAX_CHUNK

_SIGNATURE = MAGIC + bytes([FORMAT_VERSION])
_CHECKSUM_SIZE = 4
_MAX_HEAD_SIZE = 5
_LENGTH_SIZE = 4
_FIRST_SKIPPED_KIND = 129
_LEAST_CODED_PIECES = 64


class Header(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    """Starts a segment."""

    codec: str
    codec_version: int
    options: list[Any]
    """Their values, in the codec's order."""
    offset: Count
    """The stream offset of the segment's first byte."""
    index: Count
    """The segment's number in its archive."""
    needs: list[Need] = []
    loss: str | None = None
    """What the segment does not keep, if it is lossy."""
    distribution: str | None = None
    """What to install for the codec, if it is not built in."""


class Chunk(msgspec.Struct, frozen=True):
    size: int
    payload: bytes


class Marks(msgspec.Struct, frozen=True):
    marks: list[Mark]


class Hash(msgspec.Struct, frozen=True):
    """XXH3-64 of the content since the segment's last hash."""

    digest: bytes


Range = tuple[int, int]
"""The lowest and the highest."""


def spanning(*ranges: Range | None) -> Range | None:
    known = [*filter(None, ranges)]
    return (min(low for low, _ in known), max(high for _, high in known)) if known else None


class TextTally(msgspec.Struct, frozen=True, array_like=True):
    local: Range | None
    """The seconds since 1970 of all that looks like a time without a zone, as if it were in UTC."""
    utc: Range | None
    header: bytes
    """The last line that looks like the titles of a table, or nothing."""
    ends_in_line: bool


class Tally(msgspec.Struct, frozen=True, array_like=True):
    """What the last `size` bytes of content hold. None is what the writer did not know."""

    size: Count
    records: Count | None = None
    text: TextTally | None = None


class OpenTally(msgspec.Struct, frozen=True):
    """What a writer has summed up since the last tally."""

    tally: Tally | None = None
    stored: int = 0
    last_lines: bytes = b""


class Index(msgspec.Struct, frozen=True):
    """What the archive holds. It lies just before the archive's end, and can be found from there."""

    data: bytes
    byte: int = 0
    """Where it was read."""


class End(msgspec.Struct, frozen=True):
    """Ends a segment, and the archive too if `last`."""

    last: bool


Record: TypeAlias = Header | Chunk | Marks | Hash | Tally | Index | End


class _Kind(enum.IntEnum):
    HEADER = 1
    MARKS = 2
    PACKED_MARKS = 3
    HASH = 4
    SEGMENT_END = 5
    ARCHIVE_END = 6
    INDEX = 7
    TALLY = 128


class Position(msgspec.Struct):
    """A place between two records, with all that is needed to read or write on from it."""

    byte: int = 0
    offset: int = 0
    """The stream offset of the next content."""
    segments: int = 0
    """How many segments the current archive has begun. It is 0 before an archive and after one."""
    in_segment: bool = False
    checksum: int = 0
    open_tally: OpenTally = OpenTally()
    """Only a writer has it, and can do without."""

    def advance(self, record: Record | None, size: int, checksum: int) -> None:
        self.byte += size
        self.checksum = checksum
        match record:
            case Header():
                self.offset, self.segments, self.in_segment = record.offset, record.index + 1, True
            case Chunk():
                self.offset += record.size
            case End():
                self.segments = 0 if record.last else self.segments
                self.in_segment, self.checksum = False, 0


def frame(record: Record, position: Position) -> bytes:
    """The bytes that store `record` at `position`, which moves past them."""
    if isinstance(record, Chunk):
        size = pack_varint(record.size)
        parts = [pack_varint(len(size) + len(record.payload) << 1), size, record.payload]
    else:
        kind, data = _pack_control(record)
        parts = [pack_varint(len(data) + 1 << 1 | 1), bytes([kind]), data]
    if isinstance(record, Header):
        parts.insert(0, _SIGNATURE)
    checksum = position.checksum
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    framed = b"".join([*parts, checksum.to_bytes(_CHECKSUM_SIZE, "little")])
    position.advance(record, len(framed), checksum)
    return framed


def last_index(read: Callable[[int, int], bytes], size: int) -> Index | None:
    """The index of a file that ends in an intact one. Its checksum goes on from the one just before it.

    `read` takes a count of bytes and their place.
    """
    length_at = size - len(ARCHIVE_END) - _CHECKSUM_SIZE - _LENGTH_SIZE
    length = int.from_bytes(read(_LENGTH_SIZE, max(length_at, 0)), "little")
    start = length_at - length - 1 - len(pack_varint(1 + length + _LENGTH_SIZE << 1))
    if start < _CHECKSUM_SIZE or length > MAX_MARKS_SIZE:
        return None
    tail = read(size - start + _CHECKSUM_SIZE, start - _CHECKSUM_SIZE)
    parser = Parser(
        Position(start, in_segment=True, checksum=int.from_bytes(tail[:_CHECKSUM_SIZE], "little"))
    )
    try:
        match list(parser.feed(tail[_CHECKSUM_SIZE:])):
            case [Index() as index, End(last=True)]:
                return index
    except DamagedError:
        pass
    return None


def _pack_control(record: Header | Marks | Hash | Tally | Index | End) -> tuple[_Kind, bytes]:
    match record:
        case Header():
            return _Kind.HEADER, msgspec.msgpack.encode(record)
        case Marks():
            plain = msgspec.msgpack.encode(_with_coded_arrivals(record.marks))
            if len(plain) > MAX_MARKS_SIZE:
                raise StreamdError(f"a chunk's marks take more than {MAX_MARKS_SIZE} bytes")
            packed = zstandard.compress(plain)
            return (_Kind.PACKED_MARKS, packed) if len(packed) < len(plain) else (_Kind.MARKS, plain)
        case Hash():
            return _Kind.HASH, record.digest
        case Tally():
            return _Kind.TALLY, msgspec.msgpack.encode(record)
        case Index():
            return _Kind.INDEX, record.data + len(record.data).to_bytes(_LENGTH_SIZE, "little")
        case End():
            return _Kind.ARCHIVE_END if record.last else _Kind.SEGMENT_END, b""


def _with_coded_arrivals(marks: list[Mark]) -> Sequence[Mark | CodedArrivals]:
    for at, mark in enumerate(marks):
        if (
            isinstance(mark, Arrivals)
            and mark.topic is None
            and _LEAST_CODED_PIECES <= len(mark.sizes) <= MAX_MESSAGES
        ):
            from streamd.archive.message_columns import coded_arrivals  # numpy is slow to import

            return [*marks[:at], coded_arrivals(mark), *marks[at + 1 :]]
    return marks


def _unpack_marks(data: bytes) -> list[Mark]:
    stored = unpacked(data, list[Mark | CodedMessages | CodedArrivals])
    if sum(isinstance(mark, CodedArrivals) for mark in stored) > 1:
        raise ValueError("it has two tables of arrivals")
    marks: list[Mark] = []
    for mark in stored:
        if isinstance(mark, CodedArrivals):
            from streamd.archive.message_columns import plain_arrivals  # numpy is slow to import

            mark = plain_arrivals(mark)
        marks.append(mark)
    check_marks(marks)
    return marks


ARCHIVE_END = frame(End(last=True), Position())
"""An end record, though with another checksum than any real one has."""


def _unpack_control(kind: int, data: bytes, byte: int) -> Record:
    match kind:
        case _Kind.HEADER:
            return unpacked(data, Header)
        case _Kind.MARKS | _Kind.PACKED_MARKS:
            return Marks(_unpack_marks(data if kind == _Kind.MARKS else unframed(data, MAX_MARKS_SIZE)))
        case _Kind.HASH:
            return Hash(data)
        case _Kind.SEGMENT_END | _Kind.ARCHIVE_END:
            return End(last=kind == _Kind.ARCHIVE_END)
        case _Kind.TALLY:
            return unpacked(data, Tally)
        case _Kind.INDEX:
            return Index(data[:-_LENGTH_SIZE], byte)
    raise ValueError(f"it is of the unknown kind {kind}")


def _unpack_chunk(body: memoryview) -> Chunk:
    size, start = unpack_varint(body)
    if not 0 < size <= MAX_CHUNK:
        raise ValueError(f"it claims {size} bytes of content")
    return Chunk(size, bytes(body[start:]))


class Parser:
    """Takes an archive's bytes in pieces of any size, and gives out records that passed their checksum."""

    def __init__(self, position: Position | None = None, *, any_segment: bool = False) -> None:
        """With `any_segment`, a segment need not follow on from the one before."""
        self.position = position or Position()
        """Just after the last record given out, or any that were skipped after it."""
        self._any_segment = any_segment
        self._buffer = bytearray()
        self._is_after_marks = False

    def feed(self, data: bytes) -> Iterator[Record]:
        self._buffer += data
        return iter(self._next, None)

    def finish(self) -> None:
        """Check that the input ended where an archive does."""
        if self._buffer or self.position.segments or not self.position.byte:
            end = self.position.byte + len(self._buffer)
            raise DamagedError(f"the archive is cut short: it stops at byte {end}, with no end record")

    def _next(self) -> Record | None:
        while (framed := self._next_framed()) is not None:
            is_control, body, size, checksum = framed
            is_skipped = is_control and body[0] >= _FIRST_SKIPPED_KIND and self.position.in_segment
            record = None if is_skipped else self._unpack(is_control, body)
            del self._buffer[:size]
            self.position.advance(record, size, checksum)
            if record is not None:
                return record
        return None

    def _next_framed(self) -> tuple[bool, memoryview, int, int] | None:
        """If all of a record is here: whether it is a control record, its body, its size and its checksum."""
        buffer = self._buffer
        start = 0 if self.position.in_segment else self._check_signature()
        if all(byte & 0x80 for byte in buffer[start : start + _MAX_HEAD_SIZE]):
            if len(buffer) >= start + _MAX_HEAD_SIZE:
                raise self._damaged("its length is not valid")
            return None
        head, start = unpack_varint(buffer, start)
        if not 0 < head >> 1 <= MAX_BODY:
            raise self._damaged("its length is not valid")
        end = start + (head >> 1)
        if len(buffer) < end + _CHECKSUM_SIZE:
            return None
        framed = memoryview(buffer[: end + _CHECKSUM_SIZE])
        checksum = zlib.crc32(framed[:end], self.position.checksum)
        if checksum != int.from_bytes(framed[end:], "little"):
            raise self._damaged("its checksum does not match")
        return bool(head & 1), framed[start:end], len(framed), checksum

    def _unpack(self, is_control: bool, body: memoryview) -> Record:
        try:
            byte = self.position.byte
            record = _unpack_control(body[0], bytes(body[1:]), byte) if is_control else _unpack_chunk(body)
        except ValueError as error:
            raise DamagedError(
                f"the record at byte {self.position.byte} is damaged, or needs a newer streamd: {error}"
            ) from error
        self._check_order(record)
        self._is_after_marks = isinstance(record, Marks)
        return record

    def _check_signature(self) -> int:
        found = bytes(self._buffer[: len(_SIGNATURE)])
        if not MAGIC.startswith(found[: len(MAGIC)]):
            if not self.position.byte:
                raise DamagedError("not a streamd archive")
            raise self._damaged("no segment starts there")
        if not _SIGNATURE.startswith(found):
            raise DamagedError(
                f"the archive has format {found[-1]}, and this streamd reads format {FORMAT_VERSION}: "
                "it is damaged, or needs a newer streamd"
            )
        return len(_SIGNATURE)

    def _check_order(self, record: Record) -> None:
        position = self.position
        if isinstance(record, Header) == position.in_segment or (
            isinstance(record, Marks) and self._is_after_marks
        ):
            raise self._damaged("it is out of place")
        if (
            not self._any_segment
            and isinstance(record, Header)
            and (record.index != position.segments or (record.index and record.offset != position.offset))
        ):
            raise self._damaged("a segment before it is missing")

    def _damaged(self, reason: str) -> DamagedError:
        return DamagedError(f"the record at byte {self.position.byte} is damaged: {reason}")
