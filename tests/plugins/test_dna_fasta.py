import io
import itertools
import random

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fasta_samples as samples
import streamd
from fasta_samples import record
from streamd.archive.summary import summarize
from streamd.codecs.choice import choose_codec
from streamd.codecs.registry import codec_named
from streamd.sdk import LEVELS
from streamd_dna.presets import PRESETS

DNA = codec_named("dna")


def costs(text, **how):
    archive = streamd.compress(text, **how)
    assert streamd.decompress(archive) == text
    return summarize(io.BytesIO(archive).read).costs


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("kind", samples.VALID)
def test_valid_input_is_modelled_and_comes_back(kind, level):
    assert costs(samples.VALID[kind], level=level)["escaped"] == 0


@pytest.mark.parametrize("text", [b"> quoted\n> words\n", b"-" * 80, b"CAT\n"])
def test_prose_is_not_claimed(text):
    assert choose_codec(text).name != "dna"


def test_lines_that_are_not_nucleotides_are_escaped():
    others = b"; a comment\n>protein\n" + b"MKRISTTITTLEQHKPWYFDVL\n" * 20
    assert 0 < costs(record(samples.random_bases(9000)) + others + record(samples.BASES))["escaped"] < 100


pieces = st.sampled_from([*samples.VALID.values(), b">", b"\n", b"\r", b" ", b"N"]) | st.binary(max_size=9)


@settings(max_examples=200)
@given(
    st.lists(pieces, min_size=1, max_size=8).map(b"".join),
    st.integers(0, 2**32),
    st.sampled_from(LEVELS),
    st.sampled_from(["fasta", "protein"]),
    st.sampled_from([0, 16]),
)
def test_any_bytes_cut_anywhere_come_back(text, seed, level, content, title_bits):
    options = msgspec.structs.replace(PRESETS[content][level], title_bits=title_bits)
    encoder, decoder = DNA.encoder(options), DNA.decoder(options)
    cuts = sorted({0, len(text), *random.Random(seed).choices(range(len(text) + 1), k=3)})
    for start, end in itertools.pairwise(cuts):
        assert decoder.decode(encoder.encode(text[start:end]).payload, end - start) == text[start:end]


def test_line_ends_case_and_width_cost_next_to_nothing():
    bases = samples.random_bases(300_000)
    bare = len(streamd.compress(bases))
    for text in (record(bases), record(bases.lower(), width=80), record(bases).replace(b"\n", b"\r\n")):
        assert len(streamd.compress(text)) < 1.002 * bare


def test_the_lines_of_short_records_cost_no_more_than_their_lengths():
    records = [samples.random_bases(20 + i * 7 % 400, i) for i in range(2000)]
    wrapped, unwrapped = (
        costs(b"".join(record(bases, width=width) for bases in records)) for width in (60, 999)
    )
    assert wrapped["layout"] < unwrapped["layout"] + 30


def test_the_gaps_of_an_alignment_cost_little():
    rng, ancestor = random.Random(0), samples.random_bases(600)
    gaps = [b"-" * rng.choice([0, 1, 2, 7]) for _ in ancestor]
    relatives = [bytes(base if rng.random() < 0.97 else 65 for base in ancestor) for _ in range(300)]
    plain = costs(b"".join(map(record, relatives)))
    rows = (b"".join(b"%c%s" % column for column in zip(each, gaps, strict=True)) for each in relatives)
    aligned = costs(b"".join(map(record, rows)))
    assert aligned["bases"] == plain["bases"]
    assert aligned["layout"] < 300 * 600 // 50


def test_titles_in_words_are_coded_as_text_and_numbered_ones_by_field():
    rng = random.Random(0)
    words = [samples.random_residues(4 + i % 6, i).lower() for i in range(60)]
    phrases = [b" ".join(rng.choices(words, k=4)) for _ in range(50)]
    described = b"".join(record(samples.BASES, b"x%d %s" % (i, rng.choice(phrases))) for i in range(2000))
    numbered = b"".join(record(samples.BASES, b"contig_%d flag=1" % i) for i in range(2000))
    for text, other in (described, 0), (numbered, 22):
        assert costs(text)["names"] < 0.9 * costs(text, options={"title_bits": other})["names"]


def test_a_long_record_is_cut_into_chunks_at_its_lines():
    archive = streamd.compress(record(samples.random_bases(50_000)), options={"chunk_size": 10_000})
    assert summarize(io.BytesIO(archive).read).chunks == 6


def test_the_reading_frame_model_finds_genes_on_both_strands():
    text = record(samples.genes(200_000))
    assert costs(text)["bases"] < 0.97 * costs(text, options={"frames": "", "orders": "2,5,10"})["bases"]


@pytest.mark.parametrize("strand", [bytes, samples.other_strand])
def test_a_relative_is_followed_through_insertions_and_deletions(strand):
    bases = samples.random_bases(100_000)
    both = record(bases, width=10**6) + record(strand(samples.mutated(bases, 0.04, indels=1)), width=10**6)
    added = costs(both, options={"chunk_size": 100_010})["bases"] - costs(record(bases))["bases"]
    assert 8 * added / len(bases) < 0.95


@pytest.mark.parametrize("unit", [b"A", b"AC", b"GATTACA", samples.random_bases(171)])
def test_tandem_repeats_cost_little(unit):
    assert 8 * costs(record((unit * 200_000)[:200_000]))["bases"] / 200_000 < 0.05


def test_a_pair_is_interleaved_by_records(cli, tmp_path):
    first, second = (
        [record(samples.random_bases(150, i), b"r%d/%d" % (i, mate)) for i in range(5)] for mate in (1, 2)
    )
    (tmp_path / "1.fa").write_bytes(b"".join(first))
    (tmp_path / "2.fa").write_bytes(b"".join(second))
    archive = cli("compress", "1.fa", "--mate", "2.fa", "-c").stdout
    assert streamd.decompress(archive) == b"".join(itertools.chain(*zip(first, second, strict=True)))


@pytest.mark.parametrize("ending", [b" \n", b"\r"])
def test_loose_line_ends_cost_under_three_percent(ending):
    clean = record(samples.random_bases(60_000)) * 2
    archive = streamd.compress(varied := clean.replace(b"\n", ending))
    assert streamd.decompress(archive) == varied
    assert len(archive) <= 1.03 * len(streamd.compress(clean))
