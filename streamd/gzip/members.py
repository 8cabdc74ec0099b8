"""Unpacks gzip files as they arrive, and packs content again."""

import hashlib
import struct
from collections.abc import Callable, Iterator
from typing import Any

from isal import isal_zlib

from streamd.archive.marks import GzipKind, GzipOriginal, Mate
from streamd.sdk import DamagedError

_MAGIC = b"\x1f\x8b"
_WITH_GZIP_FRAME = 31
PIECE_SIZE = 1 << 20
_FEED_SIZE = 64 << 10  # what follows a member is copied, and BGZF's members are small
_CONTROL_BYTES = bytes([*range(0x07), *range(0x0E, 0x1A)])

# From RFC 1952.
_FIXED_HEADER_SIZE = 10
_HEADER_CRC, _EXTRA, _NAME, _COMMENT, _RESERVED = 2, 4, 8, 16, 0xE0
MAX_HEADER_SIZE = 128 << 10

# From the SAM specification, section 4.1.
_BGZF_HEADER = bytes.fromhex("1f8b08040000000000ff060042430200")
_BGZF_END = _BGZF_HEADER + bytes.fromhex("1b0003000000000000000000")
_BGZF_SUBFIELD = _BGZF_HEADER[12:]
_BGZF_BLOCK_SIZE = 0xFF00
MAX_BGZF_CONTENT = 64 << 10
BGZF_HEADER_SIZE = len(_BGZF_HEADER) + 2


def has_gzip_name(name: bytes) -> bool:
    return name.lower().endswith((b".gz", b".bgz"))


def _number_at(data: bytes, at: int) -> int:
    return int.from_bytes(data[at : at + 2], "little")


def header_size(data: bytes) -> int | None:
    """That of the member which `data` starts with, or None if `data` ends inside the header."""
    if len(data) < _FIXED_HEADER_SIZE:
        return None
    flags, end = data[3], _FIXED_HEADER_SIZE
    if flags & _RESERVED:
        raise DamagedError("the gzip data is damaged or encrypted: a header has a reserved flag")
    if flags & _EXTRA:
        end += 2 + _number_at(data, end)
    for text in (_NAME, _COMMENT):
        if flags & text:
            end = data.find(0, end) + 1 or len(data) + 1
    end += 2 if flags & _HEADER_CRC else 0
    if end > MAX_HEADER_SIZE:
        raise DamagedError(f"the gzip data is damaged: a header is longer than {MAX_HEADER_SIZE} bytes")
    return end if end <= len(data) else None


def bgzf_block_size(head: bytes) -> int | None:
    """BGZF states it in its own subfield of the header, where there may be others too."""
    at = start = _FIXED_HEADER_SIZE + 2
    if len(head) > start and head[3] & _EXTRA:
        while at < start + _number_at(head, _FIXED_HEADER_SIZE):
            if head.startswith(_BGZF_SUBFIELD, at):
                return _number_at(head, at + len(_BGZF_SUBFIELD)) + 1
            at += 4 + _number_at(head, at + 2)
    return None


def kind_of(head: bytes) -> GzipKind:
    return "bgzf" if bgzf_block_size(head) else "gzip"


def may_be_bgzf(head: bytes) -> bool:
    """Also if it is too short to tell."""
    return _BGZF_HEADER.startswith(head[:4]) and (len(head) < BGZF_HEADER_SIZE or kind_of(head) == "bgzf")


def is_text(pieces: Iterator[bytes]) -> bool:
    """Judged by its start."""
    text = bytearray()
    for piece in pieces:
        text += piece
        if len(text) >= _FEED_SIZE:
            break
    # A stray byte in text does not make it binary, which has far more of them.
    start = text[:_FEED_SIZE]
    return len(start) - len(start.translate(None, _CONTROL_BYTES)) <= len(start) // 1000


