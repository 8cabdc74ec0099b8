"""Bounds on the memory of one encoder or decoder. The tables of csrc/dna grow with the bases seen."""

from streamd_dna.options import LONGEST_RECORD, QUALITY_COPIES, DnaOptions, numbers

_MIB = 1 << 20

# Bytes for each byte of a chunk: taken apart, if each letter is a run or each line a record; in the models.
_APART, _IN_MODELS = 14, 3
# With loose lines: the trimmed text and its endings; an object for each line while they are made.
_TRIMMED, _TRIMMING = 3, 60
# The vector coder: 6 bytes a symbol, for 2^20 symbols at most. The tables and buffers of names by column.
_WIDE, _WIDE_RUN, _COLUMNS = 6, 1 << 20, 5 * _MIB
# The kinds of series in tags, and the bytes that each has for a slot. The bytes for each byte of a chunk.
_TAG_SERIES, _SERIES_VECTORS, _IN_TAGS = 6, 8 * 65, 14


def held(options: DnaOptions, size: int, reference_bases: int) -> int:
    bases = {"fastq": size // 2, "bam": 2 * size // 3}.get(options.content, size)
    learned = reference_bases if options.base_units and reference_bases <= options.learned_bases else 0
    return (
        8 * _MIB
        + _APART * min(size, options.chunk_size)
        + _TRIMMED * options.loose_lines * min(size, options.chunk_size)
        + _IN_MODELS * min(max(size, learned), max(options.chunk_size, LONGEST_RECORD))
        + _vector_coding(options, size)
        + _overlaps(options, bases, reference_bases - learned)
        + _novel_bases(options, bases + learned)
        + _qualities(options, size)
        + _tags(options, size)
        + ((2 << options.title_bits) + min(size, 16 * _MIB) if options.title_bits else 0)
    )


def while_coding(options: DnaOptions) -> int:
    """A chunk grows past `chunk_size` to hold one long record."""
    trimming = _TRIMMING * options.loose_lines * options.chunk_size
    return _APART * max(LONGEST_RECORD - options.chunk_size, 0) + trimming


def _vector_coding(options: DnaOptions, size: int) -> int:
    models = 1 + (QUALITY_COPIES if size > options.split_after else 1)  # of bases, and of scores
    wide = models * _WIDE * min(size, _WIDE_RUN) if 0 < options.wide_from <= size else 0
    return wide + (_COLUMNS if 0 < options.columns_from <= size else 0)


def _overlaps(options: DnaOptions, bases: int, reference_bases: int) -> int:
    sites = 1 << options.contig_bits
    seeds = 8 * min(sites // options.seed_spacing, 4 * bases // min(options.seed_spacing, 16))
    nodes = min(64 << min(max(options.contig_bits - 10, 8), 18), 512 * bases)
    return 2 * min(sites, 2 * bases) + seeds + nodes + 2 * min(max(sites // 4, _MIB), 2 * reference_bases)


def _novel_bases(options: DnaOptions, bases: int) -> int:
    if not options.base_units:
        return 0
    total = sum(4 * min(4**order, 8 * bases) for order in numbers(options.orders))
    total += sum(128 * 4**order for order in numbers(options.frames))
    if options.experts:
        history = 1 << options.history_bits
        buckets = min(history, 4**options.expert_seed // 2, 4 * bases // options.expert_ways)
        total += min(history, bases) // 4 + 4 * options.expert_ways * buckets // options.expert_spacing
    return total


def _qualities(options: DnaOptions, size: int) -> int:
    embedding = len(options.contexts.split(",")) * (2 * options.quality_units + 1) << options.quality_bits
    splits = options.has_reads and size > options.split_after
    total = (embedding + _MIB) * (QUALITY_COPIES if splits else 1)
    if options.content == "protein" and options.quality_units:
        index = 4 * options.expert_ways << min(options.history_bits, 5 * options.expert_seed // 2 + 1)
        total += min(1 << options.history_bits, size) + index
    return total


def _tags(options: DnaOptions, size: int) -> int:
    if not options.has_tags:
        return 0
    networks = _TAG_SERIES * (_MIB + (_SERIES_VECTORS << options.quality_bits))
    return 24 * _MIB + networks + _IN_TAGS * min(size, max(options.chunk_size, LONGEST_RECORD))
