"""A file on its way into an archive."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path

import xxhash

from streamd.archive.marks import FilePart, GzipOriginal, GzipRecipe, Mate, Packing
from streamd.archive.reader import READ_SIZE
from streamd.cli.failures import warn
from streamd.cli.streams import SUFFIX, Input
from streamd.gzip import packings
from streamd.gzip.recipes import RecipeFinder
from streamd.sdk import DamagedError

_UNPACKING_COMMANDS = {"gzip": "zcat", "bgzf": "zcat", "bzip2": "bzcat", "xz": "xzcat", "zstd": "zstdcat"}


class Source:
    """The content to store for an input: its bytes, or the text inside if it is a packed file."""

    def __init__(self, source: Input, mate: Mate = 0) -> None:
        self.input = source
        name = os.fsencode(source.path.name) if source.path else b""
        self.has_packed_name = packings.packing_named(name) is not None
        self.packing = self._packing(name) if source.is_file else None
        self.part = FilePart(0, name, 0, self.packing, mate)
        self.recipe: GzipRecipe | None = None
        self.hash = xxhash.xxh3_128()
        """Of the content given out."""
        self._unpacker = packings.unpacker_for(self.packing or "gzip")

    def _packing(self, name: bytes) -> Packing | None:
        read_at = functools.partial(os.pread, self.input.descriptor)
        packing = packings.text_packing(name, read_at)
        if packing is None or self.has_packed_name:
            return packing
        # A format of its own may only start with packed data.
        unpacker = packings.unpacker_for(packing)
        try:
            while data := read_at(READ_SIZE, unpacker.size):
                sum(map(len, unpacker.feed(data)))
            unpacker.finish()
        except DamagedError as error:
            warn(f"{self.input.label} is stored as given, since {error}")
            return None
        return packing

    def find_recipe(self) -> None:
        if self.packing in packings.GZIP_KINDS and (runs := RecipeFinder().find(self.input.descriptor)):
            self.recipe = GzipRecipe(0, self.part.name, runs, self.part.mate)

    def archive_path(self, path: Path) -> Path:
        return path.with_name((path.stem if self.packing and self.has_packed_name else path.name) + SUFFIX)

    def pieces(self) -> Iterator[bytes]:
        data = self.input.read(READ_SIZE)
        if not self.input.is_file:
            self._hint_if_packed(data)
        while data:
            for piece in self._unpacker.feed(data) if self.packing else [data]:
                self.hash.update(piece)
                yield piece
            data = self.input.read(READ_SIZE)
        if self.packing:
            self._unpacker.finish()
            if self._unpacker.lacks_end_block:
                warn(f"{self.input.path} has no BGZF end block: it is from bcl2fastq, or was cut")

    def _hint_if_packed(self, head: bytes) -> None:
        if packing := packings.text_packing(b"", lambda *_: head):
            warn(
                f"{self.input.label} is {packing} data, which is stored as given and will hardly shrink; "
                f"give the file's name, or pipe it through {_UNPACKING_COMMANDS[packing]}"
            )

    def original(self, at: int) -> GzipOriginal:
        return self._unpacker.original(at, self.part.name, self.part.mate)
