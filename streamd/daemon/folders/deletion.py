"""Deletes source files whose content has been decoded from the store and found the same."""

import contextlib
import hashlib
import os
from pathlib import Path

from streamd.archive.limits import Limits
from streamd.archive.marks import FileCursor
from streamd.daemon.folders.file_reader import FileReader, RewrittenError, open_source
from streamd.daemon.folders.listing import signature
from streamd.daemon.health import log
from streamd.daemon.stream import FileState
from streamd.store.reader import Selection, Store

_PIECE_SIZE = 1 << 20


def delete_archived(store: Path, stream: str, folder: int, states: dict[bytes, FileState]) -> list[bytes]:
    """Returns the names deleted. Each file that is kept is logged, with the reason."""
    try:
        digests = _archived_digests(store, stream, list(states.values()))
    except Exception as error:  # whatever a codec raises, the sources are what is left
        log.error("sources kept", stream=stream, cause=f"the archives cannot be decoded: {error}")
        return []
    deleted = []
    for name, state in states.items():
        path = os.fsdecode(state.cursor.name)
        try:
            if state.cursor.version not in digests:
                log.warning("source kept", file=path, cause="its copy is lossy")
            elif _source_digest(folder, name) != digests[state.cursor.version]:
                log.error("source kept", file=path, cause="it differs from what the archives hold")
            elif signature(os.lstat(name, dir_fd=folder)) == state.settled:
                os.unlink(name, dir_fd=folder)
                deleted.append(name)
                log.info("source deleted", file=path)
        except (OSError, RewrittenError) as error:
            log.error("source kept", file=path, cause=str(error) or "it changed")
    if deleted:
        with contextlib.suppress(OSError):  # else a power cut could bring back files that have no cursor
            os.fsync(folder)
    return deleted


def _archived_digests(store: Path, stream: str, states: list[FileState]) -> dict[int, bytes]:
    """Lossy versions are left out."""
    hashes = {state.cursor.version: hashlib.sha256() for state in states}
    start = min(state.first_offset for state in states)
    stop = max(state.cursor.end for state in states)
    with Store(store, Limits(), with_journal=False) as reader:
        # Whatever is lost shows as a difference in the files that it belongs to.
        for content, _ in reader.spans(stream, Selection(start, stop), on_loss=lambda _: None):
            for mark in content.marks:
                if isinstance(mark, FileCursor) and mark.version in hashes:
                    hashes[mark.version].update(content.piece(mark))
                    if content.loss and mark.end > mark.at:
                        del hashes[mark.version]
    return {version: content.digest() for version, content in hashes.items()}


def _source_digest(folder: int, name: bytes) -> bytes | None:
    content = hashlib.sha256()
    with open_source(folder, name) as descriptor:
        reader = FileReader(descriptor, name)
        while piece := reader.next_piece(descriptor, _PIECE_SIZE):
            content.update(piece)
    return content.digest() if reader.may_end else None
