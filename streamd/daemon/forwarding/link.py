"""The connection to the central daemon."""

import time
from typing import Self

import httpx
import msgspec

from streamd.daemon.config import Forward
from streamd.daemon.forwarding import wire

_MIN_SIZE = 16 << 10
_MAX_SIZE = 8 << 20
_QUICK_SECONDS = 2
_TIMEOUT = httpx.Timeout(120, connect=20)


class Link:
    def __init__(self, config: Forward) -> None:
        self.config = config
        self.is_working = False
        self.size = 256 << 10
        """What a shipment should hold. On a slow or broken line, smaller ones still get through."""
        self._url = f"{config.schemes[config.tls][0]}://{config.address}{wire.PATH}"
        transport = httpx.AsyncHTTPTransport(
            verify=config.tls_context() or True, limits=httpx.Limits(keepalive_expiry=None)
        )
        self._http = httpx.AsyncClient(transport=transport, timeout=_TIMEOUT)
        self._http.headers.clear()  # on a metered line, every byte of every request counts
        self._http.headers["Authorization"] = f"Bearer {config.token()}"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    async def post(self, body: bytes) -> wire.Receipt:
        started, is_quick = time.monotonic(), False
        self.is_working = False
        try:
            response = await self._http.post(self._url, content=body)
            if response.status_code != httpx.codes.OK:
                raise wire.LinkError(f"it answered {response.status_code}: {response.text.strip()[:500]}")
            receipt = msgspec.msgpack.decode(response.content, type=wire.Receipt)
            self.is_working, is_quick = True, time.monotonic() - started < _QUICK_SECONDS
            return receipt
        except (httpx.HTTPError, OSError, msgspec.DecodeError) as error:
            raise wire.LinkError(str(error) or type(error).__name__) from error
        finally:
            if len(body) > self.size // 2:
                self.size = min(2 * self.size, _MAX_SIZE) if is_quick else max(self.size // 2, _MIN_SIZE)
