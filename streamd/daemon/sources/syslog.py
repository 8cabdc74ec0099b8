"""Takes syslog messages over TCP or UDP. Each host is a topic, as if they had come from a broker."""

import asyncio
import contextlib
import socket
import struct

import anyio

from streamd.daemon.config import Syslog
from streamd.daemon.config.addresses import bound_address
from streamd.daemon.journal.inlet import Inlet
from streamd.daemon.journal.journal import now_in_microseconds
from streamd.daemon.monitoring.health import log
from streamd.daemon.sources import Source
from streamd.daemon.sources.inbox import Inbox
from streamd.daemon.sources.sockets import CUT, Listener, Peer
from streamd.daemon.sources.syslog_messages import Frames, Hosts, host_of, without_trailer

DROPPED = "datagrams dropped"

_MAX_DATAGRAM = 1 << 16
_BYTES_A_READ = 1 << 20
_MAX_WAITING_BYTES = 32 << 20
_MESSAGE_OVERHEAD = 200
_REPORT_SECONDS = 2
_SO_MEMINFO = 55
_DROPS_IN_MEMINFO = struct.Struct("32xI")


class SyslogListener(Listener[Syslog]):
    protocol = "syslog/tcp"

    def __init__(self, inlet: Inlet, config: Syslog, listener: socket.socket) -> None:
        super().__init__(inlet, config, listener)
        self._inbox = Inbox(inlet, config.name)

    async def take(self, peer: Peer) -> None:
        frames, hosts, arrived = Frames(), Hosts(peer.host), 0
        try:
            async for data, arrived in self.batches(peer):
                await self._store(hosts, frames.add(data), arrived)
                frames.check_size()
        finally:
            rest, is_cut = frames.rest()
            await self._store(hosts, [rest] if rest else [], arrived)
        if is_cut:
            peer.has_finished = False
            self.inlet.health.lose(CUT, self.config.url, "it ended inside a message, whose start is stored")

    async def _store(self, hosts: Hosts, messages: list[bytes], arrived: int) -> None:
        if not messages:
            return
        await anyio.sleep(self._inbox.wait)  # before they are added, or another connection would store them
        for message in messages:
            self._inbox.add(hosts.of(message), message, arrived)
        await self._inbox.store()


class SyslogDatagrams(Source):
    """A sender cannot be made to wait, so datagrams are read while the last batch is being synced."""

    def __init__(self, inlet: Inlet, config: Syslog, listener: socket.socket) -> None:
        super().__init__(inlet)
        self._url = config.url
        self._socket = listener
        self._inbox = Inbox(inlet, config.name)
        self._waiting_bytes = 0
        self._has_news = asyncio.Event()
        self._has_room = asyncio.Event()
        self._is_reading = True
        self._drops_at_start, self._reported_drops = self._drops(), 0

    async def run(self) -> None:
        log.info("listening", protocol="syslog/udp", address=str(bound_address(self._socket)))
        self._socket.setblocking(False)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._keep_storing)
            async with anyio.create_task_group() as reading:
                reading.start_soon(self._keep_reading)
                reading.start_soon(self._keep_reporting)
                await self.stopping.wait()
                reading.cancel_scope.cancel()
            self._read(_MAX_WAITING_BYTES)
            self._is_reading = False
            self._report_drops()

    async def _keep_reading(self) -> None:
        """While the journal takes nothing, the kernel's buffer fills too, and it counts what it drops."""
        while True:
            await anyio.wait_readable(self._socket)
            self._read(_BYTES_A_READ)
            if self._waiting_bytes > _MAX_WAITING_BYTES:
                self._has_room.clear()
                await self._has_room.wait()

    def _read(self, most_bytes: int) -> None:
        self._has_news.set()
        enough = self._waiting_bytes + most_bytes
        with contextlib.suppress(BlockingIOError):
            while self._waiting_bytes < enough:
                datagram, sender = self._socket.recvfrom(_MAX_DATAGRAM)
                self._waiting_bytes += len(datagram) + _MESSAGE_OVERHEAD
                if message := without_trailer(datagram):
                    self._inbox.add(host_of(message) or sender[0], message, now_in_microseconds())

    async def _keep_storing(self) -> None:
        while self._is_reading or self._has_news.is_set():
            await self._has_news.wait()
            await anyio.sleep(self._inbox.wait if self._is_reading else 0)
            self._has_news.clear()
            self._waiting_bytes = 0
            self._has_room.set()
            await self._inbox.store()

    async def _keep_reporting(self) -> None:
        while True:
            await anyio.sleep(_REPORT_SECONDS)
            self._report_drops()

    def _report_drops(self) -> None:
        if (dropped := self._drops() - self._drops_at_start) > self._reported_drops:
            self._reported_drops = dropped
            cause = f"{dropped} came faster than they could be stored; use TCP, or raise net.core.rmem_max"
            self.inlet.health.lose(DROPPED, self._url, cause)

    def _drops(self) -> int:
        counters = self._socket.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, _DROPS_IN_MEMINFO.size)
        return int(_DROPS_IN_MEMINFO.unpack(counters)[0])
