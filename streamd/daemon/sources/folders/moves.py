"""Follows an archived file to another folder of its watch, so that it is not stored again.

It stays in the stream of its home, where a cursor gives its new path, and the other folder passes it over.
Should it change, or its name come into use at home, it gets its old path back and the other folder stores it.
"""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from streamd.daemon.config import Config
from streamd.daemon.journal.stream import FileState, Signature, Stream
from streamd.daemon.sources.folders.batch import Batch
from streamd.daemon.sources.folders.file_reader import starts_as_archived
from streamd.daemon.sources.folders.listing import Folder, Listing, Parts, Tree
from streamd.store import layout


class Move(NamedTuple):
    to: Folder
    found: Signature | None
    """None for a file that only gets its old path back."""


def record_move(batch: Batch, home: Folder, name: bytes, move: Move) -> None:
    if (state := batch.state(name)) is None or (move.found and move.found.inode != state.inode):
        return
    if (path := move.to.path_of(name)) != state.cursor.name:
        state = batch.changes[name] = batch.rename(state, path, home.path_of(name))
    if move.found:
        batch.changes[name] = msgspec.structs.replace(state, settled=move.found)


class Moves:
    """`find` may read files, and runs in a thread."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._listings: dict[Parts, Listing] = {}
        self._places: dict[int, Parts] = {}
        """By version, where moved files are now. Their cursors may not say so yet."""

    def arrivals(self, listings: dict[Parts, Listing]) -> dict[tuple[bytes, int], Parts]:
        """By name and inode, the files that the last scan did not list."""
        before, self._listings = self._listings, listings
        return {
            (name, listing[name].inode): parts
            for parts, listing in listings.items()
            for name in listing.keys() - before.get(parts, {}).keys()
        }

    def find(
        self, config: Config, streams: Iterable[Stream], arrivals: dict[tuple[bytes, int], Parts]
    ) -> dict[Parts, dict[bytes, Move]]:
        """By the files' homes."""
        moves: dict[Parts, dict[bytes, Move]] = defaultdict(dict)
        for stream, name, state, home in self._candidates(streams, {name for name, _ in arrivals}):
            place = self._places.get(state.cursor.version, self._parts_of(state.cursor.name))
            is_home_in_use = name in self._listings.get(home, {})
            to = None if is_home_in_use else arrivals.get((name, state.inode))
            if to is not None and self._is_there(config, stream, name, state, to):
                moves[home][name] = Move(Folder(self._tree, to), self._listings[to][name])
                del arrivals[name, state.inode]
            elif place != home and (is_home_in_use or name in self._listings.get(place, {})):
                moves[home][name] = Move(Folder(self._tree, home), None)
        return moves

    def apply(self, name: bytes, state: FileState, move: Move) -> bool:
        """Returns whether the home's stream has to record it."""
        place = self._places.get(state.cursor.version, self._parts_of(state.cursor.name))
        self._tree.passed_over.get(place, {}).pop(name, None)
        self._places[state.cursor.version] = move.to.parts
        if move.found:
            self._tree.passed_over.setdefault(move.to.parts, {})[name] = move.found
            del self._listings[move.to.parts][name]
        return place != move.to.parts or move.found not in (None, state.settled)

    def _candidates(
        self, streams: Iterable[Stream], names: set[bytes]
    ) -> Iterator[tuple[Stream, bytes, FileState, Parts]]:
        for stream in streams:
            for name, state in list(stream.files.items()):
                if name in names:
                    yield stream, name, state, self._parts_of(state.cursor.renamed_from or state.cursor.name)

    def _parts_of(self, path: bytes) -> Parts:
        return tuple(path.removeprefix(os.fsencode(self._tree.watch.top)).split(b"/")[1:-1])

    def _is_there(self, config: Config, stream: Stream, name: bytes, state: FileState, to: Parts) -> bool:
        """Whether it is the archived file, and the other folder's stream would treat it no differently."""
        folder, before, found = Folder(self._tree, to), state.settled, self._listings[to][name]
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
            archives = layout.archives_in(stream.archive.folder)
            if not archives or archives[0].offset > state.first_offset:  # it has expired
                return False
        if before == found:  # renaming a folder leaves its files' ctime
            return True
        with contextlib.suppress(OSError), folder.open() as opened:
            return starts_as_archived(opened, name, state.cursor)
        return False
