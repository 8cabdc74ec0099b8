"""Lets one daemon at a time have a partition, through a key in JetStream's own store."""

import time
from collections.abc import Awaitable, Callable

import anyio
import msgspec
from nats.js.errors import KeyNotFoundError, KeyWrongLastSequenceError
from nats.js.kv import KeyValue

from streamd.sdk import StreamdError

_RENEWALS = 4


class Claim(msgspec.Struct):
    store: str
    path: bytes
    """Where that store is, on its own machine."""
    seconds: float


class Lease:
    """It is never given back, so that a restart does not move a partition to another store."""

    def __init__(self, bucket: KeyValue, key: str, claim: Claim) -> None:
        self._bucket = bucket
        self._key = key
        self._claim = claim
        self._revision = 0

    async def acquire(
        self, on_wait: Callable[[], object], before_taking: Callable[[Claim], Awaitable[None]]
    ) -> None:
        """A store's own claim is an earlier process's, which has ended. Another's must have gone stale."""
        changed_at = time.monotonic()
        while True:
            try:
                entry = await self._bucket.get(self._key)
                holder, revision = msgspec.json.decode(entry.value or b"", type=Claim), entry.revision or 0
            except KeyNotFoundError as error:
                holder, revision = self._claim, error.entry.revision if error.entry else 0
            if holder.store != self._claim.store and not self._revision:
                on_wait()
            if revision != self._revision:
                self._revision, changed_at = revision, time.monotonic()
            is_free = holder.store == self._claim.store or time.monotonic() - changed_at > holder.seconds
            if is_free and holder.store != self._claim.store:
                await before_taking(holder)
            if is_free and await self._renew():
                return
            await anyio.sleep(holder.seconds / _RENEWALS)

    async def keep(self) -> None:
        while True:
            await anyio.sleep(self._claim.seconds / _RENEWALS)
            if not await self._renew():
                raise StreamdError("another daemon has taken over a partition")

    async def _renew(self) -> bool:
        try:
            claim = msgspec.json.encode(self._claim)
            self._revision = await self._bucket.update(self._key, claim, last=self._revision)
        except KeyWrongLastSequenceError:
            return False
        return True
