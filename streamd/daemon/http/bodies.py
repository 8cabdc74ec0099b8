"""Reads a request's numbers and its body, within limits."""

import contextlib
import re
from collections.abc import AsyncIterator

import anyio
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from streamd.daemon.http.budget import Budget, Share
from streamd.daemon.http.codings import TooLargeError, declared_codings, decode
from streamd.daemon.journal.inlet import Inlet
from streamd.protocol import LIMIT_HEADER

_BODIES_IN_MEMORY = 4
_MIN_BODY_MEMORY = 64 << 20
_SMALL_BODY = 64 << 10
_NUMBER = re.compile(r"[0-9]{1,18}")


def header_number(request: Request, header: str) -> int | None:
    if (text := request.headers.get(header)) is None:
        return None
    if not _NUMBER.fullmatch(text):
        raise HTTPException(400, f"{header} must be a decimal number")
    return int(text)


class Bodies:
    """Bounds the memory that all bodies take together."""

    def __init__(self, inlet: Inlet) -> None:
        self._inlet = inlet
        self._memory = Budget(
            lambda: max(_BODIES_IN_MEMORY * inlet.config.limits.body, _MIN_BODY_MEMORY),
            "too many large bodies are arriving at once",
            _SMALL_BODY,
        )
        self._decoding = anyio.Semaphore(2)

    @contextlib.asynccontextmanager
    async def read(self, request: Request) -> AsyncIterator[bytes]:
        """Gives the whole body, decoded."""
        limit, codings = self._inlet.config.limits.body, declared_codings(request.headers)
        with self._memory.share(request) as share:
            try:
                body = await self._receive(request, share, limit)
                if codings and body:
                    async with self._decoding:  # until it has its share, this bounds a decoded body
                        body = await anyio.to_thread.run_sync(decode, codings, body, limit)
                        await self._memory.grow(share, len(body))
            except TooLargeError:
                cause = f"a body can have at most {limit} bytes; `streamd send` takes input of any size"
                raise HTTPException(413, cause, {LIMIT_HEADER: str(limit)}) from None
            except ClientDisconnect:
                raise HTTPException(400, "the body was cut short") from None
            yield body

    async def _receive(self, request: Request, share: Share, limit: int) -> bytes:
        declared = header_number(request, "Content-Length")
        if declared is None and request.scope["http_version"] == "1.0":  # it might send until it closes
            raise HTTPException(411, "an HTTP/1.0 request needs a Content-Length")
        if (declared or 0) > limit:
            raise TooLargeError
        body, arriving = bytearray(), request.stream()
        while True:
            with share.waiting_for_client():
                piece = await anext(arriving, None)
            if piece is None:
                break
            share.note_moved(len(piece))
            if len(body) + len(piece) > limit:
                raise TooLargeError
            await self._memory.grow(share, len(body) + len(piece))
            body += piece
        if declared not in (None, len(body)):
            raise ClientDisconnect
        return bytes(body)
