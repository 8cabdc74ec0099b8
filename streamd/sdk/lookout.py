"""What the daemon asks of the built-in codec that knows readings, to watch them as they arrive."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import msgspec


class Finding(msgspec.Struct, frozen=True):
    kind: Literal["anomaly", "silent", "resumed"]
    message: str
    device: str | None = None
    channel: str | None = None
    value: float | None = None
    usual: tuple[float, float] | None = None
    measure: str | None = None
    """What `value` and `usual` are of, such as a reading or a mean."""
    offset: int = 0
    """Of the record, from the start of its arrival's pieces."""


NO_ROOM = "no room in alerts.memory"
LITTLE_ROOM = "room only for sudden changes"


class Coverage(NamedTuple):
    channels: int = 0
    learning: int = 0
    """Those of them that have had too few readings for an alert."""
    shortfall: str | None = None
    """Why the subject is not watched, or not all of it."""


class Subject(ABC):
    """A stream, topic or file whose readings belong together."""

    @abstractmethod
    def configure(self, options: Mapping[str, object], silent_after: float | None) -> None:
        """With its route's options. `silent_after` is 0 to learn the limit, and None for no limit."""

    @property
    @abstractmethod
    def coverage(self) -> Coverage:
        """What is watched of it."""

    @property
    @abstractmethod
    def usual_pause(self) -> float:
        """The longest, as of the last `find_silent`. It is 0 if the subject is silent or has no rhythm."""


class Arrival(NamedTuple):
    subject: Subject
    pieces: Sequence[bytes]
    offset: int
    """Of the first piece, in its stream or file."""
    time: float
    """In seconds, by a clock that is never set."""
    are_messages: bool
    """Each piece is a message and a line feed. If not, the pieces are cut anywhere."""


class Lookout(ABC):
    """For one thread at a time."""

    @abstractmethod
    def subject(self, usual_pause: float = 0) -> Subject:
        """A pause that is known from before counts from the first arrival, which may have no pieces."""

    @abstractmethod
    def forget(self, subject: Subject) -> None: ...

    @abstractmethod
    def look(self, arrivals: Sequence[Arrival]) -> list[tuple[int, Finding]]:
        """Each finding comes with the index of its arrival."""

    @abstractmethod
    def find_silent(self, subjects: Sequence[Subject], now: float) -> list[tuple[int, Finding]]:
        """Each finding comes with the index of its subject, once for each silence."""
