"""Reads the content of a watched file while it grows."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator

import xxhash

from streamd import files
from streamd.archive.marks import FileCursor, GzipKind
from streamd.daemon.journal.stream import Signature
from streamd.gzip import members
from streamd.open_writers import is_open_for_writing
from streamd.sdk import DamagedError

_BLOCK_SIZE = 256 << 10
_PROBE_SIZE = 1024
_SKIP_SIZE = 1 << 20


class RewrittenError(Exception):
    """The file is no longer the one that was being read."""


@contextlib.contextmanager
def open_source(folder: int, name: bytes) -> Iterator[int]:
    with files.opened(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, folder=folder) as descriptor:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "not a regular file")
        yield descriptor


def _packing(descriptor: int, name: bytes) -> GzipKind | None:
    if not members.has_gzip_name(name):
        return None
    try:
        return members.packed_text(os.pread(descriptor, _BLOCK_SIZE, 0))
    except DamagedError:
        return "gzip"  # reading it will come to the damage, and report it


class FileReader:
    """Keeps its place without keeping the file open. The content of a .gz is the text inside it."""

    def __init__(self, descriptor: int, name: bytes, settled: Signature | None = None) -> None:
        self.settled = settled
        """The file's signature, if it had stopped changing before the first byte was read."""
        self.gzip = _packing(descriptor, name)
        self.unpacker = members.Unpacker() if self.gzip else None
        self.buffer = bytearray()
        self.offset = 0
        """How much content has been taken."""
        self.read = 0
        """How much of the file has been read."""
        self.at_end = False
        self.damage: str | None = None
        self._hash = xxhash.xxh3_128()
        self._inode = os.fstat(descriptor).st_ino
        self._head = self._tail = b""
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
            os.fstat(descriptor).st_ino == self._inode
            and os.pread(descriptor, len(self._head), 0) == self._head
            and os.pread(descriptor, len(self._tail), self.read - len(self._tail)) == self._tail
        )

    def fill(self, descriptor: int, size: int) -> None:
        """Make the buffer longer than `size`, or reach the end."""
        while len(self.buffer) <= size:
            try:
                piece = next(self._pieces, None)
            except DamagedError as error:
                piece, self.damage = None, str(error)
            if piece is not None:
                self.buffer += piece
            elif self.damage is not None or not self._read_block(descriptor):
                self.at_end = True
                return
            self.at_end = False

    def take(self, size: int) -> bytes:
        with memoryview(self.buffer) as view:
            data = bytes(view[:size])
        del self.buffer[:size]
        self.offset += len(data)
        self._hash.update(data)
        return data

    def next_piece(self, descriptor: int, size: int) -> bytes:
        self.fill(descriptor, size)
        return self.take(size)

    def skip_stored(self, descriptor: int, cursor: FileCursor) -> bool:
        """Move past what `cursor` says is archived. Returns whether the file starts with just that."""
        if cursor.size and cursor.gzip != self.gzip:
            return False
        while (left := cursor.size - self.offset) and self.next_piece(descriptor, min(left, _SKIP_SIZE)):
            pass
        return (self.offset, self.digest) == (cursor.size, cursor.digest)

    def _read_block(self, descriptor: int) -> bool:
        block = os.pread(descriptor, _BLOCK_SIZE, self.read)
        if not self.continues(descriptor):
            raise RewrittenError
        self.read += len(block)
        self._head += block[: _PROBE_SIZE - len(self._head)]
        self._tail = (self._tail + block[-_PROBE_SIZE:])[-_PROBE_SIZE:]
        self._pieces = self.unpacker.feed(block) if self.unpacker else iter([block])
        return bool(block)


def starts_as_archived(folder: int, name: bytes, cursor: FileCursor) -> bool:
    with contextlib.suppress(OSError, RewrittenError), open_source(folder, name) as descriptor:
        return FileReader(descriptor, name).skip_stored(descriptor, cursor)
    return False


def has_writer(folder: int, name: bytes) -> bool:
    with contextlib.suppress(OSError), open_source(folder, name) as descriptor:
        return is_open_for_writing(descriptor)
    return False
