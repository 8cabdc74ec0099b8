"""An archive's bytes, read at any place, wherever the archive lies."""

import abc
import os
import sys
from collections.abc import Iterator
from typing import Self

import xxhash

from streamd.archive.records import Index, last_index

_PIECE_SIZE = 1 << 20


class ArchiveFile(abc.ABC):
    @property
    @abc.abstractmethod
    def size(self) -> int:
        """As of now, for an archive that grows."""

    @abc.abstractmethod
    def read(self, count: int, at: int) -> bytes:
        """It gives fewer bytes only at the end. Any thread may call it."""

    @abc.abstractmethod
    def close(self) -> None: ...

    def last_index(self) -> Index | None:
        return last_index(self.read, self.size)

    def pieces(self, size: int = sys.maxsize) -> Iterator[bytes]:
        """The first `size` bytes."""
        at = 0
        while data := self.read(min(_PIECE_SIZE, size - at), at):
            at += len(data)
            yield data

    def digest(self, size: int = sys.maxsize) -> bytes:
        content = xxhash.xxh3_128()
        for data in self.pieces(size):
            content.update(data)
        return content.digest()

    def find(self, text: bytes, at: int) -> int:
        """Like `bytes.find`."""
        count = 4 << 10  # it grows, so that a near match costs little
        while len(data := self.read(count, at)) >= len(text):
            if (found := data.find(text)) >= 0:
                return at + found
            at, count = at + len(data) - len(text) + 1, min(2 * count, _PIECE_SIZE)
        return -1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class LocalFile(ArchiveFile):
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    @property
    def size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def read(self, count: int, at: int) -> bytes:
        return os.pread(self._descriptor, count, at)

    def close(self) -> None:
        os.close(self._descriptor)
