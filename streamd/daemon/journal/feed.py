"""How a stream's waiting bytes reach the packer, from the journal or from watched files."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from streamd.archive.marks import Mark
from streamd.daemon.journal.file_states import FileChanges
from streamd.sdk import Codec
from streamd.store.journal_file import Sighting

FALLBACK = "zstd"
"""The codec that takes any bytes quickly, and stands in when another cannot."""


@dataclass
class Cut:
    """One chunk and its marks. It may be marks alone."""

    data: bytes = b""
    marks: list[Mark] = field(default_factory=list)


def last_record_end(codec: Codec[Any], data: bytearray, limit: int) -> int:
    """For sources that share a stream. The fallback codec would cut anywhere, so lines are its records."""
    return data.rfind(b"\n", 0, limit) + 1 if codec.name == FALLBACK else codec.boundary(data, limit)


class Cutter(Protocol):
    """A turn, as its feed sees it."""

    @property
    def chunk_size(self) -> int: ...

    @property
    def has_room(self) -> bool:
        """Whether the turn takes another chunk."""

    def suits(self, buffer: bytearray, fill: Callable[[int], object], *, is_new: bool) -> bool:
        """Whether a file's next content belongs with the turn's codec. If not, it is for a later turn."""

    def choose_by(self, sample: Callable[[int], bytes]) -> None:
        """For content that its codec gets in another order. `sample` gives about so many bytes of that."""

    def choose(self, buffer: bytearray, fill: Callable[[int], object]) -> None:
        """For a feed that cuts by itself: settles the codec and `chunk_size`, unless `buffer` is empty."""

    def next_size(
        self, buffer: bytearray, fill: Callable[[int], object], is_last: Callable[[], bool], *, shared: bool
    ) -> int:
        """How much of `buffer` is the next chunk. `fill(n)` makes it longer than n, if there is that much.

        A partial record at the end is left, unless `is_last()`.
        """

    def put(self, cut: Cut) -> None:
        """Takes each chunk as soon as it is cut, so that it is coded while the next is read."""


class Backlog(NamedTuple):
    """What a feed has for the packer. Times are those of `time.monotonic`."""

    size: int = 0
    """About how many bytes no turn has looked at."""
    since: float | None = None
    """When the oldest of them arrived."""
    is_at_risk: bool = False
    """Some are neither in the journal nor safely in a file, so they must not wait for a batch."""
    is_holding: bool = False
    """A turn has left a partial record."""
    holds_no_line: bool = False
    """That is whole bodies with no line end, whose sender may never write one."""
    is_bulk: bool = False
    """Whole files wait that no more will be added to, and that are best packed in one model's life."""
    recheck_at: float = math.inf
    """When a turn is needed although nothing arrives."""
    delete_at: float = math.inf
    """When some source files may be deleted."""


class Feed(ABC):
    """A stream's bytes that are not archived yet. All but `backlog` need the stream's lock."""

    @property
    @abstractmethod
    def backlog(self) -> Backlog: ...

    @abstractmethod
    def take(self, cutter: Cutter, flush: bool) -> None:
        """Put the next chunks. With `flush`, nothing more is expected, so a partial record need not wait."""

    @abstractmethod
    def rewind(self) -> None:
        """What was taken has not been archived."""

    @abstractmethod
    def commit(self) -> FileChanges:
        """What was taken is synced."""

    def refresh(self, lost: Collection[bytes] = ()) -> None:  # noqa: B027
        """The stream's files or its archive have changed. Those named `lost` are to be stored again."""

    def unstored(self) -> dict[bytes, Sighting] | None:
        """What `Stream.unstored` should be, if this feed knows."""
        return None

    def discard(self) -> Collection[Sighting]:
        """The stream is erased, so nothing that waits is wanted. Returns the watched files that it had."""
        return ()

    def delete_archived_sources(self, may_decode: bool) -> None:  # noqa: B027
        """Delete those source files that are due."""
