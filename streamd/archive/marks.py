"""Marks: notes on the content that can be read without a codec."""

from typing import Literal, TypeAlias

import msgspec

GzipKind = Literal["gzip", "bgzf"]
Mate = Literal[0, 1, 2]


class _Mark(msgspec.Struct, frozen=True, array_like=True):
    at: int
    """The stream offset that the mark belongs to."""


class FilePart(_Mark, frozen=True, tag=1):
    """The content from here to the next such mark belongs to a file, from `offset` in it."""

    name: bytes
    offset: int = 0
    gzip: GzipKind | None = None
    """How the file was packed, if the content is its unpacked form."""
    mate: Mate = 0
    """Which of a pair of files this is, or 0."""

    def offset_of(self, stream_offset: int) -> int:
        return self.offset + stream_offset - self.at


class GzipOriginal(_Mark, frozen=True, tag=2):
    """The size and checksum of a gzip file whose content ends here."""

    name: bytes
    size: int
    sha256: bytes
    mate: Mate = 0


Mark: TypeAlias = FilePart | GzipOriginal
