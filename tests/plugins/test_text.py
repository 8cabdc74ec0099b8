"""The text codec keeps every byte, and each of its parts earns its place."""

import base64
import lzma
import random
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import msgspec
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import streamd
import text_samples as samples
from streamd.codecs.choice import choose_codec
from streamd.codecs.primed import Coders, load_model
from streamd.codecs.registry import codec_named
from streamd.sdk import LEVELS, DamagedError, StreamdError
from streamd.sdk.testing import check_codec
from streamd_text import kernels
from streamd_text.options import PRESETS
from text_samples import payloads

TEXT = codec_named("text")


def size(text, level="default", **changes):
    return len(payloads([text], level, **changes)[0])


pieces = st.one_of(
    st.binary(min_size=1, max_size=50),
    st.text(min_size=1).map(str.encode),
    st.from_regex(rb"([0-9]{1,25}[ .:\n]){1,9}", fullmatch=True),
    st.builds(bytes.__mul__, st.binary(min_size=1, max_size=9), st.integers(1, 400)),
    st.sampled_from(samples.log_lines(20)),
)
chunk_lists = st.lists(st.lists(pieces, min_size=1, max_size=4).map(b"".join), min_size=1, max_size=5)


@pytest.mark.parametrize("level", LEVELS)
@settings(max_examples=25)
@given(chunks=chunk_lists)
def test_any_chunks_come_back_and_none_grows_by_more_than_a_byte(level, chunks):
    assert all(
        len(payload) <= len(chunk) + 1 for payload, chunk in zip(payloads(chunks, level), chunks, strict=True)
    )


@settings(max_examples=30)
@given(
    contexts=st.integers(1, 48),
    guesses=st.integers(1, 15),
    mixers=st.sampled_from([4, 8, 12]),
    sure_bits=st.integers(2, 30),
    units=st.sampled_from([0, 32, 96]),
    taps=st.sampled_from([0, 32, 512]),
    every=st.integers(1, 3),
    replay=st.integers(0, 2),
    rate=st.sampled_from([1e-6, 0.1]),
)
def test_a_model_of_any_shape_works(**shape):
    text = samples.mixed(4000)
    assert size(text, table_bits=16, **shape) < len(text)


def test_the_largest_network_works():
    assert size(samples.log(20), units=512, taps=512) < 500


def test_the_network_alone_conforms():
    check_codec(TEXT, [samples.log(60)], options={"model": "network"})


@pytest.mark.parametrize(("level", "share"), [("fast", 0.97), ("default", 0.85)])
@pytest.mark.parametrize("kind", samples.KINDS)
def test_every_kind_of_text_is_smaller_than_by_xz(kind, level, share):
    text = samples.KINDS[kind]
    assert len(streamd.compress(text, level=level)) < share * len(lzma.compress(text))
    assert size(text, level) < share * len(lzma.compress(text))


@pytest.mark.parametrize(
    ("start", "encoding"),
    [
        ("", "utf-16-le"),
        ("", "utf-16-be"),
        ("\ufeff", "utf-16-be"),
        ("\ufeff", "utf-32-le"),
        ("\ufeff", "utf-32-be"),
    ],
)
def test_wide_text_is_chosen_by_its_content(start, encoding):
    text = (start + samples.words(1000)).encode(encoding)
    assert streamd.compress(text) == streamd.compress(text, codec="text")


def test_a_program_is_claimed_and_smaller_than_by_xz():
    program = (
        Path(kernels.__file__)
        .with_name("_text" + sysconfig.get_config_var("EXT_SUFFIX"))
        .read_bytes()[:100_000]
    )
    assert choose_codec(program) is TEXT
    assert size(program, "default") < len(lzma.compress(program))


@pytest.mark.parametrize("level", LEVELS)
def test_a_flush_keeps_the_model_and_costs_about_a_byte(level):
    lines = samples.log_lines(300)
    assert sum(map(len, payloads(lines, level))) < size(b"".join(lines), level) + len(lines)


@pytest.mark.parametrize("level", LEVELS)
def test_noise_is_stored_and_leaves_the_model_as_it_was(level):
    text, noise = samples.log(50), random.Random(1).randbytes(300_000)
    first, stored, second = payloads([text, noise, text], level)
    assert stored == noise + b"\0"
    assert [first, second] == payloads([text, text], level)
    assert len(streamd.compress(noise, codec="text", level=level)) < 1.001 * len(noise)


def test_noise_that_repeats_is_not_stored():
    assert size(random.Random(1).randbytes(20_000) * 10) < 22_000


@pytest.mark.parametrize("level", ["fast", "default"])
def test_a_long_repeat_is_found_from_far_beyond_the_tables(level):
    text = base64.b64encode(random.Random(1).randbytes(150_000))
    assert len(payloads([text, text], level, table_bits=16 if level == "fast" else 20)[1]) < 0.02 * len(text)


def test_a_short_chunk_that_does_not_shrink_is_still_learned():
    noise = random.Random(1).randbytes(200)
    stored, again = payloads([noise, noise])
    assert stored == noise
    assert len(again) < 100


def test_a_payload_longer_than_its_chunk_is_refused():
    with pytest.raises(DamagedError):
        TEXT.decoder(PRESETS["fast"]).decode(b"abcd", 2)


