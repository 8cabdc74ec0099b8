"""What a source of bytes for the daemon implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import datetime
from typing import ClassVar, Generic, Protocol, TypeVar

import msgspec


class SourceOptions(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The base of every source's options, which the daemon's config gives."""


class Inlet(Protocol):
    """A source's way into the store. A stream's name counts from the folder of the source's `name`.

    A call returns once its bytes are durable, and waits for as long as the journal is full. A `cursor` is
    the source's own note of how far it has come. It becomes durable in the same commit as the bytes.
    """

    async def append(self, stream: str, data: bytes, cursor: bytes | None = None) -> None:
        """Add bytes to a stream."""

    async def publish(
        self,
        stream: str,
        messages: Sequence[bytes],
        cursor: bytes | None = None,
        *,
        times: Sequence[float | datetime] | None = None,
    ) -> None:
        """Add messages to a stream. Each call waits for the disk, so give it all that have arrived.

        `times` has one for each message: seconds since 1970, or a `datetime`. By default it is now.
        """

    def cursor(self) -> bytes | None:
        """The last cursor that became durable with some bytes, before a restart too."""

    def size(self, stream: str) -> int:
        """How many bytes of a stream are durable, which tells a source where to go on after a restart."""


SourceOptionsT = TypeVar("SourceOptionsT", bound=SourceOptions)


class Source(ABC, Generic[SourceOptionsT]):
    kind: ClassVar[str]
    """What the config calls this source."""
    options: type[SourceOptionsT]

    @abstractmethod
    async def run(self, options: SourceOptionsT, inlet: Inlet) -> None:
        """Hand over bytes, on the daemon's asyncio loop, until there are no more or the call is cancelled.

        After an exception the daemon reports the problem, waits, and calls this again.
        """
