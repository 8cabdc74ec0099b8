"""A reference genome, packed and indexed. That of a large one is saved, and mapped from then on."""

import contextlib
import functools
import mmap
import os
import struct
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from streamd.sdk import StreamdError
from streamd_dna import fasta_files
from streamd_dna._dna import ffi, lib
from streamd_dna.kernels import native

MAX_BASES = 4_290_000_000
SAVED_FROM = 32_000_000
"""Fewer bases are indexed in less than half a second."""

_SUFFIX = ".smdi"
_MAGIC = b"\x89SMI\x01"
# The FASTA file's size, mtime and ctime, its count of bases, and its hash.
_HEAD = struct.Struct("<8s3qQ16s8x")
_FIRST_WORD = _HEAD.size + lib.REFERENCE_MARGIN // 4
_WORD_BASES = 16
_KMERS_PER_BUCKET = 8


class _Shape(NamedTuple):
    """An index is the head, the bases between two margins, and the buckets."""

    bases: int

    @property
    def spacing_bits(self) -> int:
        return 2 if self.bases < SAVED_FROM else 3 if self.bases < 1 << 29 else 4

    @property
    def words_end(self) -> int:
        return _HEAD.size + (self.bases + 2 * int(lib.REFERENCE_MARGIN) + 255) // 256 * 64

    @property
    def buckets(self) -> int:
        return (self.bases >> self.spacing_bits) // _KMERS_PER_BUCKET + 1

    @property
    def size(self) -> int:
        return self.words_end + self.buckets * int(lib.REFERENCE_BUCKET_SIZE)


class Reference:
    def __init__(self, index: mmap.mmap, shape: _Shape) -> None:
        self.bases = shape.bases
        # It is taken anew, so that an archive names the bases that it was really coded with.
        words = memoryview(index)[
            _FIRST_WORD : _FIRST_WORD + (shape.bases + _WORD_BASES - 1) // _WORD_BASES * 4
        ]
        self.digest = xxhash.xxh3_128_digest(words, shape.bases)
        self._memory = ffi.from_buffer("uint8_t[]", index)
        self.handle: Any = ffi.new(
            "Reference *",
            {
                "words": ffi.cast("uint32_t *", self._memory + _HEAD.size),
                "size": shape.bases,
                "buckets": self._memory + shape.words_end,
                "bucket_count": shape.buckets,
                "spacing_bits": shape.spacing_bits,
            },
        )


def load_reference(path: Path) -> Reference:
    status = path.stat()
    if not path.is_file():
        raise StreamdError(f"the reference {path} is not a regular file")
    return _load(path.resolve(), (status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@functools.lru_cache(maxsize=8)
def _load(path: Path, stamp: tuple[int, int, int]) -> Reference:
    beside = path.with_name(path.name + _SUFFIX)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser(), "streamd")
    cached = cache / (xxhash.xxh3_128_hexdigest(os.fsencode(path)) + _SUFFIX)
    if saved := _open_saved(beside, stamp) or _open_saved(cached, stamp):
        return saved
    index, reference = _build(path, stamp)
    if reference.bases < SAVED_FROM:
        return reference
    for place in beside, cached:
        with contextlib.suppress(OSError):  # read-only or full: the index in memory serves as well
            _save(index, place, path.stat().st_mode & 0o666)
            return _open_saved(place, stamp) or reference
    return reference


def _open_saved(place: Path, stamp: tuple[int, int, int]) -> Reference | None:
    """None if there is no sound index of this very file."""
    with contextlib.suppress(OSError, ValueError, struct.error), place.open("rb") as file:
        index = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        bases = _HEAD.unpack_from(index)[4]
        if bases <= MAX_BASES and len(index) == _Shape(bases).size:
            reference = Reference(index, _Shape(bases))
            if index[: _HEAD.size] == _HEAD.pack(_MAGIC, *stamp, bases, reference.digest):
                return reference
    return None


def _build(path: Path, stamp: tuple[int, int, int]) -> tuple[mmap.mmap, Reference]:
    words, bases = _pack(path)
    shape = _Shape(bases)
    index = mmap.mmap(-1, shape.size, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # some kernels have no large pages
        index.madvise(mmap.MADV_HUGEPAGE)
    index.seek(_FIRST_WORD)
    while words:
        index.write(words.pop(0))
    reference = Reference(index, shape)
    native.kernels.index_reference(reference.handle)
    _HEAD.pack_into(index, 0, _MAGIC, *stamp, bases, reference.digest)
    return index, reference


def _pack(path: Path) -> tuple[list[bytearray], int]:
    """The file's A, C, G and T, and their count. Names, case and other letters make no difference."""
    words, bases, codes = [], 0, bytearray()

    def pack(size: int) -> None:
        words.append(bytearray(size // 4))
        native.kernels.pack_reference(native.span(codes[:size]), ffi.from_buffer("uint32_t[]", words[-1]))
        del codes[:size]

    for piece in fasta_files.pieces(path):
        if isinstance(piece, bytes):
            codes += (known := piece.replace(bytes([fasta_files.NOT_A_BASE]), b""))
            if (bases := bases + len(known)) > MAX_BASES:
                raise StreamdError(f"the reference {path} has more than {MAX_BASES:,} bases")
            if len(codes) > 1 << 20:
                pack(len(codes) // _WORD_BASES * _WORD_BASES)
    if not bases:
        raise StreamdError(f"the reference {path} has no bases")
    codes += bytes(-len(codes) % _WORD_BASES)
    pack(len(codes))
    return words, bases


def _save(index: mmap.mmap, place: Path, mode: int) -> None:
    place.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".streamd-", dir=place.parent) as folder:
        temporary = Path(folder, place.name)
        with temporary.open("wb") as file:
            file.write(index)
            file.flush()
            os.fsync(file.fileno())
        temporary.chmod(mode)
        temporary.replace(place)
