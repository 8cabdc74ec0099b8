"""The deflaters that .gz files are made with. What one gives for its settings must never change.

Classic zlib, pigz and GNU gzip are reproduced by csrc/deflate, whatever the machine has in their place.
"""

import functools
import platform
import re
import zlib
from collections.abc import Iterator
from typing import Any

import isal
from isal import isal_zlib

from streamd.archive.marks import DeflaterName, Deflation
from streamd.gzip._deflate import ffi, lib
from streamd.sdk import Native

_RAW = -15
_WINDOW = 32 << 10
_BLOCK = 128 << 10
_LEVELS_BY_USE = (6, 9, 1, 4, 5, 2, 3, 7, 8, 0, 10, 11, 12)
_BUILT_IN = "built in"
_ZLIB_FORK = re.compile(r"zlib .*[a-z]")  # such as "zlib 1.3.1.zlib-ng"
# Each version of libdeflate gives the same bytes everywhere, and pyproject.toml allows only this one.
_PINNED_LIBDEFLATE = "libdeflate of the package deflate 0.9.0"

_native = Native("deflate", ffi, lib.deflate_kernels)


class Deflater:
    """Takes one member's content in blocks of the size that its settings name."""

    def __init__(self, settings: Deflation) -> None:
        self.settings = settings

    def deflate(self, block: bytes, last: bool) -> bytes:
        raise NotImplementedError


class _BuiltIn(Deflater):
    """pigz ends each block on a whole byte. With threads, it also starts each with a new stream."""

    def __init__(self, settings: Deflation) -> None:
        super().__init__(settings)
        self._stream = self._new_stream(b"")

    def _new_stream(self, dictionary: bytes) -> Any:
        settings = max(self.settings.level, 1), self.settings.memory, self.settings.deflater == "gzip"
        return _native.create("Deflater", _native.kernels.new_deflater, settings, _native.span(dictionary))

    def _put(self, content: bytes, ending: int) -> bytes:
        return _native.bytes_from(_native.kernels.deflate, self._stream, _native.span(content), ending)

    def deflate(self, block: bytes, last: bool) -> bytes:
        name = self.settings.deflater
        if last and self.settings.flushed and name != "gzip":
            return self._put(block, lib.SYNC_FLUSH) + self._put(b"", lib.STREAM_END)
        if last:
            return self._put(block, lib.STREAM_END)
        packed = self._put(block, lib.PADDING if name.startswith("pigz") else lib.MORE_CONTENT)
        if name == "pigz":
            self._stream = self._new_stream(block[-_WINDOW:])
        return packed


class _HostZlib(Deflater):
    """For files from a fork of zlib, and for level 0, whose blocks depend on the size of Python's buffers."""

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


class _Isal(_HostZlib):
    def _new_stream(self, **more: Any) -> Any:
        return isal_zlib.compressobj(min(self.settings.level, 3), wbits=_RAW)


class _HostPigz(_HostZlib):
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


_LIBRARIES: dict[DeflaterName, type[Deflater]] = {
    "zlib": _HostZlib,
    "pigz": _HostPigz,
    "pigz -p1": _HostPigz,
    "libdeflate": _Libdeflate,
    "isa-l": _Isal,
}


def _is_built_in(settings: Deflation) -> bool:
    if settings.deflater in ("zlib", "pigz", "pigz -p1"):
        return settings.level > 0 and not _ZLIB_FORK.match(settings.version)
    return settings.deflater == "gzip"


def is_portable(settings: Deflation) -> bool:
    """isa-l and the forks of zlib give other bytes on another CPU, or in another version."""
    return _is_built_in(settings) or settings.version == _PINNED_LIBDEFLATE


def deflater_for(settings: Deflation) -> Deflater:
    return _BuiltIn(settings) if _is_built_in(settings) else _LIBRARIES[settings.deflater](settings)


def version_here(settings: Deflation) -> str:
    """What this machine has in place of `settings.version`."""
    return settings.version if _is_built_in(settings) else _library_version(settings.deflater)


@functools.cache
def _library_version(deflater: DeflaterName) -> str:
    match deflater:
        case "libdeflate":
            import deflate

            return f"libdeflate of the package deflate {deflate.__version__}"
        case "isa-l":
            return f"isa-l {isal.ISAL_VERSION} on {platform.machine()}"
    return f"zlib {zlib.ZLIB_RUNTIME_VERSION}"


def candidates(flushed: bool) -> list[Deflation]:
    """The settings worth trying: the portable ones first, and else the likeliest.

    `flushed` says that a member ends in a sync marker.
    """
    found = (
        Deflation(deflater, version, level, block, memory, flushed)
        for level in _LEVELS_BY_USE
        for deflater, version, block, memory in _ways_at(level)
    )
    return sorted(found, key=is_portable, reverse=True)


def _ways_at(level: int) -> Iterator[tuple[DeflaterName, str, int, int]]:
    """Each deflater with its version, block and memory."""
    host_zlib = _library_version("zlib")
    if 1 <= level <= 9:
        for version in [_BUILT_IN, host_zlib] if _ZLIB_FORK.match(host_zlib) else [_BUILT_IN]:
            yield "zlib", version, _BLOCK, 8
            yield "pigz", version, _BLOCK, 8
            yield "zlib", version, _BLOCK, 9
            yield "pigz -p1", version, _BLOCK, 8
        yield "gzip", _BUILT_IN, _BLOCK, 8
    yield "libdeflate", _library_version("libdeflate"), 0, 8
    if level <= 3:
        yield from [("isa-l", _library_version("isa-l"), block, 8) for block in (1 << 20, 0)]
    if level == 0:
        yield "zlib", host_zlib, 0, 8
