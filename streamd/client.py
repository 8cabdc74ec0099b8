"""An async client for the daemon. Each byte is stored once, however often either side restarts."""

import fcntl
import hmac
import os
import secrets
import ssl
import zlib
from collections import defaultdict
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import quote

import anyio
import httpx

from streamd import files
from streamd.protocol import (
    CRC_HEADER,
    KEY_HEADER,
    LIMIT_HEADER,
    OFFSET_HEADER,
    SENDER_HEADER,
    SEQUENCE_HEADER,
    STREAMS_PATH,
)
from streamd.sdk import StreamdError
from streamd.store.names import check_name
from streamd.store.own_files import kept_secret
from streamd.tls import accepting_plain_authorities

BODY_SIZE = 4 << 20
LONGEST_APPEND = 64 << 20
"""What one request holds at most, so that no other sender's bytes come in between."""

_MAX_DELAY = 2
_TIMEOUT = httpx.Timeout(120, connect=5)


class RefusedError(StreamdError):
    """The daemon answered, and trying again would not help."""

    def __init__(self, response: httpx.Response) -> None:
        super().__init__(f"the daemon answered {response.status_code}: {response.text.strip()[:500]}")
        self.status = response.status_code
        limit = response.headers.get(LIMIT_HEADER, "")
        self.body_limit = int(limit) if limit.isdecimal() else None


@dataclass
class _Sender:
    """Numbers the appends to one stream, so that the daemon can tell a retry from an equal body."""

    id: str = field(default_factory=lambda: secrets.token_hex(16))
    count: int = 0


class Client:
    """`url` is the daemon's, such as http://127.0.0.1:8080, and `unix` a socket to reach it through.

    A daemon that is away or busy is tried again for `patience` seconds. Without `token` or `unix`, `size`
    and `send` work only for a stream that holds nothing but what this user has sent.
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
        self._body_size = LONGEST_APPEND
        self._key = None if token or unix else _users_key()
        self._senders: dict[str, _Sender] = {}
        self._turns: dict[str, anyio.Lock] = defaultdict(anyio.Lock)
        tls = tls or accepting_plain_authorities(httpx.create_ssl_context())
        self._http = httpx.AsyncClient(
            transport=httpx.AsyncHTTPTransport(verify=tls, uds=str(unix) if unix else None),
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=_TIMEOUT,
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    async def size(self, stream: str) -> int:
        """How many bytes of the stream are durable."""
        return await self._size_after(stream, {})

    async def append(self, stream: str, data: bytes, *, ends_line: bool = False) -> int | None:
        """Add `data` to the stream, and return once that is durable. Other senders can append meanwhile.

        With `ends_line`, readers end a line of text after it, although it may lack a line feed.
        The result is the stream's size, or None where that needs the token.
        """
        if not data:
            return None if self._key else await self.size(stream)
        async with self._turns[stream]:
            sender = self._senders.pop(stream, None) or _Sender()  # after a failure, its count is in doubt
            unsent = len(data)

            async def post(body: bytes) -> int | None:
                nonlocal unsent
                kind = "text/plain" if ends_line and len(body) == unsent else "application/octet-stream"
                headers = {SENDER_HEADER: sender.id, SEQUENCE_HEADER: sender.count, "Content-Type": kind}
                size = await self._post(stream, body, headers)
                sender.count += 1
                unsent -= len(body)
                return size

            size = await self._in_bodies(data, LONGEST_APPEND, post)
            self._senders[stream] = sender
            return size

    async def send(self, stream: str, content: AsyncIterable[bytes]) -> int:
        """Make the stream equal to `content`, and return its size.

        What the stream already has is checked against the start of `content` and not sent again.
        """
        stored, offset, crc = await self.size(stream), 0, 0

        async def post(body: bytes) -> None:
            nonlocal offset, crc
            await self._post(stream, body, {OFFSET_HEADER: offset, CRC_HEADER: crc})
            offset, crc = offset + len(body), zlib.crc32(body, crc)

        async for piece in content:
            known = piece[: max(stored - offset, 0)]
            offset, crc = offset + len(known), zlib.crc32(known, crc)
            await self._in_bodies(piece[len(known) :], BODY_SIZE, post)
        if offset < stored:
            raise StreamdError(f"the stream already has {stored} bytes, and the input only {offset}")
        return await self._size_after(stream, {OFFSET_HEADER: offset, CRC_HEADER: crc})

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

    async def _in_bodies(
        self, data: bytes, most: int, post: Callable[[bytes], Awaitable[int | None]]
    ) -> int | None:
        """Cuts `data` to what the daemon takes, after a line where it can. Returns the last answer."""
        at, answer = 0, None
        while at < len(data):
            end = at + min(most, self._body_size)
            body = data[at : end if end >= len(data) else data.rfind(b"\n", at, end) + 1 or end]
            try:
                answer = await post(body)
            except RefusedError as error:
                if error.status != httpx.codes.REQUEST_ENTITY_TOO_LARGE or len(body) == 1:
                    raise
                self._body_size = min(error.body_limit or len(body) // 2, len(body) - 1)
            else:
                at += len(body)
        return answer

    async def _size_after(self, stream: str, conditions: Mapping[str, object]) -> int:
        if (size := await self._post(stream, b"", conditions)) is None:
            raise StreamdError(f"{self._url} did not answer as streamd does")
        return size

    async def _post(self, stream: str, body: bytes, conditions: Mapping[str, object]) -> int | None:
        address, headers = self._address(stream), {name: str(value) for name, value in conditions.items()}
        if self._key:  # whoever sees it learns nothing that opens another stream
            headers[KEY_HEADER] = hmac.new(self._key, stream.encode(), "sha256").hexdigest()[:32]
        deadline, delay = anyio.current_time() + self._patience, 0.05
        while True:
            try:
                response = await self._http.post(address, content=body, headers=headers)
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


def _size_in(response: httpx.Response) -> int | None:
    try:
        return None if (answer := response.json()) == {} else int(answer["size"])
    except (ValueError, KeyError, TypeError):
        raise StreamdError(f"{response.url} did not answer as streamd does") from None


def _users_key() -> bytes:
    """By this a daemon knows the user's streams. Where it cannot be kept, resuming needs the token."""
    try:
        folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "streamd"
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with files.opened(folder, os.O_RDONLY) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return kept_secret(folder / "key").encode()
    except (OSError, RuntimeError):
        return secrets.token_bytes(32)
