"""Listens on TCP or Unix sockets, and takes raw bytes from them.

Nothing is acknowledged, but a clean close says that all is durable. Every other end is a reset.
"""

import contextlib
import math
import secrets
import socket
import ssl
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime
from typing import Any, ClassVar, Generic, TypeVar

import anyio
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from streamd.codecs.registry import codec_for
from streamd.daemon import admission
from streamd.daemon.config import Listen, Syslog
from streamd.daemon.config.addresses import bound_address
from streamd.daemon.connection import Connection
from streamd.daemon.journal.feed import last_record_end
from streamd.daemon.journal.inlet import Inlet
from streamd.daemon.journal.journal import Append, now_in_microseconds
from streamd.daemon.journal.stream import Stream
from streamd.daemon.monitoring.health import log
from streamd.daemon.sources import Source
from streamd.sdk import HEAD_SIZE, Codec, StreamdError
from streamd.store.lines import is_text

_MAX_BATCH = 4 << 20
_ALL_BATCHES = 64 << 20
_GATHER_SECONDS = 0.001
_BATCH_SECONDS = 0.02
_HANDSHAKE_SECONDS = 10
_LINE_MICROSECONDS = 60 * 10**6  # what goes on for longer is hardly one line
_LAST_WORDS_SECONDS = 0.2  # for a client to read why it is refused, before the reset
# A stopping listener reads each connection until it goes quiet, but not for ever.
_LAST_QUIET_SECONDS = 0.2
_LAST_READ_SECONDS = 2

_BROKEN = (anyio.BrokenResourceError, OSError)
CUT = "connection cut while it was still sending"
_REFUSED = "connection refused"

ConfigT = TypeVar("ConfigT", Listen, Syslog)


class Peer(admission.Occupant):
    def __init__(self, connection: Connection, host: str) -> None:
        self.stream: ByteStream = connection
        self.host = host
        self.has_sent = self.has_finished = False
        self.drop_cause: str | None = None
        self.wait = anyio.CancelScope()
        self._waiting_since = time.monotonic()

    @property
    def quiet_since(self) -> float:
        return self._waiting_since

    @property
    def is_unused(self) -> bool:
        return not self.has_sent

    def drop(self, cause: str) -> None:
        self.drop_cause = cause
        self.wait.cancel()

    @contextlib.contextmanager
    def awaited(self, seconds: float) -> Iterator[None]:
        """Ends without an error after that long, or once the peer is dropped."""
        self._waiting_since = time.monotonic()
        try:
            with anyio.move_on_after(0 if self.drop_cause else seconds) as self.wait:
                yield
        finally:
            self._waiting_since = math.inf


