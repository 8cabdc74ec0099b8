"""The shape of the dna codec's models. A level is a preset of it."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from streamd.sdk import Level, Options

# In the order of csrc/dna/quality_features.h.
FEATURES = "q1 q2 q3 q4 q1bin q2bin q34bin history run fast fastbin slow slowbin mean rough peak lastmean cycle cyclebin end origin origins base bases2 bases3 bases4 bases5 bases6 behind ahead wide runs".split()

QUALITY_COPIES = 4
QUALITY_COPIES_AFTER = 64 << 20

Spacing = Literal[1, 2, 4, 8, 16, 32]


class DnaOptions(Options, frozen=True):
    contig_bits: Annotated[int, Meta(ge=10, le=30)]
    seed_spacing: Spacing
    tries: Annotated[int, Meta(ge=0, le=256)]
    patience: Annotated[int, Meta(ge=0, le=40)]
    base_units: Annotated[int, Meta(ge=0, le=128, multiple_of=8)]
    orders: Annotated[str, Meta(pattern=r"\A([1-9]|1[0-4])(,([1-9]|1[0-4])){0,5}\Z")]
    experts: Annotated[int, Meta(ge=0, le=4)]
    expert_spacing: Spacing
    history_bits: Annotated[int, Meta(ge=10, le=30)]
    base_every: Annotated[int, Meta(ge=1, le=256)]
    base_rate: Annotated[float, Meta(ge=1e-6, le=1)]
    quality_units: Literal[0, 32, 64, 96, 128]
    quality_depth: Literal[1, 2]
    contexts: str
    quality_bits: Annotated[int, Meta(ge=4, le=20)]
    quality_every: Annotated[int, Meta(ge=1, le=256)]
    quality_rate: Annotated[float, Meta(ge=1e-6, le=1)]
    tune: str = ""

    def __post_init__(self) -> None:
        contexts = _contexts(self)
        if len(contexts) > 24 or any(len(context) > 4 for context in contexts):
            raise ValueError("`contexts` takes at most 24 contexts, each of at most 4 features")
        if unknown := {name for context in contexts for name in context} - set(FEATURES):
            raise ValueError(f"`contexts` has no feature {min(unknown)!r}; there are: {', '.join(FEATURES)}")


def _contexts(options: DnaOptions) -> list[list[str]]:
    return [context.split("+") for context in options.contexts.split(",")]


def _orders(options: DnaOptions) -> list[int]:
    return [int(order) for order in options.orders.split(",")]


def c_fields(options: DnaOptions) -> dict[str, object]:
    """The members of `DnaOptions` in csrc/dna/api.h."""
    fields = msgspec.structs.asdict(options)
    del fields["chunk_size"], fields["segment_size"]
    orders = _orders(options)
    contexts = [[FEATURES.index(name) + 1 for name in context] for context in _contexts(options)]
    tune = [0.0] * 48
    for item in options.tune.split():
        tune[int(item.split(":")[0])] = float(item.split(":")[1])
    return fields | {"tune": tune, "orders": orders, "order_count": len(orders), "contexts": contexts, "context_count": len(contexts)}


def memory_needed(options: DnaOptions, size: int) -> int:
    return 0


_DEFAULT = DnaOptions(
    segment_size=1 << 30,
    contig_bits=27, seed_spacing=8, tries=4, patience=20,
    base_units=8, orders="4,11", experts=1, expert_spacing=4, history_bits=26, base_every=8, base_rate=0.004,
    quality_units=32, quality_depth=1,
    contexts="q1+q2,fast+rough,slow+q34bin,cycle+fastbin,bases4+q1bin,bases6,mean+end+origin",
    quality_bits=13, quality_every=2, quality_rate=0.02,
)
PRESETS: dict[Level, DnaOptions] = {
    "fast": msgspec.structs.replace(_DEFAULT, chunk_size=1 << 20, contig_bits=25, seed_spacing=16, tries=1, patience=3, base_units=0, quality_units=0),
    "default": _DEFAULT,
    "max": msgspec.structs.replace(_DEFAULT, contig_bits=29, seed_spacing=4, tries=32, patience=32, base_units=32, orders="3,6,9,11,12", experts=4, expert_spacing=1, base_every=2, quality_units=64, quality_depth=2, quality_every=1),
}
