"""Reads the content of a watched file while it grows."""

import contextlib
import copy
import functools
import os
from collections.abc import Iterator

import xxhash

from streamd.archive.marks import FileCursor, Packing
from streamd.daemon.journal.file_states import Signature
from streamd.daemon.sources.folders.folder import Folder
from streamd.gzip.packings import GZIP_KINDS, text_packing, unpacker_for
from streamd.sdk import DamagedError

_BLOCK_SIZE = 256 << 10
_PROBE_SIZE = 1024
_SKIP_SIZE = 1 << 20


class RewrittenError(Exception):
    """The file is no longer the one that was being read."""


def _packing(descriptor: int, name: bytes, folder: Folder) -> Packing | None:
    """A watch that must give back the very files stores those as they are that no recipe could make again."""
    packing = text_packing(name, functools.partial(os.pread, descriptor))
    return packing if packing in GZIP_KINDS or not folder.is_exact else None


class FileReader:
    """Keeps its place without keeping the file open. The content of a packed file is the text inside it."""

    def __init__(self, descriptor: int, name: bytes, folder: Folder) -> None:
        self.settled: Signature | None = None
        """The file's signature, if it had stopped changing before the first byte was read."""
        self.gzip = _packing(descriptor, name, folder)
        self.unpacker = unpacker_for(self.gzip) if self.gzip else None
        self.buffer = bytearray()
        self.offset = 0
        """How much content has been taken."""
        self.lines = 0
        """The line feeds in that, for a sample's file, which has to stay in step with its mates."""
        self._counts_lines = folder.sample is not None
        self.read = 0
        """How much of the file has been read."""
        self.at_end = False
        self.damage: str | None = None
        self._hash = xxhash.xxh3_128()
        self.status = os.fstat(descriptor)
        """As of the last read."""
        self.head = self._tail = b""
        """The first and the last bytes read."""
        self._pieces: Iterator[bytes] = iter(())

    @property
    def digest(self) -> bytes:
        return self._hash.digest()

    @property
    def may_end(self) -> bool:
        """Whether the file is a whole one if it ends with what has been read."""
        return self.at_end and self.damage is None and (self.unpacker is None or self.unpacker.complete)

    def continues(self, descriptor: int) -> bool:
        """A quick check for a file that has only grown. All of it is checked once it has settled."""
        return (
            os.fstat(descriptor).st_ino == self.status.st_ino
            and os.pread(descriptor, len(self.head), 0) == self.head
            and os.pread(descriptor, len(self._tail), self.read - len(self._tail)) == self._tail
        )

    def fill(self, descriptor: int | None, size: int) -> None:
        """Make the buffer longer than `size`, or reach the end. With no descriptor, what was read is all."""
        while len(self.buffer) <= size:
            try:
                piece = next(self._pieces, None)
            except DamagedError as error:
                piece, self.damage = None, str(error)
            if piece is not None:
                self.buffer += piece
            elif self.damage is not None or descriptor is None or not self._read_block(descriptor):
                self.at_end = True
                return
            self.at_end = False

    def take(self, size: int) -> bytes:
        with memoryview(self.buffer) as view:
            data = bytes(view[:size])
        del self.buffer[:size]
        self.offset += len(data)
        self.lines += data.count(b"\n") if self._counts_lines else 0
        self._hash.update(data)
        return data

    def next_piece(self, descriptor: int | None, size: int) -> bytes:
        self.fill(descriptor, size)
        return self.take(size)

    def skip_stored(self, descriptor: int | None, cursor: FileCursor) -> bool:
        """Move past what `cursor` says is archived. Returns whether the file starts with just that."""
        while (left := cursor.size - self.offset) and self.next_piece(descriptor, min(left, _SKIP_SIZE)):
            pass
        return self.is_at(cursor)

    def is_at(self, cursor: FileCursor) -> bool:
        return (self.offset, self.digest) == (cursor.size, cursor.digest)

    def copy(self) -> "FileReader":
        """Only of a file that is not packed."""
        twin = copy.copy(self)
        self.buffer += b"".join(self._pieces)
        twin.buffer, twin._hash = bytearray(self.buffer), self._hash.copy()
        return twin

    def _read_block(self, descriptor: int) -> bool:
        block = os.pread(descriptor, _BLOCK_SIZE, self.read)
        if not self.continues(descriptor):
            raise RewrittenError
        self.status = os.fstat(descriptor)
        self.read += len(block)
        self.head += block[: _PROBE_SIZE - len(self.head)]
        self._tail = (self._tail + block[-_PROBE_SIZE:])[-_PROBE_SIZE:]
        self._pieces = self.unpacker.feed(block) if self.unpacker else iter([block])
        return bool(block)


def reader_after(descriptor: int, name: bytes, folder: Folder, cursor: FileCursor) -> FileReader | None:
    """If the file starts with what `cursor` says is archived, however it is packed."""
    with contextlib.suppress(OSError, RewrittenError):
        if (reader := FileReader(descriptor, name, folder)).skip_stored(descriptor, cursor):
            return reader
    return None
