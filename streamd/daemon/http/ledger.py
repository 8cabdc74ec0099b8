"""What the journal remembers of who has appended to a stream over HTTP: one row of bounded size."""

import hashlib
import hmac
from typing import NamedTuple, Self

import msgspec
import xxhash

from streamd.daemon.journal.journal import Cursor, Journal

_MAX_SENDERS = 1000


def fingerprint(secret: str) -> bytes:
    return hashlib.blake2b(secret.encode(), digest_size=16).digest()


class Receipt(NamedTuple):
    """Of a sender's latest request."""

    number: int
    body_hash: int


class Ledger(msgspec.Struct, array_like=True):
    """It becomes durable together with the bytes that it accounts for."""

    owner: bytes | None = None
    """The fingerprint of the key that the stream was begun with."""
    owned: int = 0
    """How many of the stream's bytes came with that key."""
    receipts: dict[bytes, Receipt] = {}
    """By the sender's fingerprint, with the latest last."""
    last_body: int | None = None
    """A hash that tells a repeated request with an offset from another, where a lossy archive could not."""

    @classmethod
    def load(cls, journal: Journal, stream: str) -> Self:
        place = journal.cursor(f"ledger/{stream}")
        return msgspec.msgpack.decode(place, type=cls) if place else cls()

    def cursor(self, stream: str) -> Cursor:
        return Cursor(f"ledger/{stream}", msgspec.msgpack.encode(self))

    def is_all_from(self, key: bytes | None, size: int) -> bool:
        """Whether a stream of this size holds nothing but what came with the key."""
        if key is None or size > self.owned:
            return False
        return self.owner is None or hmac.compare_digest(key, self.owner)

    def note_bytes(self, key: bytes | None, size: int, added: int) -> None:
        if self.is_all_from(key, size):
            self.owner, self.owned = key, self.owned + added

    def note_receipt(self, sender: bytes, receipt: Receipt) -> None:
        self.receipts.pop(sender, None)
        self.receipts[sender] = receipt
        if len(self.receipts) > _MAX_SENDERS:
            del self.receipts[next(iter(self.receipts))]


def body_hash(body: bytes, offset: int = 0) -> int:
    return xxhash.xxh3_64_intdigest(body, offset)
