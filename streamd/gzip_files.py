"""Unpacks gzip files as they arrive, and packs content again."""

import hashlib
import re
import struct
from collections.abc import Callable, Iterator

from isal import isal_zlib

from streamd.archive.marks import GzipKind, GzipOriginal, Mate
from streamd.sdk import DamagedError

_MAGIC = b"\x1f\x8b"
_WITH_GZIP_FRAME = 31
_PIECE_SIZE = 1 << 20
_FEED_SIZE = 64 << 10  # what follows a member is copied, and BGZF's members are small
_CONTROL_BYTES = re.compile(rb"[\x00-\x06\x0e-\x19]")

# From the SAM specification, section 4.1.
_BGZF_HEADER = bytes.fromhex("1f8b08040000000000ff060042430200")
_BGZF_END = _BGZF_HEADER + bytes.fromhex("1b0003000000000000000000")
_BGZF_BLOCK_SIZE = 0xFF00
BGZF_HEADER_SIZE = len(_BGZF_HEADER) + 2


def has_gzip_name(name: bytes) -> bool:
    return name.lower().endswith((b".gz", b".bgz"))


def kind_of(head: bytes) -> GzipKind:
    return "bgzf" if head[3:4] == b"\x04" and head[12:16] == _BGZF_HEADER[12:] else "gzip"


def packed_text(head: bytes) -> GzipKind | None:
    """How a file that starts with `head` is packed, or None unless it is gzip with text inside."""
    if not _MAGIC.startswith(head[:2]):
        return None
    text = bytearray()
    for piece in Unpacker().feed(head):
        text += piece
        if len(text) >= _FEED_SIZE:
            break
    # A stray byte in text does not make it binary, which has far more of them.
    return (
        kind_of(head)
        if len(_CONTROL_BYTES.findall(text, 0, _FEED_SIZE)) <= min(len(text), _FEED_SIZE) // 1000
        else None
    )


class Unpacker:
    """Unpacks a gzip file of any number of members, fed in pieces of any size."""

    def __init__(self) -> None:
        self.size = 0
        self.sha256 = hashlib.sha256()
        self._md5 = hashlib.md5(usedforsecurity=False)
        self._head = b""
        self._tail = b""
        self._first = self._last = b""  # of the text
        self._lines = 0
        self._member = isal_zlib.decompressobj(_WITH_GZIP_FRAME)

    def feed(self, data: bytes) -> Iterator[bytes]:
        self.size += len(data)
        self.sha256.update(data)
        self._md5.update(data)
        self._head += data[: len(_BGZF_HEADER) - len(self._head)]
        self._tail = (self._tail + data[-len(_BGZF_END) :])[-len(_BGZF_END) :]
        for at in range(0, len(data), _FEED_SIZE):
            try:
                yield from self._unpack(data[at : at + _FEED_SIZE])
            except isal_zlib.error as error:  # type: ignore[misc]  # the stub calls it an instance
                raise DamagedError(f"the gzip data is damaged: {error}") from error

    def _unpack(self, data: bytes) -> Iterator[bytes]:
        while True:
            if self._member.eof:
                data = data.lstrip(b"\0")  # padding, which gzip passes over too
                if not data:
                    return
                self._member = isal_zlib.decompressobj(_WITH_GZIP_FRAME)
            piece = self._member.decompress(data, _PIECE_SIZE)
            data = self._member.unused_data if self._member.eof else self._member.unconsumed_tail
            if piece:
                self._first, self._last = self._first or piece[:1], piece[-1:]
                self._lines += piece.count(b"\n") if kind_of(self._head) == "bgzf" else 0
                yield piece
            if not data and len(piece) < _PIECE_SIZE:
                return

    @property
    def lacks_end_block(self) -> bool:
        return kind_of(self._head) == "bgzf" and self._tail != _BGZF_END

    @property
    def complete(self) -> bool:
        """Whether the file may end here. bcl2fastq writes BGZF with no end block, so whole reads will do."""
        whole_reads = (self._first, self._last, self._lines % 4) == (b"@", b"\n", 0)
        return self._member.eof and (whole_reads or not self.lacks_end_block)

    def original(self, at: int, name: bytes, mate: Mate = 0) -> GzipOriginal:
        return GzipOriginal(at, name, self.size, self.sha256.digest(), self._md5.digest(), mate)

    def finish(self) -> None:
        if not self.complete:
            raise DamagedError(f"the gzip data is cut short after {self.size} bytes")


class Packer:
    """Writes content to `sink` as gzip or BGZF."""

    def __init__(self, sink: Callable[[bytes], object], kind: GzipKind) -> None:
        self._sink = sink
        self._member = isal_zlib.compressobj(wbits=_WITH_GZIP_FRAME) if kind == "gzip" else None
        self._block = bytearray()

    def write(self, data: bytes) -> None:
        if self._member is not None:
            self._sink(self._member.compress(data))
            return
        self._block += data
        while len(self._block) >= _BGZF_BLOCK_SIZE:
            self._write_block()

    def close(self) -> None:
        if self._block:
            self._write_block()
        self._sink(_BGZF_END if self._member is None else self._member.flush())

    def _write_block(self) -> None:
        block = bytes(self._block[:_BGZF_BLOCK_SIZE])
        del self._block[:_BGZF_BLOCK_SIZE]
        packed = isal_zlib.compress(block, wbits=-15)
        trailer = struct.pack("<II", isal_zlib.crc32(block), len(block))
        size = BGZF_HEADER_SIZE + len(packed) + len(trailer)
        self._sink(_BGZF_HEADER + struct.pack("<H", size - 1) + packed + trailer)
