"""Each model earns what it is there for."""

import io
import random
import uuid

import pytest

import fastq_samples as samples
import hard_sequences
import simulate
import streamd
from fasta_samples import other_strand, random_bases
from fastq_samples import record
from streamd.archive.summary import summarize
from streamd.sdk import LEVELS


def bits(part, text, **how):
    archive = streamd.compress(text, **how)
    assert streamd.decompress(archive) == text
    return 8 * summarize(io.BytesIO(archive).read).costs[part]


def bits_per_base(text, **how):
    return bits("bases", text, **how) / sum(len(bases) for _, bases, _ in samples.records(text))


@pytest.mark.parametrize("level", LEVELS)
def test_random_bases_cost_two_bits(level):
    assert 1.99 < bits_per_base(samples.short_reads(2000, 50_000_000), level=level) < 2.02


@pytest.mark.parametrize(("level", "most"), [("fast", 0.5), ("default", 0.32), ("max", 0.32)])
def test_overlapping_short_reads_cost_little_more_than_their_genome_and_places(level, most):
    assert bits_per_base(samples.short_reads(4000), level=level) < most


def test_amplicons_of_many_relatives_cost_no_more_at_max():
    text = hard_sequences.amplicons(1_000_000)
    assert bits("bases", text, level="max") < 1.05 * bits("bases", text)


def test_long_reads_are_followed_through_insertions_and_deletions():
    assert bits_per_base(samples.long_reads(100, errors=0.06)) < 0.95


@pytest.mark.parametrize(
    "options",
    [{"experts": 0, "orders": "2"}, {"tries": 0, "orders": "2"}, {"tries": 0, "experts": 0, "orders": "11"}],
    ids=["overlaps", "copy experts", "context models"],
)
def test_each_model_of_bases_knows_the_other_strand(options):
    bases = random_bases(200_000)
    text = record(bases=bases) + record(bases=other_strand(bases))
    assert bits_per_base(text, options={**options, "chunk_size": 1}) < 1.55
    assert bits_per_base(text, options={"tries": 0, "experts": 0, "orders": "2"}) > 1.99


def test_a_mate_costs_no_name_and_hardly_a_place():
    first, second = samples.pair(5000, 50_000)
    pairs = [
        record(*a) + record(*b) for a, b in zip(samples.records(first), samples.records(second), strict=True)
    ]
    apart = first + second + record()  # an odd count hides the pairing
    for together in (first + second, b"".join(pairs), b"".join(pairs)[len(pairs[0]) // 2 :]):
        assert bits("names", together) < 1.02 * bits("names", first)
        assert bits("bases", together) < bits("bases", apart) - 4 * len(pairs)


def test_a_mate_costs_no_name_in_columns():
    first, second = samples.pair(5000, 50_000)
    how = {"level": "fast", "options": {"chunk_size": 4 << 20}}
    assert bits("names", first + second, **how) < 1.02 * bits("names", first, **how)


def test_the_vector_coder_costs_under_one_percent():
    text = samples.short_reads(6000)
    narrow = bits("qualities", text, level="fast", options={"wide_from": 0})
    assert narrow != bits("qualities", text, level="fast") < 1.01 * narrow


def test_a_missing_mate_upsets_no_later_pair():
    first, second = (samples.records(text) for text in samples.pair(2000))
    reads = [record(*read) for pair in zip(first, second, strict=True) for read in pair]
    assert bits("names", b"".join(reads[:99] + reads[100:])) < 1.01 * bits("names", b"".join(reads))


def test_qualities_are_predicted_from_the_bases_on_both_sides():
    bases = random_bases(400_000)
    scores = bytes(
        40 + a % 7 + 3 * (b == c)
        for a, b, c in zip(bases[-1:] + bases, bases, bases[1:] + b"A", strict=False)
    )
    assert bits("qualities", record(bases=bases, scores=scores)) < 0.1 * len(bases)


def _illumina(rng, i):
    x, y = 1000 + 18 * rng.randrange(1024), 1000 + i // 4
    return f"A00123:45:HXXXXDSXY:2:{1101 + i // 2000}:{x}:{y} 1:N:0:ACGTACGT+TTGCATGC"


def _uuid(rng):
    return uuid.UUID(int=rng.getrandbits(128), version=4)


def _nanopore(rng, i):
    read_id, (minute, second) = _uuid(rng), divmod(i // 2, 60)
    return (
        f"{read_id} parent_read_id={read_id} runid={'9ff0fede59' * 4} read={i} ch={rng.randrange(512)} "
        f"start_time=2026-03-03T10:{minute:02}:{second:02}.{rng.randrange(10**6):06}+00:00 barcode=barcode07"
    )


def _dorado(rng, i):
    calls = ",".join(str(rng.randrange(4)) for _ in range(rng.randrange(32)))
    return (
        f"{_uuid(rng)}\tqs:f:{rng.randrange(1024) / 100}\tMM:Z:C+m?,{calls};\t"
        f"RG:Z:{'c0ffee12' * 5}_dna_r10.4.1_e8.2_400bps_sup@v5.0.0\tns:i:{i}"
    )


@pytest.mark.parametrize(
    ("name", "entropy"),
    [
        (_illumina, 12),
        (lambda rng, i: f"SRR1234567.{i + 1} {i + 1} length=4", 0),
        (lambda rng, i: f"m64192_200929_203319/{64 * i + rng.randrange(64)}/ccs", 6),
        (lambda rng, i: f"V300012345L1C001R{i // 999:03}{i % 999:07}/1", 0),
        (_nanopore, 122 + 9 + 20 + 1),
        (_dorado, 122 + 10 + 5 + 31),
    ],
    ids=["Illumina", "SRA", "PacBio", "MGI", "nanopore", "Dorado"],
)
@pytest.mark.parametrize("level", ["fast", "default"])
def test_names_cost_little_more_than_what_is_random_in_them(name, entropy, level):
    rng, count = random.Random(0), 6000
    text = samples.named(*(name(rng, i).encode() for i in range(count)))
    assert bits("names", text, level=level) / count < 1.15 * entropy + 1


def test_a_repeated_list_in_a_name_costs_little():
    rng = random.Random(0)
    lists = [b"".join(b",%d" % rng.randrange(16) for _ in range(300)) for _ in range(200)]
    once = samples.named(*(b"r\tMM:Z:C+h?%s;" % each for each in lists))
    twice = samples.named(*(b"r\tMM:Z:C+h?%s;C+m?%s;" % (each, each) for each in lists))
    assert bits("names", twice) < 1.25 * bits("names", once)


def test_a_later_chunk_gains_from_an_earlier_one():
    batch = b"".join(simulate.long_reads(samples.genome(), 3))
    file = io.BytesIO()
    with streamd.open(file, "wb") as archive:
        archive.write(batch)
        archive.flush()
        first = file.tell()
        archive.write(batch)
    assert file.tell() - first < 0.7 * first


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"contexts": "q1+moon"}, "moon"),
        ({"orders": "99"}, "orders"),
        ({"experts": "99"}, "experts"),
        ({"x": 1}, "`x`"),
    ],
)
def test_a_bad_option_is_named(options, cause):
    with pytest.raises(streamd.StreamdError, match=cause):
        streamd.compress(record(), options=options)
