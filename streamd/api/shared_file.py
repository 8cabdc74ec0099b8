"""A user's file object, as an archive that can be read at any place."""

import io
from typing import IO

from streamd.archive.archive_file import ArchiveFile


class SharedFile(ArchiveFile):
    """For one thread. Closing it puts the file object back where it was."""

    def __init__(self, file: IO[bytes], first_byte: int) -> None:
        self._file = file
        self._first_byte = first_byte
        self._place = file.tell()

    @property
    def size(self) -> int:
        return self._file.seek(0, io.SEEK_END) - self._first_byte

    def read(self, count: int, at: int) -> bytes:
        self._file.seek(self._first_byte + at)
        return self._file.read(count)

    def close(self) -> None:
        self._file.seek(self._place)
