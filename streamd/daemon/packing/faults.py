"""Keeps a faulty codec from costing data or causing a restart loop."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from streamd.daemon.monitoring.health import log

FALLBACK = "zstd"

_STRIKES = 3
_MEMORY_SECONDS = 3600
_NOTE_SIZE = 8192


class CodecError(Exception):
    pass


@contextlib.contextmanager
def blaming_codec() -> Iterator[None]:
    try:
        yield
    except CodecError:
        raise
    except (Exception, SystemExit) as error:
        raise CodecError(f"{type(error).__name__}: {error}") from error


class _Note(msgspec.Struct):
    stream: str | None = None
    codec: str | None = None
    strikes: dict[str, list[float]] = {}
    doubted: str | None = None
    """The daemon died in this stream's turn, and its codec has not got through one since."""


class Faults:
    """Notes which codec is at work, in a file that outlives the process. It needs no sync for that."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            self._note = msgspec.json.decode(os.pread(self._descriptor, _NOTE_SIZE, 0), type=_Note)
        except msgspec.DecodeError:  # new, or torn by a power cut
            self._note = _Note()
        self._suspects: set[str] = set()
        self._set_aside: set[str] = set()
        if self._note.stream and self._note.codec:
            # A kill or a power cut looks like a crash, but does not come back with the same bytes.
            if self._note.doubted:
                self.strike(self._note.stream, self._note.codec, "the daemon died again with a codec at work")
            self._note.doubted = self._note.stream
        self.done()

    def allows(self, stream: str, codec: str) -> bool:
        return codec not in self._set_aside and stream not in self._suspects

    def attempt(self, stream: str, codec: str) -> None:
        self._note.stream, self._note.codec = stream, codec
        self._write()

    def done(self) -> None:
        self._note.stream = self._note.codec = None
        with contextlib.suppress(OSError):  # at worst, a codec is blamed for a later kill
            self._write()

    def strike(self, stream: str, codec: str, cause: str) -> None:
        """The stream's next turn goes to the fallback, and so do all turns of a codec that keeps failing."""
        log.error("codec fault", stream=stream, codec=codec, cause=cause, fallback=FALLBACK)
        self._suspects.add(stream)
        now = time.time()
        recent = [at for at in self._note.strikes.get(codec, []) if now - at < _MEMORY_SECONDS]
        self._note.strikes[codec] = [*recent, now][-_STRIKES:]
        if len(recent) + 1 >= _STRIKES:
            self._set_aside.add(codec)
            log.error("codec set aside", codec=codec, until="the next reload or start")

    def passed(self, stream: str) -> None:
        """A turn's bytes are archived."""
        if stream == self._note.doubted and stream not in self._suspects:
            self._note.doubted = None
            self.done()
        self._suspects.discard(stream)

    def forgive(self) -> None:
        self._set_aside.clear()

    def close(self) -> None:
        os.close(self._descriptor)

    def _write(self) -> None:
        # Always the same size, so that a full disk does not stop it.
        os.pwrite(self._descriptor, msgspec.json.encode(self._note).ljust(_NOTE_SIZE), 0)
