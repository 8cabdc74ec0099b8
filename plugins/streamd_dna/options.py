"""The shape of the dna codec's models. A level is a preset of it. docs/sequencing.md has each option."""

from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Meta

from streamd.sdk import Options

# In the order of csrc/dna/model/quality_features.h.
FEATURES = (
    *("q1", "q2", "q3", "q4", "q1bin", "q2bin", "run", "level", "mean", "rough", "peak", "lastmean"),
    *("cycle", "stage", "end", "origin"),
    *("bases2", "bases3", "bases4", "bases5", "bases6", "behind", "repeats"),
    *("copy1", "copy2", "trust1", "trust2", "oily", "classes"),
)

QUALITY_COPIES = 4

LONGEST_RECORD = 16 << 20
"""A longer one is cut, so that it takes no more memory."""

Content = Literal["fastq", "fasta", "protein", "bam"]  # in the order of csrc/dna/api.h
CONTENTS: tuple[Content, ...] = get_args(Content)

_NOT_IN_C = (
    "chunk_size",
    "segment_size",
    "split_after",
    "title_bits",
    "loose_lines",
    "quality_bins",
    "title_tags",
)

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
    loose_lines: bool = False
    wide_from: Annotated[int, Meta(ge=0, le=1 << 30)] = 0
    columns_from: Annotated[int, Meta(ge=0, le=1 << 30)] = 0
    quality_bins: Literal[0, 4, 8] = 0
    title_tags: bool = False

    @property
    def has_reads(self) -> bool:
        return self.content in ("fastq", "bam")

    @property
    def has_tags(self) -> bool:
        return self.content == "bam" or self.title_tags

    def __post_init__(self) -> None:
        if self.title_tags and self.content != "fastq":
            raise ValueError("`title_tags` is only for FASTQ")
        if self.loose_lines and self.content == "bam":
            raise ValueError("`loose_lines` is not for BAM")
        contexts = _contexts(self)
        if len(contexts) > 24 or any(len(context) > 4 for context in contexts):
            raise ValueError("`contexts` takes at most 24 contexts, each of at most 4 features")
        if unknown := {name for context in contexts for name in context} - set(FEATURES):
            raise ValueError(f"`contexts` has no feature {min(unknown)!r}; there are: {', '.join(FEATURES)}")


def _contexts(options: DnaOptions) -> list[list[str]]:
    return [context.split("+") for context in options.contexts.split(",")]


def numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",") if number]


def c_fields(options: DnaOptions) -> dict[str, object]:
    """The members of `DnaOptions` in csrc/dna/api.h."""
    fields = {name: value for name, value in msgspec.structs.asdict(options).items() if name not in _NOT_IN_C}
    orders, frames = numbers(options.orders), numbers(options.frames)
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
