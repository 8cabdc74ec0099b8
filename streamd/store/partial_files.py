"""Sorts a stream's content into files under temporary names."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import xxhash

from streamd import files
from streamd.archive.arrivals import first_time
from streamd.archive.content import Content
from streamd.archive.marks import FileCursor, GzipOriginal, GzipRecipe, Packing
from streamd.archive.reader import READ_SIZE
from streamd.gzip.packings import packer_for, unpacker_for
from streamd.gzip.recipes import Reproducer
from streamd.store.cursor import Span
from streamd.store.selection import Selection

_MAX_PACKERS = 64


class PartialFile:
    """A file being put together under a temporary name. It holds no descriptor between writes."""

    def __init__(self, path: Path, start: int, gzip: Packing | None = None) -> None:
        self.path = path
        self.start = self.size = start
        self.cursor: FileCursor | None = None
        self.hash = xxhash.xxh3_128()
        self.loss: str | None = None
        self.is_partial = False
        self.arrived = 0
        """When its first bytes did."""
        self.original: GzipOriginal | None = None
        self.recipe: GzipRecipe | None = None
        self._gzip = gzip
        self._packer: Any = None
        self._rests = 0
        files.create(path, 0o600).close()

    def write(self, data: bytes, loss: str | None) -> None:
        self.loss = self.loss or loss
        self.hash.update(data)
        if self._gzip is None:
            self._append(data)
        else:
            self._packer = self._packer or packer_for(self._append, self._gzip)
            self._packer.write(data)

    def extend(self, later: "PartialFile") -> None:
        self.is_partial |= later.is_partial
        with later.path.open("rb") as file:
            while data := file.read(READ_SIZE):
                self.write(data, later.loss)
        later.path.unlink()

    def rest(self) -> None:
        """End the gzip member. Another write starts a new one."""
        if self._packer is not None:
            self._packer.close()
            self._rests += 1
        self._packer = None

    def pack_as_original(self) -> str | None:
        """Give a whole file its last packing, by its recipe if it has one. Returns why that did not work."""
        assert self.cursor is not None
        recipe = self.recipe if self.original and not self.loss else None
        if not recipe and self.cursor.gzip == self._gzip and self._rests <= 1:
            return None
        unpacker = self._gzip and unpacker_for(self._gzip)
        with self.path.open("rb") as source, contextlib.ExitStack() as stack:
            self.path.unlink()
            file = stack.enter_context(files.create(self.path, 0o600))
            write: Callable[[bytes], object] = file.write
            if recipe:
                reproducer = stack.enter_context(contextlib.closing(Reproducer(write, recipe.runs)))
                write = reproducer.write
            elif self.cursor.gzip:
                write = stack.enter_context(contextlib.closing(packer_for(write, self.cursor.gzip))).write
            while data := source.read(READ_SIZE):
                for piece in unpacker.feed(data) if unpacker else [data]:
                    write(piece)
            return reproducer.finish(self.original.sha256) if recipe and self.original else None

    def _append(self, data: bytes) -> None:
        with self.path.open("ab") as file:
            file.write(data)


class PartialFiles:
    """Sorts one stream's content into files."""

    def __init__(self, folder: Path, selection: Selection, by_topic: bool) -> None:
        self.plain: dict[str | None, PartialFile] = {}
        """By topic for a group, and otherwise under None."""
        self._paths = (folder / str(number) for number in itertools.count())
        self._selection = selection
        self._by_topic = by_topic
        self._versions: dict[int, list[PartialFile]] = {}
        self._packing: dict[PartialFile, None] = {}

    def add(self, span: Span) -> None:
        content, fresh = span
        if self._by_topic:
            topics = defaultdict(list)
            for topic, time, data, _ in self._selection.pieces(content, fresh):
                topics[self._plain(topic, time)].append(data)
            for draft, pieces in topics.items():
                draft.write(b"".join(pieces), content.loss)
        elif any(isinstance(mark, FileCursor) for mark in content.marks):
            self._add_files(content, fresh)
        elif content.size:
            draft = self.plain.get(None) or self._plain(None, first_time(content.marks) or 0)
            draft.write(content.between(fresh, content.end), content.loss)

    def _plain(self, topic: str | None, time: int) -> PartialFile:
        if topic not in self.plain:
            self.plain[topic] = PartialFile(next(self._paths), 0)
            self.plain[topic].arrived = time
        return self.plain[topic]

    def _add_files(self, content: Content, fresh: int) -> None:
        versions, draft = self._selection.versions, None
        for mark in content.marks:
            if isinstance(mark, FileCursor):
                is_wanted = mark.at >= fresh and (versions is None or mark.version in versions)
                draft = self._add_piece(mark, content) if is_wanted else None
            elif isinstance(mark, GzipOriginal) and draft:
                draft.original, draft.recipe = mark, None
            elif isinstance(mark, GzipRecipe) and draft:
                draft.recipe = mark

    def _add_piece(self, cursor: FileCursor, content: Content) -> PartialFile:
        fragments = self._versions.pop(cursor.version, [])
        self._versions[cursor.version] = fragments  # the last to be heard of is the newest
        if fragments and not fragments[-1].size:
            fragments.pop()  # while a file is empty, how it is packed is not known
        if not fragments or fragments[-1].size != cursor.start:
            fragments.append(PartialFile(next(self._paths), cursor.start, cursor.gzip))
        draft = fragments[-1]
        if cursor.end > cursor.at or cursor.status == "repacked":
            draft.recipe = None
        draft.cursor, draft.size = cursor, cursor.size
        draft.write(content.piece(cursor), content.loss if cursor.end > cursor.at else None)
        self._packing.pop(draft, None)
        self._packing[draft] = None
        if len(self._packing) > _MAX_PACKERS:
            oldest = next(iter(self._packing))
            del self._packing[oldest]
            oldest.rest()
        return draft

    def finish(self) -> list[list[tuple[PartialFile, FileCursor]]]:
        """Each version of each file, oldest first. It has several fragments only if a part is missing."""
        for draft in self._packing:
            draft.rest()
        return [
            [(draft, draft.cursor) for draft in drafts if draft.cursor] for drafts in self._versions.values()
        ]
