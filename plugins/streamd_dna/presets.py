"""The options of each level, and those that `streamd tune` may try."""

from collections.abc import Sequence

import msgspec

from streamd.sdk import Level, Subset
from streamd_dna import loose_lines, sniffing
from streamd_dna.options import Content, DnaOptions

_DEFAULT = DnaOptions(
    segment_size=1 << 30,
    content="fastq",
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
    title_bits=0,
    relative=False,
    learned_bases=0,
)
_FASTQ: dict[Level, DnaOptions] = {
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
        wide_from=1 << 15,
        columns_from=1024,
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
    content="fasta",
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
_FASTA: dict[Level, DnaOptions] = {
    "fast": msgspec.structs.replace(
        _GENOME,
        base_units=8,
        orders="6",
        frames="",
        experts=1,
        expert_spacing=8,
        base_every=32,
        learned_bases=0,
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

_PROTEOME = msgspec.structs.replace(
    _GENOME,
    content="protein",
    chunk_size=4 << 20,
    learned_bases=0,
    base_units=0,
    experts=4,
    expert_seed=8,
    expert_ways=4,
    history_bits=26,
    quality_units=32,
    quality_bits=12,
    quality_every=1,
    quality_rate=0.015,
    contexts="copy1+trust1,copy2+trust2,q1,q2,classes,oily,stage",
)
_PROTEIN: dict[Level, DnaOptions] = {
    "fast": msgspec.structs.replace(_PROTEOME, experts=2, expert_ways=1, quality_every=4),
    "default": _PROTEOME,
    "max": msgspec.structs.replace(_PROTEOME, expert_ways=16, history_bits=28, quality_depth=2),
}

# Names by column would repeat those of mates, which the alignments already give.
_BAM = {
    level: msgspec.structs.replace(preset, content="bam", columns_from=0) for level, preset in _FASTQ.items()
}

PRESETS: dict[Content, dict[Level, DnaOptions]] = {
    "fastq": _FASTQ,
    "fasta": _FASTA,
    "protein": _PROTEIN,
    "bam": _BAM,
}


def preset_for(level: Level, head: bytes) -> DnaOptions:
    found = sniffing.content_of(head)
    if found == "bam":
        return _BAM[level]
    is_loose = found is not None and loose_lines.are_in(head)
    content, head = found or "fastq", head.replace(b"\r", b"\n")
    in_words = content != "fastq" and sniffing.has_titles_in_words(head)
    has_tags = content == "fastq" and sniffing.has_long_tags(head)
    return msgspec.structs.replace(
        PRESETS[content][level], title_bits=22 if in_words else 0, loose_lines=is_loose, title_tags=has_tags
    )


def choices(content: Content) -> dict[str, Sequence[object]]:
    doubling = (1, 2, 4, 8, 16, 32)
    experts: dict[str, Sequence[object]] = {
        "experts": (0, 1, 2, 3, 4, 6, 8, 12, 16),
        "expert_ways": doubling[:-1],
        "expert_seed": range(5, 11) if content == "protein" else range(9, 15),
        "history_bits": range(22, 31, 2),
    }
    bases: dict[str, Sequence[object]] = {
        "base_units": (0, 8, 16, 24, 32, 48, 64),
        "orders": Subset(map(str, range(1, 15))),
        "frames": Subset(map(str, range(2, 8))),
        "expert_spacing": doubling,
        "base_every": (*doubling, 64),
        "base_rate": (0.001, 0.002, 0.003, 0.005, 0.008, 0.012),
    }
    overlaps: dict[str, Sequence[object]] = {
        "contig_bits": range(21, 29),
        "seed_spacing": doubling[1:],
        "tries": (0, *doubling),
        "patience": (0, *doubling),
    }
    scores: dict[str, Sequence[object]] = {
        "quality_units": (0, 32, 64, 96, 128),
        "quality_depth": (1, 2),
        "contexts": Subset(PRESETS[content]["max"].contexts.split(",")),
        "quality_bits": range(10, 17),
        "quality_every": doubling,
        "quality_rate": (0.012, 0.02, 0.035, 0.05, 0.08),
    }
    return experts | {"fasta": bases, "protein": scores}.get(content, bases | overlaps | scores)
