"""The deflaters that .gz files are made with. What one gives for its settings must never change."""

import contextlib
import functools
import os
import platform
import shutil
import subprocess
import threading
import zlib
from collections import deque
from collections.abc import Iterator
from typing import Any

import isal
from isal import isal_zlib

from streamd.archive.marks import DeflaterName, Deflation
from streamd.sdk import StreamdError

_RAW = -15
_WINDOW = 32 << 10
_BLOCK = 128 << 10
_GZIP_HEADER_SIZE = 10
_GZIP_TRAILER_SIZE = 8
_LEVELS_BY_USE = (6, 9, 1, 4, 5, 2, 3, 7, 8, 0, 10, 11, 12)


class Deflater:
    """Takes one member's content in blocks of the size that its settings name."""

    def __init__(self, settings: Deflation) -> None:
        self.settings = settings

    def deflate(self, block: bytes, last: bool) -> bytes:
        raise NotImplementedError

    def close(self) -> None:
        pass


class _Zlib(Deflater):
    def __init__(self, settings: Deflation) -> None:
        super().__init__(settings)
        self._stream = self._new_stream()

    def _new_stream(self, **more: Any) -> Any:
        return zlib.compressobj(self.settings.level, zlib.DEFLATED, _RAW, self.settings.memory, **more)

    def deflate(self, block: bytes, last: bool) -> bytes:
        pieces = [self._stream.compress(block)]
        if last and self.settings.flushed:
            pieces.append(self._stream.flush(zlib.Z_SYNC_FLUSH))
        return b"".join([*pieces, self._stream.flush() if last else b""])


class _Isal(_Zlib):
    def _new_stream(self, **more: Any) -> Any:
        return isal_zlib.compressobj(min(self.settings.level, 3), wbits=_RAW)


class _Pigz(_Zlib):
    """pigz ends each block on a whole byte. With threads, it also starts each with a new stream."""

    def deflate(self, block: bytes, last: bool) -> bytes:
        if last:
            return super().deflate(block, last)
        packed: bytes = self._stream.compress(block) + self._stream.flush(zlib.Z_BLOCK) + self._padding()
        if self.settings.deflater == "pigz":
            self._stream = self._new_stream(zdict=block[-_WINDOW:])
        return packed

    def _padding(self) -> bytes:
        """An empty stored block after an odd count of bits, and otherwise empty fixed blocks of ten bits."""
        # Python cannot ask zlib for that count, but a final empty block puts two ones after those bits.
        ended = int.from_bytes(self._stream.copy().flush(), "little")
        count = ended.bit_length() - 2
        stored: bytes = self._stream.flush(zlib.Z_SYNC_FLUSH)
        if count % 2:
            return stored
        bits = ended & (1 << count) - 1
        while count % 8:
            bits |= 0b010 << count
            count += 10
        return bits.to_bytes(count // 8, "little")


class _Libdeflate(Deflater):
    def deflate(self, block: bytes, last: bool) -> bytes:
        import deflate

        return bytes(deflate.deflate_compress(block, self.settings.level))


class _GnuGzip(Deflater):
    """Its blocks end in other places than zlib's, and it is no library, so the program itself is run."""

    def __init__(self, settings: Deflation) -> None:
        super().__init__(settings)
        self._process = subprocess.Popen(
            [shutil.which("gzip") or "gzip", "-n", f"-{min(max(settings.level, 1), 9)}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={},  # $GZIP would add options
            process_group=0,  # a terminal's Ctrl-C is for the daemon, which then finishes its work
        )
        assert self._process.stdin is not None and self._process.stdout is not None
        self._input, self._output = self._process.stdin, self._process.stdout
        self._pieces: deque[bytes] = deque()
        self._held = b""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        self._output.read(_GZIP_HEADER_SIZE)
        while piece := self._output.read(_WINDOW):
            self._pieces.append(piece)

    def deflate(self, block: bytes, last: bool) -> bytes:
        try:
            self._input.write(block)
        except BrokenPipeError:
            last = True
        if last:
            self.close()
            if self._process.returncode:
                raise StreamdError(f"gzip ended with {self._process.returncode}")
        packed = b"".join([self._held, *(self._pieces.popleft() for _ in range(len(self._pieces)))])
        self._held = packed[-_GZIP_TRAILER_SIZE:]
        return packed[:-_GZIP_TRAILER_SIZE]

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._input.close()
        self._reader.join()
        self._output.close()
        self._process.wait()


_KINDS: dict[DeflaterName, type[Deflater]] = {
    "zlib": _Zlib,
    "pigz": _Pigz,
    "pigz -p1": _Pigz,
    "gzip": _GnuGzip,
    "libdeflate": _Libdeflate,
    "isa-l": _Isal,
}


def is_portable(settings: Deflation) -> bool:
    return settings.deflater != "isa-l" and "zlib-ng" not in settings.version


def deflater_for(settings: Deflation) -> Deflater:
    """Without GNU gzip, zlib stands in, so that there is at least a valid file."""
    return (_KINDS[settings.deflater] if version(settings.deflater) else _Zlib)(settings)


@functools.cache
def version(deflater: DeflaterName) -> str:
    """What does that deflater's work on this machine, or nothing if it is missing."""
    match deflater:
        case "gzip":
            try:
                answer = subprocess.run(["gzip", "--version"], capture_output=True, check=False).stdout
            except OSError:
                return ""
            return os.fsdecode(answer).partition("\n")[0]
        case "libdeflate":
            import deflate

            return f"libdeflate of the package deflate {deflate.__version__}"
        case "isa-l":
            return f"isa-l {isal.ISAL_VERSION} on {platform.machine()}"
    return f"zlib {zlib.ZLIB_RUNTIME_VERSION}"


def candidates(flushed: bool) -> Iterator[Deflation]:
    """The settings worth trying, likeliest first. `flushed` says that a member ends in a sync marker."""
    for level in _LEVELS_BY_USE:
        choices: list[tuple[DeflaterName, int, int]] = [("libdeflate", 0, 8)]
        if 1 <= level <= 9:
            choices = [("zlib", _BLOCK, 8), *choices, ("pigz", _BLOCK, 8), ("gzip", _BLOCK, 8)]
            choices += [("zlib", _BLOCK, 9), ("pigz -p1", _BLOCK, 8)]
        if level <= 3:
            choices += [("isa-l", 1 << 20, 8), ("isa-l", 0, 8)]
        if level == 0:
            choices.append(("zlib", 0, 8))
        for deflater, block, memory in choices:
            if version(deflater):
                yield Deflation(deflater, version(deflater), level, block, memory, flushed)
