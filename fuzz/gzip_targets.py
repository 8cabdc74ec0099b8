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

import gzip_samples
from streamd.gzip.members import GzipWriter, Unpacker
from streamd.gzip.recipes import RecipeFinder, Reproducer
from streamd.sdk import DamagedError

_TEXT = b"@read\nACGTACGTAC\n+\nIIIIIIII#I\n" * 3


class Pieces(msgspec.Struct):
    pieces: list[bytes]


def _seeds() -> Iterator[Pieces]:
    packer = GzipWriter((blocks := io.BytesIO()).write, "bgzf")
    packer.write(_TEXT)
    packer.close()
    yield Pieces([blocks.getvalue()])
    yield Pieces([gzip.compress(_TEXT, 0, mtime=0), gzip.compress(b"", mtime=0), bytes(5)])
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


def _check(path: Path, case: Pieces) -> None:
    data, unpacker = b"".join(case.pieces), Unpacker()
    expected = _by_zlib(data)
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