class Listener(Source, Generic[ConfigT]):
    """Accepts connections, and ends them. A subclass stores what they send."""

    protocol: ClassVar[str]

    def __init__(self, inlet: Inlet, config: ConfigT, listener: socket.socket) -> None:
        super().__init__(inlet)
        self.config: ConfigT = config
        self._socket = listener
        self._tls = config.tls_context()
        if self._tls:  # a client that closes with a ticket unread resets, and loses what it has queued
            self._tls.num_tickets = 0
        self._peers: set[Peer] = set()
        self._read_until = math.inf

    @abstractmethod
    async def take(self, peer: Peer) -> None:
        """Store all of the peer's `batches`. A `StreamdError` refuses it."""

    async def run(self) -> None:
        log.info("listening", protocol=self.protocol, address=str(bound_address(self._socket)))
        self._socket.setblocking(False)
        async with anyio.create_task_group() as connections:
            async with anyio.create_task_group() as accepting:
                accepting.start_soon(self._accept, connections)
                await self.stopping.wait()
                await anyio.sleep(_LAST_QUIET_SECONDS)  # for connections that the kernel has already taken
                accepting.cancel_scope.cancel()
            self._read_until = anyio.current_time() + _LAST_READ_SECONDS
            for peer in self._peers:
                peer.wait.deadline = anyio.current_time() + _LAST_QUIET_SECONDS

    async def _accept(self, connections: anyio.abc.TaskGroup) -> None:
        while True:
            await anyio.wait_readable(self._socket)
            try:
                accepted, address = self._socket.accept()
                host = address[0] if isinstance(address, tuple) else "localhost"
                connections.start_soon(self._serve, Connection(accepted), host)
            except (BlockingIOError, ConnectionAbortedError):
                continue
            except OSError as error:
                log.error("cannot accept a connection", cause=str(error))
                await anyio.sleep(1)

    async def _serve(self, connection: Connection, host: str) -> None:
        inlet, peer = self.inlet, Peer(connection, host)
        admission.enter(inlet, peer)
        self._peers.add(peer)
        async with connection:
            try:
                connection.reset_on_close(True)
                if not admission.make_room(inlet, peer):
                    raise StreamdError(admission.crowded(inlet))
                if await self._secure(peer):
                    await self.take(peer)
                    connection.reset_on_close(not peer.has_finished)
            except StreamdError as error:
                inlet.health.lose(_REFUSED, self.config.url, error)
                admission.leave(inlet, peer)
                await _tell(peer, str(error))
                await anyio.sleep(_LAST_WORDS_SECONDS)
            finally:
                self._peers.remove(peer)
                admission.leave(inlet, peer)

    async def _secure(self, peer: Peer) -> bool:
        if self._tls is None:
            return True
        try:
            with peer.awaited(_HANDSHAKE_SECONDS):
                peer.stream = await TLSStream.wrap(
                    peer.stream, server_side=True, ssl_context=self._tls, standard_compatible=False
                )
                return True
            cause = peer.drop_cause or "the handshake took too long"
        except (*_BROKEN, anyio.EndOfStream, ssl.SSLError) as error:
            cause = str(error) or type(error).__name__
        log.warning(_REFUSED, cause=f"TLS: {cause}")
        return False

    async def batches(self, peer: Peer) -> AsyncIterator[tuple[bytes, int]]:
        """What has arrived and when. While a batch is being synced, the kernel gathers the next."""
        cut: str | None = None
        while not (peer.has_finished or cut):
            pieces: list[bytes] = []
            limit = min(_MAX_BATCH, _ALL_BATCHES // max(self.inlet.connections, 1))
            is_stopping = self._read_until < math.inf
            try:
                with peer.awaited(_LAST_QUIET_SECONDS if is_stopping else self.config.idle_timeout):
                    pieces.append(await peer.stream.receive(limit))
                if not pieces:
                    await self._dismiss(peer)
                    return
                peer.has_sent, arrived = True, now_in_microseconds()
                await _gather(peer.stream, pieces, limit)
            except anyio.EndOfStream:
                peer.has_finished = True
            except _BROKEN as error:
                cut = str(error.__cause__ or error)
            if pieces:
                if anyio.current_time() > self._read_until and not peer.has_finished:
                    cut = "the listener is stopping"
                yield b"".join(pieces), arrived
        if cut and peer.has_sent:
            self.inlet.health.lose(CUT, self.config.url, cut)

    async def _dismiss(self, peer: Peer) -> None:
        """It is quiet, and all that it has sent is stored."""
        if self._read_until == math.inf:
            cause = peer.drop_cause or f"nothing arrived for {self.config.idle_timeout:g} s"
            log.warning(_REFUSED, cause=cause)
            await _tell(peer, cause)


class _LineTimes:
    """Gives the rest of a line the time of its start, so that no range of times has half a line."""

    def __init__(self) -> None:
        self._begun_at = -_LINE_MICROSECONDS

    def of(self, data: bytes, arrived: int) -> tuple[list[bytes], list[int]]:
        """The pieces of what has just arrived, and their times."""
        if not is_text(data):
            return [data], [arrived]
        begun_at, cut = self._begun_at, data.find(b"\n") + 1
        if cut:
            self._begun_at = -_LINE_MICROSECONDS if data.endswith(b"\n") else arrived
        if arrived - begun_at >= _LINE_MICROSECONDS:
            return [data], [arrived]
        return (
            ([data[:cut], data[cut:]], [begun_at, arrived]) if 0 < cut < len(data) else ([data], [begun_at])
        )


class RawListener(Listener[Listen]):
    protocol = "raw"

    async def take(self, peer: Peer) -> None:
        await (self._merge(peer) if self.config.merge else self._store(peer))

    async def _store(self, peer: Peer) -> None:
        stream: Stream | None = None
        line_times = _LineTimes()
        try:
            async for data, arrived in self.batches(peer):
                stream = stream or self._new_stream(self.config.name)
                await self.inlet.journal.append_when_possible([Append(stream, *line_times.of(data, arrived))])
        finally:
            if stream is not None:
                self.inlet.journal.on_end(stream)

    async def _merge(self, peer: Peer) -> None:
        journal, held, head = self.inlet.journal, bytearray(), b""
        codec: Codec[Any] | None = None
        arrived = 0
        try:
            async for data, arrived in self.batches(peer):
                held += data
                if codec is None or len(head) < HEAD_SIZE:
                    head += data[:HEAD_SIZE]
                    codec = codec_for(head)
                if b"\n" in data and (end := last_record_end(codec, held, len(held))):
                    stream = journal.stream(self.config.name, over_limit=True)
                    append = Append(stream, [bytes(held[:end])], [arrived])
                    del held[:end]
                    await journal.append_when_possible([append])
                if len(held) > self.inlet.config.limits.body:
                    raise StreamdError(f"a record is longer than {self.inlet.config.limits.body} bytes")
        finally:
            if held:
                await self._keep_unfinished(bytes(held), arrived)

    async def _keep_unfinished(self, data: bytes, arrived: int) -> None:
        """Half a record would spoil the next sender's, so it gets a stream of its own."""
        stream = self._new_stream(f"{self.config.name}/unfinished", over_limit=True)
        await self.inlet.journal.append_when_possible([Append(stream, [data], [arrived])])
        self.inlet.journal.on_end(stream)
        log.warning("connection ended inside a record", stream=stream.name, size=len(data))

    def _new_stream(self, prefix: str, over_limit: bool = False) -> Stream:
        name = f"{prefix}/{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}-{secrets.token_hex(2)}"
        stream = self.inlet.journal.stream(name, over_limit=over_limit)
        log.info("new stream", stream=name)
        return stream


async def _gather(connection: ByteStream, pieces: list[bytes], limit: int) -> None:
    """Adds what follows without a pause."""
    size, until = 0, time.monotonic() + _BATCH_SECONDS
    while (size := size + len(pieces[-1])) < limit and time.monotonic() < until:
        with anyio.move_on_after(_GATHER_SECONDS) as gathering:
            pieces.append(await connection.receive(limit))
        if gathering.cancelled_caught:
            return


async def _tell(peer: Peer, cause: str) -> None:
    with contextlib.suppress(*_BROKEN), anyio.move_on_after(1):
        await peer.stream.send(f"streamd: {cause}\n".encode())
