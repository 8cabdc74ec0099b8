"""The shape of the dna codec's models. A level is a preset of it. docs/sequencing.md has each option."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from streamd.sdk import MAX_CHUNK, Level, Options

# In the order of csrc/dna/quality_features.h.
FEATURES = (
    *("q1", "q2", "q3", "q4", "q1bin", "q2bin", "run", "level", "mean", "rough", "peak", "lastmean"),
    *("cycle", "stage", "end", "origin"),
    *("bases2", "bases3", "bases4", "bases5", "bases6", "behind", "repeats"),
)

QUALITY_COPIES = 4

Spacing = Literal[1, 2, 4, 8, 16, 32]


class DnaOptions(Options, frozen=True):
    fasta: bool
    contig_bits: Annotated[int, Meta(ge=10, le=30)]
    seed_spacing: Spacing
    tries: Annotated[int, Meta(ge=0, le=256)]
    patience: Annotated[int, Meta(ge=0, le=40)]
    base_units: Annotated[int, Meta(ge=0, le=128, multiple_of=8)]
    orders: Annotated[str, Meta(pattern=r"\A([1-9]|1[0-4])(,([1-9]|1[0-4])){0,5}\Z")]
    frames: Annotated[str, Meta(pattern=r"\A([2-9](,[2-9]){0,2})?\Z")]
    experts: Annotated[int, Meta(ge=0, le=16)]
    expert_ways: Literal[1, 2, 4, 8, 16]
    expert_seed: Annotated[int, Meta(ge=8, le=14)]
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
    split_after: Annotated[int, Meta(ge=0, le=1 << 40)]
    relative: bool
    learned_bases: Annotated[int, Meta(ge=0, le=1 << 30)]

    def __post_init__(self) -> None:
        contexts = _contexts(self)
        if len(contexts) > 24 or any(len(context) > 4 for context in contexts):
            raise ValueError("`contexts` takes at most 24 contexts, each of at most 4 features")
        if unknown := {name for context in contexts for name in context} - set(FEATURES):
            raise ValueError(f"`contexts` has no feature {min(unknown)!r}; there are: {', '.join(FEATURES)}")


def _contexts(options: DnaOptions) -> list[list[str]]:
    return [context.split("+") for context in options.contexts.split(",")]


def _numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",") if number]


def c_fields(options: DnaOptions) -> dict[str, object]:
    """The members of `DnaOptions` in csrc/dna/api.h."""
    fields = msgspec.structs.asdict(options)
    del fields["chunk_size"], fields["segment_size"], fields["split_after"]
    orders, frames = _numbers(options.orders), _numbers(options.frames)
    contexts = [[FEATURES.index(name) + 1 for name in context] for context in _contexts(options)]
    return fields | {
        "frames": frames,
        "frame_count": len(frames),
        "orders": orders,
        "order_count": len(orders),
        "contexts": contexts,
        "context_count": len(contexts),
    }


def memory_needed(options: DnaOptions, size: int, reference_bases: int) -> int:
    """The tables of csrc/dna, which grow with the bases seen, and the buffers of a chunk."""
    bases = size if options.fasta else size // 2
    sites = min(1 << options.contig_bits, 2 * bases)
    total = 2 * sites + 8 * min(1 << options.contig_bits, 8 * bases) // options.seed_spacing
    total += min(64 << min(max(options.contig_bits - 10, 8), 18), 256 * size)
    if reference_bases <= options.learned_bases:
        bases += reference_bases
        total += 3 * min(reference_bases, 8 << 20)
    else:
        total += 2 * min(1 << max(options.contig_bits - 2, 20), 2 * reference_bases)
    if options.base_units:
        total += sum(4 * min(4**order, 8 * bases) for order in _numbers(options.orders))
        total += sum(128 * 4**order for order in _numbers(options.frames))
    if options.base_units and options.experts:
        history = 1 << options.history_bits
        buckets = min(history, 4**options.expert_seed // 2, 4 * bases // options.expert_ways)
        total += min(history, bases) // 4 + 4 * options.expert_ways * buckets // options.expert_spacing
    embedding = len(_contexts(options)) * (2 * options.quality_units + 1) << options.quality_bits
    total += (embedding + (1 << 20)) * (QUALITY_COPIES if size > options.split_after else 1)
    return total + 10 * min(size, MAX_CHUNK // 2 if options.fasta else options.chunk_size) + (4 << 20)


_DEFAULT = DnaOptions(
    segment_size=1 << 30,
    fasta=False,
    contig_bits=27,
    seed_spacing=8,
    tries=4,
    patience=16,
    base_units=8,
    orders="6,11",
    frames="",
    experts=1,
    expert_ways=1,
    expert_seed=12,
    expert_spacing=8,
    history_bits=26,
    base_every=16,
    base_rate=0.003,
    quality_units=32,
    quality_depth=1,
    contexts="q1+q2,bases4+level,level+rough+q1bin,behind,cycle+peak,bases5+q1bin,mean+end+origin",
    quality_bits=13,
    quality_every=4,
    quality_rate=0.035,
    split_after=64 << 20,
    relative=False,
    learned_bases=0,
)
PRESETS: dict[Level, DnaOptions] = {
    "fast": msgspec.structs.replace(
        _DEFAULT,
        chunk_size=1 << 20,
        segment_size=256 << 20,
        contig_bits=23,
        seed_spacing=32,
        tries=1,
        patience=4,
        base_units=0,
        quality_units=0,
    ),
    "default": _DEFAULT,
    "max": msgspec.structs.replace(
        _DEFAULT,
        segment_size=16 << 30,
        contig_bits=28,
        seed_spacing=4,
        tries=32,
        patience=32,
        base_units=32,
        orders="3,6,9,11,12",
        experts=4,
        expert_spacing=1,
        history_bits=28,
        base_every=4,
        quality_units=32,
        quality_depth=2,
        quality_every=1,
        quality_bits=14,
        contexts=_DEFAULT.contexts + ",run+q1,bases2+q1,repeats+origin+end,behind+q1bin,q3+q4,"
        "bases6,peak+stage,bases3+q1bin+q2bin,lastmean+stage",
    ),
}

# Assembled sequence has few exact overlaps and many worn repeats, which copy experts code better.
_GENOME = msgspec.structs.replace(
    _DEFAULT,
    fasta=True,
    chunk_size=16 << 20,
    contig_bits=10,
    tries=0,
    quality_units=0,
    contexts="q1",
    base_units=16,
    orders="10",
    frames="4",
    experts=4,
    expert_spacing=1,
    history_bits=28,
    base_every=8,
    learned_bases=64_000_000,
)
FASTA_PRESETS: dict[Level, DnaOptions] = {
    "fast": msgspec.structs.replace(
        _GENOME, base_units=8, orders="6", frames="", experts=1, expert_spacing=8, base_every=32
    ),
    "default": _GENOME,
    "max": msgspec.structs.replace(
        _GENOME,
        segment_size=4 << 30,
        history_bits=30,
        base_units=32,
        orders="3,9,12",
        frames="4,6",
        experts=10,
        expert_ways=8,
        expert_seed=11,
        base_every=1,
    ),
}
