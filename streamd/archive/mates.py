"""Sets of two to four files, of which a chunk holds equally many records, one file after the other."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from streamd.archive.content import Content
from streamd.archive.marks import FilePart
from streamd.archive.reader import file_pieces, segment_codec
from streamd.archive.writer import Writer
from streamd.codecs.choice import choose_codec
from streamd.sdk import HEAD_SIZE, MAX_CHUNK, Codec, StreamdError

_NAME = re.compile(rb"[@>]\S*|")
# What tells mates apart in a name: /1, .2, _R1, -3, .f, _rev or SOLiD's _F3, perhaps with a UMI after it.
_MATE_TAG = re.compile(
    rb"[/._:#|-](?:r?[1-4]|[fr](?:[35](?:-\w+)?)?|fwd|rev|forward|reverse)(?=$|_)", re.I | re.M
)
_NAMES_CHECKED = 500  # of a chunk, while it is written: a slip shows in all the records after it
_UNEVEN = "the files have different numbers of records"
_LONGEST_SHARE = MAX_CHUNK // 4
_INTERLEAVED_AT_ONCE = 1 << 20


class NotMatesError(StreamdError):
    pass


class _Mate:
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self.offset = 0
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
            if (ends := codec.record_ends(data)) or reach >= _LONGEST_SHARE:
                return ends or [reach]
            reach = min(2 * reach, _LONGEST_SHARE)

    def some_names(self, ends: Sequence[int], count: int) -> list[bytes]:
        """Those of records spread over the next `count`, of which the last is one."""
        numbers = range(count - 1, -1, -1 - count // _NAMES_CHECKED)[::-1]
        return _names(self._buffer, (ends[number - 1] if number else 0 for number in numbers))

    def take(self, size: int) -> bytes:
        data = self.peek(size)
        del self._buffer[:size]
        self.offset += size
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


def _rounds(mates: list[_Mate], codec: Codec[Any], reach: int) -> Iterator[tuple[list[int], str | None]]:
    """The sizes of equally many records of each file, and why those do not seem to be mates, if so."""
    while True:
        ends = [mate.record_ends(codec, reach) for mate in mates]
        if not (count := min((len(found) for found in ends if found), default=0)):
            return
        names = (mate.some_names(found, count) for mate, found in zip(mates, ends, strict=True))
        yield [found[count - 1] if found else 0 for found in ends], _doubt(*names) if all(ends) else _UNEVEN


def _doubt(first: list[bytes], *others: list[bytes]) -> str | None:
    return next(filter(None, (_disagreement(first, other) for other in others)), None)


def write_set(writer: Writer, files: Sequence[tuple[FilePart, Iterator[bytes]]]) -> str | None:
    """Returns why the files do not seem to be a set, if they do not."""
    doubt, mates = None, [_Mate(pieces) for _, pieces in files]
    codec, options = writer.choose(next(filter(None, (mate.peek(HEAD_SIZE) for mate in mates)), b""))

    def write_round(sizes: list[int]) -> None:
        chunk = b""
        for (part, _), mate, size in zip(files, mates, sizes, strict=True):
            if writer.loss and chunk[-1:] not in b"\n":  # a lossy codec would take the two lines for one
                writer.write_chunk(chunk)
                chunk = b""
            writer.mark(msgspec.structs.replace(part, at=writer.offset + len(chunk), offset=mate.offset))
            chunk += mate.take(size)
        if chunk:
            writer.write_chunk(chunk)

    for sizes, flaw in _rounds(mates, codec, options.chunk_size // len(files) or 1):
        doubt = doubt or flaw
        if len(files) > 2 and not sizes[-1]:  # the last file's mark would go to the next chunk
            write_round([0] * len(files))
        write_round(sizes)
    write_round([0] * len(files))
    return doubt


def set_size(content: Content) -> int:
    """How many files it has marks of, if they are a set's."""
    return max((mark.mate for mark in content.marks if isinstance(mark, FilePart)), default=0)


def _described(size: int) -> str:
    return "a pair of files" if size == 2 else f"a set of {size} files"


def split(content: Content, count: int, hint: str = "") -> list[bytes]:
    """The share of each of so many outputs. `hint` ends the error for an archive with another number."""
    if size := set_size(content):
        size = max(size, 2)
        if size > count or (size < count and not content.loss):  # a lossy round may be several chunks
            flags = " ".join(f"--mate OUT{number}" for number in range(2, size + 1))
            raise StreamdError(f"it holds {_described(size)}; use {flags}{hint}")
    if count == 1:
        return [content.data]
    pieces = [(file.mate if file else 0, data) for file, _, data in file_pieces([content])]
    shares = [b"".join(data for mate, data in pieces if mate == at + 1) for at in range(count)]
    if sum(map(len, shares)) != len(content.data):
        raise StreamdError(f"the archive does not hold {_described(count)}")
    return shares


def interleaved(content: Content) -> bytes:
    """The content, with each record of a set followed by its mates."""
    if not (size := set_size(content)):
        return content.data
    assert content.header is not None
    try:
        return _merged(segment_codec(content.header)[0], split(content, max(size, 2)))
    except NotMatesError as error:
        hint = "`streamd decompress --mate` gives them back"
        raise StreamdError(f"{error}, so they cannot be interleaved; {hint}") from None


def interleave_files(contents: Iterable[Iterator[bytes]]) -> Iterator[bytes]:
    """Of files that come in pieces of any size."""
    mates = list(map(_Mate, contents))
    codec = choose_codec(mates[0].peek(HEAD_SIZE))
    for sizes, _ in _rounds(mates, codec, _INTERLEAVED_AT_ONCE):
        yield _merged(codec, [mate.take(size) for mate, size in zip(mates, sizes, strict=True)])


def _merged(codec: Codec[Any], parts: list[bytes]) -> bytes:
    records = [_records(codec, data) for data in parts]
    names = (
        _names(data, itertools.accumulate(map(len, each[:-1]), initial=0))
        for data, each in zip(parts, records, strict=True)
    )
    if flaw := _doubt(*names) if len(set(map(len, records))) == 1 else _UNEVEN:
        raise NotMatesError(flaw)
    return b"".join(itertools.chain.from_iterable(zip(*records, strict=True)))


def _records(codec: Codec[Any], data: bytes) -> list[bytes]:
    if data and not codec.can_interleave(data):
        raise NotMatesError(f"the {codec.name} codec finds malformed records in the files")
    records = [data[start:end] for start, end in itertools.pairwise([0, *all_record_ends(codec, data)])]
    if records and not records[-1].endswith(b"\n"):
        records[-1] += b"\n"
    return records
