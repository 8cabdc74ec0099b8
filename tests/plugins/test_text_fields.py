"""The model of fields keeps every byte, learns what logs are made of, and runs only where it wins."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import text_samples as samples
from streamd.codecs.registry import codec_named
from streamd.sdk import LEVELS, DamagedError
from streamd_text.options import ALWAYS_FIELDS, PRESETS
from text_samples import payloads

TEXT = codec_named("text")
LOG = samples.server_log(3000)


def size(chunks, level="fast", **changes):
    return sum(map(len, payloads(chunks, level, **changes)))


def bits_a_line(lines):
    """Once the first half has been learned."""
    half = len(lines) // 2
    chunks = ["".join(f"{line}\n" for line in part).encode() for part in (lines[:half], lines[half:])]
    return 8 * len(payloads(chunks, "fast", fields=ALWAYS_FIELDS)[1]) / half


pieces = st.one_of(
    st.binary(min_size=1, max_size=20),
    st.from_regex(rb"([0-9]{1,17}[-:.,a-f \n\x1f]{1,2}){1,9}", fullmatch=True),
    st.sampled_from(samples.ODD_FIELDS.split(b" ")),
)


@pytest.mark.parametrize("level", ["fast", "default"])
@settings(max_examples=60)
@given(chunks=st.lists(st.lists(pieces, min_size=1).map(b"".join), min_size=1, max_size=4))
def test_any_chunks_come_back(level, chunks):
    payloads([chunk * 4 for chunk in chunks], level, fields=ALWAYS_FIELDS)


@pytest.mark.parametrize(("model", "step"), [("quick", 1), ("mix", 97), ("network", 97)])
def test_odd_fields_come_back_wherever_a_chunk_ends(model, step):
    text, level = samples.ODD_FIELDS, "fast" if model == "quick" else "default"
    chunks = [part for cut in range(1, len(text), step) for part in (text[:cut], text[cut:])]
    assert size(chunks, level, model=model, fields=ALWAYS_FIELDS) < 0.2 * sum(map(len, chunks))


def test_a_dictionary_that_starts_over_loses_nothing():
    ids = random.Random(1).randbytes(2_400_000).hex("\n", 48).encode()
    assert size([LOG, ids, LOG], fields=ALWAYS_FIELDS) < 2_600_000


@pytest.mark.parametrize(
    "line",
    [
        lambda n: f"sent {1_000_003 * n} bytes",
        lambda n: f"at {n * 7 // 3600:02}:{n * 7 // 60 % 60:02}:{n * 7 % 60:02} ok",
        lambda n: f"balance {(1500 - n) * 0.25:.2f}",
    ],
    ids=["counter", "clock", "falling decimal"],
)
def test_a_steady_step_is_nearly_free(line):
    assert bits_a_line([line(n) for n in range(2000)]) < 1.5


def test_a_value_that_is_said_twice_is_paid_for_once():
    values = random.Random(1).choices(range(1 << 20), k=2000)
    assert bits_a_line([f"read {value} of {value} bytes" for value in values]) < 22


def test_interleaved_sessions_cost_little_more_than_their_chance_events():
    # 5.3 bits of time, 4.3 of session, and half each of 128 of order and 8 of duration
    assert bits_a_line(samples.server_log(8000).decode().splitlines()) < 1.05 * 77.6


@pytest.mark.parametrize(("level", "share"), [("fast", 0.8), ("default", 0.98)])
def test_it_takes_over_on_a_log_even_if_every_line_is_flushed(level, share):
    assert size([LOG], level) < share * size([LOG], level, fields=0)
    lines = LOG.splitlines(keepends=True)
    assert size(lines, level) < size(lines, level, fields=0)


@pytest.mark.parametrize("level", LEVELS[:2])
def test_prose_is_coded_as_without_it(level):
    chunks = [samples.words(20_000).encode()]
    assert payloads(chunks, level) == payloads(chunks, level, fields=0)


def test_it_stays_out_of_numbers_that_it_codes_worse():
    dice = random.Random(1)
    rows = [",".join(map(str, dice.choices(range(10), k=200))) + "\n" for _ in range(100)]
    chunks = ["".join(dice.choices(rows, k=400)).encode()]
    assert size(chunks) == size(chunks, fields=0) < 0.8 * size(chunks, fields=ALWAYS_FIELDS)


def test_it_hands_back_when_the_log_ends_and_returns_with_the_next():
    prose = samples.words(40_000).replace("e", "e1", 9000).encode()[::-1]
    chunks = [LOG, samples.words(20_000).encode(), prose, samples.server_log(6000, seed=2)]
    chosen, never, always = (
        [len(payload) for payload in payloads(chunks, "fast", fields=fields)]
        for fields in (100, 0, ALWAYS_FIELDS)
    )
    assert chosen[2] < 0.98 * always[2]
    assert chosen[3] < 0.9 * never[3]


def test_a_damaged_payload_is_refused_or_gives_the_size_asked_for():
    dice, text, refused = random.Random(1), samples.ODD_FIELDS + LOG[:3000], 0
    (payload,) = payloads([text], "fast", fields=ALWAYS_FIELDS)
    for _ in range(200):
        damaged = bytearray(payload)
        damaged[dice.randrange(len(damaged))] ^= 1 << dice.randrange(8)
        try:
            decoder = TEXT.decoder(replace(PRESETS["fast"], fields=ALWAYS_FIELDS))
            assert len(decoder.decode(bytes(damaged), len(text))) == len(text)
        except DamagedError:
            refused += 1
    assert refused > 100
