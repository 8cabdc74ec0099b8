"""Reads an object by ranges, which grow for as long as the reader goes straight on."""

import threading
from collections import OrderedDict

from streamd.archive.archive_file import ArchiveFile
from streamd.archive.records import Index
from streamd.sdk import DamagedError
from streamd.store.bucket import bucket_at
from streamd.store.storage import Status

_BLOCK_SIZE = 64 << 10
_MOST_BLOCKS_AHEAD = 128
_MOST_BLOCKS_KEPT = 512  # decoding reads ahead, and the walk of the same records follows


def flaw_of_object(found: Status | None, size: int) -> str | None:
    if found is None:
        return "the object is missing from the bucket"
    return None if found.size == size else f"the object has {found.size:,} bytes instead of {size:,}"


class BucketFile(ArchiveFile):
    """With the archive's `index` at hand, nothing is asked of the bucket until content is."""

    def __init__(self, url: str, key: str, size: int, index: Index | None = None) -> None:
        self._url = url
        self._key = key
        self._size = size
        self._index = index
        self._blocks: OrderedDict[int, bytes] = OrderedDict()
        self._run = range(0)
        """The blocks that were last fetched one after the other."""
        self._lock = threading.Lock()

    @property
    def size(self) -> int:
        return self._size

    def last_index(self) -> Index | None:
        return self._index or super().last_index()

    def read(self, count: int, at: int) -> bytes:
        if (end := min(at + count, self._size)) <= at:
            return b""
        numbers = range(at // _BLOCK_SIZE, (end - 1) // _BLOCK_SIZE + 1)
        with self._lock:
            blocks = [self._block(number, numbers.stop) for number in numbers]
        return b"".join(blocks)[at % _BLOCK_SIZE :][: end - at]

    def _block(self, number: int, needed_to: int) -> bytes:
        if number not in self._blocks:
            if number != self._run.stop:
                self._run = range(number, number)
            ahead = len(self._run) // 4  # so at most a fifth of what is fetched goes unread
            self._fetch(range(number, number + min(max(ahead, needed_to - number), _MOST_BLOCKS_AHEAD)))
        self._blocks.move_to_end(number)
        return self._blocks[number]

    def _fetch(self, numbers: range) -> None:
        start, end = numbers.start * _BLOCK_SIZE, min(numbers.stop * _BLOCK_SIZE, self._size)
        bucket = bucket_at(self._url)
        if len(data := bucket.read(self._key, start, end)) < end - start:
            found = bucket.list(self._key.rpartition("/")[0], deep=False).get(self._key)
            raise DamagedError(flaw_of_object(found, self._size) or "the object changed while it was read")
        for at in range(0, len(data), _BLOCK_SIZE):
            self._blocks[numbers[at // _BLOCK_SIZE]] = data[at : at + _BLOCK_SIZE]
        while len(self._blocks) > _MOST_BLOCKS_KEPT:
            self._blocks.popitem(last=False)
        self._run = range(self._run.start, numbers.stop)

    def find(self, text: bytes, at: int) -> int:
        """Nothing follows in an object that is missing or cut."""
        try:
            return super().find(text, at)
        except DamagedError:
            return -1

    def close(self) -> None:
        self._blocks.clear()
