"""An archive's content on its way out: as it is, or packed."""

import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from streamd.archive.archive_file import LocalFile
from streamd.archive.content import Content
from streamd.archive.marks import FileCursor, FilePart, GzipOriginal, GzipRecipe, Mark, Mate, Packing
from streamd.archive.walker import Walker
from streamd.cli.streams import SUFFIX, Input
from streamd.gzip.members import has_gzip_name
from streamd.gzip.packings import GZIP_KINDS, packer_for, packing_begun, packing_named
from streamd.gzip.recipes import Reproducer, is_portable


def gzip_path(archive: Input, plain: Path) -> Path:
    """The original may have ended in .bgz or .GZ, or in neither, and a manifest has it by that name."""
    steps = (
        itertools.islice(Walker(LocalFile(archive.descriptor), growing=True).steps(), 1)
        if archive.is_file
        else ()
    )
    for mark in (mark for step in steps for mark in step.marks):
        if isinstance(mark, FilePart) and mark.gzip in GZIP_KINDS:
            if mark.name == os.fsencode(plain.name) or mark.gzip == "bam":
                return plain
            if has_gzip_name(mark.name):
                return plain.with_name(f"{plain.name}.{mark.name.rpartition(b'.')[2].decode()}")
    return plain.with_name(f"{plain.name}.gz")


class ContentOutput:
    """Packs the content as the output's name says, or as the original was if it has that one's name.

    `mate` is None for a pair that is mixed. `gzip` asks for that under any name. With `exact`, a .gz is made
    by its recipe, where the archive has one. BAM is packed under any name, unless it is to be `unpacked`.
    """

    def __init__(
        self,
        sink: Callable[[bytes], object],
        mate: Mate | None,
        path: Path | None = None,
        archive: Path | None = None,
        *,
        gzip: bool = False,
        exact: bool = True,
        unpacked: bool = False,
        threads: int = 1,
    ) -> None:
        self.size = 0
        self.reproduced: bytes | None = None
        """The SHA-256 of the last original that came out right."""
        self.is_portable = True
        self.failure: str | None = None
        self.lacks_recipe = self.has_unused_recipe = self.has_stale_index = False
        self._sink = sink
        self._mate = mate
        self._name = os.fsencode(path.name) if path else b""
        self._has_archives_name = bool(path and archive and path.name + SUFFIX == archive.name)
        self._gzip = gzip
        self._exact = exact
        self._unpacked = unpacked
        self._threads = threads
        self._is_decided = self._is_lossy = False
        self._packing: Packing | None = None
        self._packer: Any = None
        self._reproducer: Reproducer | None = None

    def write(self, content: Content, data: bytes) -> None:
        """`data` is this output's share of `content`."""
        self._is_lossy |= bool(content.loss)
        if not self._is_decided:
            file = next(filter(None, map(self._own_file, content.marks)), None)
            if not (file or data):
                return
            self._decide(file, data)
        if self._packing is None:
            self.has_unused_recipe |= any(isinstance(mark, GzipRecipe) for mark in content.marks)
            self._put(data)
            return
        # A watched file's recipe comes after its content, and is for `restore`.
        has_recipes = not (content.loss or any(isinstance(mark, FileCursor) for mark in content.marks))
        for mark in content.marks:
            if isinstance(mark, GzipRecipe) and mark.mate == self._mate and has_recipes and self._exact:
                self._end_packer()
                if self._reproducer:
                    self._reproducer.extend(mark.runs)
                else:
                    self._reproducer = Reproducer(self._put, mark.runs, self._threads)
                self.is_portable &= is_portable(mark.runs)
            elif isinstance(mark, GzipOriginal) and mark.mate == self._mate and self._reproducer:
                failure, self._reproducer = self._reproducer.finish(mark.sha256), None
                self.failure, self.reproduced = self.failure or failure, None if failure else mark.sha256
            elif isinstance(mark, GzipOriginal) and mark.mate == self._mate:
                self.lacks_recipe |= not self._is_lossy
                self.has_stale_index = self._packing == "bam"
        if data and self._reproducer:
            self._reproducer.write(data)
        elif data:
            self._packer = self._packer or packer_for(self._put, self._packing)
            self._packer.write(data)

    def finish(self) -> None:
        if not self._is_decided:
            self._decide(None, b"")
        if self._packing and not self.size:
            self._packer = self._packer or packer_for(self._put, self._packing)
        self._end_packer()

    def _own_file(self, mark: Mark) -> FilePart | FileCursor | None:
        if isinstance(mark, FileCursor) or (isinstance(mark, FilePart) and self._mate in (None, mark.mate)):
            return mark
        return None

    def _decide(self, file: FilePart | FileCursor | None, head: bytes) -> None:
        original, named = file.gzip if file else None, packing_named(self._name)
        packing: Packing | None
        if original == "bam" and named in (None, *GZIP_KINDS):
            packing = None if self._unpacked else original
        elif self._gzip:
            packing = original if original in GZIP_KINDS else "bgzf" if named == "bgzf" else "gzip"
        elif file and self._name and file.name.rpartition(b"/")[2] == self._name:
            packing = original
        elif original is None and (self._has_archives_name or packing_begun(head)):
            packing = None  # it was stored as given, as a .tar.gz is
        else:
            packing = "bgzf" if (original, named) == ("bgzf", "gzip") else named
        self._is_decided, self._packing = True, packing
        self._exact &= packing in GZIP_KINDS and original in (None, packing)

    def _put(self, data: bytes) -> None:
        self.size += len(data)
        self._sink(data)

    def _end_packer(self) -> None:
        if self._packer is not None:
            self._packer.close()
        self._packer = None
