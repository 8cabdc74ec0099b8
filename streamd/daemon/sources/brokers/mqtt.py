"""Subscribes to an MQTT broker in a persistent session, and acks each message once it is durable.

paho is driven from the event loop, and messages are read, stored and acked in batches.
"""

import asyncio
import contextlib
import hashlib
import math
import os
import socket
import ssl
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import anyio
from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from streamd.daemon.config import Mqtt
from streamd.daemon.journal.inlet import Inlet
from streamd.daemon.journal.journal import now_in_microseconds
from streamd.daemon.monitoring.health import log
from streamd.daemon.retry import Retry
from streamd.daemon.sources import UNREACHABLE, Source
from streamd.daemon.sources.brokers.subscriptions import Subscriptions
from streamd.daemon.sources.inbox import Inbox
from streamd.store.layout import OWN_FOLDER

UNACKNOWLEDGED = "the broker grants only QoS 0"

_KEEPALIVE_SECONDS = 60
_PING_SHARE = 0.7  # of the keepalive, with time to spare for a wait that is under way
_ASK_AGAIN_SECONDS = 10
_FILTERS_PER_PACKET = 8  # all that AWS IoT takes
_BURST = 64  # messages handled before other tasks get a go
_PROMPT_SECONDS = 0.05
_STALL_SECONDS = 0.002
_MIN_WINDOW = 10


class _Window:
    """A broker stops sending at some count of missing acks, which MQTT 3.1.1 does not tell.

    Gathering on would then only fill its queue. It seems to be full when a batch that began right after the
    last acks comes to rest at the largest count seen.
    """

    def __init__(self) -> None:
        self.unacked: list[tuple[int, int]] = []
        self._largest = 0
        self._acked_at = 0.0
        self._was_prompt = False

    @property
    def seems_full(self) -> bool:
        return self._was_prompt and _MIN_WINDOW <= len(self.unacked) == self._largest

    def add(self, message: paho.MQTTMessage) -> None:
        if not self.unacked:
            self._was_prompt = time.monotonic() - self._acked_at < _PROMPT_SECONDS
        if message.qos:
            self.unacked.append((message.mid, message.qos))

    def take(self) -> list[tuple[int, int]]:
        unacked, self.unacked = self.unacked, []
        self._largest, self._acked_at = max(self._largest, len(unacked)), time.monotonic()
        return unacked


