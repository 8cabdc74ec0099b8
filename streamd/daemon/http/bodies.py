"""Reads a request's numbers and its body, within limits."""

import contextlib
import re
from collections.abc import AsyncIterator

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from streamd.daemon.journal.inlet import Inlet

_BODIES_IN_MEMORY = 4
_MIN_BODY_MEMORY = 64 << 20
_NUMBER = re.compile(r"[0-9]{1,18}")


def busy(cause: object) -> HTTPException:
    return HTTPException(503, str(cause), {"Retry-After": "1"})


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
        self._buffered = 0

    @contextlib.asynccontextmanager
    async def read(self, request: Request) -> AsyncIterator[bytes]:
        limit = self._inlet.config.limits.body
        too_large = f"a body can have at most {limit} bytes; `streamd send` takes input of any size"
        if (header_number(request, "Content-Length") or 0) > limit:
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
                    raise busy("too many large bodies are arriving at once")
            pieces = [b"".join(pieces)]
            yield pieces[0]
        except ClientDisconnect:
            raise HTTPException(400, "the body was cut short") from None
        finally:
            self._buffered -= size
