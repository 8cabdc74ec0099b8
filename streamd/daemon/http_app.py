"""The HTTP interface: who may do what, and appending to a stream and reading one back."""

import contextlib
import hmac
import itertools
import re
from collections.abc import AsyncIterator, Generator
from urllib.parse import unquote_to_bytes, urlsplit

import anyio
import msgspec
import xxhash
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from streamd.archive.limits import Limits
from streamd.daemon.config import Http
from streamd.daemon.forwarding import wire
from streamd.daemon.http_monitoring import PRIVATE, monitoring_routes
from streamd.daemon.journal import (
    Append,
    Cursor,
    TooManyStreamsError,
    UnavailableError,
    WrongKindError,
    now_in_microseconds,
)
from streamd.daemon.sources import Context
from streamd.protocol import CRC_HEADER, OFFSET_HEADER, SIZE_HEADER, STREAMS_PATH
from streamd.sdk import StreamdError
from streamd.store.names import check_name, is_under
from streamd.store.reader import Store
from streamd.store.selection import Selection

PATIENCE = "streamd.patience"
"""In a request's scope: for how many seconds its connection may be idle afterwards."""

_MIN_PATIENCE = 600
_MAX_PATIENCE = 2 * 3600
_LOOPBACK_NAMES = {"localhost", "127.0.0.1", "::1"}
_MAX_READERS = 4
_BODIES_IN_MEMORY = 4
_MIN_BODY_MEMORY = 64 << 20
_RANGE = re.compile(r"bytes=([0-9]{0,18})-([0-9]{0,18})")
_NUMBER = re.compile(r"[0-9]{1,18}")


def _busy(cause: object) -> HTTPException:
    return HTTPException(503, str(cause), {"Retry-After": "1"})


def _unauthorized(cause: str) -> HTTPException:
    return HTTPException(401, cause, {"WWW-Authenticate": "Bearer"})


def _token_of(request: Request) -> bytes:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip().encode() if scheme.lower() == "bearer" else b""


