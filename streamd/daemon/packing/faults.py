"""Keeps a faulty codec from costing data or causing a restart loop."""

import contextlib
import faulthandler
import os
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from streamd.daemon.journal.feed import FALLBACK
from streamd.daemon.monitoring.health import log

_STRIKES = 3
_MEMORY_SECONDS = 3600
_NOTE_SIZE = 8192
_STREAM_DEATHS = 4
_CODEC_DEATHS = 8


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


class _Attempt(msgspec.Struct):
    stream: int
    codec: str


class _Note(msgspec.Struct):
    at_work: list[_Attempt] = []
    strikes: dict[str, list[float]] = {}
    stream_deaths: dict[int, int] = {}
    """How often the daemon has died in a stream's turn since one last got through."""
    codec_deaths: dict[str, int] = {}
    """The same for a codec that was the only one at work."""


class Faults:
    """Notes which codecs are at work, in a file that outlives the process. It needs no sync for that.

    A crash leaves its trace in a second file. `kill -9` and a power cut leave none, and are not a codec's
    fault. But nor does the kernel's killing for memory, so deaths that keep coming are not met idly either.
    """

    def __init__(self, folder: Path, names: Mapping[int, str]) -> None:
        self._lock = threading.RLock()
        self._descriptor = os.open(folder / "attempt", os.O_RDWR | os.O_CREAT, 0o600)
        self._trace = os.open(folder / "crash", os.O_RDWR | os.O_CREAT, 0o600)
        self._size = os.fstat(self._descriptor).st_size
        try:
            self._note = msgspec.json.decode(os.pread(self._descriptor, self._size, 0), type=_Note)
        except msgspec.DecodeError:  # new, or torn by a power cut
            self._note = _Note()
        self._suspects: set[int] = set()
        self._set_aside: set[str] = set()
        self._judge(os.pread(self._trace, _NOTE_SIZE, 0).decode(errors="replace").strip(), names)
        with contextlib.suppress(OSError):
            os.pwrite(self._trace, b" " * _NOTE_SIZE, 0)
        self._write()

    def trace_crashes(self) -> None:
        faulthandler.enable(self._trace, all_threads=False)

    def _judge(self, trace: str, names: Mapping[int, str]) -> None:
        note = self._note
        attempts, note.at_work = note.at_work, []
        if trace:
            log.error("the daemon crashed", trace=trace)
        for attempt in attempts:
            note.stream_deaths[attempt.stream] = note.stream_deaths.get(attempt.stream, 0) + 1
        if len(attempts) != 1:  # each of them now runs alone
            return
        stream, codec = attempts[0].stream, attempts[0].codec
        note.codec_deaths[codec] = note.codec_deaths.get(codec, 0) + 1
        if trace:
            self.strike(stream, names.get(stream, ""), codec, trace.partition("\n")[0])
        elif note.stream_deaths[stream] >= _STREAM_DEATHS or note.codec_deaths[codec] >= _CODEC_DEATHS:
            log.warning("the daemon keeps being killed", stream=names.get(stream, ""), fallback=FALLBACK)
            self._suspects.add(stream)
            if note.codec_deaths[codec] >= _CODEC_DEATHS:
                self._set_aside.add(codec)

    def allows(self, stream: int, codec: str) -> bool:
        return codec not in self._set_aside and stream not in self._suspects

    def is_doubted(self, stream: int) -> bool:
        return stream in self._note.stream_deaths

    def attempt(self, stream: int, codec: str) -> None:
        if codec != FALLBACK:
            with self._lock:
                self.done(stream)
                self._note.at_work.append(_Attempt(stream, codec))
                self._write()

    def done(self, stream: int) -> None:
        with self._lock:
            if (left := [each for each in self._note.at_work if each.stream != stream]) != self._note.at_work:
                self._note.at_work = left
                self._write()

    def strike(self, stream: int, name: str, codec: str, cause: str) -> None:
        """The stream's next turn goes to the fallback, and so do all turns of a codec that keeps failing."""
        log.error("codec fault", stream=name, codec=codec, cause=cause, fallback=FALLBACK)
        with self._lock:
            self._suspects.add(stream)
            now = time.time()
            recent = [at for at in self._note.strikes.get(codec, []) if now - at < _MEMORY_SECONDS]
            self._note.strikes[codec] = [*recent, now][-_STRIKES:]
        if len(recent) + 1 >= _STRIKES:
            self._set_aside.add(codec)
            log.error("codec set aside", codec=codec, until="the next reload or start")

    def passed(self, stream: int, codec: str) -> None:
        """A turn's bytes are archived."""
        with self._lock:
            self._suspects.discard(stream)
            if self._note.stream_deaths.pop(stream, 0) + self._note.codec_deaths.pop(codec, 0):
                self._write()

    def forgive(self) -> None:
        self._set_aside.clear()

    def close(self) -> None:
        faulthandler.disable()
        os.close(self._trace)
        os.close(self._descriptor)

    def _write(self) -> None:
        """Mostly in place, so that a full disk does not stop it. At worst, the wrong stream is doubted."""
        text = msgspec.json.encode(self._note).ljust(max(self._size, _NOTE_SIZE))
        self._size = len(text)
        with contextlib.suppress(OSError):
            os.pwrite(self._descriptor, text, 0)