@pytest.mark.parametrize("level", LEVELS)
def test_a_line_of_one_letter_longer_than_the_window(level):
    text = b"a" * 17_000_000
    archive = streamd.compress(text, codec="text", level=level, options={"segment_size": 1 << 30})
    assert len(archive) < 1000
    assert streamd.decompress(archive) == text


def test_a_segment_longer_than_the_window_still_finds_its_matches():
    filler, noise = samples.log(300), random.Random(1).randbytes(1500)
    chunks = [filler * (16_775_000 // len(filler)) + bytes(16_775_000 % len(filler)), *[noise] * 4]
    for level in ("fast", "default"):
        assert all(len(payload) < 200 for payload in payloads(chunks, level)[2:])


def test_a_primed_model_shrinks_the_first_message(cli, tmp_path):
    *earlier, message = samples.log_lines(400)
    (tmp_path / "sample.log").write_bytes(b"".join(earlier))
    cli("train", tmp_path / "sample.log", "-o", tmp_path / "model")
    model, _ = load_model(tmp_path / "model")
    primed = Coders(TEXT, PRESETS["default"], model).encoder().encode(message).payload
    assert len(primed) < 0.25 * size(message)


def test_a_very_long_line_is_cut_but_an_unfinished_one_waits():
    assert TEXT.boundary(b"a" * 3_000_000, 2_000_000) == 2_000_000
    assert TEXT.boundary(b"a" * 5000, 2_000_000) == 0


def test_a_counter_is_predicted_by_its_difference():
    text = b"".join(b"sent %d bytes\n" % (1_000_003 * n) for n in range(500, 2500))
    assert size(text) < 0.3 * size(text, guesses=4)


@pytest.mark.parametrize("level", ["default", "max"])
def test_the_network_and_its_starting_weights_help_short_prose(level):
    text = samples.SENTENCES.encode()
    assert size(text, level) < 0.85 * min(size(text, level, units=0), size(text, level, weights=""))
    assert size(text, level, model="network") < 0.7 * len(zstandard.compress(text, 19))


def test_the_network_finds_a_rule_that_reaches_beyond_every_context():
    dice = random.Random(1)
    bits = [dice.getrandbits(1) for _ in range(41)]
    while len(bits) < 120_000:
        bits.append(bits[-3] ^ bits[-41] ^ (dice.random() < 0.02))
    text = bytes(b"ny"[bit] for bit in bits)
    last = {taps: len(payloads([text[:-8000], text[-8000:]], every=1, taps=taps)[1]) for taps in (0, 64)}
    assert last[64] < 400 < 900 < last[0]


def test_replay_helps_a_young_network():
    text = samples.words(10_000).encode()
    once, twice = (size(text, model="network", weights="", every=1, replay=replay) for replay in (0, 1))
    assert twice < 0.98 * once


def test_weights_that_are_missing_or_damaged_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "WEIGHTS", tmp_path)
    options = replace(PRESETS["default"], weights="0123abcd")
    with pytest.raises(StreamdError, match="starting weights 0123abcd"):
        TEXT.decoder(options)
    (tmp_path / "0123abcd.zst").write_bytes(zstandard.compress(b""))
    with pytest.raises(StreamdError, match="is damaged"):
        TEXT.decoder(options)


@pytest.mark.parametrize("options", [{"model": "quick"}, {"model": "network", "units": 0}, {"units": 50}])
def test_options_that_do_not_fit_are_refused(options):
    with pytest.raises(StreamdError, match="units"):
        streamd.compress(b"text\n", codec="text", options=options)


GROWTH = """
import base64, random, re, sys
from pathlib import Path
from streamd.codecs.choice import choose_codec
from streamd.codecs.registry import codec_named
def resident(kind):
    return int(re.search(kind + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) << 10
codec, text = codec_named("text"), base64.b64encode(random.randbytes(int(sys.argv[2]) * 3 // 4))
before = resident("VmRSS")
codec.encoder(codec.preset(sys.argv[1])).encode(text)
print(resident("VmHWM") - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("level", "large"), [("fast", 500_000), ("default", 100_000), ("max", 30_000)])
def test_memory_grows_with_the_input_and_stays_within_what_is_declared(level, large):
    for length in (1000, large):
        used = int(subprocess.check_output([sys.executable, "-Pc", GROWTH, level, str(length)]))
        assert used < TEXT.memory(PRESETS[level], length)
    assert TEXT.memory(PRESETS[level], large) < 4 * used
    assert TEXT.memory(PRESETS[level], 1000) < {"fast": 6, "default": 12, "max": 36}[level] << 20


def test_every_option_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "text.md").read_text()
    assert set(msgspec.structs.asdict(PRESETS["default"])) <= set(re.findall(r"`(\w+)`", page))


@pytest.mark.parametrize(
    ("name", "most"),
    [("HDFS_2k.log", (38_113, 33_502, 26_629)), ("alice29.txt", (43_675, 35_345, 34_062))],
)
def test_the_sizes_on_real_text(corpus, name, most):
    text = (corpus / "text" / name).read_bytes()
    sizes = [len(streamd.compress(text, level=level)) for level in LEVELS]
    assert all(got <= limit for got, limit in zip(sizes, most, strict=True)), sizes
