"""Appending to a stream over HTTP, and reading one back."""

import contextlib
import itertools
import re
from collections.abc import Generator
from urllib.parse import unquote_to_bytes

import anyio
import xxhash
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from streamd.archive.limits import Limits
from streamd.daemon.http.bodies import Bodies, busy, header_number
from streamd.daemon.http.monitoring_routes import PRIVATE
from streamd.daemon.journal.inlet import Inlet
from streamd.daemon.journal.journal import Append, Cursor, UnavailableError, now_in_microseconds
from streamd.daemon.journal.stream_table import TooManyStreamsError, WrongKindError
from streamd.protocol import CRC_HEADER, OFFSET_HEADER, SIZE_HEADER, STREAMS_PATH
from streamd.sdk import StreamdError
from streamd.store.names import check_name, is_under
from streamd.store.reader import StoreReader
from streamd.store.selection import Selection

_MAX_READERS = 4
_THREADS_PER_READER = 2
_RANGE = re.compile(r"bytes=([0-9]{0,18})-([0-9]{0,18})")


class StreamEndpoints:
    def __init__(self, inlet: Inlet, bodies: Bodies) -> None:
        self._inlet = inlet
        self._bodies = bodies
        self._readers = 0

    async def append(self, request: Request) -> Response:
        name, config = _stream_name(request), self._inlet.config
        if any(is_under(name, prefix) for prefix in config.prefixes) or self._inlet.journal.is_received(name):
            raise HTTPException(409, f"the stream {name!r} belongs to another source")
        offset, crc = header_number(request, OFFSET_HEADER), header_number(request, CRC_HEADER)
        try:
            self._inlet.journal.check_room()
            async with self._bodies.read(request) as body:
                size = await self._store(name, body, offset, crc)
        except (UnavailableError, TooManyStreamsError) as error:
            raise busy(error) from error
        except WrongKindError as error:
            raise HTTPException(409, str(error)) from error
        return Response(b'{"size":%d}\n' % size, media_type="application/json")

    async def _store(self, name: str, body: bytes, offset: int | None, crc: int | None) -> int:
        """Returns the offset after the body. What the stream already has is compared, not stored again."""
        journal = self._inlet.journal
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
            if (route := self._inlet.config.route_for(name)) and route.options:  # they may be lossy
                append.cursor = None if offset is None else _last_body(name, offset, body)
            await journal.append([append])
            if append.end is not None:
                return append.end

    async def _holds(self, name: str, offset: int, data: bytes) -> bool:
        last = _last_body(name, offset, data)
        if not data or self._inlet.journal.cursor(last.owner) == last.place:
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
            raise busy(f"{_MAX_READERS} reads are already under way")

        def pieces() -> Generator[bytes, None, None]:
            with StoreReader(self._inlet.config.store, Limits(_THREADS_PER_READER)) as store:
                yield from store.read(name, Selection(start, stop), exact=exact)

        self._readers += 1
        try:
            with contextlib.closing(pieces()) as generator:
                yield generator
        finally:
            self._readers -= 1

    async def read(self, request: Request) -> Response:
        name = _stream_name(request)
        if (stream := self._inlet.journal.find(name)) is None:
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
