"""What a codec implements."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, Literal, NamedTuple, TypeVar, get_args

import msgspec

from streamd.sdk.errors import StreamdError
from streamd.sdk.lookout import Lookout
from streamd.sdk.read_counts import ReadCounts
from streamd.sdk.tasks import Tasks

Level = Literal["fast", "default", "max"]
LEVELS: tuple[Level, ...] = get_args(Level)

FieldValue = int | float | bool | str | bytes | None

MAX_CHUNK = 64 << 20
"""No chunk holds more content. A longer record reaches the codec in pieces."""

HEAD_SIZE = 64 << 10
"""A `head` is the start of the input: this many bytes at most, and perhaps none."""


class Options(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The base of every codec's options. A segment's header holds their values, in this order.

    A later release may add options at the end, with defaults that mean what it did before.
    """

    chunk_size: Annotated[int, msgspec.Meta(ge=1, le=MAX_CHUNK)] = 4 << 20
    segment_size: Annotated[int, msgspec.Meta(ge=1, le=1 << 40)] = 256 << 20

    def __hash__(self) -> int:
        """Options serve as keys, although one may be a list or a mapping."""
        return hash(
            tuple(each for each in msgspec.structs.astuple(self) if isinstance(each, int | float | str))
        )


class Subset(tuple[str, ...]):
    """The names of which an option holds any number, joined by commas."""


class Event(msgspec.Struct, frozen=True):
    """Something that an encoder noticed at `offset` in its chunk. The commands warn of a "malformed" one."""

    kind: str
    offset: int
    message: str


class Coded(msgspec.Struct, frozen=True):
    payload: bytes
    events: Sequence[Event] = ()
    restored: bytes | None = None
    """In a lossy mode: what the decoder will return."""
    by_lines: bool = False
    """`restored` has as many line feeds as the chunk, but lines of other lengths. If not, no byte moves."""
    count_reads: Callable[[int, int], ReadCounts] | None = None
    """For sequencing data: counts the reads that start between two offsets in the chunk."""


class Lesson(NamedTuple):
    """A chunk of a primed model's sample, and the payload that it had there."""

    chunk: bytes
    payload: bytes


class Encoder(ABC):
    """Codes the chunks of one segment, in order, and keeps what it learns from each."""

    @abstractmethod
    def encode(self, chunk: bytes) -> Coded:
        """Code any bytes, cut anywhere. A chunk is never empty."""

    def schedule(self, tasks: Tasks, chunk: bytes) -> Future[Coded]:
        return tasks.run(self.encode, chunk, on=self)

    def begin(self, offset: int, head_offset: int) -> None:  # noqa: B027
        """After any lessons: the stream offsets of the segment and of the head that chose its options."""

    def learn(self, lessons: Sequence[Lesson]) -> None:
        """Before the first chunk: get into the state that a decoder has after the same lessons."""
        if any(self.encode(lesson.chunk).payload != lesson.payload for lesson in lessons):
            raise StreamdError("the model does not fit this codec and its options; train it again")


class Decoder(ABC):
    @abstractmethod
    def decode(self, payload: bytes, size: int) -> bytes:
        """Return the chunk, which had `size` bytes, or what was `restored` of it. Or raise `DamagedError`."""

    def schedule(self, tasks: Tasks, payload: bytes, size: int) -> Future[bytes]:
        return tasks.run(self.decode, payload, size, on=self)

    def learn(self, lessons: Sequence[Lesson]) -> None:
        for lesson in lessons:
            self.decode(lesson.payload, len(lesson.chunk))


class StagedEncoder(Encoder):
    """An encoder that splits a chunk into several tasks, which can then run side by side."""

    @abstractmethod
    def schedule(self, tasks: Tasks, chunk: bytes) -> Future[Coded]: ...

    def encode(self, chunk: bytes) -> Coded:
        return self.schedule(Tasks(), chunk).result()


class StagedDecoder(Decoder):
    @abstractmethod
    def schedule(self, tasks: Tasks, payload: bytes, size: int) -> Future[bytes]: ...

    def decode(self, payload: bytes, size: int) -> bytes:
        return self.schedule(Tasks(), payload, size).result()


OptionsT = TypeVar("OptionsT", bound=Options)


