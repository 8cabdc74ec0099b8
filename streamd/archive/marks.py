"""Marks: notes on the content that can be read without a codec."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Annotated, Literal, NamedTuple, TypeAlias

import msgspec

from streamd.sdk import MAX_CHUNK

GzipKind = Literal["gzip", "bgzf", "bam"]
Packing = Literal[GzipKind, "bzip2", "xz", "zstd"]
Mate = Literal[0, 1, 2, 3, 4]
FileStatus = Literal["open", "whole", "cut", "repacked"]
DeflaterName = Literal["zlib", "pigz", "pigz -p1", "gzip", "libdeflate", "isa-l"]

LabelledPiece = tuple[int, int, int, str | None, bool]
"""A piece's start, end, time and topic, and whether it ends there."""

MATES: tuple[Mate, ...] = (1, 2, 3, 4)
MAX_DEFLATED_BLOCK = 256 << 20
MAX_MARKS_SIZE = 64 << 20
MAX_MESSAGES = 1 << 20

# In microseconds, the years 1 to 9999, which are those that a date can show.
_EARLIEST, _LATEST = -62_135_596_800 * 10**6, 253_402_300_800 * 10**6 - 1
_LEAST_DEFLATED_BLOCK = 32 << 10

Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]
Time = Annotated[int, msgspec.Meta(ge=_EARLIEST, le=_LATEST)]


class _Mark(msgspec.Struct, frozen=True, array_like=True):
    at: Count
    """The stream offset that the mark belongs to."""


class FilePart(_Mark, frozen=True, tag=1):
    """The content from here to the next such mark belongs to a file, from `offset` in it."""

    name: bytes
    offset: Count = 0
    gzip: Packing | None = None
    """How the file was packed, if the content is its unpacked form."""
    mate: Mate = 0
    """Which of a set of files this is, or 0."""

    def offset_of(self, stream_offset: int) -> int:
        return self.offset + stream_offset - self.at


class GzipOriginal(_Mark, frozen=True, tag=2):
    """The size and checksum of a packed file whose content ends here."""

    name: bytes
    size: Count
    sha256: bytes
    md5: bytes
    mate: Mate = 0


class Deflation(msgspec.Struct, frozen=True, array_like=True):
    """A deflater and its settings."""

    deflater: DeflaterName
    version: str
    """The library or program that was seen to give the right bytes."""
    level: Annotated[int, msgspec.Meta(ge=0, le=12)]
    block: Annotated[int, msgspec.Meta(ge=0, le=MAX_DEFLATED_BLOCK)]
    """How much content it is given at a time, or 0 for a whole member."""
    memory: Annotated[int, msgspec.Meta(ge=1, le=9)]
    flushed: bool
    """A sync flush comes before the end, as when Python closes a text file."""

    def __post_init__(self) -> None:
        if 0 < self.block < _LEAST_DEFLATED_BLOCK or (self.level > 9 and self.deflater != "libdeflate"):
            raise ValueError(f"{self.deflater} has no such level or block size")


class GzipRun(msgspec.Struct, frozen=True, array_like=True):
    """Members of a gzip file that were made alike. With no `deflation`, `header` is all their bytes."""

    header: bytes
    deflation: Deflation | None
    sizes: list[Count]
    """Each member's content."""


class GzipRecipe(_Mark, frozen=True, tag=7):
    """How to make a gzip file again from its content."""

    name: bytes
    runs: list[GzipRun]
    mate: Mate = 0

    def describe(self) -> str:
        used = (run.deflation for run in self.runs if run.deflation and any(run.sizes))
        names = dict.fromkeys(f"{way.deflater} at level {way.level} ({way.version})" for way in used)
        return ", ".join(names) or "a copy"


class Arrivals(_Mark, frozen=True, tag=3):
    """When the pieces of a chunk arrived. They follow each other from `at`."""

    sizes: list[Count]
    steps: list[int]
    """Microseconds since the piece before, and for the first since 1970."""
    topic: str | list[str] | None = None
    """If set, each piece is a message followed by a line feed. A list has the topic of each."""
    unfinished: bool = False
    """The last piece goes on in the next chunk."""

    def pieces(self) -> Iterator[LabelledPiece]:
        start, time, stop = self.at, 0, self.at + sum(self.sizes) if self.unfinished else None
        topics = self.topic if isinstance(self.topic, list) else [self.topic] * len(self.sizes)
        for size, step, topic in zip(self.sizes, self.steps, topics, strict=True):
            time += step
            yield start, start + size, time, topic, start + size != stop
            start += size


