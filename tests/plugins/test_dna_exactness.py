"""Whatever goes into the dna codec comes back, and ordinary variations stay on the modelled path."""

import io
import itertools
import random

import msgspec
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import fastq_samples as samples
import hard_sequences
import simulate
import streamd
from fastq_samples import record
from streamd.archive.summary import summarize
from streamd.codecs.choice import choose_codec
from streamd.codecs.registry import codec_named
from streamd.sdk import LEVELS
from streamd.sdk.testing import check_codec
from streamd_dna.options import LONGEST_RECORD

DNA = codec_named("dna")
any_level = st.sampled_from(LEVELS)


def round_trip(text, **how):
    archive = streamd.compress(text, codec="dna", **how)
    assert streamd.decompress(archive) == text
    return archive


def chunks_round_trip(chunks, level, **options):
    resolved = msgspec.structs.replace(DNA.preset(level), **options)
    encoder, decoder = DNA.encoder(resolved), DNA.decoder(resolved)
    for chunk in filter(None, chunks):
        assert decoder.decode(encoder.encode(chunk).payload, len(chunk)) == chunk


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("kind", samples.VALID)
def test_valid_input_comes_back_without_a_warning(kind, level):
    round_trip(samples.VALID[kind], level=level)


@pytest.mark.parametrize(
    "kind", sorted(set(samples.VALID) - {"byte order mark", "blank lines", "empty file"})
)
def test_valid_input_is_claimed_and_not_escaped(kind):
    text = samples.VALID[kind]
    assert choose_codec(text) is DNA
    assert summarize(io.BytesIO(streamd.compress(text)).read).costs["escaped"] == 0


@pytest.mark.parametrize("kind", samples.MALFORMED)
def test_malformed_input_comes_back_with_one_warning_that_names_the_record(kind):
    bad, fault = samples.MALFORMED[kind]
    good = record(b"good read")
    with pytest.warns(streamd.InputWarning) as warnings:
        round_trip((good + bad + good) * 3, options={"chunk_size": 60})
    (message,) = (str(warning.message) for warning in warnings)
    assert message.startswith(f"byte {len(good)}: the record {bad.splitlines()[0].decode()!r}")
    assert fault in message


def test_the_start_of_a_record_is_claimed_however_little_has_arrived():
    assert all(choose_codec(record()[:size]) is DNA for size in range(1, len(record())))


def test_a_cut_record_is_reported_wherever_the_cut_is():
    last = record(b"last")
    for size in range(1, len(last) - 1):
        with pytest.warns(streamd.InputWarning, match="cut short"):
            round_trip(record() + last[:size])


@pytest.mark.parametrize(
    "text", [b"@echo off\r\nset A=1\r\n", b"@HD\tVN:1.6\n@SQ\tSN:1\n", b"ACGT\n", b"\0" * 99]
)
def test_other_input_is_not_claimed(text):
    assert choose_codec(text).name != "dna"


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    "rewrite",
    [
        lambda name, bases, scores: record(name, bases, scores).replace(b"\n", b"\r\n"),
        lambda name, bases, scores: record(name, bases.lower(), scores),
        lambda name, bases, scores: record(name, bases.replace(b"T", b"U"), scores),
        lambda name, bases, scores: record(name, bases, scores, plus=name),
        lambda name, bases, scores: record(name, bases, bytes(score + 31 for score in scores)),
        lambda name, bases, scores: record(name, samples.wrap(bases, 60), samples.wrap(scores, 60)),
        lambda name, bases, scores: record(name, bases, scores) + b"\n",
    ],
    ids=["CRLF", "lower case", "RNA", "name on the + line", "Phred+64", "wrapped", "blank lines"],
)
def test_a_variation_on_every_record_costs_under_two_percent(rewrite, level):
    clean = samples.short_reads()
    varied = b"".join(rewrite(*parts) for parts in samples.records(clean))
    assert len(round_trip(varied, level=level)) <= 1.02 * len(streamd.compress(clean, level=level))


