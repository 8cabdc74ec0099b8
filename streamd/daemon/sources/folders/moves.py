"""Follows an archived file to another folder of its watch, so that it is not stored again.

It stays in the stream of its home, where a cursor gives its new path, and the other folder passes it over.
Should it change, or its name come into use at home, it gets its old path back and the other folder stores it.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from streamd import files
from streamd.daemon.config import Config
from streamd.daemon.journal.file_states import FileState, Signature
from streamd.daemon.journal.stream import Stream
from streamd.daemon.sources.folders.batch import Batch
from streamd.daemon.sources.folders.file_reader import reader_after
from streamd.daemon.sources.folders.folder import Folder, Parts, Tree
from streamd.daemon.sources.folders.scanner import Known
from streamd.store.samples import sample_of


class Move(NamedTuple):
    to: Folder
    found: Signature | None
    """None for a file that only gets its old path back."""


def record_move(batch: Batch, home: Folder, name: bytes, move: Move) -> None:
    if (state := batch.state(name)) is None or (move.found and move.found.inode != state.inode):
        return
    if move.to.path_of(name) != state.cursor.name:
        state = batch.changes[name] = batch.rename(state, move.to, name, home.path_of(name))
    if move.found:
        batch.changes[name] = msgspec.structs.replace(state, settled=move.found)


class Moves:
    """`find` may read files, and runs in a thread."""

    def __init__(self, tree: Tree, known: dict[Parts, Known]) -> None:
        self._tree = tree
        self._known = known
        self._places: dict[int, Parts] = {}
        """By version, where moved files are now. Their cursors may not say so yet."""

    def _listed(self, parts: Parts, name: bytes) -> Signature | None:
        found = self._known[parts].files.get(name) if parts in self._known else None
        return None if found and Folder(self._tree, parts).passes_over(name, found) else found

    def find(
        self, config: Config, streams: Iterable[Stream], arrivals: dict[tuple[bytes, int], Parts]
    ) -> dict[Folder, dict[bytes, Move]]:
        """By the files' homes."""
        moves: dict[Folder, dict[bytes, Move]] = defaultdict(dict)
        for stream, name, state, home in self._candidates(streams, {name for name, _ in arrivals}):
            place = self.place_of(state)
            is_home_in_use = self._listed(home.parts, name) is not None
            to = None if is_home_in_use else arrivals.get((name, state.inode))
            if to is not None and self._is_there(config, stream, name, state, to):
                moves[home][name] = Move(Folder(self._tree, to), self._known[to].files[name])
                del arrivals[name, state.inode]
            elif place != home.parts and (is_home_in_use or self._listed(place, name)):
                moves[home][name] = Move(home, None)
        return moves

    def place_of(self, state: FileState) -> Parts:
        return self._places.get(state.cursor.version, self._tree.parts_of(state.cursor.name))

    def apply(self, name: bytes, state: FileState, move: Move) -> bool:
        """Returns whether the home's stream has to record it."""
        place = self.place_of(state)
        self._tree.passed_over.get(place, {}).pop(name, None)
        self._places[state.cursor.version] = move.to.parts
        if move.found:
            self._tree.passed_over.setdefault(move.to.parts, {})[name] = move.found
        return place != move.to.parts or move.found not in (None, state.settled)

    def _candidates(
        self, streams: Iterable[Stream], names: set[bytes]
    ) -> Iterator[tuple[Stream, bytes, FileState, Folder]]:
        for stream in streams:
            for name in stream.files.keys() & names:
                if state := stream.files.get(name):
                    parts = self._tree.parts_of(state.cursor.renamed_from or state.cursor.name)
                    yield stream, name, state, Folder(self._tree, parts, sample_of(stream.name))

    def _is_there(self, config: Config, stream: Stream, name: bytes, state: FileState, to: Parts) -> bool:
        """Whether it is the archived file, and the other folder's stream would treat it no differently."""
        folder, before, found = Folder(self._tree, to), state.settled, self._known[to].files[name]
        if (
            before is None
            or (before.size, before.mtime_ns) != (found.size, found.mtime_ns)
            or state.cursor.status != "whole"
            or folder.lacks_recipe(state.cursor)
            or folder.watch.delete
            or config.route_for(stream.name) != config.route_for(folder.stream_name)
            or (config.forward and any(map(config.forward.takes, (stream.name, folder.stream_name))))
        ):
            return False
        if folder.path_of(name) != state.cursor.name:
            archives = stream.archive.storage.archives(stream.name)
            if not archives or archives[0].offset > state.first_offset:  # it has expired
                return False
        if before == found:  # renaming a folder leaves its files' ctime
            return True
        with (
            contextlib.suppress(OSError),
            folder.open() as opened,
            files.regular_file(opened, name) as descriptor,
        ):
            return reader_after(descriptor, name, folder, state.cursor) is not None
        return False
