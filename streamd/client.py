"""An async client for the daemon. Each byte is stored once, however often either side restarts."""

import ssl
import zlib
from collections import defaultdict
from collections.abc import AsyncIterable, AsyncIterator
from pathlib import Path
from typing import Self
from urllib.parse import quote

import anyio
import httpx

from streamd.protocol import CRC_HEADER, OFFSET_HEADER, STREAMS_PATH
from streamd.sdk import StreamdError
from streamd.store.names import check_name

BODY_SIZE = 4 << 20

_MAX_DELAY = 2
_TIMEOUT = httpx.Timeout(120, connect=5)


class RefusedError(StreamdError):
    """The daemon answered, and trying again would not help."""

    def __init__(self, response: httpx.Response) -> None:
        super().__init__(f"the daemon answered {response.status_code}: {response.text.strip()[:500]}")
        self.status = response.status_code


class Client:
    """`url` is the daemon's, such as http://127.0.0.1:8080, and `unix` a socket to reach it through.

    A daemon that is away or busy is tried again for `patience` seconds. A stream takes one sender at a time.
    """

    def __init__(
        self,
        url: str = "http://localhost",
        *,
        token: str | None = None,
        unix: Path | str | None = None,
        tls: ssl.SSLContext | None = None,
        patience: float = 300,
    ) -> None:
        try:
            httpx.URL(url)
        except httpx.InvalidURL as error:
            raise StreamdError(f"bad URL: {error}") from error
        if token and not (token.isascii() and token.isprintable()):
            raise StreamdError("the token must be one line of ASCII text")
        self._url = url.rstrip("/")
        self._patience = patience
        self._body_size = BODY_SIZE
        self._sizes: dict[str, int] = {}
        self._turns: dict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._http = httpx.AsyncClient(
            transport=httpx.AsyncHTTPTransport(verify=tls or True, uds=str(unix) if unix else None),
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=_TIMEOUT,
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    async def size(self, stream: str) -> int:
        """How many bytes of the stream are durable."""
        return await self._post(stream, b"", {})

    async def append(self, stream: str, data: bytes) -> int:
        """Add `data` to the stream, and return its size once that is durable."""
        async with self._turns[stream]:  # two equal appends at one offset would pass for a retry
            offset = self._sizes.pop(stream) if stream in self._sizes else await self.size(stream)
            await self._write(stream, data, offset, None)
            self._sizes[stream] = offset + len(data)
            return self._sizes[stream]

    async def send(self, stream: str, content: AsyncIterable[bytes]) -> int:
        """Make the stream equal to `content`, and return its size.

        What the stream already has is checked against the start of `content` and not sent again.
        """
        self._sizes.pop(stream, None)
        stored, offset, crc = await self.size(stream), 0, 0
        async for piece in content:
            known = piece[: max(stored - offset, 0)]
            offset, crc = offset + len(known), zlib.crc32(known, crc)
            if new := piece[len(known) :]:
                await self._write(stream, new, offset, crc)
                offset, crc = offset + len(new), zlib.crc32(new, crc)
        if offset < stored:
            raise StreamdError(f"the stream already has {stored} bytes, and the input only {offset}")
        return await self._post(stream, b"", {OFFSET_HEADER: offset, CRC_HEADER: crc})

    async def read(self, stream: str, start: int = 0) -> AsyncIterator[bytes]:
        headers = {"Range": f"bytes={start}-"} if start else {}
        try:
            async with self._http.stream("GET", self._address(stream), headers=headers) as response:
                if not response.is_success:
                    await response.aread()
                    raise RefusedError(response)
                async for piece in response.aiter_bytes():
                    yield piece
        except httpx.TransportError as error:
            raise StreamdError(f"cannot read from {self._url}: {error}") from error

    async def _write(self, stream: str, data: bytes, offset: int, crc: int | None) -> None:
        at = 0
        while body := data[at : at + self._body_size]:
            try:
                await self._post(stream, body, {OFFSET_HEADER: offset + at, CRC_HEADER: crc})
            except RefusedError as error:
                if error.status != httpx.codes.REQUEST_ENTITY_TOO_LARGE or len(body) == 1:
                    raise
                self._body_size = len(body) // 2
            else:
                at += len(body)
                crc = None if crc is None else zlib.crc32(body, crc)

    async def _post(self, stream: str, body: bytes, conditions: dict[str, int | None]) -> int:
        headers = {name: str(value) for name, value in conditions.items() if value is not None}
        deadline, delay = anyio.current_time() + self._patience, 0.05
        while True:
            try:
                response = await self._http.post(self._address(stream), content=body, headers=headers)
            except httpx.TransportError as error:
                cause = str(error) or type(error).__name__
                if "CERTIFICATE" in cause:
                    raise StreamdError(f"cannot use {self._url}: {cause}") from error
            else:
                if response.status_code == httpx.codes.OK:
                    return _size_in(response)
                if not response.is_server_error and response.status_code != httpx.codes.REQUEST_TIMEOUT:
                    raise RefusedError(response)
                cause = response.text.strip()[:500]
            if anyio.current_time() + delay > deadline:
                raise StreamdError(f"gave up on {self._url} after {self._patience:g} s: {cause}")
            await anyio.sleep(delay)
            delay = min(2 * delay, _MAX_DELAY)

    def _address(self, stream: str) -> str:
        return self._url + STREAMS_PATH + quote(check_name(stream))


def _size_in(response: httpx.Response) -> int:
    try:
        return int(response.json()["size"])
    except (ValueError, KeyError, TypeError):
        raise StreamdError(f"{response.url} did not answer as streamd does") from None
