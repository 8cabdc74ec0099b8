"""Pairs of files. Each chunk holds some records of the first file, then as many of the second."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from streamd.archive.content import Content
from streamd.archive.marks import FilePart
from streamd.archive.reader import file_pieces, segment_codec
from streamd.archive.writer import Writer
from streamd.sdk import HEAD_SIZE, MAX_CHUNK, Codec, StreamdError

_NAME = re.compile(rb"[@>]\S*|")
# What tells mates apart in a name: /1, .2, _R1, -3, .f, _rev or SOLiD's _F3, perhaps with a UMI after it.
_MATE_TAG = re.compile(
    rb"[/._:#|-](?:r?[1-4]|[fr](?:[35](?:-\w+)?)?|fwd|rev|forward|reverse)(?=$|_)", re.I | re.M
)
_NAMES_CHECKED = 500  # of a chunk, while it is written: a slip shows in all the records after it
_UNEVEN = "the two files have different numbers of records"


class _Mate:
    def __init__(self, part: FilePart, pieces: Iterator[bytes]) -> None:
        self.part = part
        self._pieces = pieces
        self._buffer = bytearray()

    def peek(self, size: int) -> bytes:
        while len(self._buffer) < size and (piece := next(self._pieces, None)) is not None:
            self._buffer += piece
        return bytes(self._buffer[:size])

    def record_ends(self, codec: Codec[Any], reach: int) -> Sequence[int]:
        """Where the next records end. Bytes in which no record ends count as one."""
        while True:
            data = self.peek(reach)
            if len(data) < reach:
                return all_record_ends(codec, data)
            if (ends := codec.record_ends(data)) or reach >= MAX_CHUNK // 2:
                return ends or [reach]
            reach = min(2 * reach, MAX_CHUNK // 2)

    def some_names(self, ends: Sequence[int], count: int) -> list[bytes]:
        """Those of records spread over the next `count`, of which the last is one."""
        numbers = range(count - 1, -1, -1 - count // _NAMES_CHECKED)[::-1]
        return _names(self._buffer, (ends[number - 1] if number else 0 for number in numbers))

    def take(self, size: int) -> bytes:
        data = self.peek(size)
        del self._buffer[:size]
        self.part = msgspec.structs.replace(self.part, offset=self.part.offset + size)
        return data


def all_record_ends(codec: Codec[Any], data: bytes) -> list[int]:
    """The last record may lack its line end, or be followed by blank lines."""
    ends = list(codec.record_ends(data))
    if data[ends[-1] if ends else 0 :].strip() or (data and not ends):
        ends.append(len(data))
    elif ends:
        ends[-1] = len(data)
    return ends


def _disagreement(first: list[bytes], second: list[bytes]) -> str | None:
    """Which of these names of reads are not those of mates."""
    if first == second:
        return None
    bare = (_MATE_TAG.sub(b"", b"\n".join(names)).split(b"\n") for names in (first, second))
    for one, other, bare_one, bare_other in zip(first, second, *bare, strict=True):
        if bare_one != bare_other:
            shown = (repr(name[:100].decode(errors="replace")) for name in (one, other))
            return f"the reads {' and '.join(shown)} are not named as mates"
    return None


def _names(data: bytes | bytearray, starts: Iterable[int]) -> list[bytes]:
    return [found[0] for start in starts if (found := _NAME.match(data, start))]


def write_pair(writer: Writer, files: Iterable[tuple[FilePart, Iterator[bytes]]]) -> str | None:
    """Returns why the files do not seem to be a pair, if they do not."""
    doubt = None
    mates = [_Mate(part, pieces) for part, pieces in files]
    codec, options = writer.choose(mates[0].peek(HEAD_SIZE) or mates[1].peek(HEAD_SIZE))
    while True:
        ends = [mate.record_ends(codec, options.chunk_size // 2 or 1) for mate in mates]
        count = min((len(found) for found in ends if found), default=0)
        if count and not doubt:
            names = (mate.some_names(found, count) for mate, found in zip(mates, ends, strict=True))
            doubt = _disagreement(*names) if all(ends) else _UNEVEN
        chunk = b""
        for mate, found in zip(mates, ends, strict=True):
            if writer.loss and chunk[-1:] not in b"\n":  # a lossy codec would take the two lines for one
                writer.write_chunk(chunk)
                chunk = b""
            writer.mark(msgspec.structs.replace(mate.part, at=writer.offset + len(chunk)))
            chunk += mate.take(found[count - 1] if found else 0)
        if not count:
            return doubt
        if chunk:
            writer.write_chunk(chunk)


def is_paired(content: Content) -> bool:
    return any(isinstance(mark, FilePart) and mark.mate for mark in content.marks)


def split(content: Content) -> tuple[bytes, bytes]:
    """A paired chunk's bytes of the first file, and of the second."""
    pieces = [(file.mate if file else 0, data) for file, _, data in file_pieces([content])]
    first, second = (b"".join(data for mate, data in pieces if mate == wanted) for wanted in (1, 2))
    if len(first) + len(second) != len(content.data):
        raise StreamdError("the archive does not hold a pair of files")
    return first, second


def interleaved(content: Content) -> bytes:
    """The content, with each record of a pair followed by its mate."""
    if not is_paired(content):
        return content.data
    assert content.header is not None
    codec, _ = segment_codec(content.header)
    parts = split(content)
    first, second = (_records(codec, data) for data in parts)
    names = (
        _names(data, itertools.accumulate(map(len, records[:-1]), initial=0))
        for data, records in zip(parts, (first, second), strict=True)
    )
    if flaw := _disagreement(*names) if len(first) == len(second) else _UNEVEN:
        raise StreamdError(
            f"{flaw}, so they cannot be interleaved; `streamd decompress --mate` gives both back"
        )
    return b"".join(itertools.chain.from_iterable(zip(first, second, strict=True)))


def _records(codec: Codec[Any], data: bytes) -> list[bytes]:
    if data and not codec.can_interleave(data):
        raise StreamdError(
            f"the {codec.name} codec finds malformed records in the pair, so it cannot be interleaved; "
            "`streamd decompress --mate` gives both files back"
        )
    records = [data[start:end] for start, end in itertools.pairwise([0, *all_record_ends(codec, data)])]
    if records and not records[-1].endswith(b"\n"):
        records[-1] += b"\n"
    return records