class Unpacker:
    """Unpacks a gzip file of any number of members, fed in pieces of any size."""

    def __init__(self) -> None:
        self.size = 0
        self.sha256 = hashlib.sha256()
        self._md5 = hashlib.md5(usedforsecurity=False)
        self.lacks_end_block = False
        """The last member is a BGZF block with content."""
        self._format = "gzip"
        self._member: Any = None  # between two members
        self._has_member = self._is_bgzf = False
        self._header = b""  # as much of the next one as has come
        self._first = self._last = b""  # of the text
        self._lines = 0

    def feed(self, data: bytes) -> Iterator[bytes]:
        start, self.size = self.size, self.size + len(data)
        self.sha256.update(data)
        self._md5.update(data)
        for at in range(0, len(data), _FEED_SIZE):
            try:
                yield from self._unpack(data[at : at + _FEED_SIZE], min(start + at + _FEED_SIZE, self.size))
            except isal_zlib.error as error:  # type: ignore[misc]  # the stub calls it an instance
                raise DamagedError(f"the gzip data is damaged: {error}") from error

    def _unpack(self, data: bytes, end: int) -> Iterator[bytes]:
        while self._member is not None or (data := self._begin_member(data, end)):
            piece = self._member.decompress(data, PIECE_SIZE)
            if self._member.eof:
                data, self._member = self._member.unused_data, None
            else:
                data = self._member.unconsumed_tail
            if piece:
                self._first, self._last = self._first or piece[:1], piece[-1:]
                self._lines += piece.count(b"\n") if self._is_bgzf and self._first == b"@" else 0
                self.lacks_end_block = self._is_bgzf
                yield piece
            if not data and len(piece) < PIECE_SIZE:
                return

    def _begin_member(self, data: bytes, end: int) -> bytes:
        """Returns nothing until the header is whole, since isa-l misreads one that comes in pieces."""
        if self._has_member and not self._header:
            data = data.lstrip(b"\0")  # padding, which gzip passes over too
        data = self._header = self._header + data
        if not _MAGIC.startswith(data[:2]):
            raise DamagedError(f"the gzip data is damaged: from byte {end - len(data)} on, it is not gzip")
        if header_size(data) is None:
            return b""
        self._member, self._header = isal_zlib.decompressobj(_WITH_GZIP_FRAME), b""
        self._has_member, self._is_bgzf, self.lacks_end_block = True, kind_of(data) == "bgzf", False
        return data

    @property
    def complete(self) -> bool:
        """Whether the file may end here. bcl2fastq writes BGZF with no end block, so whole reads will do."""
        whole_reads = (self._first, self._last, self._lines % 4) == (b"@", b"\n", 0)
        is_after_member = self._has_member and self._member is None and not self._header
        return is_after_member and (whole_reads or not self.lacks_end_block)

    def original(self, at: int, name: bytes, mate: Mate = 0) -> GzipOriginal:
        return GzipOriginal(at, name, self.size, self.sha256.digest(), self._md5.digest(), mate)

    def finish(self) -> None:
        if not self.complete:
            raise DamagedError(f"the {self._format} data is cut short after {self.size} bytes")


class GzipWriter:
    """Writes content to `sink` as gzip or BGZF, with the same bytes however the content comes in pieces."""

    def __init__(self, sink: Callable[[bytes], object], kind: GzipKind) -> None:
        self._sink = sink
        self._member = isal_zlib.compressobj(wbits=_WITH_GZIP_FRAME) if kind == "gzip" else None
        self._block = bytearray()

    def write(self, data: bytes) -> None:
        self._block += data
        while len(self._block) >= _BGZF_BLOCK_SIZE:
            self._write_block()

    def flush(self) -> None:
        if self._block:
            self._write_block()

    def close(self) -> None:
        self.flush()
        self._sink(_BGZF_END if self._member is None else self._member.flush())

    def _write_block(self) -> None:
        block = bytes(self._block[:_BGZF_BLOCK_SIZE])
        del self._block[:_BGZF_BLOCK_SIZE]
        if self._member is not None:
            self._sink(self._member.compress(block))
            return
        packed = isal_zlib.compress(block, wbits=-15)
        trailer = struct.pack("<II", isal_zlib.crc32(block), len(block))
        size = BGZF_HEADER_SIZE + len(packed) + len(trailer)
        self._sink(_BGZF_HEADER + struct.pack("<H", size - 1) + packed + trailer)
