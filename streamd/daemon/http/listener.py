"""Serves the HTTP interface."""

import contextlib
import socket
from collections.abc import Iterator
from typing import Any

import anyio
import uvicorn

from streamd.daemon.config import Http
from streamd.daemon.config.addresses import bound_address
from streamd.daemon.http.app import HttpApp
from streamd.daemon.http.protocol import BoundedProtocol
from streamd.daemon.http.services import Services
from streamd.daemon.journal.inlet import Inlet
from streamd.daemon.monitoring.health import log
from streamd.daemon.sources import Source
from streamd.store import layout

_GRACE_SECONDS = 5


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
        protocol: Any = type("Protocol", (BoundedProtocol,), {"inlet": inlet})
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
        address, token_file = bound_address(self._socket), layout.token_path(self.inlet.config.store)
        page = (
            {} if address.path else {"status_page": f"http{'s' * bool(self._server.config.ssl)}://{address}/"}
        )
        log.info("listening", protocol="http", address=str(address), **page, token_file=str(token_file))
        await self._server.serve([self._socket.dup()])
