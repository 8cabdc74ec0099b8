"""One HTTP connection: uvicorn's, with limits that it lacks, and with no upgrade to another protocol."""

import asyncio
import math
import time
from typing import Any, ClassVar, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from streamd.daemon import admission
from streamd.daemon.connection import keep_alive
from streamd.daemon.http.app import ADMIT, PATIENCE
from streamd.daemon.http.budget import DROP, busy
from streamd.daemon.journal.inlet import Inlet

_MAX_HEAD = 64 << 10
_SPARE_CONNECTIONS = 16  # for monitoring, while the others are all in use
_PROGRESS_BYTES = 16 << 10


class BoundedProtocol(HttpToolsProtocol, admission.Occupant):
    inlet: ClassVar[Inlet]

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        keep_alive(transport.get_extra_info("socket"))
        self._head_size = self._unparsed = self._unsent = self._trickled = 0
        self._is_in_head = False
        self._heard_at = self._progress_at = time.monotonic()
        self._patience = 0.0
        self._timer = self.loop.call_later(self.inlet.config.limits.http_idle, self._check_idle)
        admission.enter(self.inlet, self)
        self._is_spare = self.inlet.connections > self.inlet.config.limits.connections
        if not admission.make_room(self.inlet, self, _SPARE_CONNECTIONS):
            self._refuse("503 Service Unavailable", admission.crowded(self.inlet))

    def connection_lost(self, exc: Exception | None) -> None:
        admission.leave(self.inlet, self)
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._unset_keepalive_if_required()
        self._unparsed += len(data)  # the parser holds a header back until it ends
        try:
            self._parse(data)
        except httptools.HttpParserError as error:
            if self._head_size <= _MAX_HEAD:
                self._refuse("400 Bad Request", f"this is not an HTTP/1.1 request: {error}")
        if max(self._head_size, self._unparsed) > _MAX_HEAD:
            self._refuse("431 Request Header Fields Too Large", f"headers can have at most {_MAX_HEAD} bytes")

    def _parse(self, data: bytes | memoryview) -> None:
        """The parser skips the body of a request for an upgrade, so it gets that request again without."""
        while True:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                method, version = self.parser.get_method(), self.parser.get_http_version().encode()
                if method == b"CONNECT":
                    return self._refuse("501 Not Implemented", "this is not a proxy")
                fields = b"".join(b"%s:%s\r\n" % field for field in self.headers if field[0] != b"upgrade")
                data = b"%s %s HTTP/%s\r\n%s\r\n%s" % (
                    method,
                    self.url,
                    version,
                    fields,
                    data[upgrade.args[0] :],
                )
                self.parser = httptools.HttpRequestParser(self)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_size, self._is_in_head = 0, True
        self._heard_at = time.monotonic()  # a head that trickles in does not keep its connection alive
        cast(dict[str, Any], self.scope).update({DROP: self.drop, ADMIT: self._admit})

    def on_url(self, url: bytes) -> None:
        self._count_head(len(url))
        super().on_url(url)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._count_head(len(name) + len(value) + len(": \r\n"))
        if self._is_in_head:  # and not after a chunked body
            super().on_header(name, value)

    def _count_head(self, size: int) -> None:
        self._head_size += size
        if self._head_size > _MAX_HEAD:
            raise OverflowError  # the parser stops

    def on_headers_complete(self) -> None:
        self._is_in_head, self._unparsed = False, 0
        self._heard_at = self._progress_at = time.monotonic()
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._heard_at, self._unparsed = time.monotonic(), 0
        self._trickled += len(body)
        if self._trickled >= _PROGRESS_BYTES:
            self._progress_at, self._trickled = self._heard_at, 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._unparsed = 0
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._heard_at = self._progress_at = time.monotonic()
        patience = cast(dict[str, Any], self.scope).get(PATIENCE, 0)
        if patience and patience != self._patience:  # a gateway's line may be metered
            keep_alive(self.transport.get_extra_info("socket"), round(patience))
        self._patience = patience
        self.timeout_keep_alive = max(self.config.timeout_keep_alive, round(patience))
        super().on_response_complete()

    def _admit(self) -> None:
        if self._is_spare and not admission.make_room(self.inlet, self):
            self.cycle.keep_alive = False
            raise busy(admission.crowded(self.inlet))
        self._is_spare = False

    @property
    def is_unused(self) -> bool:
        return (self.cycle is None or self.cycle.response_complete) and not self._unsent

    @property
    def quiet_since(self) -> float:
        return math.inf if self._is_daemons_turn() else self._progress_at

    def _is_daemons_turn(self) -> bool:
        """Time that the daemon itself takes does not count, but a client that stops reading is idle."""
        unsent = self.transport.get_write_buffer_size()
        is_answering = self.cycle is not None and not (self.cycle.more_body or self.cycle.response_complete)
        if unsent != self._unsent or (is_answering and not unsent):
            self._heard_at = self._progress_at = time.monotonic()
            self._unsent = unsent
        return is_answering and not unsent

    def _check_idle(self) -> None:
        limit = max(self.inlet.config.limits.http_idle, self._patience)
        left = limit if self._is_daemons_turn() else self._heard_at + limit - time.monotonic()
        if left > 0:
            self._timer = self.loop.call_later(left, self._check_idle)
        else:
            self.drop(f"nothing arrived for {limit:g} s")

    def drop(self, cause: str) -> None:
        is_mid_answer = self.cycle and self.cycle.response_started and not self.cycle.response_complete
        if not (is_mid_answer or self.transport.get_write_buffer_size()):
            self._refuse("408 Request Timeout", cause)
        self.transport.abort()  # a TLS close would wait for the peer

    def _refuse(self, status: str, cause: str) -> None:
        if not self.transport.is_closing():
            head = f"HTTP/1.1 {status}\r\nContent-Length: {len(cause) + 1}\r\nConnection: close\r\n\r\n"
            self.transport.write(f"{head}{cause}\n".encode())
            self.transport.close()
