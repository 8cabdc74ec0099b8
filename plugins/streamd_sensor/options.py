"""What the sensor codec knows of its input, and the shape of its models. docs/sensors.md has each option."""

import math
import re
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

from streamd.sdk import Level, Options

VERSION = 2
"""csrc/sensor/versions.h has the differences. Version 1 also has no escapes under a bound."""

MAX_CHANNELS = 1 << 16
LIVE_STATE = 244
"""The kB that hold the models of 8 channels."""
MOST_STATE = 1 << 22
LONGEST_RECORD = 3 << 20
"""A longer line is coded in pieces."""

_DTYPE = re.compile(r"([<>|=]?)(?:(u?int|float)(\d+)(le|be)?|([iuf])(\d))")
_SIZES = {"i": (1, 2, 3, 4, 8), "u": (1, 2, 3, 4, 8), "f": (2, 4, 8)}
_LONGEST_NAME = 1000
_MODEL_OVERHEAD = 8_800

_Offset = Annotated[int, Meta(ge=0, le=1 << 62)]
Bounds = float | str | list[float] | dict[str, float]


class SampleType(NamedTuple):
    kind: str
    """As numpy has it: i, u or f."""
    size: int
    big_endian: bool

    def __str__(self) -> str:
        return f"{'>' * self.big_endian}{self.kind}{self.size}"


def sample_type(dtype: str) -> SampleType:
    if found := _DTYPE.fullmatch(dtype.lower()):
        order, name, bits, suffix, letter, digit = found.groups()
        kind, size = (letter, int(digit)) if letter else (name[0], int(bits) / 8)
        if size in _SIZES[kind]:
            return SampleType(kind, int(size), order == ">" or suffix == "be")
    raise ValueError(f"`dtype` is a type such as int16, uint8, int24, float32 or int16be, not {dtype!r}")


def sample_types(dtype: str, channels: int) -> list[SampleType]:
    """Each channel's. `dtype` is one type for all, or a list with commas."""
    types = [sample_type(name.strip()) for name in dtype.split(",")]
    if len(types) > 1 and channels not in (1, len(types)):
        raise ValueError(f"`dtype` lists {len(types)} types, and `channels` is {channels}")
    return types if len(types) > 1 else types * channels


def spelled(types: Sequence[SampleType]) -> str:
    return ",".join(map(str, types if len(set(types)) > 1 else types[:1]))


def _pairs(error: str) -> list[tuple[str, float]]:
    """A comma parts two bounds only where it follows one, so a name may have commas."""
    pairs, begun = [], ""
    for part in error.split(","):
        name, _, bound = (begun + part).rpartition(":")
        try:
            pairs.append((name.strip().strip("\"'"), float(bound)))
            begun = ""
        except ValueError:
            begun += part + ","
            if len(begun) > _LONGEST_NAME:
                break
    if begun:
        raise ValueError(f"`error` is a number, or a list such as 0.5,temp:0.1,3:2, not {error!r}")
    return pairs


def named_bounds(error: Bounds) -> dict[str, float]:
    """Each bound by its channel's name or number. The overall one has the name ""."""
    if isinstance(error, str):
        pairs = _pairs(error)
        listed = len(pairs) > 1 and not any(name for name, _ in pairs)
        error = [bound for _, bound in pairs] if listed else dict(pairs)
        if len(error) < len(pairs):
            raise ValueError("`error` has two bounds for the same channels")
    if isinstance(error, list):
        error = {str(number): bound for number, bound in enumerate(error, 1)}
    bounds = error if isinstance(error, dict) else {"": error}
    if not all(0 <= bound < math.inf for bound in bounds.values()):
        raise ValueError("`error` must be finite and not negative")
    return bounds


def numbers_in(key: str) -> range:
    """The columns that a key of `columns` stands for, if it is a range."""
    found = re.fullmatch(r"(\d{1,5})-(\d{1,5})", key)
    return range(int(found[1]), int(found[2]) + 1) if found else range(0)


class SensorOptions(Options, frozen=True):
    refit: Annotated[int, Meta(ge=0, le=4096)]
    references: Annotated[int, Meta(ge=0, le=5)]
    taps: Annotated[int, Meta(ge=0, le=2048, multiple_of=16)]
    history: Annotated[int, Meta(ge=0, le=32768)]
    anomaly_bits: Annotated[int, Meta(ge=0, le=1000)]
    state: Annotated[int, Meta(ge=64, le=MOST_STATE)] = LIVE_STATE
    dtype: str = ""
    channels: Annotated[int, Meta(ge=1, le=MAX_CHANNELS)] = 1
    separator: Annotated[str, Meta(pattern=r"\A[\t -!#-*,/:-@^|~]\Z")] = ","
    start: _Offset = 0
    end: _Offset = 0
    error: Bounds = 0
    credit: Annotated[int, Meta(ge=0, le=1 << 30)] = 0
    similarity: Literal["samples", "spectral"] = "samples"
    lesson_span: tuple[_Offset, _Offset] | None = None
    """The `start` and `end` of a primed model's sample."""
    realign: bool = False
    line_protocol: bool = False
    columns: dict[str, str] | None = None
    """The columns of text that `error` may change, with their titles. See bounds.py."""

    def __post_init__(self) -> None:
        if len(self.types) > MAX_CHANNELS:
            raise ValueError(f"`dtype` lists more than {MAX_CHANNELS} types")
        if self.is_lossy and self.realign:
            raise ValueError("`realign` guesses where samples lie, so it goes with no `error`")
        if 0 < self.history < 128:
            raise ValueError("`history` is 0, or at least 128")

    @property
    def types(self) -> list[SampleType]:
        return sample_types(self.dtype, self.channels) if self.dtype else []

    @property
    def is_lossy(self) -> bool:
        return any(named_bounds(self.error).values())


PRESETS: dict[Level, SensorOptions] = {
    "fast": SensorOptions(refit=0, references=2, taps=0, history=0, anomaly_bits=0, segment_size=16 << 20),
    "default": SensorOptions(
        refit=32, references=5, taps=128, history=1024, anomaly_bits=12, segment_size=32 << 20
    ),
    "max": SensorOptions(
        refit=16, references=5, taps=512, history=4096, anomaly_bits=12, segment_size=128 << 20
    ),
}


def state_for(options: SensorOptions, channels: int, labels: int = 0, rare_keys: int = 0) -> int:
    """The kB that let so many channels have models of their own."""
    model = 27 + (2 * options.history + 4 * options.taps) / 1000
    state = LIVE_STATE if channels <= 8 and model < 31 else 2 * model * max(channels, 8)
    return min(int(state) + 4000 * bool(labels) + 32_000 * (labels > 500) + 3 * rare_keys, 128_000)


def memory_needed(options: SensorOptions, size: int) -> int:
    # A column may take one byte of text, and a channel one byte of samples.
    most = 100_000 + 4 * (options.history + options.taps)
    listed = sum(1 + len(numbers_in(key)) for key in options.columns or ())
    names = 64 * (len(named_bounds(options.error)) + listed) + 12 * options.state
    return min(1000 * options.state, 600_000 + most * size) + names + _MODEL_OVERHEAD


def working_memory_needed(options: SensorOptions) -> int:
    """Columns or channels beyond the state, a block's cells, and copies of the chunk."""
    columns = len(options.types) or min(14_000 + options.state // 2, MAX_CHANNELS)
    return 2800 * columns + (40 << 20) + 4 * max(options.chunk_size, 2 * LONGEST_RECORD)