async def _as_line(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return PlainTextResponse(f"{error.detail}\n", error.status_code, {**PRIVATE, **(error.headers or {})})


class HttpApp:
    def __init__(self, context: Context, config: Http) -> None:
        self._context = context
        self._config = config
        address = config.address
        self._hosts = {*_LOOPBACK_NAMES, address.host, *(host.lower() for host in config.hosts)}
        self._reading_is_open = bool(address.path)
        self._writing_is_open = address.is_local or bool(config.tls_client_ca) or config.allow_insecure
        self._readers = 0
        self._buffered = 0
        routes = [
            Route(STREAMS_PATH + "{name:path}", self._append, methods=["POST"]),
            Route(STREAMS_PATH + "{name:path}", self._read, methods=["GET"]),
            Route(wire.PATH, self._receive, methods=["POST"]),
            Route("/v1/status", self._status),
            *monitoring_routes(context),
        ]
        self._app = Starlette(routes=routes, exception_handlers={HTTPException: _as_line})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (refusal := self._foreign(scope)) is not None:
            await PlainTextResponse(refusal + "\n", 403, PRIVATE)(scope, receive, send)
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

    def _authorize(self, request: Request, is_open: bool) -> None:
        if not (is_open or hmac.compare_digest(_token_of(request), self._context.token.encode())):
            raise _unauthorized("this needs the store's token")

    async def _status(self, request: Request) -> Response:
        self._authorize(request, self._reading_is_open)
        status = await self._context.monitor.status(request.query_params.get("match", "*"))
        return Response(status, headers=PRIVATE, media_type="application/json")

    async def _receive(self, request: Request) -> Response:
        receiver = self._context.receiver
        if (site := receiver.site_of(_token_of(request))) is None:
            raise _unauthorized("this needs the token of a `receive`")
        async with self._body(request) as body:
            try:
                shipment = msgspec.msgpack.decode(body, type=wire.Shipment)
                receipt = await receiver.receive(site, shipment)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                raise HTTPException(400, f"this is not a shipment: {error}") from error
            except StreamdError as error:
                raise HTTPException(409, str(error)) from error
            except OSError as error:
                raise _busy(error.strerror or "the store cannot be written") from error
        request.scope[PATIENCE] = min(2 * shipment.interval + _MIN_PATIENCE, _MAX_PATIENCE)
        return Response(msgspec.msgpack.encode(receipt))

    async def _append(self, request: Request) -> Response:
        self._authorize(request, self._writing_is_open)
        name, config = _stream_name(request), self._context.config
        if any(is_under(name, prefix) for prefix in config.prefixes) or self._context.journal.is_received(
            name
        ):
            raise HTTPException(409, f"the stream {name!r} belongs to another source")
        offset, crc = _number(request, OFFSET_HEADER), _number(request, CRC_HEADER)
        try:
            self._context.journal.check_room()
            async with self._body(request) as body:
                size = await self._store(name, body, offset, crc)
        except (UnavailableError, TooManyStreamsError) as error:
            raise _busy(error) from error
        except WrongKindError as error:
            raise HTTPException(409, str(error)) from error
        return Response(b'{"size":%d}\n' % size, media_type="application/json")

    @contextlib.asynccontextmanager
    async def _body(self, request: Request) -> AsyncIterator[bytes]:
        limit = self._context.config.limits.body
        too_large = f"a body can have at most {limit} bytes; `streamd send` takes input of any size"
        if (_number(request, "Content-Length") or 0) > limit:
            raise HTTPException(413, too_large)
        pieces, size = [], 0
        try:
            async for piece in request.stream():
                pieces.append(piece)
                size += len(piece)
                self._buffered += len(piece)
                if size > limit:
                    raise HTTPException(413, too_large)
                if self._buffered > max(_BODIES_IN_MEMORY * limit, _MIN_BODY_MEMORY):
                    raise _busy("too many large bodies are arriving at once")
            pieces = [b"".join(pieces)]
            yield pieces[0]
        except ClientDisconnect:
            raise HTTPException(400, "the body was cut short") from None
        finally:
            self._buffered -= size

    async def _store(self, name: str, body: bytes, offset: int | None, crc: int | None) -> int:
        """Returns the offset after the body. What the stream already has is compared, not stored again."""
        journal = self._context.journal
        while True:
            stream = journal.find(name)
            size, actual_crc = (stream.size, stream.crc) if stream else (0, 0)
            if offset is not None and offset > size:
                raise _conflict(f"the stream has {size} bytes, so offset {offset} would leave a gap", size)
            if offset is not None and offset < size:
                repeated = min(size - offset, len(body))
                if not await self._holds(name, offset, body[:repeated]):
                    raise _conflict(f"the stream has other bytes at offset {offset}", size)
                if repeated == len(body):
                    return offset + repeated
                body, offset, crc = body[repeated:], size, None
                continue
            if crc is not None and crc != actual_crc:
                if actual_crc is None:
                    raise _conflict("the stream's start cannot be checked, as its journal was lost", size)
                raise _conflict(f"the stream's first {size} bytes are not the sender's", size)
            if not body:
                return size
            append = Append(journal.stream(name), [body], [now_in_microseconds()], offset=offset, crc=crc)
            if (route := self._context.config.route_for(name)) and route.options:  # they may be lossy
                append.cursor = None if offset is None else _last_body(name, offset, body)
            await journal.append([append])
            if append.end is not None:
                return append.end

    async def _holds(self, name: str, offset: int, data: bytes) -> bool:
        last = _last_body(name, offset, data)
        if not data or self._context.journal.cursor(last.owner) == last.place:
            return True
        with self._reading(name, offset, offset + len(data), exact=True) as pieces:
            try:
                return await anyio.to_thread.run_sync(b"".join, pieces) == data
            except StreamdError as error:
                raise HTTPException(409, f"the bytes at offset {offset} cannot be compared") from error

    @contextlib.contextmanager
    def _reading(
        self, name: str, start: int, stop: int, exact: bool = False
    ) -> Generator[Generator[bytes, None, None], None, None]:
        """Each reader has a decoder, so their number is bounded."""
        if self._readers >= _MAX_READERS:
            raise _busy(f"{_MAX_READERS} reads are already under way")

        def pieces() -> Generator[bytes, None, None]:
            with Store(self._context.config.store, Limits()) as store:
                yield from store.read(name, Selection(start, stop), exact=exact)

        self._readers += 1
        try:
            with contextlib.closing(pieces()) as generator:
                yield generator
        finally:
            self._readers -= 1

    async def _read(self, request: Request) -> Response:
        self._authorize(request, self._reading_is_open)
        name = _stream_name(request)
        if (stream := self._context.journal.find(name)) is None:
            raise HTTPException(404, f"there is no stream named {name!r}")
        size = stream.size
        part = _requested_range(request, size)
        start, stop = part or (0, size)
        headers = {
            **PRIVATE,
            "Accept-Ranges": "bytes",
            SIZE_HEADER: str(size),
        }
        if part:
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
        status, kind = 206 if part else 200, "application/octet-stream"
        if request.method == "HEAD" or not size:
            return Response(b"", status, headers | {"Content-Length": str(stop - start)}, kind)
        with contextlib.ExitStack() as stack:
            pieces = stack.enter_context(self._reading(name, start, stop))
            try:
                first = await anyio.to_thread.run_sync(next, pieces, b"")
            except StreamdError as error:
                raise HTTPException(410, str(error)) from error
            response = _ClosingResponse(itertools.chain([first], pieces), status, headers, kind)
            response.resources = stack.pop_all()
        return response


class _ClosingResponse(StreamingResponse):
    """It states no length, as lossy content has another. After an error, its last chunk is missing."""

    resources: contextlib.ExitStack

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self.resources:
            await super().__call__(scope, receive, send)


def _last_body(name: str, offset: int, body: bytes) -> Cursor:
    """Tells a repeated request from another, where a lossy archive could not."""
    return Cursor(f"http/{name}", xxhash.xxh3_128_digest(body, offset))


def _conflict(cause: str, size: int) -> HTTPException:
    return HTTPException(409, cause, {SIZE_HEADER: str(size)})


def _stream_name(request: Request) -> str:
    """From the raw path: the decoded one has lost any bytes that are not UTF-8."""
    path = unquote_to_bytes(request.scope["raw_path"]).decode(errors="surrogateescape")
    try:
        return check_name(path.removeprefix(STREAMS_PATH))
    except StreamdError as error:
        raise HTTPException(400, str(error)) from error


def _number(request: Request, header: str) -> int | None:
    if (text := request.headers.get(header)) is None:
        return None
    if not _NUMBER.fullmatch(text):
        raise HTTPException(400, f"{header} must be a decimal number")
    return int(text)


def _requested_range(request: Request, size: int) -> tuple[int, int] | None:
    """A Range header of any other form is ignored, as HTTP allows."""
    match = _RANGE.fullmatch(request.headers.get("range", ""))
    if match is None or not any(match.groups()):
        return None
    first, last = match.groups()
    start = int(first) if first else max(size - int(last), 0)
    stop = min(int(last) + 1, size) if first and last else size
    if start >= stop:
        raise HTTPException(416, f"the stream has {size} bytes", {"Content-Range": f"bytes */{size}"})
    return start, stop
