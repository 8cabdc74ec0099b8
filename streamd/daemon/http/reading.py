"""Reading a stream over HTTP."""

import contextlib
import re
from collections.abc import AsyncIterator, Generator
from urllib.parse import unquote_to_bytes

import anyio
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from streamd.archive.limits import Limits
from streamd.daemon.http import tables
from streamd.daemon.http.budget import Budget, Share
from streamd.daemon.http.monitoring_routes import PRIVATE
from streamd.daemon.journal.inlet import Inlet
from streamd.protocol import SIZE_HEADER, STREAMS_PATH
from streamd.sdk import DamagedError, StreamdError
from streamd.store.bucket import UnreachableError
from streamd.store.gaps import missing_archives
from streamd.store.names import check_name
from streamd.store.reader import StoreReader
from streamd.store.selection import Selection

_MAX_READERS = 4
_MAX_COMPARISONS = 2
_THREADS_PER_READER = 2
_SEND_SIZE = 256 << 10
_RANGE = re.compile(r"bytes=([0-9]{0,18})-([0-9]{0,18})")


class Reading:
    """Each reader has a decoder, so their number is bounded. A retried append does not wait for downloads."""

    def __init__(self, inlet: Inlet) -> None:
        self._inlet = inlet
        self._readers = Budget(lambda: _MAX_READERS, f"{_MAX_READERS} reads are already under way")
        self._comparisons = anyio.CapacityLimiter(_MAX_COMPARISONS)

    async def holds(self, name: str, offset: int, data: bytes) -> bool:
        pieces = self._pieces(name, offset, offset + len(data), exact=True)
        try:
            return await anyio.to_thread.run_sync(b"".join, pieces, limiter=self._comparisons) == data
        except UnreachableError as error:
            raise HTTPException(503, str(error)) from error
        except StreamdError as error:
            raise HTTPException(409, f"the bytes at offset {offset} cannot be compared") from error

    def _pieces(self, name: str, start: int, stop: int, exact: bool = False) -> Generator[bytes, None, None]:
        with StoreReader(self._inlet.config.store, Limits(_THREADS_PER_READER)) as store:
            for gap in missing_archives(store, name):  # an answer cannot be taken back once it has begun
                if gap.loss.start < stop and start < (gap.loss.end or 0):
                    raise DamagedError(str(gap.loss))
            yield from store.read(name, Selection(start, stop), exact=exact)

    async def read(self, request: Request) -> Response:
        name = stream_name(request)
        if tables.PARAMETERS & request.query_params.keys():
            headers, limits = dict(PRIVATE), Limits(_THREADS_PER_READER)
            table = tables.table_pieces(self._inlet.config.store, limits, name, request.query_params, headers)
            return await self._answer(request, table, 200, headers)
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
        status, headers["Content-Type"] = 206 if part else 200, "application/octet-stream"
        if request.method == "HEAD" or not size:
            return Response(b"", status, headers | {"Content-Length": str(stop - start)})
        return await self._answer(request, self._pieces(name, start, stop), status, headers)

    async def _answer(
        self, request: Request, pieces: Generator[bytes, None, None], status: int, headers: dict[str, str]
    ) -> Response:
        with contextlib.ExitStack() as stack:
            share = stack.enter_context(self._readers.share(request))
            await self._readers.grow(share, 1)
            stack.enter_context(contextlib.closing(pieces))
            try:
                first = await anyio.to_thread.run_sync(next, pieces, b"")
            except StreamdError as error:
                raise HTTPException(
                    503 if isinstance(error, UnreachableError) else 410, str(error)
                ) from error
            response = _ClosingResponse(_timed(first, pieces, share), status, headers)
            response.resources = stack.pop_all()
        return response


class _ClosingResponse(StreamingResponse):
    """It states no length, as lossy content has another. After an error, its last chunk is missing."""

    resources: contextlib.ExitStack

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self.resources:
            await super().__call__(scope, receive, send)


async def _timed(first: bytes, rest: Generator[bytes, None, None], share: Share) -> AsyncIterator[bytes]:
    piece: bytes | None = first
    while piece is not None:
        for at in range(0, len(piece), _SEND_SIZE):
            with share.waiting_for_client():
                yield (part := piece[at : at + _SEND_SIZE])
            share.note_moved(len(part))
        piece = await anyio.to_thread.run_sync(next, rest, None)


def stream_name(request: Request) -> str:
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
