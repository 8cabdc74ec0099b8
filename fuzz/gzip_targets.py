"""Unpacking agrees with zlib wherever a file is cut into pieces, and a recipe gives the very same file."""

import functools
import gzip
import hashlib
import io
import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec
from targets import Target

import bam_samples
import gzip_samples
from streamd.archive.marks import Deflation
from streamd.gzip import deflaters
from streamd.gzip.bam import BamJoiner
from streamd.gzip.members import GzipWriter, Unpacker
from streamd.gzip.packings import GZIP_KINDS, packer_for, packing_begun, unpacker_for
from streamd.gzip.recipes import PipeRecipe, RecipeFinder, Reproducer
from streamd.sdk import DamagedError, StreamdError

_TEXT = b"@read\nACGTACGTAC\n+\nIIIIIIII#I\n" * 3


class Pieces(msgspec.Struct):
    pieces: list[bytes]


def _seeds() -> Iterator[Pieces]:
    packer = GzipWriter((blocks := io.BytesIO()).write, "bgzf")
    packer.write(_TEXT)
    packer.close()
    yield Pieces([blocks.getvalue()])
    yield Pieces([gzip.compress(_TEXT, 0, mtime=0), gzip.compress(b"", mtime=0), bytes(5)])
    for packing in ("bzip2", "xz", "zstd"):
        other = packer_for((pieces := []).append, packing)
        other.write(_TEXT)
        other.close()
        yield Pieces(pieces * 2)
    for flags in range(0, 32, 2):
        yield Pieces([gzip_samples.member(_TEXT, flags)])


def _by_zlib(data: bytes) -> bytes | None:
    content = b""
    while True:
        member = zlib.decompressobj(31)
        try:
            content += member.decompress(data)
        except zlib.error:
            return None
        if not member.eof:
            return None
        if not (data := member.unused_data.lstrip(b"\0")):
            return content


def _check_deflater(data: bytes) -> None:
    """Repeats take the content past the end of the window."""
    content = data * (len(data) % 5 * 30_000 // max(len(data), 1) + 1)
    for name in ("zlib", "gzip"):
        settings = Deflation(name, "", 1 + len(data) % 9, 0, 1 + sum(data) % 9, False)
        packed = deflaters.deflater_for(settings).deflate(content, last=True)
        assert zlib.decompress(packed, -15) == content


def _check_other_packings(pieces: list[bytes]) -> None:
    if (packing := packing_begun(b"".join(pieces))) in (None, *GZIP_KINDS):
        return

    def unpacked(pieces: list[bytes]) -> bytes | None:
        unpacker = unpacker_for(packing)
        try:
            content = b"".join(text for piece in pieces for text in unpacker.feed(piece))
        except DamagedError:
            return None
        return content if unpacker.complete else None

    assert unpacked(pieces) == unpacked([b"".join(pieces)])


def _check(path: Path, case: Pieces) -> None:
    data, unpacker = b"".join(case.pieces), Unpacker()
    expected = _by_zlib(data)
    _check_deflater(data)
    _check_other_packings(case.pieces)
    path.write_bytes(data)
    with path.open("rb") as file:
        runs = RecipeFinder().find(file.fileno())
    try:
        content = b"".join(text for piece in case.pieces for text in unpacker.feed(piece))
        if not unpacker.lacks_end_block:
            unpacker.finish()
    except DamagedError:
        assert expected is None
        return
    # isa-l takes a few codes that zlib does not, and their content has passed its checksum too.
    assert expected in (None, content)
    if runs and unpacker.complete:
        reproducer = Reproducer((again := io.BytesIO()).write, runs)
        reproducer.write(content)
        assert reproducer.finish(hashlib.sha256(data).digest()) is None and again.getvalue() == data


def unpack(scratch: Path) -> Target:
    return Target(Pieces, _seeds, functools.partial(_check, scratch / "file.gz"))


def _bam_seeds() -> Iterator[Pieces]:
    yield Pieces([bam_samples.header(), bam_samples.record(), bam_samples.record(b"other")])
    yield Pieces([bam_samples.header() + bam_samples.record()] * 2)
    yield Pieces([bam_samples.bgzf(bam_samples.header() + bam_samples.record(), block_size=50)])


def _joined(pieces: list[bytes]) -> bytes | None:
    joiner = BamJoiner()
    try:
        content = b"".join(map(joiner.add, pieces))
    except StreamdError:
        return None
    return content if joiner.is_whole else None


def _check_bam(case: Pieces) -> None:
    """The pieces are taken as BAM's content, and then as a piped file."""
    data = b"".join(case.pieces)
    assert _joined(case.pieces) == _joined([data])
    recipe, unpacker, reproducer = PipeRecipe(), unpacker_for("bam"), Reproducer(len, [])
    parts = []
    try:
        for piece in case.pieces:
            blocks, runs = recipe.take(piece)
            parts.append((runs, b"".join(unpacker.feed(blocks))))
        recipe.finish()
        unpacker.finish()
    except StreamdError:
        return
    for runs, content in parts:
        reproducer.extend(runs)
        reproducer.write(content)
    assert reproducer.finish(hashlib.sha256(data).digest()) is None


def bam(_: Path) -> Target:
    return Target(Pieces, _bam_seeds, _check_bam)
