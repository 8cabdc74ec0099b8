"""Stores the messages of one JetStream consumer, in order and once each.

One ack covers a batch and all before it. That is safe because deliveries are numbered: after a gap, such as a
lost connection leaves, nothing is acked until what the server counts as delivered has been read again.
"""

import hashlib
import os
import re
import secrets
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import anyio
import msgspec
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig, ConsumerInfo, DeliverPolicy, RetentionPolicy
from nats.js.errors import NotFoundError

from streamd.daemon.config.remote import Nats, subjects_overlap
from streamd.daemon.journal.inlet import Inlet
from streamd.daemon.journal.journal import Cursor, foreign_cursor
from streamd.daemon.monitoring.health import log
from streamd.daemon.sources.brokers.lease import Claim
from streamd.daemon.sources.inbox import Inbox
from streamd.sdk import StreamdError

_BATCH_MESSAGES = 5000
_BATCH_BYTES = 4 << 20
_PULL_SECONDS = 10
_LAST_PULL_SECONDS = 0.2
_ANSWER_SECONDS = 10
_ACK_WAIT_SECONDS = 30
_END_OF_PULL = ("404", "408")
_BATCH_LIMIT = re.compile(r"Exceeded MaxRequestBatch of (\d+)")


class _Place(msgspec.Struct, array_like=True):
    """A partition's cursor."""

    sequence: int = 0
    time: int = 0
    """Of the last message stored."""
    clear_to: int = 0
    """Up to this sequence number, the stream had nothing more for the partition."""


