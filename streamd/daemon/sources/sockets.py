"""Takes raw bytes from TCP or Unix sockets. Nothing is acknowledged, but a close follows the last sync."""

import contextlib
import math
import secrets
import socket
import ssl
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Any

import anyio
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from streamd.codecs.registry import codec_for
from streamd.daemon.config import Listen
from streamd.daemon.config.addresses import bound_address
from streamd.daemon.connection import Connection
from streamd.daemon.journal.feed import last_record_end
from streamd.daemon.journal.inlet import Inlet
from streamd.daemon.journal.journal import Append, now_in_microseconds
from streamd.daemon.journal.stream import Stream
from streamd.daemon.monitoring.health import log
from streamd.daemon.sources import Source
from streamd.sdk import HEAD_SIZE, Codec, StreamdError

_MAX_BATCH = 4 << 20
_ALL_BATCHES = 64 << 20
_GATHER_SECONDS = 0.001
_HANDSHAKE_SECONDS = 10
# A stopping listener reads each connection until it goes quiet, but not for ever.
_LAST_QUIET_SECONDS = 0.2
_LAST_READ_SECONDS = 2

_GONE = (anyio.EndOfStream, anyio.BrokenResourceError, OSError)


class Listener(Source):
    def __init__(self, inlet: Inlet, config: Listen, listener: socket.socket) -> None:
        super().__init__(inlet)
        self._config = config
        self._socket = listener
        self._tls = config.tls_context()
        self._waits: set[anyio.CancelScope] = set()
        self._read_until = math.inf

    async def run(self) -> None:
        log.info("listening", protocol="raw", address=str(bound_address(self._socket)))
        self._socket.setblocking(False)
        async with anyio.create_task_group() as connections:
            async with anyio.create_task_group() as accepting:
                accepting.start_soon(self._accept, connections)
                await self.stopping.wait()
                await anyio.sleep(_LAST_QUIET_SECONDS)  # for connections that the kernel has already taken
                accepting.cancel_scope.cancel()
            self._read_until = anyio.current_time() + _LAST_READ_SECONDS
            for wait in self._waits:
                wait.deadline = anyio.current_time() + _LAST_QUIET_SECONDS

    async def _accept(self, connections: anyio.abc.TaskGroup) -> None:
        while True:
            await anyio.wait_readable(self._socket)
            try:
                connections.start_soon(self._serve, Connection(self._socket.accept()[0]))
            except (BlockingIOError, ConnectionAbortedError):
                continue
            except OSError as error:
                log.error("cannot accept a connection", cause=str(error))
                await anyio.sleep(1)

    async def _serve(self, connection: ByteStream) -> None:
        inlet = self.inlet
        inlet.connections += 1
        try:
            async with connection:
                if inlet.connections > inlet.config.limits.connections:
                    await self._refuse(connection, f"there are already {inlet.connections - 1} connections")
                elif (secured := await self._secure(connection)) is not None:
                    try:
                        await (self._merge(secured) if self._config.merge else self._store(secured))
                    except StreamdError as error:
                        await self._refuse(secured, str(error))
        finally:
            inlet.connections -= 1

    async def _secure(self, connection: ByteStream) -> ByteStream | None:
        if self._tls is None:
            return connection
        try:
            with anyio.fail_after(_HANDSHAKE_SECONDS):
                return await TLSStream.wrap(
                    connection, server_side=True, ssl_context=self._tls, standard_compatible=False
                )
        except (*_GONE, ssl.SSLError) as error:
            log.warning("connection refused", cause=f"TLS: {str(error) or type(error).__name__}")
            return None

    async def _refuse(self, connection: ByteStream, cause: str) -> None:
        log.warning("connection refused", cause=cause)
        with contextlib.suppress(*_GONE), anyio.move_on_after(1):
            await connection.send(f"streamd: {cause}\n".encode())

    async def _batches(self, connection: ByteStream) -> AsyncIterator[tuple[bytes, int]]:
        """What has arrived and when. While a batch is being synced, the kernel gathers the next."""
        while anyio.current_time() < self._read_until:
            pieces: list[bytes] = []
            size, limit = 0, min(_MAX_BATCH, _ALL_BATCHES // self.inlet.connections)
            stopping = self._read_until < math.inf
            try:
                with anyio.move_on_after(
                    _LAST_QUIET_SECONDS if stopping else self._config.idle_timeout
                ) as wait:
                    self._waits.add(wait)
                    pieces.append(await connection.receive(limit))
            except _GONE:
                return
            finally:
                self._waits.discard(wait)
            if not pieces:
                if self._read_until < math.inf:
                    return
                raise StreamdError(f"nothing arrived for {self._config.idle_timeout:g} s")
            arrived = now_in_microseconds()
            # An end that is met here is met again by the next wait.
            with contextlib.suppress(*_GONE):
                while (size := size + len(pieces[-1])) < limit:
                    with anyio.move_on_after(_GATHER_SECONDS) as gathering:
                        pieces.append(await connection.receive(limit))
                    if gathering.cancelled_caught or now_in_microseconds() - arrived > 20_000:
                        break
            yield b"".join(pieces), arrived
        log.warning("connection cut while it was still sending", cause="the listener is stopping")

    async def _store(self, connection: ByteStream) -> None:
        stream: Stream | None = None
        try:
            async for data, arrived in self._batches(connection):
                stream = stream or self._new_stream(self._config.name)
                await self.inlet.journal.append_when_possible([Append(stream, [data], [arrived])])
        finally:
            if stream is not None:
                self.inlet.journal.on_end(stream)

    async def _merge(self, connection: ByteStream) -> None:
        journal, held, head = self.inlet.journal, bytearray(), b""
        codec: Codec[Any] | None = None
        arrived = 0
        try:
            async for data, arrived in self._batches(connection):
                held += data
                if codec is None or len(head) < HEAD_SIZE:
                    head += data[:HEAD_SIZE]
                    codec = codec_for(head)
                if b"\n" in data and (end := last_record_end(codec, held, len(held))):
                    stream = journal.stream(self._config.name, over_limit=True)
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
        stream = self._new_stream(f"{self._config.name}/unfinished", over_limit=True)
        await self.inlet.journal.append_when_possible([Append(stream, [data], [arrived])])
        self.inlet.journal.on_end(stream)
        log.warning("connection ended inside a record", stream=stream.name, size=len(data))

    def _new_stream(self, prefix: str, over_limit: bool = False) -> Stream:
        name = f"{prefix}/{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}-{secrets.token_hex(2)}"
        stream = self.inlet.journal.stream(name, over_limit=over_limit)
        log.info("new stream", stream=name)
        return stream
