"""The small file that stays in an archive's place once the archive is in a bucket.

With it, a store is listed and expires without the bucket, and a missing object is noticed. It has two
lines, each a checksum and JSON: the `Pointer`, and the archive's index, which can be long.
"""

import contextlib
import itertools
from pathlib import Path
from typing import TypeVar

import msgspec
import xxhash

from streamd import files
from streamd.archive.records import Index
from streamd.sdk import DamagedError
from streamd.store.bucket_file import BucketFile
from streamd.store.layout import ArchiveName, pending_path

T = TypeVar("T")

DAMAGED_POINTER = "its .offloaded file is damaged; copy the object from the bucket to its place"


class Pointer(msgspec.Struct, frozen=True):
    url: str
    """Of the store's place in the bucket."""
    stream: str
    name: ArchiveName
    end: int
    """The stream offset after the archive's content."""
    size: int
    closed_ns: int

    @property
    def key(self) -> str:
        return f"{self.stream}/{self.name}"

    def open(self, index: Index | None = None) -> BucketFile:
        return BucketFile(self.url, self.key, self.size, index)

    def pending_in(self, store: Path) -> Path:
        """Where it lies while there may be an object that the store does not count on."""
        return pending_path(store) / xxhash.xxh3_128_hexdigest(f"{self.url}/{self.key}".encode())

    def write(self, path: Path, index: Index | None) -> None:
        files.make_private_folders(path.parent)
        with files.whole_file(path, overwrite=True, mode=0o600, sync=True) as file:
            for text in map(msgspec.json.encode, (self, index)):
                file.write(b"%s %s\n" % (_checksum(text), text))


class DamagedPointer(BucketFile):
    """What is read in place of an archive whose pointer is damaged."""

    def __init__(self) -> None:
        super().__init__("", "", 0)

    def last_index(self) -> None:
        return None

    def read(self, count: int, at: int) -> bytes:
        raise DamagedError(DAMAGED_POINTER)


def move_pointer(source: Path, target: Path) -> None:
    source.replace(target)
    for folder in (target.parent, source.parent):
        files.sync_folder(folder)


def read_pointer(path: Path) -> Pointer | None:
    """None if there is none, or it is damaged."""
    return _read_line(path, 0, Pointer)


def read_index(path: Path) -> Index | None:
    return _read_line(path, 1, Index)


def _read_line(path: Path, number: int, kind: type[T]) -> T | None:
    with (
        contextlib.suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError, msgspec.DecodeError),
        path.open("rb") as file,
    ):
        checksum, _, text = next(itertools.islice(file, number, None), b"").rstrip().partition(b" ")
        return msgspec.json.decode(text, type=kind) if checksum == _checksum(text) else None
    return None


def _checksum(text: bytes) -> bytes:
    return xxhash.xxh3_64_hexdigest(text).encode()
