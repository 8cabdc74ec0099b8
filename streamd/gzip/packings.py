"""One way to recognise, unpack and write gzip, BAM, bzip2, xz and zstd.

Only gzip and BAM, which is a kind of gzip, can be made again exactly.
"""

import bz2
import contextlib
import itertools
import lzma
import re
from collections.abc import Callable, Iterator
from typing import Any

import zstandard

from streamd.archive.marks import Packing
from streamd.gzip import bam
from streamd.gzip.members import PIECE_SIZE, GzipWriter, Unpacker, is_text, kind_of, may_be_bgzf
from streamd.sdk import DamagedError

GZIP_KINDS = ("gzip", "bgzf", "bam")

_SUFFIXES: dict[bytes, Packing] = {
    b"gz": "gzip",
    b"bgz": "bgzf",
    b"bz2": "bzip2",
    b"xz": "xz",
    b"zst": "zstd",
}
_STARTS: dict[Packing, bytes] = {
    "gzip": rb"\x1f\x8b\x08",
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",  # a block, or the end
    "xz": rb"\xfd7zXZ\0",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # pzstd starts with a frame that is to be skipped
}
_HEAD_SIZE = 256 << 10
_PEEK_SIZE = 256
_LONGEST_HEAD = 4 * _HEAD_SIZE  # bzip2 gives nothing before a block of up to 900 kB is whole
_MOST_MEMORY = 2 << 30  # enough for `zstd --long=31` and for xz's largest dictionary
_ZSTD_STEP = 1 << 10  # this can unpack to 32 MiB


def packing_named(name: bytes) -> Packing | None:
    """What a file's name says that it is."""
    stem, _, suffix = name.rpartition(b"/")[2].rpartition(b".")
    return _SUFFIXES.get(suffix.lower()) if stem else None


def packing_begun(head: bytes) -> Packing | None:
    """What a file's first bytes say that it is."""
    found = next((packing for packing, start in _STARTS.items() if re.match(start, head)), None)
    return kind_of(head) if found == "gzip" else found


def is_bam(name: bytes, head: bytes) -> bool:
    """The name decides only if the file starts damaged, or too little of it is there."""
    start = b""
    if not may_be_bgzf(head):
        return False
    with contextlib.suppress(DamagedError):
        # In short steps, so that damage further on in the first block does not hide its start.
        steps = (head[at : at + _PEEK_SIZE] for at in range(0, len(head), _PEEK_SIZE))
        for piece in itertools.chain.from_iterable(map(Unpacker().feed, steps)):
            if len(start := start + piece) >= len(bam.MAGIC):
                return start.startswith(bam.MAGIC)
    return name.lower().endswith(b".bam")


def text_packing(name: bytes, read_at: Callable[[int, int], bytes]) -> Packing | None:
    """How a file is packed, or None unless it has text or BAM inside. `read_at` takes a size and an offset.

    A file whose name says that it is packed also counts if it starts damaged, or is still empty, so that
    unpacking comes to the fault and reports it.
    """
    named, head = packing_named(name), read_at(_HEAD_SIZE, 0)
    if is_bam(name, head):
        return "bam"
    if (packing := packing_begun(head)) is None:
        return named if head in (b"", b"\x1f", b"\x1f\x8b") else None
    try:
        head = read_at(_LONGEST_HEAD, 0) if packing == "bzip2" else head
        return packing if is_text(unpacker_for(packing).feed(head)) else None
    except DamagedError:
        return packing if named else None


def unpacker_for(packing: Packing) -> Unpacker:
    if packing == "bam":
        return _BamUnpacker()
    return Unpacker() if packing in GZIP_KINDS else _StreamUnpacker(packing)


def packer_for(sink: Callable[[bytes], object], packing: Packing) -> "GzipWriter | _StreamPacker":
    """It has `write` and `close`. What several packers write, joined, is one valid file."""
    match packing:
        case "gzip" | "bgzf" | "bam":
            return GzipWriter(sink, packing)
        case "bzip2":
            return _StreamPacker(sink, bz2.BZ2Compressor())
        case "xz":
            return _StreamPacker(sink, lzma.LZMACompressor(preset=1))
    return _StreamPacker(sink, zstandard.ZstdCompressor(write_checksum=True).compressobj())


class _BamUnpacker(Unpacker):
    """A BAM file is whole only if it ends with a whole record, and then with BGZF's end block."""

    def __init__(self) -> None:
        super().__init__()
        self._format = "BAM"
        self._splitter = bam.BamSplitter()

    def feed(self, data: bytes) -> Iterator[bytes]:
        for piece in super().feed(data):
            self._splitter.split(piece)
            if self._splitter.headers > 1:
                raise DamagedError("the BAM data has a second header; join BAM files with `samtools cat`")
            yield piece

    @property
    def complete(self) -> bool:
        return super().complete and self._splitter.is_whole


class _StreamPacker:
    def __init__(self, sink: Callable[[bytes], object], compressor: Any) -> None:
        self._sink = sink
        self._compressor = compressor

    def write(self, data: bytes) -> None:
        self._sink(self._compressor.compress(data))

    def close(self) -> None:
        self._sink(self._compressor.flush())


class _ZstdFrame:
    """Behaves as the decompressors of bz2 and lzma do, which can be told how much to give."""

    def __init__(self) -> None:
        self._frame = zstandard.ZstdDecompressor(max_window_size=_MOST_MEMORY).decompressobj()
        self._held = bytearray()
        self.eof, self.needs_input, self.unused_data = False, True, b""

    def decompress(self, data: bytes, size: int) -> bytes:
        self._held += data
        content = bytearray()
        while self._held and len(content) < size and not self._frame.eof:
            content += self._frame.decompress(self._held[:_ZSTD_STEP])
            del self._held[:_ZSTD_STEP]
        self.eof, self.needs_input = self._frame.eof, not self._held
        self.unused_data = self._frame.unused_data + self._held if self.eof else b""
        return bytes(content)


_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "bzip2": bz2.BZ2Decompressor,
    "xz": lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ, _MOST_MEMORY),
    "zstd": _ZstdFrame,
}


class _StreamUnpacker(Unpacker):
    """A file may be several streams joined, as the parallel tools write it."""

    def __init__(self, packing: Packing) -> None:
        super().__init__()
        self._format = packing

    def _unpack(self, data: bytes, end: int) -> Iterator[bytes]:
        while self._member is not None or (data := data.lstrip(b"\0")):  # xz allows padding
            self._member, self._has_member = self._member or _DECOMPRESSORS[self._format](), True
            try:
                piece, data = self._member.decompress(data, PIECE_SIZE), b""
            except (OSError, lzma.LZMAError, zstandard.ZstdError) as error:
                raise DamagedError(f"the {self._format} data is damaged: {error}") from error
            if self._member.eof:
                data, self._member = self._member.unused_data, None
            if piece:
                yield piece
            elif self._member is not None and self._member.needs_input:
                return
