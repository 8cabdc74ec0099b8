"""The framing of a BAM file's content (SAM specification, section 4.2): a header, then sized records."""

import re
import struct
from collections.abc import Generator

from streamd.sdk import DamagedError, StreamdError

MAGIC = b"BAM\1"

_NUMBER = struct.Struct("<I")
[_MAGIC_NUMBER] = _NUMBER.unpack(MAGIC)
_FIXED_FIELDS_SIZE = 32


def _header_steps() -> Generator[int, int, int]:
    """Is sent each size and count of a header, and gives how far it is from there to the next one."""
    text_size = yield 4
    references, step = (yield 4 + text_size), 4
    for _ in range(references):
        step = 8 + (yield step)
    return step


class BamSplitter:
    """Tells headers from records in content that comes in pieces of any size."""

    def __init__(self) -> None:
        self.headers = 0
        self._steps: Generator[int, int, int] | None = None  # within a header
        self._part = 0
        self._ahead = 0  # how far into the next piece the next size lies
        self._held = b""

    @property
    def is_whole(self) -> bool:
        return bool(self.headers) and not (self._steps or self._ahead or self._held)

    def split(self, piece: bytes) -> list[tuple[int, bytes]]:
        """Its parts, each with the number of its header, from 1, or with 0 for records."""
        data, start, at, parts = self._held + piece, 0, self._ahead, []
        while at + 4 <= len(data):
            [number] = _NUMBER.unpack_from(data, at)
            if self._steps:
                try:
                    at += self._steps.send(number)
                except StopIteration as end:
                    at, self._steps = at + end.value, None
                continue
            if self._part or number == _MAGIC_NUMBER:
                parts.append((self._part, data[start:at]))
                start, self._part = at, 0
            if number == _MAGIC_NUMBER:
                self._part = self.headers = self.headers + 1
                at += next(steps := _header_steps())
                self._steps = steps
            elif not self.headers:
                raise DamagedError("the BAM data does not start with a header")
            elif number < _FIXED_FIELDS_SIZE:
                raise DamagedError(f"the BAM data is damaged: a record has a size of {number} bytes")
            else:
                at += 4 + number
        self._ahead, self._held = max(at - len(data), 0), data[at:]
        return [(part, data) for part, data in [*parts, (self._part, data[start:at])] if data]


def _references_and_groups(header: bytes) -> tuple[bytes, set[bytes]]:
    text_end = 8 + _NUMBER.unpack_from(header, 4)[0]
    return header[text_end:], set(re.findall(rb"^@RG\t[^\r\n\0]*", header[8:text_end], re.MULTILINE))


class BamJoiner:
    """Makes the content of several BAM files into that of one, under the first one's header."""

    def __init__(self) -> None:
        self._splitter = BamSplitter()
        self._first: tuple[bytes, set[bytes]] | None = None
        self._header = bytearray()
        self._part = 0

    def add(self, piece: bytes) -> bytes:
        joined = []
        for part, data in self._splitter.split(piece):
            if part != self._part:
                self._end_header()
            self._part = part
            if part:
                self._header += data
            if part <= 1:
                joined.append(data)
        return b"".join(joined)

    @property
    def is_whole(self) -> bool:
        return self._splitter.is_whole

    def _end_header(self) -> None:
        if not self._header:
            return
        references, groups = found = _references_and_groups(bytes(self._header))
        self._first = self._first or found
        self._header.clear()
        if references != self._first[0] or not groups <= self._first[1]:
            kind = "read groups" if references == self._first[0] else "references"
            raise StreamdError(
                f"these BAM files have different {kind}, so one header cannot serve them; "
                "narrow the glob, or restore them and use `samtools merge`"
            )
