"""A file on its way into an archive."""

import functools
import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import xxhash

from streamd.archive.marks import FilePart, GzipOriginal, GzipRecipe, Mate, Packing
from streamd.archive.reader import READ_SIZE
from streamd.cli.failures import warn
from streamd.cli.streams import SUFFIX, Input
from streamd.gzip import packings
from streamd.gzip.members import may_be_bgzf
from streamd.gzip.recipes import NOT_REPRODUCIBLE, PipeRecipe, RecipeFinder
from streamd.sdk import DamagedError

_UNPACKING_COMMANDS = {"gzip": "zcat", "bgzf": "zcat", "bzip2": "bzcat", "xz": "xzcat", "zstd": "zstdcat"}
_PIPE_SAMPLE_SIZE = 256 << 10
_PIPE_STEP = 1 << 20


def _in_even_steps(reads: Iterator[bytes]) -> Iterator[bytes]:
    """So that the archive does not depend on how a pipe's bytes happened to arrive."""
    held = bytearray()
    for data in reads:
        held += data
        while len(held) >= _PIPE_STEP:
            yield bytes(held[:_PIPE_STEP])
            del held[:_PIPE_STEP]
    yield bytes(held)


class Source:
    """The content to store for an input: its bytes, or what is inside if it is a packed file."""

    def __init__(self, source: Input, mate: Mate = 0) -> None:
        self.input = source
        name = os.fsencode(source.path.name) if source.path else b""
        self.has_packed_name = packings.packing_named(name) is not None
        self.packing = self._packing(name) if source.is_file else None
        self.has_packed_name &= self.packing != "bam"  # it is never written unpacked, so it keeps its name
        self.part = FilePart(0, name, 0, self.packing, mate)
        self.recipe: GzipRecipe | None = None
        self.hash = xxhash.xxh3_128()
        """Of the content given out."""
        self.on_recipe: Callable[[GzipRecipe], object] = lambda _: None
        """Gets the parts of a piped BAM's recipe, each before its content is given out."""
        self._head: bytes | None = None
        self._threads, self._is_live = 1, False
        self._unpacker = packings.unpacker_for(self.packing or "gzip")

    def _packing(self, name: bytes) -> Packing | None:
        read_at = functools.partial(os.pread, self.input.descriptor)
        packing = packings.text_packing(name, read_at)
        if packing is None or self.has_packed_name or packing == "bam":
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

    def find_recipe(self, threads: int, *, is_live: bool = False) -> None:
        """The content of a pipe that `is_live` is given out as it arrives."""
        self._threads, self._is_live = threads, is_live
        if not self.input.is_file:
            self._look_for_piped_bam()
        elif self.packing in packings.GZIP_KINDS and (
            runs := RecipeFinder(threads).find(self.input.descriptor)
        ):
            self.recipe = GzipRecipe(0, self.part.name, runs, self.part.mate)

    def _look_for_piped_bam(self) -> None:
        """A pipe must come back the same, so it is unpacked only if it can be made again."""
        if self.part.mate:
            return
        self._head = head = data = self.input.read(READ_SIZE)
        while data and len(head) < _PIPE_SAMPLE_SIZE and may_be_bgzf(head):
            if self._is_live and packings.is_bam(b"", head):
                break
            self._head = head = head + (data := self.input.read(READ_SIZE))
        if not packings.is_bam(b"", head):
            return
        blocks, runs = PipeRecipe().take(head[:_PIPE_SAMPLE_SIZE])
        if 2 * sum(len(run.header) * len(run.sizes) for run in runs if not run.deflation) > len(blocks):
            warn(
                f"{self.input.label} is BAM that is stored as given, since {NOT_REPRODUCIBLE}; "
                "give the file's name to have it shrink"
            )
        else:
            self.packing, self._unpacker = "bam", packings.unpacker_for("bam")
            self.part = FilePart(0, self.part.name, 0, self.packing)

    def archive_path(self, path: Path) -> Path:
        return path.with_name((path.stem if self.packing and self.has_packed_name else path.name) + SUFFIX)

    def pieces(self) -> Iterator[bytes]:
        for piece in self._content():
            self.hash.update(piece)
            yield piece
        if self.packing:
            self._unpacker.finish()
            if self._unpacker.lacks_end_block:
                warn(f"{self.input.path} has no BGZF end block: it is from bcl2fastq, or was cut")

    def _content(self) -> Iterator[bytes]:
        head = self.input.read(READ_SIZE) if self._head is None else self._head
        reads = itertools.chain([head], iter(lambda: self.input.read(READ_SIZE), b"")) if head else iter(())
        if self.input.is_file:
            for data in reads:
                yield from self._unpacker.feed(data) if self.packing else [data]
        elif self.packing:
            yield from self._piped_bam(reads)
        elif packings.is_bam(b"", head):
            yield from self._checked_bam(reads)
        else:
            self._hint_if_packed(head)
            yield from reads

    def _piped_bam(self, reads: Iterator[bytes]) -> Iterator[bytes]:
        recipe, offset = PipeRecipe(self._threads), 0
        for data in reads if self._is_live else _in_even_steps(reads):
            blocks, runs = recipe.take(data)
            if runs:
                self.on_recipe(GzipRecipe(offset, self.part.name, runs))
            for piece in self._unpacker.feed(blocks):
                offset += len(piece)
                yield piece
        recipe.finish()

    def _checked_bam(self, reads: Iterator[bytes]) -> Iterator[bytes]:
        """BAM that is stored as given must be whole too."""
        unpacker = packings.unpacker_for("bam")
        for data in reads:
            sum(map(len, unpacker.feed(data)))
            yield data
        unpacker.finish()

    def _hint_if_packed(self, head: bytes) -> None:
        if packing := packings.text_packing(b"", lambda *_: head):
            warn(
                f"{self.input.label} is {packing} data, which is stored as given and will hardly shrink; "
                f"give the file's name, or pipe it through {_UNPACKING_COMMANDS[packing]}"
            )

    def original(self, at: int) -> GzipOriginal:
        return self._unpacker.original(at, self.part.name, self.part.mate)
