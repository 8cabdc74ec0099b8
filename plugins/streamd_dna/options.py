"""The shape of the dna codec's models. A level is a preset of it. docs/sequencing.md has each option."""

from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Meta

from streamd.sdk import MAX_CHUNK, Options

# In the order of csrc/dna/quality_features.h.
FEATURES = (
    *("q1", "q2", "q3", "q4", "q1bin", "q2bin", "run", "level", "mean", "rough", "peak", "lastmean"),
    *("cycle", "stage", "end", "origin"),
    *("bases2", "bases3", "bases4", "bases5", "bases6", "behind", "repeats"),
    *("copy1", "copy2", "trust1", "trust2", "oily", "classes"),
)

QUALITY_COPIES = 4

Content = Literal["fastq", "fasta", "protein"]  # in the order of csrc/dna/api.h
CONTENTS: tuple[Content, ...] = get_args(Content)

Spacing = Literal[1, 2, 4, 8, 16, 32]


class DnaOptions(Options, frozen=True):
    content: Content
    contig_bits: Annotated[int, Meta(ge=10, le=30)]
    seed_spacing: Spacing
    tries: Annotated[int, Meta(ge=0, le=256)]
    patience: Annotated[int, Meta(ge=0, le=40)]
    base_units: Annotated[int, Meta(ge=0, le=128, multiple_of=8)]
    orders: Annotated[str, Meta(pattern=r"\A([1-9]|1[0-4])(,([1-9]|1[0-4])){0,5}\Z")]
    frames: Annotated[str, Meta(pattern=r"\A([2-9](,[2-9]){0,2})?\Z")]
    experts: Annotated[int, Meta(ge=0, le=16)]
    expert_ways: Literal[1, 2, 4, 8, 16]
    expert_seed: Annotated[int, Meta(ge=4, le=14)]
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
    title_bits: Literal[0, 16, 18, 20, 22, 24]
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
    del fields["chunk_size"], fields["segment_size"], fields["split_after"], fields["title_bits"]
    orders, frames = _numbers(options.orders), _numbers(options.frames)
    contexts = [[FEATURES.index(name) + 1 for name in context] for context in _contexts(options)]
    return fields | {
        "content": CONTENTS.index(options.content),
        "frames": frames,
        "frame_count": len(frames),
        "orders": orders,
        "order_count": len(orders),
        "contexts": contexts,
        "context_count": len(contexts),
    }


def memory_needed(options: DnaOptions, size: int, reference_bases: int) -> int:
    """The tables of csrc/dna, which grow with the bases seen, and the buffers of a chunk."""
    bases = size // 2 if options.content == "fastq" else size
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
    if options.content == "protein" and options.quality_units:
        index = 4 * options.expert_ways << min(options.history_bits, 5 * options.expert_seed // 2 + 1)
        total += min(1 << options.history_bits, size) + index
    if options.title_bits:
        total += (2 << options.title_bits) + min(size, 16 << 20)
    embedding = len(_contexts(options)) * (2 * options.quality_units + 1) << options.quality_bits
    total += (embedding + (1 << 20)) * (QUALITY_COPIES if size > options.split_after else 1)
    return (
        total
        + 10 * min(size, options.chunk_size if options.content == "fastq" else MAX_CHUNK // 2)
        + (4 << 20)
    )