class Messages(_Mark, frozen=True, tag=8):
    """What `Arrivals` says, in far fewer bytes, for a chunk that is nothing but whole messages."""

    earliest: Time
    span: Count
    """Microseconds from the lowest time to the highest."""
    by_topic: bool
    """The codec was given the messages sorted by topic."""
    table: bytes
    added: Annotated[int, msgspec.Meta(ge=0, le=MAX_CHUNK)] = 0
    """The bytes that keys add, if the codec was given each line as a JSON object with a key for its topic."""


def differences(start: int, values: Iterable[int]) -> list[int]:
    return [later - earlier for earlier, later in itertools.pairwise([start, *values])]


class Replaced(NamedTuple):
    """A version of a file that the store has lost a part of."""

    version: int
    first: Count
    """The stream offset of its first piece."""
    size: Count


class FileCursor(_Mark, frozen=True, tag=4):
    """The content at `at` is the bytes of a watched file from `start` to `size`, which may be none."""

    version: int
    """Stays the same while the file grows or is renamed, and changes when it is rewritten."""
    name: bytes
    start: Count
    size: Count
    digest: bytes
    """XXH3-128 of the first `size` bytes."""
    status: FileStatus
    gzip: Packing | None
    mode: int
    mtime_ns: int
    renamed_from: bytes | None = None
    examined: bytes | None = None
    """The SHA-256 of the gzip file, once a recipe has been looked for."""
    folder_modes: list[int] = []
    """The permissions of the last folders in `name`."""
    replaces: Replaced | None = None
    """The file is stored again, and starts with all that this version had."""
    sample: str | None = None
    """If the stream has only the files of this sample."""

    @property
    def end(self) -> int:
        """The stream offset after its bytes."""
        return self.at + self.size - self.start


class Damaged(_Mark, frozen=True, tag=5):
    """These bytes failed their checksum before they were archived, and may not be what was sent."""

    size: Count


class LineCounts(_Mark, frozen=True, tag=6):
    """The chunk at `at` is lossy, and its lines changed in length. Other marks are placed by their line."""

    counts: list[Count]
    """The line feeds from the chunk's start to the first of `inner_places`, and from each to the next."""


class Reads(_Mark, frozen=True, tag=20):
    """Counts the sequencing reads in `size` bytes of one file, or of no file, that lie before `at`."""

    size: Count
    lengths: bytes
    bases: Count
    scores: Count
    score_sum: Count
    high_scores: Count
    version: int | None = None
    """That of the watched file."""
    mate: Mate = 0


Mark: TypeAlias = (
    FilePart | GzipOriginal | GzipRecipe | Arrivals | Messages | FileCursor | Damaged | LineCounts | Reads
)


def check_marks(marks: list[Mark]) -> None:
    """Raise `ValueError` for those faults of a record's marks that their types do not rule out."""
    if sum(isinstance(mark, Messages) for mark in marks) > 1:
        raise ValueError("it has two tables of messages")
    for mark in marks:
        if isinstance(mark, Arrivals):
            topics = mark.topic if isinstance(mark.topic, list) else mark.sizes
            if not len(mark.sizes) == len(mark.steps) == len(topics):
                raise ValueError("its pieces have more or fewer times or topics than sizes")
            _check_times(list(itertools.accumulate(mark.steps)))
        elif isinstance(mark, Messages):
            _check_times([mark.earliest + mark.span])
        elif isinstance(mark, FileCursor) and mark.size < mark.start:
            raise ValueError("a file's piece ends before it starts")


def _check_times(times: list[int]) -> None:
    if times and not _EARLIEST <= min(times) <= max(times) <= _LATEST:
        raise ValueError("it has a time outside the years 1 to 9999")


def messages_among(marks: Iterable[Mark]) -> Messages | None:
    return next((mark for mark in marks if isinstance(mark, Messages)), None)
