"""Deletes source files that have been made again from the store and found the same."""

import contextlib
import math
import os
import time
from pathlib import Path

from streamd import files
from streamd.daemon.journal.file_states import FileState
from streamd.daemon.journal.stream import Stream
from streamd.daemon.monitoring.health import log
from streamd.daemon.sources.folders.folder import Folder, Listing, file_at
from streamd.gzip.recipes import NOT_PORTABLE, NOT_REPRODUCIBLE, is_portable
from streamd.open_writers import is_open_for_writing
from streamd.sdk import StreamdError
from streamd.store.decoded_files import DecodedFile, Likeness, fill
from streamd.store.reader import StoreReader
from streamd.store.selection import Selection

_MAX_PAUSE_SECONDS = 60


class Deleter:
    """Knows which of a folder's files may go, and when."""

    def __init__(self, store: Path, stream: Stream, folder: Folder, listing: Listing) -> None:
        self._store = store
        self._stream = stream
        self._folder = folder
        self._listing = listing
        self._kept: set[int] = set()
        self._not_before = 0.0

    def due_at(self) -> float:
        """When the first of the files that may be deleted has been quiet for long enough."""
        return max(min(self._candidates().values(), default=math.inf), self._not_before)

    def delete(self, may_decode: bool) -> set[bytes]:
        """Returns the names deleted. A rare barcode's file can be open through hours of quiet."""
        now, deleted = time.monotonic(), set[bytes]()
        states = {name: self._stream.files[name] for name, at in self._candidates().items() if at <= now}
        pause = min(self._folder.watch.delete_after, _MAX_PAUSE_SECONDS)  # each time decodes whole segments
        with self._folder.open() as opened:
            if may_decode and opened is not None:
                if busy := {name for name in states if has_writer(opened, name)}:
                    pause = max(pause, 1)
                if states := {name: state for name, state in states.items() if name not in busy}:
                    deleted = set(self._delete_archived(opened, states))
        self._kept |= {states[name].cursor.version for name in states.keys() - deleted}
        self._not_before = now + pause
        return deleted

    def _candidates(self) -> dict[bytes, float]:
        """Each with the time from which it may go."""
        if not self._folder.watch.delete:
            return {}
        number = self._stream.archive.name.number
        offset = time.monotonic() - time.time() + self._folder.watch.delete_after
        return {
            name: state.settled.ctime_ns / 1e9 + offset
            for name, state in self._stream.files.items()
            if state.archive_number < number
            and state.cursor.status == "whole"
            and state.settled is not None
            and state.settled == self._listing.get(name)
            and state.cursor.version not in self._kept
            and (state.cursor.gzip is None or state.cursor.examined)
        }

    def _archived_copies(self, states: list[FileState]) -> dict[int, DecodedFile]:
        """By version. Whatever is lost shows in the files that it belongs to."""
        copies = {state.cursor.version: DecodedFile(state.cursor, "sha256") for state in states}
        stop = max(state.cursor.end for state in states) + 1  # a recipe lies just after its file
        selection = Selection(min(state.first_offset for state in states), stop, versions=frozenset(copies))
        with StoreReader(self._store, with_journal=False) as store:
            spans = store.spans(self._stream.name, selection, on_loss=lambda _: None)
            fill(copies.values(), (span.content for span in spans))
        return copies

    def _delete_archived(self, opened: int, states: dict[bytes, FileState]) -> list[bytes]:
        """Returns the names deleted. Each file that is kept is logged, with the reason."""
        try:
            copies = self._archived_copies(list(states.values()))
        except Exception as error:  # whatever a codec raises, the sources are what is left
            log.error(
                "sources kept", stream=self._stream.name, cause=f"the archives cannot be decoded: {error}"
            )
            return []
        deleted = []
        for name, state in states.items():
            path = os.fsdecode(state.cursor.name)
            try:
                if (cause := _why_kept(opened, name, copies[state.cursor.version])) is not None:
                    log.warning("source kept", file=path, cause=cause)
                elif file_at(opened, name) == state.settled:
                    os.unlink(name, dir_fd=opened)
                    deleted.append(name)
                    log.info("source deleted", file=path)
            except (OSError, StreamdError) as error:
                log.error("source kept", file=path, cause=str(error))
        if deleted:
            with contextlib.suppress(OSError):  # else a power cut could bring back files that have no cursor
                os.fsync(opened)
        return deleted


def has_writer(folder: int, name: bytes) -> bool:
    with contextlib.suppress(OSError), files.regular_file(folder, name) as descriptor:
        return is_open_for_writing(descriptor)
    return False


def _why_kept(folder: int, name: bytes, copy: DecodedFile) -> str | None:
    if copy.is_lossy:
        return "its copy is lossy"
    if not copy.is_whole:
        return "some of its archives have expired or are damaged"
    if copy.cursor.gzip and not copy.recipe:
        return NOT_REPRODUCIBLE
    if copy.recipe and not is_portable(copy.recipe):
        return NOT_PORTABLE
    with files.regular_file(folder, name) as descriptor:
        if copy.likeness(descriptor) is not Likeness.IDENTICAL:
            return "it differs from what the archives hold"
    # The comparison may have taken minutes.
    return "it has been opened for writing" if has_writer(folder, name) else None
