"""Decodes watched files to their checksums, and compares them with files on disk."""

import contextlib
import enum
import hashlib
import os
from collections.abc import Iterable, Iterator
from typing import Any

import xxhash

from streamd.archive.content import Content
from streamd.archive.marks import FileCursor, GzipRecipe, GzipRun
from streamd.gzip.packings import packer_for, unpacker_for
from streamd.gzip.recipes import Reproducer
from streamd.sdk import DamagedError

_READ_SIZE = 1 << 20


class Likeness(enum.Enum):
    IDENTICAL = enum.auto()
    SAME_CONTENT = enum.auto()
    DIFFERENT = enum.auto()


class DecodedFile:
    """What the archives give of one version of a file, up to `cursor`.

    With `repacks`, a .gz is hashed as `restore` packs it when it has no recipe.
    """

    def __init__(self, cursor: FileCursor, algorithm: str, repacks: bool = False) -> None:
        self.cursor = cursor
        self.is_lossy = False
        self.recipe: list[GzipRun] | None = None
        self.hash: Any = hashlib.new(algorithm, usedforsecurity=False)
        self._size = 0
        self._check = xxhash.xxh3_128()
        self._repacks = repacks and cursor.gzip is not None
        self._writer: Any = None

    @property
    def is_whole(self) -> bool:
        is_sound = self.is_lossy or self._check.digest() == self.cursor.digest
        return self.cursor.status == "whole" and self._size == self.cursor.size and is_sound

    def add(self, cursor: FileCursor, content: Content) -> None:
        data, size = content.piece(cursor), cursor.end - cursor.at
        if size or cursor.status == "repacked":
            self.recipe = None
        self.is_lossy |= bool(content.loss and size)
        self._size += size
        self._check.update(data)
        if not self._repacks:
            self.hash.update(data)
            return
        self._writer = self._writer or packer_for(self.hash.update, self.cursor.gzip or "gzip")
        self._writer.write(data)
        if self._size == self.cursor.size:  # any later cursor has no content
            self._writer.close()
            self._writer, self._repacks = None, False

    def likeness(self, descriptor: int) -> Likeness:
        """To what `restore` would write. A .gz is packed again from its own content, which must be ours."""
        content, blocks = hashlib.new(self.hash.name, usedforsecurity=False), _blocks(descriptor)
        if self.cursor.gzip is None:
            for block in blocks:
                content.update(block)
            return Likeness.IDENTICAL if content.digest() == self.hash.digest() else Likeness.DIFFERENT
        unpacker, restored = unpacker_for(self.cursor.gzip), hashlib.sha256()
        with contextlib.ExitStack() as stack:
            packer: Any = packer_for(restored.update, self.cursor.gzip)
            if self.recipe:
                packer = stack.enter_context(contextlib.closing(Reproducer(restored.update, self.recipe)))
            try:
                for piece in (piece for block in blocks for piece in unpacker.feed(block)):
                    content.update(piece)
                    packer.write(piece)
                unpacker.finish()
                packer.finish(b"") if isinstance(packer, Reproducer) else packer.close()
            except DamagedError:
                return Likeness.DIFFERENT
        if content.digest() != self.hash.digest():
            return Likeness.DIFFERENT
        return Likeness.IDENTICAL if restored.digest() == unpacker.sha256.digest() else Likeness.SAME_CONTENT


def _blocks(descriptor: int) -> Iterator[bytes]:
    return iter(lambda: os.read(descriptor, _READ_SIZE), b"")


def fill(files: Iterable[DecodedFile], contents: Iterable[Content]) -> None:
    by_version = {file.cursor.version: file for file in files}
    for content in contents:
        file = None
        for mark in content.marks:
            if isinstance(mark, FileCursor):
                file = by_version.get(mark.version)
                if file and mark.at <= file.cursor.at:
                    file.add(mark, content)
            elif isinstance(mark, GzipRecipe) and file:
                file.recipe = mark.runs
