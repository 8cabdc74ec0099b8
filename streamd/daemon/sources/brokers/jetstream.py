"""Connects to NATS, and stores those partitions of a JetStream stream that no other daemon has."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import anyio
import msgspec
from nats.aio.client import Client
from nats.errors import Error as NatsError
from nats.js.errors import BucketNotFoundError
from nats.js.kv import KeyValue

from streamd.daemon.config import Nats
from streamd.daemon.journal.inlet import Inlet
from streamd.daemon.monitoring.health import log
from streamd.daemon.retry import Retry
from streamd.daemon.sources import UNREACHABLE, Source
from streamd.daemon.sources.brokers.lease import Claim, Lease
from streamd.daemon.sources.brokers.partition import Partition
from streamd.daemon.sources.inbox import Inbox
from streamd.sdk import StreamdError

_BUCKET = "streamd"
_SOUND_SECONDS = 1


class _Client(Client):
    def _build_message(self, sid: int, subject: bytes, *rest: Any) -> Any:
        """The server passes any bytes in a subject, and nats-py stops reading at those that are not UTF-8."""
        if not subject.isascii():
            subject = subject.decode(errors="backslashreplace").encode()
        return super()._build_message(sid, subject, *rest)


class JetStreamSource(Source):
    def __init__(self, inlet: Inlet, config: Nats) -> None:
        super().__init__(inlet)
        self._config = config
        self._password = config.password()
        self._tls = config.tls_context()
        self._waits: set[anyio.CancelScope] = set()
        self._subject = f"{config.url} {config.stream}"
        self._retry = Retry(self.stopping)
        self._cause: Exception | None = None

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._wake_on_stop)
            while not self.stopping.is_set():
                try:
                    await self._session()
                except* (NatsError, StreamdError, OSError, msgspec.DecodeError) as group:
                    error: BaseException = self._cause or group
                    while isinstance(error, BaseExceptionGroup):
                        error = error.exceptions[0]
                    self.inlet.health.report(UNREACHABLE, self._subject, str(error) or "it does not answer")
                await self._retry.wait()
        self.inlet.health.clear(UNREACHABLE, self._subject)

    async def _wake_on_stop(self) -> None:
        await self.stopping.wait()
        for wait in self._waits:
            wait.cancel()

    @contextlib.contextmanager
    def _unless_stopping(self) -> Iterator[anyio.CancelScope]:
        """Only waits are cut short. A batch that is being stored is also acked."""
        with anyio.CancelScope() as scope:
            self._waits.add(scope)
            if self.stopping.is_set():
                scope.cancel()
            try:
                yield scope
            finally:
                self._waits.remove(scope)

    async def _session(self) -> None:
        """One connection: the client's own reconnecting would hide the deliveries that it lost."""
        client, closed, self._cause = _Client(), anyio.Event(), None

        async def on_error(error: Exception) -> None:
            self._cause = error

        async def on_close() -> None:
            closed.set()

        async def watch() -> None:
            with anyio.move_on_after(_SOUND_SECONDS):
                await closed.wait()
            if not closed.is_set():
                self._retry.reset()
                self.inlet.health.clear(UNREACHABLE, self._subject)
            await closed.wait()
            raise ConnectionError("the connection was lost")

        try:
            with self._unless_stopping() as connecting:
                await self._connect(client, error_cb=on_error, closed_cb=on_close)
                self._cause = None
                bucket = await self._bucket(client)
            if connecting.cancel_called:
                return
            async with anyio.create_task_group() as watching:
                watching.start_soon(watch)
                async with anyio.create_task_group() as partitions:
                    for subjects in self._config.partitions:
                        partitions.start_soon(self._serve, client, bucket, subjects)
                watching.cancel_scope.cancel()
        finally:
            cause = self._cause  # closing reports errors of its own
            with anyio.move_on_after(2, shield=True), contextlib.suppress(NatsError, OSError):
                await client.close()
            self._cause = cause

    async def _connect(self, client: Client, **callbacks: Any) -> None:
        try:
            await client.connect(
                self._config.servers,
                name="streamd",
                user=self._config.username,
                password=self._password,
                tls=self._tls,
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                **callbacks,
            )
        except ConnectionError as error:
            self._cause = None
            raise StreamdError("the server hung up, as it does on an Authorization Violation") from error

    async def _bucket(self, client: Client) -> KeyValue:
        jetstream = client.jetstream()
        stream = (await jetstream.stream_info(self._config.stream)).config
        try:
            return await jetstream.key_value(_BUCKET)
        except BucketNotFoundError:
            return await jetstream.create_key_value(bucket=_BUCKET, replicas=stream.num_replicas)

    async def _serve(self, client: Client, bucket: KeyValue, subjects: str) -> None:
        inlet, config = self.inlet, self._config
        inbox = Inbox(inlet, config.name)
        partition = Partition(inlet, config, subjects, client, inbox, self._unless_stopping)
        claim = Claim(inlet.store_id, os.fsencode(inlet.config.store), float(config.takeover_after))
        lease = Lease(bucket, partition.name, claim)
        with self._unless_stopping() as waiting:
            await lease.acquire(lambda: log.info("standing by", subjects=subjects), partition.succeed)
        if not waiting.cancel_called:
            async with anyio.create_task_group() as keeping:
                keeping.start_soon(lease.keep)
                await partition.run()
                keeping.cancel_scope.cancel()
