"""An archive's content on its way out as gzip."""

import itertools
import os
from collections.abc import Callable
from pathlib import Path

from streamd import files
from streamd.archive.content import Content
from streamd.archive.marks import FileCursor, FilePart, GzipKind, GzipOriginal, GzipRecipe, Mate
from streamd.archive.walker import Walker
from streamd.gzip.members import GzipWriter, has_gzip_name
from streamd.gzip.recipes import Reproducer


def original_suffix(archive: Path) -> str:
    """It may have been .bgz or .GZ, and a manifest names the file with that."""
    if archive.is_file():
        with files.opened(archive, os.O_RDONLY) as descriptor:
            for step in itertools.islice(Walker(descriptor, growing=True).steps(), 1):
                for mark in step.marks:
                    if isinstance(mark, FilePart) and has_gzip_name(mark.name):
                        return "." + mark.name.rpartition(b".")[2].decode()
    return ".gz"


class GzipOutput:
    """Gives the original .gz where the archive has its recipe. `mate` is None for a pair that is mixed."""

    def __init__(self, sink: Callable[[bytes], object], mate: Mate | None) -> None:
        self.reproduced: bytes | None = None
        """The SHA-256 of the last original that came out right."""
        self.failure: str | None = None
        self.lacks_recipe = False
        self._sink = sink
        self._mate = mate
        self._kind: GzipKind | None = None
        self._packer: GzipWriter | None = None
        self._reproducer: Reproducer | None = None
        self._is_empty = True

    def write(self, content: Content, data: bytes) -> None:
        """`data` is this output's share of `content`."""
        # A watched file's recipe comes after its content, and is for `restore`.
        is_exact = not (content.loss or any(isinstance(mark, FileCursor) for mark in content.marks))
        for mark in content.marks:
            if isinstance(mark, FilePart) and self._mate in (None, mark.mate):
                self._kind = self._kind or mark.gzip
            elif isinstance(mark, GzipRecipe) and mark.mate == self._mate and is_exact:
                self._end_packer()
                self.close()
                self._reproducer, self._is_empty = Reproducer(self._sink, mark.runs), False
            elif isinstance(mark, GzipOriginal) and mark.mate == self._mate and self._reproducer:
                failure, self._reproducer = self._reproducer.finish(mark.sha256), None
                self.failure, self.reproduced = self.failure or failure, None if failure else mark.sha256
            elif isinstance(mark, GzipOriginal) and mark.mate == self._mate:
                self.lacks_recipe = True
        if data:
            (self._reproducer or self._plain_packer()).write(data)

    def finish(self) -> None:
        if self._is_empty:
            self._plain_packer()
        self._end_packer()

    def close(self) -> None:
        if self._reproducer is not None:
            self._reproducer.close()

    def _plain_packer(self) -> GzipWriter:
        self._packer, self._is_empty = self._packer or GzipWriter(self._sink, self._kind or "gzip"), False
        return self._packer

    def _end_packer(self) -> None:
        if self._packer is not None:
            self._packer.close()
        self._packer = None
