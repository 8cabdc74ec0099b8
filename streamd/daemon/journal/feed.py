"""What the packer takes its bytes from, and how they are cut into chunks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from streamd.archive.cutting import full_chunk
from streamd.archive.marks import Mark
from streamd.daemon.journal.stream import FileChanges
from streamd.daemon.packing.faults import FALLBACK, blaming_codec
from streamd.sdk import HEAD_SIZE, Codec


@dataclass
class Cut:
    """One chunk and its marks. It may be marks alone."""

    data: bytes = b""
    marks: list[Mark] = field(default_factory=list)


def last_record_end(codec: Codec[Any], data: bytearray, limit: int) -> int:
    """For sources that share a stream. The fallback codec would cut anywhere, so lines are its records."""
    return data.rfind(b"\n", 0, limit) + 1 if codec.name == FALLBACK else codec.boundary(data, limit)


class Choice(NamedTuple):
    codec: Codec[Any]
    chunk_size: int
    turn_size: int
    """After this much the packer syncs, and another stream may have a go."""


class Cutter:
    """Finds chunk ends for one turn. The first bytes that it sees are passed to `choose`."""

    def __init__(self, choose: Callable[[bytes], Choice], put: Callable[[Cut], None]) -> None:
        self.put = put
        """Takes each chunk as soon as it is cut, so that it is coded while the next is read."""
        self._choose = choose
        self._choice: Choice | None = None
        self._taken = 0

    @property
    def chunk_size(self) -> int:
        return self._choice.chunk_size if self._choice else HEAD_SIZE

    @property
    def has_room(self) -> bool:
        return self._choice is None or self._taken + self.chunk_size // 2 < self._choice.turn_size

    def next_size(
        self, buffer: bytearray, fill: Callable[[int], object], is_last: Callable[[], bool], *, shared: bool
    ) -> int:
        """How much of `buffer` is the next chunk. `fill(n)` makes it longer than n, if there is that much.

        A partial record at the end is left, unless `is_last()`.
        """
        fill(HEAD_SIZE)
        if not buffer:
            return 0
        self._choice = self._choice or self._choose(bytes(buffer[:HEAD_SIZE]))
        codec = self._choice.codec

        def exceeds(limit: int) -> bool:
            fill(limit)
            return len(buffer) > limit

        def boundary(limit: int) -> int:
            with blaming_codec():
                end = last_record_end(codec, buffer, limit) if shared else codec.boundary(buffer, limit)
                if not 0 <= end <= limit:
                    raise ValueError(f"it put a record's end at {end} of {limit} bytes")
            return end

        size, _ = full_chunk(exceeds, boundary, self.chunk_size)
        size = size or (len(buffer) if is_last() else boundary(len(buffer)))
        self._taken += size
        return size


class Feed(ABC):
    """A stream's bytes that are not archived yet. Times are those of `time.monotonic`.

    `take`, `rewind` and `tidy` run in the packer's thread, and the rest on the event loop between turns.
    """

    waiting_since: float | None = None
    """When the oldest bytes arrived that no turn has looked at."""
    recheck_at = math.inf
    """When a turn is needed although nothing arrives."""
    is_busy = False
    holds_no_line = False
    """What it holds is whole bodies with no line end, whose sender may never write one."""

    @property
    @abstractmethod
    def waiting(self) -> int:
        """About how many bytes no turn has looked at."""

    @property
    @abstractmethod
    def is_holding(self) -> bool:
        """Whether a turn has left something for later, such as a partial record."""

    @abstractmethod
    def take(self, cutter: Cutter, flush: bool) -> None:
        """Put the next chunks. With `flush`, nothing more is expected, so a partial record need not wait."""

    @abstractmethod
    def rewind(self) -> None:
        """What was taken has not been archived."""

    @abstractmethod
    def commit(self) -> FileChanges:
        """What was taken is synced."""

    def unstored(self) -> dict[bytes, int] | None:
        """What `Stream.unstored` should be, if this feed knows."""
        return None

    def start_over(self) -> None:  # noqa: B027
        """The stream has forgotten some of its files."""

    @property
    def tidy_at(self) -> float:
        return math.inf

    def tidy(self, may_decode: bool) -> None:  # noqa: B027
        """Deal with sources whose bytes are in closed archives."""
