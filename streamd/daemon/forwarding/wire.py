"""What the two sides send each other, as MessagePack in one POST and its answer."""

import hashlib
from typing import Annotated, NamedTuple

import msgspec

from streamd.codecs.attachments import Need
from streamd.sdk import StreamdError

PATH = "/v1/forward"
MAX_PIECES = 500

Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 60)]


class LinkError(StreamdError):
    """No receipt came back."""


class Place(NamedTuple):
    """In a stream's archives: those with lower numbers are closed, and this one has so many bytes."""

    number: Count
    byte: Count


class Piece(msgspec.Struct, array_like=True):
    """Taken only if the receiver is at `after`, so a repeat does no harm. An empty one asks whether it is."""

    stream: str
    after: Place
    number: Count
    """If this is a later archive, the piece is its start, and the sender no longer has those between."""
    offset: Count = 0
    """The stream offset in the archive's name."""
    data: bytes = b""
    closes: bool = False
    expired_to: Count = 0
    """The stream offset up to which those between had expired."""

    @property
    def start(self) -> int:
        return self.after.byte if self.number == self.after.number else 0

    @property
    def end(self) -> Place:
        return Place(self.number + 1, 0) if self.closes else Place(self.number, self.start + len(self.data))


class Upload(msgspec.Struct, array_like=True):
    """A piece of a reference or a model. The last has the whole file's digest."""

    need: Need
    start: Count
    data: bytes
    digest: bytes | None


class Shipment(msgspec.Struct, array_like=True):
    sender: Annotated[str, msgspec.Meta(min_length=1, max_length=100)]
    interval: Annotated[float, msgspec.Meta(ge=0)]
    pieces: Annotated[list[Piece], msgspec.Meta(max_length=MAX_PIECES)] = []
    upload: Upload | None = None


class Proof(NamedTuple):
    """The receiver's latest archive, by which a sender tells that both have the same history."""

    number: Count
    size: Count
    digest: bytes


class Elsewhere(msgspec.Struct, array_like=True, tag=1):
    place: Place
    proof: Proof | None


class Lacking(msgspec.Struct, array_like=True, tag=2):
    need: Need


class Failed(msgspec.Struct, array_like=True, tag=3):
    cause: str
    may_pass: bool


Refusal = Elsewhere | Lacking | Failed


class Receipt(msgspec.Struct, array_like=True):
    """All that it does not refuse is synced, up to the last whole record."""

    receiver: str
    """Starts with the `tag_of` its store. It changes when that is restored from a backup."""
    refusals: dict[int, Refusal] = {}
    """By the index of the piece."""
    uploaded: Count | None = None
    """Where the upload goes on, or None once the file is whole."""


def tag_of(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()[:12]