@pytest.mark.parametrize("level", LEVELS)
def test_a_read_of_four_megabases_stays_one_record(level):
    (huge,) = simulate.long_reads(simulate.random_genome(4_100_000), 1, length=10**9, errors=0)
    assert len(huge) > 8_200_000
    summary = summarize(io.BytesIO(round_trip(record() + huge + record(), level=level)).read)
    assert summary.costs["escaped"] == 0


@pytest.mark.parametrize("chunk_size", [1, 333, 5000])
def test_a_record_across_a_buffer_boundary_is_kept_whole(chunk_size):
    text = (
        samples.short_reads(50)
        + samples.VALID["@ and + leading a quality line"]
        + samples.VALID["wrapped lines"]
    )
    file = io.BytesIO()
    with streamd.open(file, "wb", options={"chunk_size": chunk_size}) as archive:
        for at in range(0, len(text), 7):
            archive.write(text[at : at + 7])
    assert file.getvalue() == round_trip(text, options={"chunk_size": chunk_size})


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("unit", [b"A", b"AC", b"ACGT", b"GATTACAGATCCATTAGACCATAGCATTTAGACAGGAT"])
def test_tandem_repeats_and_identical_reads_come_back(unit, level):
    rng = random.Random(1)
    reads = [bytearray((unit * 700)[rng.randrange(9) :][: rng.choice([150, 690])]) for _ in range(300)]
    for read in reads[::3]:
        read[rng.randrange(100) : 100] = rng.choice([b"", b"T", b"GG"])
    round_trip(b"".join(record(bases=bytes(read)) for read in reads), level=level)


@pytest.mark.filterwarnings("ignore::streamd.InputWarning")
@pytest.mark.parametrize("make", hard_sequences.READS + hard_sequences.GENOMES + hard_sequences.PROTEINS)
def test_hard_input_comes_back(make):
    round_trip(make(60_000), options={"chunk_size": 25_000})


@pytest.mark.parametrize("start", [b"", b">", b"@", b"@r\n"])
def test_a_record_past_the_longest_is_cut(start):
    data = start + b"A" * LONGEST_RECORD
    assert DNA.boundary(data, LONGEST_RECORD - 1) == 0
    assert DNA.boundary(data, LONGEST_RECORD) == (data.find(b"\n") + 1 or LONGEST_RECORD)


@settings(max_examples=150)
@given(
    st.lists(st.binary(max_size=200) | st.text("@+\n\rACN!I 0", max_size=60).map(str.encode), max_size=4),
    any_level,
)
def test_any_bytes_come_back(chunks, level):
    chunks_round_trip(chunks, level)


names = st.lists(
    st.sampled_from(
        [b":", b" ", b"\t", b"-", b"0", b"00", b"ab12", b"dead", b"x", b"150", b",", b"/1", b"/2"]
    )
    | st.integers(0, 10**21).map(lambda number: b"%d" % number),
    max_size=8,
).map(b"".join)


@settings(max_examples=300)
@given(st.lists(names, max_size=12), st.booleans())
def test_any_names_come_back(names, paired):
    chunks_round_trip([b"".join(record(name) * (1 + paired) for name in names)], "fast")


@settings(max_examples=300)
@given(st.lists(st.tuples(names, st.lists(names, min_size=1, max_size=3), names), max_size=4), st.booleans())
def test_any_names_come_back_from_columns(forms, paired):
    chunks = [
        b"".join(record(before + each + after) * (1 + paired) for each in middles * 3)
        for before, middles, after in forms
    ]
    chunks_round_trip(chunks, "fast", columns_from=1, wide_from=1)


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("form", samples.NAME_FORMS)
def test_many_names_of_one_form_come_back(form, paired):
    rng = random.Random(0)
    names = [samples.NAME_FORMS[form](rng, i) for i in range(12_000)]
    reads = [record(name) + paired * record(name.replace(b" 1:", b" 2:")) for name in names]
    chunks_round_trip([b"".join(reads[:1100]), b"".join(reads[1100:1105]), b"".join(reads[1105:])], "fast")


