"""The files that `streamd.open` returns."""

import bisect
import contextlib
import functools
import io
import itertools
import sys
import warnings
from collections.abc import Callable, Generator
from types import TracebackType
from typing import IO, TYPE_CHECKING

from streamd.archive import mates
from streamd.archive.limits import Limits
from streamd.archive.reader import decode, read_records
from streamd.archive.records import Position
from streamd.archive.stretches import Entrance
from streamd.archive.wholeness import undamaged
from streamd.archive.writer import Writer
from streamd.codecs.attachments import Attachments
from streamd.codecs.registry import Settings
from streamd.sdk import Event, InputWarning, StreamdError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer


_NEAR = 64 << 10


def content_of(
    file: IO[bytes], limits: Limits, attachments: Attachments, start: Position | None = None
) -> Generator[bytes, None, None]:
    read = getattr(file, "read1", file.read)  # a pipe's first chunks come without waiting for more
    with contextlib.closing(decode(read_records(read, start), limits, attachments)) as contents:
        yield from map(mates.interleaved, undamaged(contents))


def flat(view: memoryview) -> memoryview | bytes:
    """Python casts neither a strided view nor an empty one to bytes."""
    return view if view.c_contiguous and view.nbytes else view.tobytes()


class FirstFlaw:
    """Keeps the first malformed record, to warn of it once the archive is whole."""

    _event: Event | None = None

    def note(self, event: Event, _file: object) -> None:
        if event.kind == "malformed" and self._event is None:
            self._event = event

    def warn(self) -> None:
        if self._event is not None:
            warnings.warn(f"byte {self._event.offset}: {self._event.message}", InputWarning, stacklevel=3)


class ArchiveReader(io.RawIOBase):
    """It seeks by decoding, from the start of the segment that has the place."""

    def __init__(
        self, file: IO[bytes], attachments: Attachments, limits: Limits, owned: contextlib.ExitStack
    ) -> None:
        self._file = file
        self._owned = owned
        self._first_byte = file.tell() if hasattr(file, "seekable") and file.seekable() else None
        self._decode = functools.partial(content_of, file, limits, attachments)
        self._start(self._decode(), 0)

    def _start(self, pieces: Generator[bytes, None, None], offset: int) -> None:
        self._pieces = pieces
        self._piece = memoryview(b"")
        self._offset = offset
        self._failure: BaseException | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._first_byte is not None

    def tell(self) -> int:
        return self._offset

    def readinto(self, buffer: "WriteableBuffer") -> int:
        target = memoryview(buffer).cast("B")
        taken = self._take(len(target))
        target[: len(taken)] = taken
        return len(taken)

    def readall(self) -> bytes:
        content = io.BytesIO()
        while taken := self._take(sys.maxsize):
            content.write(taken)
        return content.getvalue()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            self.seek(sys.maxsize)
        place = offset if whence == io.SEEK_SET else max(self._offset + offset, 0)
        if place < 0:
            raise ValueError(f"negative seek position {place}")
        if self._first_byte is not None and not 0 <= place - self._offset <= max(len(self._piece), _NEAR):
            starts, entrances = self._segments
            segment = bisect.bisect_right(starts, place) - 1
            if place < self._offset or starts[segment] > self._offset:
                self._pieces.close()
                self._file.seek(self._first_byte + entrances[segment].byte)
                self._start(self._decode(entrances[segment].position()), starts[segment])
        while self._offset < place and self._take(place - self._offset):
            pass
        return self._offset

    @functools.cached_property
    def _segments(self) -> tuple[list[int], list[Entrance]]:
        """Where they start in the content, up to the first that is lossy and may have another length."""
        from streamd.api.shared_file import SharedFile
        from streamd.archive.catalog import stretches_of

        starts, entrances, size = [0], [Entrance(0, 0, 0)], 0
        with SharedFile(self._file, self._first_byte or 0) as file:
            for stretch in itertools.takewhile(lambda each: not each.is_lossy, stretches_of(file) or ()):
                starts.append(size - stretch.offset + stretch.entrance.offset)
                entrances.append(stretch.entrance)
                size += stretch.tally.size
        return starts, entrances

    def _take(self, most: int) -> memoryview:
        while not self._piece and (piece := self._next_piece()) is not None:
            self._piece = memoryview(piece)
        taken, self._piece = self._piece[:most], self._piece[most:]
        self._offset += len(taken)
        return taken

    def _next_piece(self) -> bytes | None:
        # A failed generator just ends, which a second read would take for the end of the archive.
        if self._failure is not None:
            raise self._failure
        try:
            return next(self._pieces, None)
        except BaseException as error:
            self._failure = error
            raise

    def close(self) -> None:
        with self._owned:
            self._pieces.close()
            super().close()


def _write_all(file: IO[bytes], data: bytes) -> None:
    written = file.write(data)
    while isinstance(file, io.RawIOBase) and written != len(data):  # a raw file may take only a part
        if written is None:
            raise BlockingIOError("an archive cannot be written to a non-blocking file")
        data = data[written:]
        written = file.write(data)


class ArchiveWriter(io.BufferedIOBase):
    def __init__(
        self, file: IO[bytes], settings: Settings, limits: Limits, owned: contextlib.ExitStack
    ) -> None:
        self._file = file
        self._owned = owned
        self._first_flaw = FirstFlaw()
        self._writer = Writer(functools.partial(_write_all, file), settings, limits, self._first_flaw.note)
        self.failed = False
        """Set before closing, this leaves the archive without its end, so that it reads as cut short."""

    def writable(self) -> bool:
        return True

    def write(self, data: "ReadableBuffer") -> int:
        if self.closed:
            raise ValueError("write to a closed archive")
        view = memoryview(data)
        self._attempt(self._writer.write, flat(view))
        return view.nbytes

    def _attempt(self, action: Callable[..., None], *args: object) -> None:
        """The file may lack a part of what failed, so nothing can follow it."""
        if self.failed:
            raise StreamdError("the archive is cut short by an earlier failure")
        try:
            action(*args)
        except BaseException:
            self.failed = True
            raise

    def tell(self) -> int:
        return self._writer.offset

    def flush(self) -> None:
        if not self.failed:
            self._attempt(self._writer.flush)
        self._file.flush()

    def close(self) -> None:
        if self.closed:
            return
        with self._owned:
            try:
                self._writer.abort() if self.failed else self._writer.close()
            finally:
                super().close()
        self._first_flaw.warn()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.failed |= kind is not None
        self.close()


class TextFile(io.TextIOWrapper):
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        buffer: object = self.buffer
        if isinstance(buffer, ArchiveWriter):
            buffer.failed |= kind is not None
        self.close()
