"""The Python interface: `open`, `compress` and `decompress`."""

import contextlib
import functools
import io
import math
import os
import warnings
from collections.abc import Callable, Generator, Mapping
from pathlib import Path
from types import TracebackType
from typing import IO, TYPE_CHECKING, Any

from streamd import mates
from streamd.archive.limits import DEFAULT_MAX_MEMORY, Limits
from streamd.archive.reader import decode, read_records
from streamd.archive.writer import Writer
from streamd.attachments import Attachments
from streamd.registry import Settings
from streamd.sdk import Event, InputWarning, Level

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

AnyPath = str | os.PathLike[str]


def compress(
    data: "ReadableBuffer",
    *,
    codec: str | None = None,
    level: Level = "default",
    options: Mapping[str, object] | None = None,
    reference: AnyPath | None = None,
    model: AnyPath | None = None,
    threads: int = 0,
    max_memory: int = DEFAULT_MAX_MEMORY,
) -> bytes:
    """Return an archive of `data`. Without `codec`, the content chooses one. 0 threads means all cores.

    An array of numbers is coded as samples, a channel for each column. It comes back as `data.tobytes()`.
    """
    view = memoryview(data)
    if codec in (None, "sensor") and model is None and reference is None:
        options = {**_sample_options(view, options or {}), **(options or {})}
    records: list[bytes] = []
    events: list[Event] = []
    settings = Settings(codec, level, options or {}, _attachments(reference, model))
    with Writer(
        records.append, settings, Limits(threads, max_memory), functools.partial(_keep_first_flaw, events)
    ) as writer:
        writer.write(view if view.c_contiguous and view.nbytes else view.tobytes())
    _warn_of_first(events)
    return b"".join(records)


def decompress(
    archive: "ReadableBuffer",
    *,
    reference: AnyPath | None = None,
    model: AnyPath | None = None,
    threads: int = 0,
    max_memory: int = DEFAULT_MAX_MEMORY,
) -> bytes:
    """Return the content of an archive, or of several joined. A pair of files comes interleaved."""
    content = io.BytesIO()  # grows in place, where joining the pieces would hold everything twice
    content.writelines(
        _content(io.BytesIO(archive).read, Limits(threads, max_memory), _attachments(reference, model))
    )
    return content.getvalue()


def open(
    file: AnyPath | IO[bytes],
    mode: str = "rb",
    *,
    codec: str | None = None,
    level: Level = "default",
    options: Mapping[str, object] | None = None,
    reference: AnyPath | None = None,
    model: AnyPath | None = None,
    threads: int = 0,
    max_memory: int = DEFAULT_MAX_MEMORY,
    encoding: str | None = "utf-8",
    errors: str | None = None,
    newline: str | None = None,
) -> Any:
    """Open an archive as a file, as `gzip.open` does. `mode` is r, w, x or a, and then b or t."""
    action, form = mode[:1], mode[1:]
    if action not in ("r", "w", "x", "a") or form not in ("", "b", "t"):
        raise ValueError(f"invalid mode: {mode!r}")
    limits = Limits(threads, max_memory)
    settings = Settings(codec, level, options or {}, _attachments(reference, model))
    with contextlib.ExitStack() as owned:
        if isinstance(file, str | os.PathLike):
            if action == "a":
                _check_finished(Path(file))
            file = owned.enter_context(Path(file).open(action + "b"))
        stream: Any
        if action == "r":
            read = getattr(file, "read1", file.read)  # a pipe's first chunks come without waiting for more
            stream = io.BufferedReader(
                _ArchiveReader(_content(read, limits, settings.attachments), owned.pop_all())
            )
        else:
            stream = _ArchiveWriter(file, settings, limits, owned.pop_all())
    return _TextFile(stream, encoding, errors, newline) if form == "t" else stream


