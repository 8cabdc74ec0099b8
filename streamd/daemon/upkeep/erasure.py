"""Erases streams for good, for `streamd rm`.

An erased stream is one that has expired up to its end, so backups, a centre and the audit need no other
notion. The journal's record of that is durable before an archive goes, and a crash never looks like a loss.
"""

import contextlib
import itertools
import os
import socket
import time
from collections.abc import Iterable
from pathlib import Path

import anyio
import msgspec
from anyio.streams.buffered import BufferedByteReceiveStream

from streamd import files
from streamd.daemon.config import Bounds
from streamd.daemon.connection import Connection
from streamd.daemon.journal.database import Database
from streamd.daemon.journal.file_states import Signature
from streamd.daemon.journal.journal import Cursor, Journal
from streamd.daemon.journal.open_archive import OpenArchive
from streamd.daemon.journal.recovery import recover
from streamd.daemon.journal.stream import Stream
from streamd.daemon.monitoring.health import Health, log
from streamd.sdk import StreamdError
from streamd.store import layout
from streamd.store.journal_file import ERASED, EXPIRED, WATCH, ErasureNote, JournalReader, Sighting, WatchNote
from streamd.store.offloading import delete_objects
from streamd.store.own_files import claimed
from streamd.store.store_files import StoreFiles

_MAX_REQUEST = 256 << 20
_REQUEST_SECONDS = 30


async def erase(journal: Journal, names: list[str]) -> None:
    streams = [stream for name in names if (stream := journal.find(name))]
    if unknown := set(names) - {stream.name for stream in streams}:
        raise StreamdError(f"the journal has no stream named {min(unknown)!r}; restart the daemon")
    for stream in streams:
        if journal.is_received(stream.name) and stream.archive.is_open:
            raise StreamdError(f"{stream.name} is still arriving from its site; erase it there first")
    firsts_kept = [await _write_off(journal, stream) for stream in streams]
    await journal.commit_now()
    for stream, first_kept in zip(streams, firsts_kept, strict=True):
        async with stream.lock:
            await anyio.to_thread.run_sync(_delete_archives, stream, first_kept)
        log.info("stream erased", stream=stream.name)
    if journalled := [each.name for each in streams if not (each.watched or journal.is_received(each.name))]:
        try:
            await journal.scrub()
        except (OSError, StreamdError) as error:
            raise StreamdError(
                f"the journal may still hold their bytes ({error}); erase {journalled[0]!r} again"
            ) from error
    for stream in streams[:1]:
        await anyio.to_thread.run_sync(_empty_bucket, stream.archive.store, abandon_on_cancel=True)


def _empty_bucket(store: Path) -> None:
    try:
        with StoreFiles(store) as reader:
            delete_objects(reader)
    except (OSError, StreamdError) as error:
        raise StreamdError(
            f"the store is rid of them, but the bucket may not be ({error}); the daemon goes on trying"
        ) from error


async def _write_off(journal: Journal, stream: Stream) -> int:
    """Returns the number of the first archive that is kept."""
    async with stream.lock:
        unsure = [
            *stream.unstored,
            *(state.cursor.name for state in stream.files.values() if not state.settled),
        ]
        seen = await anyio.to_thread.run_sync(_as_they_are, journal.notes(WATCH, WatchNote), unsure)
        archive, is_own = stream.archive, not journal.is_received(stream.name)
        if is_own and archive.is_open:
            await anyio.to_thread.run_sync(archive.close if archive.is_intact() else archive.set_aside)
        if is_own and stream.size > stream.archived:  # a number is skipped, as a centre expects of a gap
            archive = stream.archive = OpenArchive(
                archive.store, stream.name, archive.name.number + 1, stream.size
            )
        number, end, _ = archive.name
        seen |= {state.settled.without_ctime for state in stream.files.values() if state.settled}
        seen |= {*stream.unstored.values(), *(stream.feed.discard() if stream.feed else ())}
        if earlier := journal.cursor(ERASED + stream.name):
            seen |= msgspec.msgpack.decode(earlier, type=ErasureNote).files
        # A share's clock may be ahead of ours.
        changed = [state.settled.ctime_ns for state in stream.files.values() if state.settled]
        note = ErasureNote(end, seen, max([time.time_ns(), *changed]))
        journal.erased_files |= dict.fromkeys(seen, note.time_ns)
        stream.erased_to = end
        journal.note_cursor(Cursor(ERASED + stream.name, msgspec.msgpack.encode(note)))
        journal.note_cursor(Cursor(EXPIRED + stream.name, b"%d" % end))
        journal.archived(stream, {})
        journal.set_unstored(stream, {})
        if is_own:
            journal.on_erased(stream)
    return number


def _as_they_are(watches: dict[str, WatchNote], paths: Iterable[bytes]) -> set[Sighting]:
    """For files that have not settled, of which the journal knows only how they once were."""
    seen = set()
    for watch, path in itertools.product(watches.values(), paths):
        if path.startswith(top := os.fsencode(watch.top) + b"/"):
            with contextlib.suppress(OSError):
                seen.add(Signature.of(os.lstat(watch.path + b"/" + path.removeprefix(top))).without_ctime)
    return seen


def _delete_archives(stream: Stream, first_kept: int) -> None:
    storage = stream.archive.storage
    if names := [name for name in storage.archives(stream.name) if name.number < first_kept]:
        for name in names:
            storage.delete(stream.name, name)
        files.sync_folder(stream.archive.folder)
        with contextlib.suppress(OSError):
            stream.archive.folder.rmdir()


async def answer(journal: Journal, listener: socket.socket) -> None:
    """`streamd rm` sends a line of JSON with the streams' names, and reads null or what has gone wrong."""
    while True:
        await anyio.wait_readable(listener)
        try:
            async with Connection(listener.accept()[0]) as connection:
                with anyio.fail_after(_REQUEST_SECONDS):
                    request = await BufferedByteReceiveStream(connection).receive_until(b"\n", _MAX_REQUEST)
                failure = None
                try:
                    await erase(journal, msgspec.json.decode(request, type=list[str]))
                except (OSError, StreamdError) as error:
                    failure = str(error)
                await connection.send(msgspec.json.encode(failure))
        except Exception:  # storing must go on
            log.exception("erasing failed")
            await anyio.sleep(0.1)


async def erase_without_daemon(store: Path, names: list[str]) -> None:
    with contextlib.ExitStack() as stack:
        stack.enter_context(claimed(store))
        database = stack.enter_context(contextlib.closing(Database(layout.journal_path(store))))
        reader, health = stack.enter_context(contextlib.closing(JournalReader(database.path))), Health()
        journal = Journal(store, database, reader, recover(store, database, reader, health), Bounds(), health)
        failure = None
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(journal.run)
            try:
                await erase(journal, names)
            except (OSError, StreamdError) as error:
                failure = error  # or else it would come in a group
            journal.stop()
    if failure:
        raise failure
