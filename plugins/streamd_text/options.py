"""The shape of the text codec's model. A level is a preset of it. docs/text.md has each option."""

from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from streamd.sdk import Level, Options

_MIB = 1 << 20
_WINDOW = 16 * _MIB

LONGEST_RECORD = _MIB
"""A longer line is cut, so that its pieces can go to several cores."""

ALWAYS_FIELDS = 1000
_LEAST_CONTESTED = 64 << 10  # both as in csrc/text/contest.h

Encoding = Literal["", "utf-16-le", "utf-16-be"]


class TextOptions(Options, frozen=True):
    model: Literal["quick", "mix", "network"]
    table_bits: Annotated[int, Meta(ge=16, le=30)]
    contexts: Annotated[int, Meta(ge=1, le=48)]
    guesses: Annotated[int, Meta(ge=1, le=15)]
    mixers: Literal[4, 8, 12]
    sure_bits: Annotated[int, Meta(ge=2, le=30)]
    units: Annotated[int, Meta(ge=0, le=512, multiple_of=32)]
    taps: Annotated[int, Meta(ge=0, le=512, multiple_of=32)]
    every: Annotated[int, Meta(ge=1, le=256)]
    replay: Annotated[int, Meta(ge=0, le=256)]
    rate: Annotated[float, Meta(ge=1e-6, le=0.1)]
    weights: Annotated[str, Meta(pattern=r"\A([0-9a-f]{8})?\Z")]
    encoding: Encoding
    lzma: bool = False
    fields: Annotated[int, Meta(ge=0, le=ALWAYS_FIELDS)] = 0

    def __post_init__(self) -> None:
        if self.model == "quick" and self.units:
            raise ValueError("`model=quick` has no network: set `units=0`, or `model=mix` to have one")
        if self.model == "network" and not self.units:
            raise ValueError("`model=network` needs `units` above 0")


_DEFAULT = TextOptions(
    chunk_size=_MIB,
    segment_size=8 * _MIB,
    model="mix",
    table_bits=25,
    contexts=10,
    guesses=5,
    mixers=4,
    sure_bits=4,
    units=64,
    taps=0,
    every=16,
    replay=0,
    rate=0.003,
    weights="75d62e8d",
    encoding="",
    fields=105,
)
PRESETS: dict[Level, TextOptions] = {
    "fast": replace(_DEFAULT, model="quick", table_bits=20, units=0, weights="", fields=100),
    "default": _DEFAULT,
    "max": replace(
        _DEFAULT,
        segment_size=_WINDOW,
        table_bits=28,
        contexts=32,
        guesses=15,
        mixers=12,
        sure_bits=12,
        units=256,
        taps=256,
        every=4,
        replay=32,
        rate=0.0015,
        weights="36840acd",
        fields=92,
    ),
}


def memory_needed(options: TextOptions, size: int) -> int:
    """A bound, which takes every context of every byte to be new. A byte takes up to three slots of each."""
    size = size * 3 // 2 if options.encoding else size  # as UTF-8
    chunk = min(size, max(options.chunk_size, 2 * LONGEST_RECORD))
    needed = _MIB + (12 if options.encoding else 4) * chunk
    if options.fields == ALWAYS_FIELDS or (options.fields and size >= _LEAST_CONTESTED):
        needed += 4 * _MIB + min(size, 4 * _MIB) + min(64 * size, _MIB)  # tables, dictionary and its index
        size = size * 3 // 2  # with the marks that end phrases
    needed += min(size, _WINDOW)
    if options.units:
        needed += 3 * _MIB + 36 * options.units**2 + 19_000 * options.units
    most = 1 << options.table_bits
    if options.model == "quick":
        needed += min(size * 4 * 3 * 256, most) * 3 // 2
    if options.model == "mix":
        mixer_sets = (options.mixers**2 * (options.contexts + 2 * options.guesses + 32)) << 9
        needed += 2 * _MIB + mixer_sets + min(size * options.contexts * 3 * 86, most) * 8 // 7
    return needed
