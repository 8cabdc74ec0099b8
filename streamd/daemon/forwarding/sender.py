"""The gateway's side: sends what is synced in its archives, and notes how far the receiver has come."""

import contextlib
import functools
import os
import time
from collections import deque
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
import msgspec
from anyio.to_thread import run_sync as _in_thread

from streamd.archive.archive_file import LocalFile
from streamd.codecs.attachments import Need, copy_path
from streamd.daemon.config import Config, Forward
from streamd.daemon.forwarding import wire
from streamd.daemon.forwarding.outgoing import Outgoing
from streamd.daemon.forwarding.wire import Elsewhere, Failed, Lacking, Piece, Place, Receipt, Refusal, Upload
from streamd.daemon.journal.journal import Cursor, Journal
from streamd.daemon.journal.stream import Stream
from streamd.daemon.monitoring.health import Health, log
from streamd.daemon.retry import Retry
from streamd.protocol import Forwarding
from streamd.sdk import StreamdError
from streamd.store import layout
from streamd.store.folder_storage import FolderStorage
from streamd.store.journal_file import EXPIRED, FORWARD

if TYPE_CHECKING:
    from streamd.daemon.forwarding.link import Link

UNREACHABLE = "cannot forward"
STUCK = "stream cannot be forwarded"

_MAX_RETRY_SECONDS = 60
_STUCK_SECONDS = 600
_LAST_ROUND_SECONDS = 10


class _ReceiverChangedError(Exception):
    pass