def test_more_words_and_forms_than_the_columns_remember_come_back():
    chunks = [
        samples.named(
            *(b":" * (chunk % 30) + b"%d w%dx" % (i * i % 977, chunk * 900 + i // 3) for i in range(2700))
        ).translate(bytes.maketrans(b"13579", b"abcde" if chunk % 4 else b"13579"))
        for chunk in range(40)
    ]
    chunks_round_trip(chunks, "fast")


@pytest.mark.parametrize("level", ["fast", "default"])
def test_the_codec_conforms_on_the_vector_coder(level):
    names = samples.named(
        *(form(random.Random(i), i) for form in samples.NAME_FORMS.values() for i in range(9))
    )
    texts = [b"".join(samples.pair(40)), samples.long_reads(2, 0.1), names]
    check_codec(DNA, texts, level=level, options={"wide_from": 1, "columns_from": 1})


@settings(max_examples=120)
@given(st.integers(0, 2**32), any_level, st.sampled_from([10, 14, 20]))
@example(0, "default", 10)
def test_damaged_reads_cut_anywhere_come_back(seed, level, contig_bits):
    rng = random.Random(seed)
    text = bytearray(
        rng.choice(
            [samples.short_reads(200, 1000), b"".join(samples.pair(100, 1000)), samples.long_reads(8, 0.1)]
        )
    )
    for _ in range(rng.randrange(30)):
        at = rng.randrange(len(text))
        text[at : at + rng.randrange(3)] = rng.choices(b"@+\n\r Nacgtu~\0", k=rng.randrange(3))
    cuts = [0, *sorted(rng.sample(range(len(text)), rng.randrange(6))), len(text)]
    chunks = [bytes(text[start:end]) for start, end in itertools.pairwise(cuts)]
    chunks_round_trip(chunks, level, contig_bits=contig_bits, history_bits=contig_bits, split_after=20_000)


@pytest.mark.parametrize("level", LEVELS)
def test_quality_levels_may_turn_up_late(level):
    rng = random.Random(0)
    chunks = [
        record(bases=b"A" * 3000, scores=bytes(rng.choices(samples.ALL_SCORES[-count:], k=3000)))
        for count in (1, 2, 4, 5, 8, 9, 33, 48, 49, 64, 65, 94)
    ]
    chunks_round_trip(chunks, level)
    chunks_round_trip(chunks, level, wide_from=1)


LOOSE = {
    "a space on every line": lambda text: text.replace(b"\n", b" \n"),
    "blanks before CRLF": lambda text: text.replace(b"\n", b"\t \r\n"),
    "a space after the bases": lambda text: text.replace(b"\n+", b" \n+"),
    "lone CRs": lambda text: text.replace(b"\n", b"\r"),
}


@pytest.mark.parametrize("kind", LOOSE)
@pytest.mark.parametrize("chunk_size", [100_000, 1 << 20])
def test_loose_line_ends_cost_under_three_percent(kind, chunk_size):
    clean, how = samples.short_reads(), {"options": {"chunk_size": chunk_size}}
    archive = streamd.compress(varied := LOOSE[kind](clean), **how)
    assert streamd.decompress(archive) == varied
    assert len(archive) <= 1.03 * len(streamd.compress(clean, **how))
    assert len(DNA.record_ends(varied)) == len(DNA.record_ends(clean))


@pytest.mark.parametrize("kind", LOOSE)
def test_a_flaw_among_loose_lines_is_placed_in_the_original(kind):
    good = LOOSE[kind](samples.short_reads(9))
    with pytest.warns(streamd.InputWarning, match=f"byte {len(good)}: the record 'stray"):
        round_trip(good + LOOSE[kind](b"stray\n") + good)


def test_the_codec_conforms_with_loose_lines():
    texts = [vary(samples.short_reads(8)) for vary in LOOSE.values()]
    check_codec(DNA, [*texts, b"\r\n \n\r" * 99], level="fast", options={"loose_lines": True})


def test_clean_input_stays_readable_by_a_release_without_loose_lines():
    for text in (samples.short_reads(9), samples.short_reads(9).replace(b"\n", b"\r\n")):
        assert not DNA.preset_for("default", text).loose_lines
