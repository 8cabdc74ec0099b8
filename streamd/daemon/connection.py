"""Accepted connections."""

import contextlib
import socket
import struct

import anyio
from anyio.abc import ByteStream

_PROBE_AFTER_SECONDS = 60
_PROBE_SECONDS = 15
_PROBES = 8


def keep_alive(connection: socket.socket, idle_seconds: int = _PROBE_AFTER_SECONDS) -> None:
    """Has the kernel find out when a quiet peer is gone, as after a power cut."""
    if connection.family != socket.AF_UNIX:
        with contextlib.suppress(OSError):  # it may be closed already
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, idle_seconds)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, _PROBE_SECONDS)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, _PROBES)


class Connection(ByteStream):
    """It reads only on demand. anyio's own stream reads ahead without limit, so it would never push back."""

    def __init__(self, accepted: socket.socket) -> None:
        accepted.setblocking(False)
        keep_alive(accepted)
        self._socket = accepted

    def reset_on_close(self, wanted: bool) -> None:
        """It also holds if the process is killed. A Unix socket has no such thing."""
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", wanted, 0))

    async def receive(self, max_bytes: int = 65536) -> bytes:
        await anyio.lowlevel.checkpoint()
        while True:
            try:
                data = self._socket.recv(max_bytes)
            except BlockingIOError:
                await anyio.wait_readable(self._socket)
            else:
                if not data:
                    raise anyio.EndOfStream
                return data

    async def send(self, item: bytes) -> None:
        while item:
            try:
                item = item[self._socket.send(item) :]
            except BlockingIOError:
                await anyio.wait_writable(self._socket)

    async def send_eof(self) -> None:
        self._socket.shutdown(socket.SHUT_WR)

    async def aclose(self) -> None:
        self._socket.close()