class Forwarder:
    def __init__(self, config: Config, journal: Journal, health: Health, store_id: str) -> None:
        self._store = config.store
        self._config = config.forward
        self._journal = journal
        self._health = health
        self._store_id = store_id
        self._receiver = (journal.cursor(FORWARD) or b"").decode()
        self._outgoing: dict[str, Outgoing] = {}
        self._sent = 0
        self._caught_up_at: float | None = None
        self._session = anyio.CancelScope()
        self._stopping = anyio.Event()
        journal.on_archived = self._note

    def is_waiting(self, stream: str, number: int) -> bool:
        """Whether a closed archive is still to be forwarded. Any thread may ask."""
        return self._takes(stream) and number >= self._delivered(stream)

    def summary(self) -> Forwarding | None:
        waiting = sum(outgoing.place != outgoing.end for outgoing in self._outgoing.values())
        return Forwarding(self._sent, waiting, self._caught_up_at) if self._config else None

    def reconfigure(self, config: Config) -> None:
        self._config = config.forward
        self._session.cancel()

    def stop(self) -> None:
        """`run` returns after a last, short try."""
        self._stopping.set()
        self._session.deadline = anyio.current_time() + _LAST_ROUND_SECONDS

    async def run(self) -> None:
        while not self._stopping.is_set():
            with anyio.CancelScope() as self._session:
                self._health.clear_all(UNREACHABLE)
                await self._load()
                await (self._forward(self._config) if self._config else self._stopping.wait())

    def _takes(self, stream: str) -> bool:
        """Nothing goes back to where it came from, or two daemons would pass it to and fro for ever."""
        if (config := self._config) is None or not config.takes(stream):
            return False
        origin = self._journal.senders.get(stream.partition("/")[0])
        return origin is None or not self._receiver.startswith(wire.tag_of(origin))

    def _owner(self, stream: str) -> str:
        return f"{FORWARD}/{self._receiver}/{stream}"

    def _delivered(self, stream: str) -> int:
        return int(self._journal.cursor(self._owner(stream)) or 0)

    def _expired_to(self, stream: str) -> int:
        ends = [expired.end for expired in FolderStorage(self._store).expired(stream)]
        return max([*ends, int(self._journal.cursor(EXPIRED + stream) or 0)])

    def _save(self, outgoing: Outgoing) -> None:
        self._journal.note_cursor(Cursor(self._owner(outgoing.name), b"%d" % outgoing.place.number))

    async def _load(self) -> None:
        self._outgoing = {}
        self._health.clear_all(STUCK)
        for name in filter(self._takes, self._journal.names()) if self._config else ():
            if (stream := self._journal.find(name)) is not None:
                self._note(stream)
            await anyio.lowlevel.checkpoint()

    def _note(self, stream: Stream) -> None:
        name, archive = stream.name, stream.archive
        if (outgoing := self._outgoing.get(name)) is not None:
            outgoing.synced = archive.synced
        elif self._takes(name):
            place, expired_to = Place(self._delivered(name), 0), functools.partial(self._expired_to, name)
            outgoing = Outgoing(name, archive.storage, place, archive.synced, expired_to)
            if outgoing.place > outgoing.end:  # archives and journal are not of the same age
                outgoing.place = Place(0, 0)
                self._save(outgoing)
            if outgoing.place != outgoing.end:
                self._outgoing[name] = outgoing

    async def _forward(self, config: Forward) -> None:
        retry = Retry(self._stopping, min(config.interval, _MAX_RETRY_SECONDS))
        link: Link | None = None
        async with contextlib.AsyncExitStack() as stack:
            while True:
                is_last, started = self._stopping.is_set(), time.monotonic()
                try:
                    link = link or await stack.enter_async_context(await _in_thread(_open_link, config))
                    await self._round(link)
                except _ReceiverChangedError:
                    await self._load()
                    continue
                except (StreamdError, OSError) as error:
                    self._health.warn(UNREACHABLE, config.url, error)
                    await retry.wait()
                else:
                    retry.reset()
                    with anyio.move_on_after(started + config.interval - time.monotonic()):
                        await self._stopping.wait()
                if is_last:
                    return

    async def _round(self, link: "Link") -> None:
        if not link.is_working:
            await self._ship(link, [])
        while queue := self._due():
            sort_at = time.monotonic() + link.config.interval
            await self._ship_next(link, queue)
            while queue and time.monotonic() < sort_at:
                await self._ship_next(link, queue)
            if not queue:
                break
        if not any(outgoing.retry_at for outgoing in self._outgoing.values()):
            self._caught_up_at = time.time()

    def _due(self) -> deque[Outgoing]:
        """Those that lag least go first, so that a long backlog holds up no fresh data."""
        now = time.monotonic()
        due = (out for out in self._outgoing.values() if out.place != out.end and out.retry_at <= now)
        return deque(sorted(due, key=lambda outgoing: outgoing.lag))

    async def _ship_next(self, link: "Link", queue: deque[Outgoing]) -> None:
        pieces, failures = await _in_thread(_gather, queue, link.size)
        receipt = await self._ship(link, list(pieces.values()))
        for outgoing, error in failures.items():
            self._set_aside(outgoing, error, link.config.interval)
        for index, (outgoing, piece) in reversed(list(enumerate(pieces.items()))):
            if await self._settle(link, outgoing, piece, receipt.refusals.get(index)):
                queue.appendleft(outgoing)

    async def _settle(self, link: "Link", outgoing: Outgoing, piece: Piece, refusal: Refusal | None) -> bool:
        """Returns whether the stream has more to send now."""
        if isinstance(refusal, Failed):
            self._set_aside(
                outgoing, refusal.cause, link.config.interval if refusal.may_pass else _STUCK_SECONDS
            )
            return False
        try:
            if isinstance(refusal, Lacking):
                await self._upload(link, outgoing.name, refusal.need)
            elif isinstance(refusal, Elsewhere):
                await _in_thread(outgoing.go_to, refusal)
            else:
                outgoing.place = piece.end
        except wire.LinkError:
            raise
        except (OSError, StreamdError) as error:
            self._set_aside(outgoing, error, _STUCK_SECONDS)
            return False
        outgoing.is_confirmed = True
        if outgoing.place.number != piece.after.number:
            self._save(outgoing)
        if piece.data or outgoing.place == outgoing.end:
            outgoing.retry_at = 0
            self._health.clear(STUCK, outgoing.name)
        if outgoing.place == outgoing.end and not outgoing.place.byte:
            del self._outgoing[outgoing.name]
        return outgoing.place != outgoing.end

    def _set_aside(self, outgoing: Outgoing, cause: object, seconds: float) -> None:
        self._health.warn(STUCK, outgoing.name, cause)
        outgoing.retry_at, outgoing.is_confirmed = time.monotonic() + seconds, False

    async def _upload(self, link: "Link", stream: str, need: Need) -> None:
        path, start = copy_path(layout.attachments_path(self._store, stream), need), 0
        while True:
            upload = await _in_thread(_read_upload, path, need, start, link.size)
            if (reached := (await self._ship(link, [], upload)).uploaded) is None:
                return
            start = reached

    async def _ship(self, link: "Link", pieces: list[Piece], upload: Upload | None = None) -> Receipt:
        body = msgspec.msgpack.encode(
            wire.Shipment(self._store_id, float(link.config.interval), pieces, upload)
        )
        receipt = await link.post(body)
        self._sent += len(body)
        self._health.clear(UNREACHABLE, link.config.url)
        if receipt.receiver != self._receiver:
            log.info("forwarding to a new receiver", url=link.config.url)
            self._receiver = receipt.receiver
            self._journal.note_cursor(Cursor(FORWARD, receipt.receiver.encode()))
            raise _ReceiverChangedError
        return receipt


def _open_link(config: Forward) -> "Link":
    from streamd.daemon.forwarding.link import Link

    return Link(config)


def _gather(queue: deque[Outgoing], room: int) -> tuple[dict[Outgoing, Piece], dict[Outgoing, Exception]]:
    pieces: dict[Outgoing, Piece] = {}
    failures: dict[Outgoing, Exception] = {}
    while queue and room > 0 and len(pieces) < wire.MAX_PIECES:
        outgoing = queue.popleft()
        try:
            piece = pieces[outgoing] = outgoing.next_piece(room)
            room -= len(piece.data) + len(piece.stream)
        except (OSError, StreamdError) as error:
            failures[outgoing] = error
    return pieces, failures


def _read_upload(path: Path, need: Need, start: int, room: int) -> Upload:
    with path.open("rb") as file:
        size, data = os.fstat(file.fileno()).st_size, os.pread(file.fileno(), room, start)
        return Upload(
            need, start, data, LocalFile(file.fileno()).digest(size) if start + len(data) >= size else None
        )
