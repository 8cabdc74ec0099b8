"""The dna codec on the content of BAM files, and on tags in FASTQ titles."""

import functools
import io
import itertools
import random

import msgspec
import numpy as np
import pytest

import bam_samples as samples
import fastq_samples
import streamd
from streamd.archive.summary import summarize
from streamd.sdk import HEAD_SIZE, LEVELS
from streamd_dna import Dna

CODEC = Dna()


def coded(*chunks, level="default", **changes):
    """What each part of the chunks took, once they have come back."""
    options = msgspec.structs.replace(CODEC.preset_for(level, chunks[0][:HEAD_SIZE]), **changes)
    encoder, decoder, costs = CODEC.encoder(options), CODEC.decoder(options), {}
    for chunk in chunks:
        payload = encoder.encode(chunk).payload
        assert decoder.decode(payload, len(chunk)) == chunk
        costs = {part: size + costs.get(part, 0) for part, size in CODEC.costs(payload).items()}
    return costs


@functools.cache
def mixed():
    return (
        samples.header()
        + samples.unaligned(2)[0]
        + samples.aligned(60)
        + b"".join(samples.ODD_RECORDS.values())
    )


@pytest.mark.parametrize("name", samples.ODD_RECORDS)
def test_odd_records_are_modelled(name):
    assert coded(samples.ODD_RECORDS[name] * 3, level="fast")["escaped"] == 0


@pytest.mark.parametrize("name", samples.UNSOUND_RECORDS)
def test_only_an_unsound_record_is_escaped(name):
    costs = coded(samples.aligned(20) + samples.UNSOUND_RECORDS[name] + samples.aligned(20), level="fast")
    assert 0 < costs["escaped"] < 80


@pytest.mark.parametrize("level", LEVELS)
def test_chunks_may_be_cut_anywhere(level):
    content = mixed()
    cuts = sorted(random.Random(1).sample(range(8, len(content)), 12))
    coded(*(content[start:end] for start, end in itertools.pairwise([0, *cuts, len(content)])), level=level)


def test_records_are_found_again_after_a_cut():
    content = samples.aligned()
    assert coded(content[100:], content="bam")["escaped"] < 400


def test_bam_is_recognised_from_any_record_and_small_numbers_are_not():
    long = samples.record(b"m84011_220902_175841/1/ccs", b"ACGT" * 20_000)
    assert [CODEC.suitability(head[:HEAD_SIZE]) for head in (samples.aligned(), long)] == [1, 1]
    rng = np.random.default_rng(1)
    for dtype, highest in itertools.product(("<i2", "<i4"), range(40, 400, 6)):
        numbers = rng.integers(0, highest, HEAD_SIZE) * rng.integers(0, 2, HEAD_SIZE)
        assert CODEC.suitability(numbers.astype(dtype).tobytes()[:HEAD_SIZE]) == 0


def test_a_boundary_is_the_end_of_a_header_or_record():
    parts = [samples.header(), *[samples.record(b"r", b"ACGT" * 9, b"\n" * 36)] * 3]
    content, ends = b"".join(parts), [0, *itertools.accumulate(map(len, parts))]
    assert list(CODEC.record_ends(content)) == ends[1:]
    for start in ends[:2]:
        for limit in range(start + 8, len(content) + 1):
            assert start + CODEC.boundary(content[start:], limit - start) == max(
                end for end in ends if end <= limit
            )


@pytest.mark.parametrize(("kind", "most_bits"), [("modifications", 1.0), ("moves", 1.4), ("kinetics", 7.5)])
def test_long_tags_are_predicted_by_the_bases_in_bam_and_fastq(kind, most_bits):
    """The bounds are for each base. Without the bases, the least would be 1.4, 2.5 and 18 bits."""
    records, fastq = samples.unaligned(20, (kind,))
    bases = sum(len(read[1]) for read in fastq_samples.records(fastq))
    for content in (samples.header() + records, fastq):
        costs = coded(content)
        assert 8 * (costs["tags"] + costs["names"]) / bases < most_bits


def test_a_mate_takes_its_name_and_place_from_its_partner():
    costs = coded(samples.header() + samples.aligned(1000))
    assert costs["names"] < 1.1 * coded(fastq_samples.pair(1000)[0])["names"] + 2000
    assert costs["alignments"] < 4.5 * 1000


def test_scores_that_an_earlier_alignment_had_are_not_coded_again():
    name, bases, scores = b"read", b"ACGT" * 500, bytes(random.Random(1).choices(range(40), k=2000))
    primary = samples.record(name, bases, scores, flag=0)
    again = samples.record(b"other") + samples.record(name, bases, scores[::-1], flag=0x110)
    assert coded(primary + again)["qualities"] < coded(primary + samples.record(b"other"))["qualities"] + 10


def test_odd_tags_in_titles_come_back():
    records = [
        fastq_samples.record(title, plus=plus) for title in samples.ODD_TITLES for plus in (b"", title)
    ]
    assert coded(b"".join(records), title_tags=True)["escaped"] == 0
    coded(b"".join(records).replace(b"\n", b"\r\n"), title_tags=True, title_bits=16)


def test_reads_are_counted_once_and_scores_can_be_binned():
    def content(low, high):
        return samples.header() + b"".join(
            samples.record(b"r", b"ACGT", scores, flag=flag)
            for flag, scores in [
                (16, bytes([low, low, high, high])),
                (256, bytes([high] * 4)),
                (4, b"\xff" * 4),
            ]
        )

    options = msgspec.structs.replace(CODEC.preset_for("default", content(5, 31)), quality_bins=4)
    result = CODEC.encoder(CODEC.fitted(options, content(5, 31))).encode(content(5, 31))
    assert (
        result.restored
        == content(12, 37)
        == CODEC.decoder(options).decode(result.payload, len(result.restored))
    )
    assert result.count_reads(0, 1000) == streamd.sdk.ReadCounts({4: 2}, 8, 4, 98, 2)


def test_unlike_stretches_of_long_records_do_not_change_the_codec():
    rng = random.Random(1)
    moves = samples.tag("xx", "Bc", rng.choices([0, 1, 10], [90, 9, 1], k=400_000))
    text = samples.tag("xy", "Z", b"C+m" + b",0" * 200_000)
    records = [
        samples.record(b"read", tags=[tag]) for tag in (moves, moves, moves, text, text, text, moves, moves)
    ]
    archive = streamd.compress(samples.header() + b"".join(records), level="fast")
    assert [codec.name for codec in summarize(io.BytesIO(archive).read).codecs] == ["dna"]


def test_every_thread_count_gives_the_same_archive():
    options = {"chunk_size": 20_000, "split_after": 50_000}
    archive = streamd.compress(mixed() * 2, options=options, threads=1)
    assert streamd.compress(mixed() * 2, options=options, threads=4) == archive
    assert streamd.decompress(archive, threads=4) == mixed() * 2
