"""Deletes source files that have been made again from the store and found the same."""

import contextlib
import hashlib
import math
import os
import time
from pathlib import Path

from streamd.archive.limits import Limits
from streamd.archive.marks import FileCursor, GzipRecipe, GzipRun
from streamd.daemon.journal.stream import FileState, Stream
from streamd.daemon.monitoring.health import log
from streamd.daemon.sources.folders.file_reader import (
    FileReader,
    RewrittenError,
    has_writer,
    open_source,
)
from streamd.daemon.sources.folders.listing import Folder, Listing, signature
from streamd.gzip.recipes import NOT_REPRODUCIBLE, Reproducer
from streamd.sdk import StreamdError
from streamd.store.reader import StoreReader
from streamd.store.selection import Selection

_PIECE_SIZE = 1 << 20
_DIFFERS = "it differs from what the archives hold"


class _Copy:
    """What the archives hold of one file."""

    def __init__(self) -> None:
        self.sha256 = hashlib.sha256()
        self.size = 0
        self.is_lossy = False
        self.recipe: list[GzipRun] | None = None


class Deleter:
    """Knows which of a folder's files may go, and when."""

    def __init__(self, store: Path, stream: Stream, folder: Folder) -> None:
        self._store = store
        self._stream = stream
        self._folder = folder
        self._kept: set[int] = set()
        self._found: tuple[int, dict[bytes, FileState]] | None = None
        self._retry_at = 0.0

    def look_again(self) -> None:
        self._found = None

    def due_at(self, listing: Listing) -> float:
        """When the last of the files that may be deleted has been quiet for long enough."""
        watch = self._folder.watch
        if not watch.delete or not (states := self._deletable(listing)):
            return math.inf
        changed = max(state.settled.ctime_ns for state in states.values() if state.settled) / 1e9
        return max(time.monotonic() + changed + watch.delete_after - time.time(), self._retry_at)

    def delete(self, listing: Listing, may_decode: bool) -> set[bytes]:
        """Returns the names deleted. A rare barcode's file can be open through hours of quiet."""
        states, deleted = self._deletable(listing), set[bytes]()
        if may_decode:
            with self._folder.open() as opened:
                if busy := {name for name in states if has_writer(opened, name)}:
                    self._retry_at = time.monotonic() + max(self._folder.watch.delete_after, 1)
                if states := {name: state for name, state in states.items() if name not in busy}:
                    deleted = set(_delete_archived(self._store, self._stream.name, opened, states))
        self._kept |= {states[name].cursor.version for name in states.keys() - deleted}
        return deleted

    def _deletable(self, listing: Listing) -> dict[bytes, FileState]:
        number = self._stream.archive.name.number
        if self._found is None or self._found[0] != number:
            states = {
                name: state
                for name, state in self._stream.files.items()
                if state.archive_number < number
                and state.cursor.status == "whole"
                and state.settled is not None
                and state.settled == listing.get(name)
                and state.cursor.version not in self._kept
                and (state.cursor.gzip is None or state.cursor.examined)
            }
            self._found = number, states
        return self._found[1]


def _delete_archived(store: Path, stream: str, folder: int, states: dict[bytes, FileState]) -> list[bytes]:
    """Returns the names deleted. Each file that is kept is logged, with the reason."""
    try:
        copies = _archived_copies(store, stream, list(states.values()))
    except Exception as error:  # whatever a codec raises, the sources are what is left
        log.error("sources kept", stream=stream, cause=f"the archives cannot be decoded: {error}")
        return []
    deleted = []
    for name, state in states.items():
        path, copy = os.fsdecode(state.cursor.name), copies[state.cursor.version]
        try:
            if copy.is_lossy:
                log.warning("source kept", file=path, cause="its copy is lossy")
            elif copy.size < state.cursor.size:
                log.error("source kept", file=path, cause="some of its archives have expired or are damaged")
            elif state.cursor.gzip and not copy.recipe:
                log.warning("source kept", file=path, cause=NOT_REPRODUCIBLE)
            elif not _is_same(folder, name, copy):
                log.error("source kept", file=path, cause=_DIFFERS)
            elif has_writer(folder, name):  # the comparison may have taken minutes
                log.warning("source kept", file=path, cause="it has been opened for writing")
            elif signature(os.lstat(name, dir_fd=folder)) == state.settled:
                os.unlink(name, dir_fd=folder)
                deleted.append(name)
                log.info("source deleted", file=path)
        except (OSError, RewrittenError, StreamdError) as error:
            log.error("source kept", file=path, cause=str(error) or "it changed")
    if deleted:
        with contextlib.suppress(OSError):  # else a power cut could bring back files that have no cursor
            os.fsync(folder)
    return deleted


def _archived_copies(store: Path, stream: str, states: list[FileState]) -> dict[int, _Copy]:
    copies = {state.cursor.version: _Copy() for state in states}
    start = min(state.first_offset for state in states)
    stop = max(state.cursor.end for state in states) + 1  # a recipe lies just after its file
    copy = None
    with StoreReader(store, Limits(), with_journal=False) as reader:
        # Whatever is lost shows as a difference in the files that it belongs to.
        for content, _ in reader.spans(stream, Selection(start, stop), on_loss=lambda _: None):
            for mark in content.marks:
                if isinstance(mark, FileCursor) and (copy := copies.get(mark.version)):
                    copy.sha256.update(content.piece(mark))
                    copy.size += mark.end - mark.at
                    copy.is_lossy |= bool(content.loss) and mark.end > mark.at
                elif isinstance(mark, GzipRecipe) and copy:
                    copy.recipe = mark.runs
    return copies


def _is_same(folder: int, name: bytes, copy: _Copy) -> bool:
    """The archives' recipe is run on the source's content, which is shown to be theirs too."""
    content = hashlib.sha256()
    with (
        open_source(folder, name) as descriptor,
        contextlib.closing(Reproducer(len, copy.recipe or [])) as reproducer,
    ):
        reader = FileReader(descriptor, name)
        while piece := reader.next_piece(descriptor, _PIECE_SIZE):
            content.update(piece)
            if reader.unpacker:
                reproducer.write(piece)
        if reader.unpacker and reproducer.finish(reader.unpacker.sha256.digest()):
            return False
    return reader.may_end and content.digest() == copy.sha256.digest()
