"""A file on its way into an archive."""

import os
from collections.abc import Iterator
from pathlib import Path

from streamd.archive.marks import FilePart, GzipOriginal, GzipRecipe, Mate
from streamd.archive.reader import READ_SIZE
from streamd.cli.failures import warn
from streamd.cli.streams import SUFFIX, Input
from streamd.gzip import members
from streamd.gzip.recipes import RecipeFinder


class Source:
    """The content to store for an input: its bytes, or the text inside if it is a .gz file."""

    def __init__(self, source: Input, mate: Mate = 0) -> None:
        self.input = source
        self.gzip = None
        if source.path and source.is_file and members.has_gzip_name(bytes(source.path)):
            self.gzip = members.packed_text(os.pread(source.descriptor, READ_SIZE, 0))
        self.part = FilePart(0, os.fsencode(source.path.name) if source.path else b"", 0, self.gzip, mate)
        self.recipe: GzipRecipe | None = None
        self._unpacker = members.Unpacker()

    def find_recipe(self) -> None:
        if self.gzip and (runs := RecipeFinder().find(self.input.descriptor)):
            self.recipe = GzipRecipe(0, self.part.name, runs, self.part.mate)

    def archive_path(self, path: Path) -> Path:
        return path.with_name((path.stem if self.gzip else path.name) + SUFFIX)

    def pieces(self) -> Iterator[bytes]:
        while data := self.input.read(READ_SIZE):
            yield from self._unpacker.feed(data) if self.gzip else [data]
        if self.gzip:
            self._unpacker.finish()
            if self._unpacker.lacks_end_block:
                warn(f"{self.input.path} has no BGZF end block: it is from bcl2fastq, or was cut")

    def original(self, at: int) -> GzipOriginal:
        return self._unpacker.original(at, self.part.name, self.part.mate)