class MqttSource(Source):
    def __init__(self, inlet: Inlet, config: Mqtt) -> None:
        super().__init__(inlet)
        self._config = config
        self._password = config.password()
        self._tls = config.tls_context()
        # 23 letters and digits are all that a broker must accept.
        own_id = "streamd" + hashlib.sha256(f"{inlet.store_id}/{config.name}".encode()).hexdigest()[:16]
        self._client_id = config.client_id or own_id
        self._subscriptions = Subscriptions(
            inlet.config.store / OWN_FOLDER / f"{own_id}.topics", f"{config.address} {self._client_id}"
        )
        self._asked: dict[int | None, list[str]] = {}
        """By its id, the filters of each request that has no answer yet."""
        self._refused: list[str] = []
        self._downgraded: list[str] = []
        self._held: list[str] = []
        self._ask_at = self._ping_at = math.inf
        self._silence = 0.0
        """For how many seconds the broker has been listened to in vain."""
        self._retry = Retry(self.stopping)
        self._inbox = Inbox(inlet, config.name)
        self._window = _Window()
        self._failure: str | None = None
        self._is_answered = self._is_subscribed = False
        self._wait = anyio.CancelScope()

    async def run(self) -> None:
        health, url = self.inlet.health, self._config.url
        self._subscriptions.load()
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._wake_on_stop)
                while not self.stopping.is_set():
                    try:
                        await self._session()
                    except OSError as error:
                        health.report(UNREACHABLE, url, error)
                        await self._retry.wait()
        finally:
            health.clear(UNREACHABLE, url)
            health.clear(UNACKNOWLEDGED, url)

    async def _wake_on_stop(self) -> None:
        await self.stopping.wait()
        self._wait.cancel()

    async def _session(self) -> None:
        """A client for each connection: on a later one, an ack's id could mean another message."""
        client = paho.Client(
            CallbackAPIVersion.VERSION2, self._client_id, clean_session=False, manual_ack=True
        )
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_message = self._on_message
        client.username_pw_set(self._config.username, self._password)
        if self._tls is not None:
            client.tls_set_context(self._tls)
        self._failure, self._ask_at, self._silence = None, math.inf, 0
        self._asked, self._downgraded = {}, []
        self._is_answered = self._is_subscribed = False
        self._inbox.clear()
        self._window = _Window()
        address = self._config.address
        await anyio.to_thread.run_sync(client.connect, address.host, address.port, _KEEPALIVE_SECONDS)
        self._ping_at = time.monotonic() + _KEEPALIVE_SECONDS * _PING_SHARE
        try:
            while not self.stopping.is_set():
                count, seems_full = len(self._inbox), self._window.seems_full
                patience = _STALL_SECONDS if seems_full else self._inbox.wait if count else math.inf
                await self._receive(client, min(patience, _KEEPALIVE_SECONDS / 4))
                if not self._inbox.wait or (seems_full and len(self._inbox) == count):
                    await self._store_and_ack(client)
                self._ping_if_due(client)
                if self._silence > 1.5 * _KEEPALIVE_SECONDS:
                    raise TimeoutError("it does not answer")
                if time.monotonic() > self._ask_at:
                    self._subscribe(client, self._refused)
                if self._failure or client.socket() is None:
                    raise ConnectionError(self._failure or "the connection was lost")
            await self._store_and_ack(client)
            await self._leave(client)
        except OSError:
            await self._store_and_ack(client)  # the broker does not send again what had QoS 0
            raise
        finally:
            if (connection := client.socket()) is not None:
                connection.close()
            if self._is_subscribed:
                self._subscriptions.note_end(is_orderly=self.stopping.is_set())
            elif not self._is_answered:
                self._subscriptions.doubt()

    async def _receive(self, client: paho.Client, patience: float) -> None:
        connection: Any = client.socket()
        if connection is None:
            return
        if client.want_write():
            await self._wait_for(anyio.wait_writable, connection, 1)
            client.loop_write()
        elif not (isinstance(connection, ssl.SSLSocket) and connection.pending()):
            await self._wait_for(anyio.wait_readable, connection, patience)
        await self._read(client)

    async def _wait_for(
        self, ready: Callable[[Any], Awaitable[None]], connection: Any, seconds: float
    ) -> None:
        with anyio.move_on_after(seconds) as self._wait:
            await ready(connection)
        self._silence = self._silence + seconds if self._wait.cancelled_caught else 0

    async def _read(self, client: paho.Client) -> None:
        while not self._inbox.is_full and client.socket() is not None:
            count = len(self._inbox)
            client.loop_read()  # one packet
            if len(self._inbox) == count:
                return
            if not count % _BURST:
                await anyio.lowlevel.checkpoint()

    def _ping_if_due(self, client: paho.Client) -> None:
        """paho's own keepalive gives up on an answer that waits behind unread messages."""
        if time.monotonic() >= self._ping_at and client.socket() is not None:
            self._ping_at = time.monotonic() + _KEEPALIVE_SECONDS * _PING_SHARE
            client._send_simple_command(paho.PINGREQ)

    async def _keep_pinging(self, client: paho.Client) -> None:
        while True:
            self._ping_if_due(client)
            await anyio.sleep(_KEEPALIVE_SECONDS / 4)

    async def _store_and_ack(self, client: paho.Client) -> None:
        if self._inbox:
            pinging = asyncio.create_task(self._keep_pinging(client))  # a full journal can take any time
            try:
                await self._inbox.store()
            finally:
                pinging.cancel()
        for count, (number, qos) in enumerate(self._window.take(), 1):
            if client.socket() is None:
                return
            client.ack(number, qos)
            if not count % _BURST:
                if self._inbox.wait and not self.stopping.is_set():  # a long wait would spoil their times
                    await self._read(client)
                await anyio.lowlevel.checkpoint()

    async def _leave(self, client: paho.Client) -> None:
        """Closing with unread bytes would reset the connection, and the broker could miss the last acks."""
        if (connection := client.socket()) is None:
            return
        with contextlib.suppress(OSError), anyio.move_on_after(2), _duplicate(connection) as lingering:
            client.disconnect()
            while client.want_write() and client.socket() is not None:
                await anyio.wait_writable(lingering)
                client.loop_write()
            while True:
                await anyio.wait_readable(lingering)
                if not lingering.recv(1 << 16):
                    return

    def _on_message(self, _client: paho.Client, _data: object, message: paho.MQTTMessage) -> None:
        try:
            topic = message.topic
        except UnicodeDecodeError as error:  # a broker should refuse it, but would now send it for ever
            topic = error.object.decode(errors="backslashreplace")
        self._inbox.add(topic, bytes(message.payload), now_in_microseconds())
        self._window.add(message)

    def _on_connect(
        self, client: paho.Client, _data: object, flags: paho.ConnectFlags, reason: ReasonCode, _: object
    ) -> None:
        self._is_answered = True
        if reason.is_failure:
            self._failure = f"the broker refused the connection: {reason}"
            return
        subscriptions, wanted = self._subscriptions, self._config.topics
        if not flags.session_present:
            if subscriptions.expects_session:
                url = self._config.url
                self.inlet.health.lose(
                    "the broker lost the session", url, "messages may be missing", broker=url
                )
            subscriptions.hold([])
        for unwanted in _in_packets(subscriptions.unwanted(wanted)):
            client.unsubscribe(unwanted)
        lacking = subscriptions.lacking(wanted)
        self._held = [topic for topic in wanted if topic not in lacking]
        if lacking:
            self._subscribe(client, lacking)
        else:
            self._subscribed()

    def _subscribe(self, client: paho.Client, topics: list[str]) -> None:
        self._refused, self._ask_at = [], math.inf
        for filters in _in_packets(topics):
            _, number = client.subscribe([(topic, 1) for topic in filters])
            self._asked[number] = filters

    def _on_subscribe(
        self, _client: paho.Client, _data: object, number: int, codes: list[ReasonCode], _: object
    ) -> None:
        """The connection stays, or the messages of the other topics would pile up at the broker."""
        answers = list(zip(self._asked.pop(number, []), codes, strict=False))
        self._held += [topic for topic, code in answers if not code.is_failure and code.value]
        self._downgraded += [topic for topic, code in answers if not code.value]
        self._refused += [topic for topic, code in answers if code.is_failure]
        if not self._asked:
            if self._downgraded:
                self.inlet.health.warn(UNACKNOWLEDGED, self._config.url, f"for {', '.join(self._downgraded)}")
            self._subscribed(self._refused)

    def _subscribed(self, refused: Sequence[str] = ()) -> None:
        health, url, wanted = self.inlet.health, self._config.url, self._config.topics
        self._is_subscribed = True
        self._subscriptions.hold(self._held)
        self._retry.reset()
        if set(wanted) <= set(self._held):
            health.clear(UNACKNOWLEDGED, url)
        if refused:
            health.report(UNREACHABLE, url, f"it refused the subscription to {', '.join(refused)}")
            self._ask_at = time.monotonic() + _ASK_AGAIN_SECONDS
        else:
            health.clear(UNREACHABLE, url)
            log.info("subscribed", broker=url, topics=wanted, client_id=self._client_id)


def _in_packets(topics: list[str]) -> list[list[str]]:
    return [topics[at : at + _FILTERS_PER_PACKET] for at in range(0, len(topics), _FILTERS_PER_PACKET)]


def _duplicate(connection: Any) -> socket.socket:
    duplicate = socket.socket(fileno=os.dup(connection.fileno()))
    duplicate.setblocking(False)
    return duplicate