def _sample_options(view: memoryview, given: Mapping[str, object]) -> dict[str, object]:
    letter, shape = view.format.lstrip("@=<>!Z"), view.shape or (1,)
    parts = 2 if "Z" in view.format else 1  # of a complex number
    kind = (
        "f"
        if letter in ("e", "f", "d")
        else "i"
        if letter in set("bhilq")
        else "u"
        if letter in set("BHILQ")
        else ""
    )
    if not kind or "dtype" in given or (letter == "B" and len(shape) == 1):
        return {}
    columns = math.prod(shape[1:])
    # Rows that are longer than they are many are signals, one after the other.
    channels = columns if 0 < columns <= min(max(shape[0], 64), (1 << 16) // parts) else 1
    order = ">" * view.format.startswith((">", "!"))
    return {"dtype": f"{order}{kind}{view.itemsize // parts}", "channels": channels * parts}


def _attachments(*paths: AnyPath | None) -> Attachments:
    return Attachments(*(None if path is None else Path(path) for path in paths))


def _check_finished(path: Path) -> None:
    """What is appended to a cut archive could not be read."""
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            for _ in read_records(file.read):
                pass


def _content(
    read: Callable[[int], bytes], limits: Limits, attachments: Attachments
) -> Generator[bytes, None, None]:
    with contextlib.closing(decode(read_records(read), limits, attachments)) as contents:
        yield from map(mates.interleaved, contents)


def _write_all(file: IO[bytes], data: bytes) -> None:
    written = file.write(data)
    while isinstance(file, io.RawIOBase) and written != len(data):  # a raw file may take only a part
        if written is None:
            raise BlockingIOError("an archive cannot be written to a non-blocking file")
        data = data[written:]
        written = file.write(data)


def _keep_first_flaw(events: list[Event], event: Event, _file: object) -> None:
    if event.kind == "malformed" and not events:
        events.append(event)


def _warn_of_first(events: list[Event]) -> None:
    if events:
        warnings.warn(f"byte {events[0].offset}: {events[0].message}", InputWarning, stacklevel=3)


class _ArchiveReader(io.RawIOBase):
    def __init__(self, pieces: Generator[bytes, None, None], owned: contextlib.ExitStack) -> None:
        self._pieces = pieces
        self._owned = owned
        self._piece = memoryview(b"")
        self._failure: Exception | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        target = memoryview(buffer).cast("B")
        while not self._piece and (piece := self._next_piece()) is not None:
            self._piece = memoryview(piece)
        size = min(len(target), len(self._piece))
        target[:size] = self._piece[:size]
        self._piece = self._piece[size:]
        return size

    def readall(self) -> bytes:
        held, self._piece = self._piece, memoryview(b"")
        return b"".join([held, *iter(self._next_piece, None)])

    def _next_piece(self) -> bytes | None:
        # A failed generator just ends, which a second read would take for the end of the archive.
        if self._failure is not None:
            raise self._failure
        try:
            return next(self._pieces, None)
        except Exception as error:
            self._failure = error
            raise

    def close(self) -> None:
        with self._owned:
            self._pieces.close()
            super().close()


class _ArchiveWriter(io.BufferedIOBase):
    def __init__(
        self, file: IO[bytes], settings: Settings, limits: Limits, owned: contextlib.ExitStack
    ) -> None:
        self._file = file
        self._owned = owned
        events: list[Event] = []
        self._events = events
        self._writer = Writer(
            functools.partial(_write_all, file), settings, limits, functools.partial(_keep_first_flaw, events)
        )
        self.failed = False
        """Set before closing, this leaves the archive without its end, so that it reads as cut short."""

    def writable(self) -> bool:
        return True

    def write(self, data: "ReadableBuffer") -> int:
        if self.closed:
            raise ValueError("write to a closed archive")
        view = memoryview(data)
        try:
            self._writer.write(view)
        except BaseException:
            self.failed = True
            raise
        return view.nbytes

    def tell(self) -> int:
        return self._writer.offset

    def flush(self) -> None:
        if not self.failed:
            self._writer.flush()
        self._file.flush()

    def close(self) -> None:
        if self.closed:
            return
        with self._owned:
            try:
                self._writer.abort() if self.failed else self._writer.close()
            finally:
                super().close()
        _warn_of_first(self._events)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.failed |= kind is not None
        self.close()


class _TextFile(io.TextIOWrapper):
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        buffer: object = self.buffer
        if isinstance(buffer, _ArchiveWriter):
            buffer.failed |= kind is not None
        self.close()
