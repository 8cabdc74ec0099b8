"""Serves the HTTP interface, with limits on connections that uvicorn does not have."""

import asyncio
import contextlib
import socket
from collections.abc import Iterator
from typing import Any, ClassVar

import anyio
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from streamd.daemon.config import Http
from streamd.daemon.config.addresses import bound_address
from streamd.daemon.http.app import PATIENCE, HttpApp
from streamd.daemon.http.services import Services
from streamd.daemon.journal.inlet import Inlet
from streamd.daemon.monitoring.health import log
from streamd.daemon.sources import Source

_MAX_HEAD = 64 << 10
_GRACE_SECONDS = 5


class _BoundedProtocol(HttpToolsProtocol):
    daemon: ClassVar[Inlet]

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.daemon.connections += 1
        self._head_size: int | None = 0
        self._heard_at = self.loop.time()
        self._unsent = 0
        self._patience = 0.0
        self._timer = self.loop.call_later(self.daemon.config.limits.http_idle, self._check_idle)
        if self.daemon.connections > self.daemon.config.limits.connections:
            self._refuse(
                "503 Service Unavailable", f"there are already {self.daemon.connections - 1} connections"
            )

    def connection_lost(self, exc: Exception | None) -> None:
        self.daemon.connections -= 1
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._head_size in (None, 0):  # a head that trickles in does not keep its connection alive
            self._heard_at = self.loop.time()
        if self._head_size is not None:
            self._head_size += len(data)
        super().data_received(data)
        if (self._head_size or 0) > _MAX_HEAD:
            self._refuse("431 Request Header Fields Too Large", f"headers can have at most {_MAX_HEAD} bytes")

    def on_headers_complete(self) -> None:
        self._head_size = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_size = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._heard_at = self.loop.time()
        self._patience = dict(self.scope).get(PATIENCE, 0)  # type: ignore[assignment]
        self.timeout_keep_alive = max(self.config.timeout_keep_alive, round(self._patience))
        super().on_response_complete()

    def _check_idle(self) -> None:
        """Time that the daemon itself takes does not count, but a client that stops reading is idle."""
        limit, now = max(self.daemon.config.limits.http_idle, self._patience), self.loop.time()
        unsent = self.transport.get_write_buffer_size()
        is_answering = self.cycle is not None and not (self.cycle.more_body or self.cycle.response_complete)
        if unsent != self._unsent or (is_answering and not unsent):
            self._heard_at, self._unsent = now, unsent
        if now - self._heard_at < limit:
            self._timer = self.loop.call_at(self._heard_at + limit, self._check_idle)
        elif unsent:
            self.transport.abort()
        else:
            self._refuse("408 Request Timeout", f"nothing arrived for {limit:g} s")

    def _refuse(self, status: str, cause: str) -> None:
        if not self.transport.is_closing():
            head = f"HTTP/1.1 {status}\r\nContent-Length: {len(cause) + 1}\r\nConnection: close\r\n\r\n"
            self.transport.write(f"{head}{cause}\n".encode())
            self.transport.close()


class _Server(uvicorn.Server):
    stopping: anyio.Event

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are the daemon's

    async def main_loop(self) -> None:
        await self.stopping.wait()  # uvicorn's own wakes ten times a second


class HttpSource(Source):
    def __init__(self, inlet: Inlet, services: Services, config: Http, listener: socket.socket) -> None:
        super().__init__(inlet)
        self._socket = listener
        protocol: Any = type("Protocol", (_BoundedProtocol,), {"daemon": inlet})
        settings = uvicorn.Config(
            HttpApp(inlet, services, config),
            http=protocol,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=max(round(inlet.config.limits.http_idle), 1),
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        settings.load()
        settings.ssl = config.tls_context()
        self._server = _Server(settings)
        self._server.stopping = self.stopping

    async def run(self) -> None:
        log.info("listening", protocol="http", address=str(bound_address(self._socket)))
        await self._server.serve([self._socket.dup()])
