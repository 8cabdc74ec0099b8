"""The HTTP interface: its routes, and who may use which."""

import contextlib
import hmac
from urllib.parse import urlsplit

import msgspec
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from streamd.daemon.config import Http
from streamd.daemon.forwarding import wire
from streamd.daemon.http import influx
from streamd.daemon.http.appending import Appending, unauthorized
from streamd.daemon.http.bodies import Bodies
from streamd.daemon.http.budget import busy
from streamd.daemon.http.monitoring_routes import PRIVATE, monitoring_routes
from streamd.daemon.http.reading import Reading
from streamd.daemon.http.services import Services
from streamd.daemon.journal.inlet import Inlet
from streamd.daemon.overview import search_for
from streamd.protocol import STREAMS_PATH
from streamd.sdk import StreamdError

PATIENCE = "streamd.patience"
"""In a request's scope: for how many seconds its connection may be idle afterwards."""
ADMIT = "streamd.admit"
"""In a request's scope: a function that refuses it, if its connection has a place only for monitoring."""

_MIN_PATIENCE = 600
_MAX_PATIENCE = 2 * 3600
_LOOPBACK_NAMES = {"localhost", "127.0.0.1", "::1"}


def _token_of(request: Request) -> bytes:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return token.strip().encode()
    return influx.influx_token(request) if request.scope["path"] in influx.PATHS else b""


async def _as_answer(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    if request.scope["path"] in influx.PATHS:
        return influx.influx_error(error)
    return PlainTextResponse(f"{error.detail}\n", error.status_code, {**PRIVATE, **(error.headers or {})})


class HttpApp:
    def __init__(self, inlet: Inlet, services: Services, config: Http) -> None:
        self._services = services
        self._config = config
        address = config.address
        self._hosts = {*_LOOPBACK_NAMES, address.host, *(host.lower() for host in config.hosts)}
        self._reading_is_open = bool(address.path)
        self._writing_is_open = address.is_local or bool(config.tls_client_ca) or config.allow_insecure
        self._bodies = Bodies(inlet)
        self._reading = Reading(inlet)
        self._appending = Appending(inlet, self._bodies, self._reading)
        routes = [
            Route(STREAMS_PATH + "{name:path}", self._append, methods=["POST"]),
            Route(STREAMS_PATH + "{name:path}", self._read, methods=["GET"]),
            Route(wire.PATH, self._receive, methods=["POST"]),
            Route("/v1/status", self._status),
            *influx.Influx(self._appending, self._bodies, services.monitor, self._admit_writer).routes,
            *monitoring_routes(services.monitor, self._may_read),
        ]
        self._app = Starlette(routes=routes, exception_handlers={HTTPException: _as_answer})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (refusal := self._foreign(scope)) is not None:
            answer = await _as_answer(Request(scope), HTTPException(403, refusal))
            await answer(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _foreign(self, scope: Scope) -> str | None:
        """A web page must not be able to use the browser's access to this machine."""
        headers = Headers(scope=scope)
        host, name = headers.get("host", ""), None
        with contextlib.suppress(ValueError):
            name = urlsplit(f"//{host}").hostname
        if name is None or (name not in self._hosts and name != (scope.get("server") or [None])[0]):
            return "the Host is not one of this listener's `hosts`"
        if headers.get("origin") not in (None, f"{scope['scheme']}://{host}"):
            return "requests from another Origin are refused"
        return None

    def _may_read(self, request: Request) -> bool:
        return self._reading_is_open or hmac.compare_digest(_token_of(request), self._services.token.encode())

    def _authorize(self, request: Request, is_open: bool = False) -> None:
        if not (is_open or self._may_read(request)):
            raise unauthorized("this needs the store's token")

    async def _status(self, request: Request) -> Response:
        self._authorize(request)
        search = search_for(request.query_params.get("match", "*"), request.query_params.get("find", ""))
        status = await self._services.monitor.status(search)
        return Response(status, headers=PRIVATE, media_type="application/json")

    async def _receive(self, request: Request) -> Response:
        receiver = self._services.receiver
        if (site := receiver.site_of(_token_of(request))) is None:
            raise unauthorized("this needs the token of a `receive`")
        request.scope[ADMIT]()
        async with self._bodies.read(request) as body:
            try:
                shipment = msgspec.msgpack.decode(body, type=wire.Shipment)
                receipt = await receiver.receive(site, shipment)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                raise HTTPException(400, f"this is not a shipment: {error}") from error
            except StreamdError as error:
                raise HTTPException(409, str(error)) from error
            except OSError as error:
                raise busy(error.strerror or "the store cannot be written") from error
        request.scope[PATIENCE] = min(2 * shipment.interval + _MIN_PATIENCE, _MAX_PATIENCE)
        return Response(msgspec.msgpack.encode(receipt))

    def _admit_writer(self, request: Request) -> None:
        self._authorize(request, self._writing_is_open)
        request.scope[ADMIT]()

    async def _append(self, request: Request) -> Response:
        self._admit_writer(request)
        return await self._appending.append(request, self._may_read(request))

    async def _read(self, request: Request) -> Response:
        self._authorize(request)
        request.scope[ADMIT]()
        return await self._reading.read(request)