class Codec(ABC, Generic[OptionsT]):
    name: ClassVar[str]
    version: ClassVar[int]
    """The version of the payload format."""
    summary: ClassVar[str]
    threads: ClassVar[int] = 1
    """How many threads one segment can keep busy."""
    speeds: ClassVar[Mapping[Level, float]] = {"fast": 100, "default": 30, "max": 10}
    """Roughly the MB a second that one core codes. Of two codecs that are about as small, the faster wins."""
    finds_repeats: ClassVar[bool] = False
    """Whether bytes that came far earlier cost little when they come again."""
    takes_reference: ClassVar[bool] = False
    chosen_by: ClassVar[Mapping[str, float]] = {}
    """Options that say what the input is. Any is enough to choose the codec, unless another's format
    announces itself. One whose number is above 1 overrules even that."""
    prunable: ClassVar[Sequence[str]] = ()
    """The `tunable` options that count a network's hidden units or its inputs."""

    @abstractmethod
    def preset(self, level: Level) -> OptionsT: ...

    @abstractmethod
    def encoder(self, options: OptionsT) -> Encoder: ...

    @abstractmethod
    def decoder(self, options: OptionsT) -> Decoder: ...

    @abstractmethod
    def memory(self, options: OptionsT, size: int) -> int:
        """The most bytes that one encoder or decoder holds after `size` bytes of content."""

    def preset_for(self, level: Level, head: bytes) -> OptionsT:
        """The preset for input that starts with `head`, if a codec takes more than one kind."""
        return self.preset(level)

    def fitted(self, options: OptionsT, head: bytes) -> OptionsT:
        """Completes the final options with what later segments need of `head`, which may be empty."""
        return options

    def refitted(self, options: OptionsT, trained: OptionsT, head: bytes) -> OptionsT:
        """As `fitted`, for a model with the options `trained`. Its lessons must keep their payloads.

        It is called in place of `fitted`. Either refuses options with a `StreamdError`.
        """
        return options

    def working_memory(self, options: OptionsT) -> int:
        """The bytes that a coder needs beyond `memory`, only while it codes a chunk."""
        return 0

    def earlier_versions(self) -> Sequence["Codec[Any]"]:
        """A codec for each earlier `version` that is still decoded. Its encoder serves its primed models."""
        return ()

    def tunable(self, options: OptionsT) -> Mapping[str, Sequence[object]]:
        """The values that `streamd tune` may try for an option, in rising order, or a `Subset`.

        Only for options that trade size against speed or memory, and never change what may be lost.
        """
        return {}

    def with_options(self, options: OptionsT) -> "Codec[OptionsT]":
        """The codec to use once its options are settled. Return a copy that knows them, if where a record
        ends depends on them.
        """
        return self

    def with_reference(self, path: Path) -> tuple["Codec[OptionsT]", bytes]:
        """If it `takes_reference`: a codec whose coders know this file, and the hash that names the file."""
        raise NotImplementedError

    def loss(self, options: OptionsT) -> str | None:
        """What these options do not keep, in a few words for a user, or None if they keep every byte."""
        return None

    def suitability(self, head: bytes) -> float:
        """1 if `head` announces this codec's format, 0 if the codec is of no use, and else worth a trial.

        The highest wins while there is too little input for a trial. Only built-ins are asked.
        """
        return 0

    def gain_over_fast(self, level: Level, head: bytes) -> float:
        """Trials run at `fast`. This is the share that `level` saves on that, beyond what most codecs do."""
        return 0

    def record_ends(self, data: bytes) -> Sequence[int]:
        """Where each whole record in `data` ends. Unless a codec knows better, a record is a line."""
        return [match.end() for match in re.finditer(b"\n", data)]

    def message_fields(self, message: bytes) -> dict[str, FieldValue] | None:
        """The values in one binary message by their names, or None if its format is not known."""
        return None

    def lookout(self, memory: int) -> Lookout | None:
        """What watches readings for the daemon, within so many bytes. Only built-ins are asked."""
        return None

    def can_interleave(self, data: bytes) -> bool:
        """Whether `data` is nothing but sound records, so that they can be paired off by their count."""
        return False

    def boundary(self, data: bytes | bytearray, limit: int) -> int:
        """Where the last whole record in `data[:limit]` ends, or 0 if none does."""
        return data.rfind(b"\n", 0, limit) + 1

    def costs(self, payload: bytes) -> dict[str, int]:
        """The bytes of `payload` that each part of the input took."""
        return {}