class Partition:
    """`unless_stopping` gives a scope that is cancelled when the source stops."""

    def __init__(
        self,
        inlet: Inlet,
        config: Nats,
        subjects: str,
        client: Client,
        inbox: Inbox,
        unless_stopping: Callable[[], AbstractContextManager[anyio.CancelScope]],
    ) -> None:
        digest = hashlib.sha256(f"{config.stream} {config.name} {subjects}".encode()).hexdigest()[:10]
        self.name = f"streamd-{re.sub('[^A-Za-z0-9]+', '-', subjects)[:40].strip('-')}-{digest}"
        self._journal = inlet.journal
        self._health = inlet.health
        self._config = config
        self._subjects = subjects
        self._client = client
        self._jetstream = client.jetstream(timeout=_ANSWER_SECONDS)
        self._inbox = inbox
        self._unless_stopping = unless_stopping
        self._pull_seconds = min(_PULL_SECONDS, config.takeover_after)
        self._is_stopping = False
        self._place = _Place()
        self._batch_size = _BATCH_MESSAGES
        self._check_at = 0.0
        self._delivered = self._left = 0
        """The consumer's count of its deliveries, and of the messages that it still has."""
        self._arrived: list[Msg] = []
        self._reply = ""
        self._status: dict[str, str] = {}
        self._pulled = anyio.Event()

    async def succeed(self, holder: Claim) -> None:
        """Moves the cursor past what another store has. Only its journal knows of what it has not acked."""
        if self._config.replay:
            return
        durable, store, place = await self._durable(), Path(os.fsdecode(holder.path)), None
        assert durable.ack_floor and durable.delivered
        acked = durable.ack_floor.stream_seq
        try:
            place = await anyio.to_thread.run_sync(foreign_cursor, store, holder.store, self.name)
        except (OSError, ValueError, StreamdError) as error:
            if durable.num_ack_pending:
                log.warning(
                    "messages may be stored twice",
                    subjects=self._subjects,
                    count=durable.num_ack_pending,
                    sequences=[acked + 1, durable.delivered.stream_seq],
                    cause=f"the last holder's store cannot be read here: {error}",
                )
        own = self._saved_place() or _Place()
        own.sequence = max(own.sequence, acked)
        await self._journal.save_cursor(Cursor(self.name, place or msgspec.msgpack.encode(own)))

    def _saved_place(self) -> _Place | None:
        cursor = self._journal.cursor(self.name)
        return msgspec.msgpack.decode(cursor, type=_Place) if cursor else None

    def _cursor(self) -> Cursor:
        return Cursor(self.name, msgspec.msgpack.encode(self._place))

    async def run(self) -> None:
        """Returns once the source stops, with all that was stored acked."""
        await self._journal.settle()
        durable = await self._durable()
        assert durable.ack_floor and durable.delivered
        acked = durable.ack_floor.stream_seq
        self._place = self._saved_place() or _Place(0 if self._config.replay else acked)
        self._journal.note_cursor(self._cursor())
        done = min(acked, self._place.sequence)  # a store from a backup is behind its own acks
        log.info("partition taken", subjects=self._subjects, consumer=self.name, after_sequence=done)
        if done < durable.delivered.stream_seq:
            again = await self._jetstream.add_consumer(
                self._config.stream,
                self._consumer(),
                name=secrets.token_hex(8),
                deliver_policy=DeliverPolicy.BY_START_SEQUENCE,
                opt_start_seq=done + 1,
                inactive_threshold=_ACK_WAIT_SECONDS,
            )
            await self._consume(again, until=durable.delivered.stream_seq)
            await self._jetstream.delete_consumer(self._config.stream, again.name)
        await self._consume(durable)

    def _consumer(self) -> ConsumerConfig:
        return ConsumerConfig(
            filter_subject=self._subjects,
            ack_policy=AckPolicy.ALL,
            ack_wait=_ACK_WAIT_SECONDS,
            max_ack_pending=-1,
        )

    async def _durable(self) -> ConsumerInfo:
        stream, description = self._config.stream, f"streamd: {self._config.name}"
        with suppress(NotFoundError):
            found: ConsumerInfo = await self._jetstream.consumer_info(stream, self.name)
            return found
        for other in await self._jetstream.consumers_info(stream):
            theirs = other.config.filter_subject or ">"
            is_peer = other.config.description == description and other.name != self.name
            if is_peer and subjects_overlap(theirs, self._subjects):
                raise StreamdError(f"the partition {self._subjects} overlaps {theirs}, of {other.name}")
        return await self._jetstream.add_consumer(
            stream, self._consumer(), durable_name=self.name, description=description
        )

    async def _consume(self, consumer: ConsumerInfo, until: int = 0) -> None:
        assert consumer.delivered
        inbox, self._arrived = self._client.new_inbox(), []
        self._delivered, self._left = consumer.delivered.consumer_seq, consumer.num_pending or 0
        subscription = await self._client.subscribe(f"{inbox}.*", cb=self._on_message)
        while not self._is_stopping:
            last = await self._check_retention()
            if not self._left:
                with self._unless_stopping():
                    await anyio.sleep(self._inbox.wait)  # the messages gather on the server
            highest, seconds = (0, ""), _LAST_PULL_SECONDS if until and not self._left else self._pull_seconds
            while messages := await self._pull(consumer.name, inbox, seconds):
                highest = max(highest, self._take(messages))
                if self._inbox.is_full or not (self._left and self._inbox):
                    break
            if highest[0]:
                await self._inbox.store(self._cursor())
                await self._client.request(highest[1], b"", _ANSWER_SECONDS)
            is_exhausted = not (messages or self._is_stopping) and await self._is_exhausted(consumer.name)
            if is_exhausted and last not in (None, self._place.clear_to):
                self._place.clear_to = last
                self._journal.note_cursor(self._cursor())
            # The message with the number `until` may be gone, or another partition's.
            if until and (highest[0] >= until or is_exhausted):
                break
        await subscription.unsubscribe()

    async def _check_retention(self) -> int | None:
        """A consumer passes in silence over what the stream has dropped. Returns its last number."""
        if time.monotonic() < self._check_at:
            return None
        self._check_at = time.monotonic() + self._pull_seconds
        stream, place = await self._jetstream.stream_info(self._config.stream), self._place
        known, first = max(place.sequence, place.clear_to), stream.state.first_seq
        if 0 < known < first - 1 and stream.config.retention == RetentionPolicy.LIMITS:
            cause = "the stream dropped them before they were read; some may be of other partitions"
            self._report_missing(cause, sequences=[known + 1, first - 1])
            place.clear_to = first - 1
            self._journal.note_cursor(self._cursor())
        return stream.state.last_seq

    def _report_missing(self, cause: str, **details: Any) -> None:
        subject = f"{self._config.stream} {self._subjects}"
        self._health.lose("messages may be missing", subject, cause, subjects=self._subjects, **details)

    async def _is_exhausted(self, name: str) -> bool:
        """When the last deliveries went to a connection that had just died, no later one shows the gap."""
        consumer = await self._jetstream.consumer_info(self._config.stream, name)
        if consumer.delivered.consumer_seq > self._delivered + len(self._arrived):
            raise self._astray()
        self._left = consumer.num_pending
        return not (self._left or self._arrived)

    def _astray(self) -> StreamdError:
        return StreamdError(f"messages of {self._subjects} went astray, and are read again")

    def _take(self, messages: list[Msg]) -> tuple[int, str]:
        """Returns the highest sequence number, and the subject that acks it."""
        highest, place = (0, ""), self._place
        for message in messages:
            tokens = message.reply.split(".")  # `Msg.metadata` takes several times as long
            sequence, delivery, at, self._left = map(int, tokens[5:9] if len(tokens) == 9 else tokens[7:11])
            self._delivered += 1
            if delivery != self._delivered:
                raise self._astray()
            highest = max(highest, (sequence, message.reply))
            # A server that has lost its data gives out the same numbers again, but at later times.
            if sequence > place.sequence or at > place.time:
                if sequence <= place.sequence and place.time:
                    self._report_missing("the stream was made anew, and the old one may have had more")
                    place.clear_to = 0
                self._inbox.add(message.subject, message.data, at // 1000)
                place.sequence, place.time = sequence, max(at, place.time)
        return highest

    async def _pull(self, consumer: str, inbox: str, seconds: float) -> list[Msg]:
        """What the server has, or else what comes first. nats-py's `fetch` cannot bound a batch's bytes."""
        self._reply, self._status, self._pulled = f"{inbox}.{secrets.token_hex(4)}", {}, anyio.Event()
        request = {
            "batch": self._batch_size,
            "max_bytes": _BATCH_BYTES + self._client.max_payload,
            "no_wait": True,
            "expires": round(seconds * 1e9),
        }
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{self._config.stream}.{consumer}"
        # A server may drop an expired request in silence. One that is gone fails the lease's renewal.
        with self._unless_stopping() as scope, anyio.move_on_after(seconds * 1.2):
            if not self._arrived:
                await self._client.publish(subject, msgspec.json.encode(request), self._reply)
                await self._pulled.wait()
        self._is_stopping = scope.cancel_called
        messages, self._arrived = self._arrived, []
        if self._status and self._status.get("Status") not in _END_OF_PULL and not messages:
            cause = self._status.get("Description", "it is gone")
            if limit := _BATCH_LIMIT.fullmatch(cause):  # the server's, which nats-py does not tell
                self._batch_size = int(limit[1])
                return await self._pull(consumer, inbox, seconds)
            raise StreamdError(f"the consumer of {self._subjects} cannot be read: {cause}")
        return messages

    async def _on_message(self, message: Msg) -> None:
        if message.reply:
            self._arrived.append(message)
        elif message.subject == self._reply:
            self._status = message.headers or {}
        if self._status or len(self._arrived) >= self._batch_size:
            self._pulled.set()
