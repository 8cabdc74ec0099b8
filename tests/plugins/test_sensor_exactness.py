"""Any bytes, cut anywhere, come back exactly."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sensor_samples as samples
import streamd
from streamd.archive.limits import Limits
from streamd.codecs.registry import Settings
from streamd.sdk import LEVELS, StreamdError
from streamd.sdk.testing import check_codec

DTYPES = ["int8", "uint8", "int16", "uint16be", "int24", "uint24", ">i4", "uint32", "int64", "uint64"]
DTYPES += ["float16", "float32", "float32be", "float64"]

levels = st.sampled_from(["fast", "default"])
cuts = st.lists(st.floats(0, 1), max_size=6)


def assert_exact(data, level="default", cuts=(), **options):
    """Returns the encoder's state after the last chunk."""
    codec, settled = Settings("sensor", level, options).resolve(data)
    encoder, decoder = codec.encoder(settled), codec.decoder(settled)
    for start, end in itertools.pairwise(sorted({0, len(data), *(int(cut * len(data)) for cut in cuts)})):
        chunk = data[start:end]
        assert decoder.decode(encoder.encode(chunk).payload, len(chunk)) == chunk
        assert decoder.model.held <= encoder.model.held <= codec.memory(settled, end)
    return encoder.model.held


numerals = st.from_regex(
    rb"[-+]?[0-9]{0,3}0{0,3}([.,][0-9]{0,3}0{0,2})?([eE][-+]?[0-9]{1,3})?", fullmatch=True
)
dates = st.from_regex(
    rb"(19|20)?[0-3][0-9][-/.][01]?[0-9][-/.][0-3]?[0-9]"
    rb"([ T][0-2]?[0-9]:[0-6][0-9](:[0-6][0-9]([.,][0-9]{1,10})?)?)?Z?",
    fullmatch=True,
)
formats = st.sampled_from(["%r", "%.3f", "%g", "%.17g", "%.18e", "%+08.2f", "%.2E"])
grouped = st.from_regex(
    rb"-?[0-9]{1,4}(([,.' \xa0\xc2]|\xc2\xa0|\xe2\x80\xaf)[0-9]{3}){0,7}([.,][0-9]{1,3})?(e1)?",
    fullmatch=True,
)
named = st.from_regex(
    rb"([0-3]?[0-9][ -])?(Feb|March|Dec)[ -] ?[0-9]{1,4}(, 2031)?( 10:[0-6]0)?", fullmatch=True
)
cells = (
    grouped | named | numerals | dates | st.builds(lambda form, x: (form % x).encode(), formats, st.floats())
)
marks = st.sampled_from([b",", b";", b"\n", b"\r\n", b'"', b" ", b'{"a":', b',"b":', b"[", b"]", b"}", b"x"])


@settings(max_examples=150)
@given(st.lists(cells, min_size=1, max_size=30), levels, cuts)
def test_a_column_of_any_numerals_comes_back(column, level, cuts):
    assert_exact(b"".join(cell + b"\n" for cell in column), level, cuts, separator=";")


@settings(max_examples=150)
@given(st.lists(cells | marks | marks | st.binary(max_size=3), min_size=1, max_size=40), levels, cuts)
def test_any_text_comes_back(pieces, level, cuts):
    assert_exact(b"".join(pieces) * 3 + b"1", level, cuts)


@settings(max_examples=200)
@given(
    st.sampled_from(DTYPES),
    st.integers(1, 4),
    st.binary(min_size=1, max_size=300),
    st.integers(1, 9),
    levels,
    cuts,
)
def test_any_samples_come_back(dtype, channels, data, repeats, level, cuts):
    assert_exact(data * repeats, level, cuts, dtype=dtype, channels=channels)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("dtype", ["i1", ">u2", "i4", "i8", "u8", "f2", ">f4", "f8"])
def test_long_signals_with_extremes_come_back(dtype, level):
    signal = np.abs(samples.walk(3000, 3, 2.0)).clip(0, 120).astype(dtype)
    limits = (np.finfo if "f" in dtype else np.iinfo)(signal.dtype)
    odd = [np.nan, np.inf, -np.inf, -0.0, limits.smallest_subnormal] if "f" in dtype else [0]
    for start in (0, 700, 1501):
        for row, value in enumerate([limits.min, limits.max, *odd] * 9, start):
            signal[row, row % 2] = value
    assert_exact(signal.tobytes(), level, [0.3, 0.301, 0.8], dtype=dtype, channels=3)


@pytest.mark.parametrize("level", LEVELS)
def test_mixed_text_comes_back_whole_and_line_by_line(level):
    text = samples.mixed_text(300)
    assert_exact(text, level)
    assert_exact(text, level, [(at + 1.5) / len(text) for at, byte in enumerate(text) if byte == 10])


@pytest.mark.parametrize(
    ("sample", "options"),
    [
        (samples.wav(samples.walk(600, 2, 50)), {}),
        (samples.walk(400, 3).astype("<f4").tobytes(), {"dtype": "float32", "channels": 3}),
        (samples.json_lines(samples.fleet(80, 4)), {}),
    ],
    ids=["wav", "floats", "json"],
)
def test_each_form_conforms(sample, options):
    check_codec(Settings("sensor").resolve(b"")[0], [sample], options=options)


@pytest.mark.parametrize("level", ["fast", "default"])
def test_ten_thousand_columns_are_modelled(level):
    rows = samples.walk(8, 10_000).round() + np.arange(10_000)
    text = "".join(",".join(map(str, row)) + "\n" for row in rows.astype(int).tolist()).encode()
    archive = streamd.compress(text, level=level)
    assert streamd.decompress(archive) == text
    assert len(archive) < len(text) / 5


@pytest.mark.parametrize("line", [b"1.5," * 150_000, b'{"v":[' + b"1,2," * 300_000 + b"3]}", b"7" * 300_000])
def test_a_very_long_line_comes_back(line):
    assert_exact(line + b"\n1,2\n", "fast", [0.9])


@pytest.mark.parametrize("level", ["fast", "default"])
def test_more_channels_than_have_room_for_models_are_not_forgotten(level):
    signal = samples.walk(300, 200, 9).astype("<i2").tobytes()
    assert assert_exact(signal, level, dtype="int16", channels=200, state=900) > 700_000


def test_the_state_stays_within_its_limit_as_labels_keep_coming():
    rng = np.random.default_rng(0)
    text = b"".join(b"%d,%s\n" % (row, rng.bytes(8).hex().encode()) for row in range(6000))
    assert_exact(text, "default", np.linspace(0, 1, 30), state=100)


@pytest.mark.parametrize("form", ["samples", "text"])
def test_a_live_stream_of_eight_channels_holds_under_256_kb(form):
    signal = samples.walk(3000, 8, 20).astype("<i2")
    if form == "samples":
        data, options = signal.tobytes(), {"dtype": "int16", "channels": 8}
    else:
        data, options = "".join(",".join(map(str, row)) + "\n" for row in signal.tolist()).encode(), {}
    codec, settled = Settings("sensor", "default", options).resolve(data)
    assert assert_exact(data, "default", np.linspace(0, 1, 101), **options) > 100_000
    assert codec.memory(settled, 1 << 40) < 256_000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "int12"}, "a type such as int16"),
        ({"channels": 3}, "dtype=int16"),
        ({"error": "-1"}, "not negative"),
        ({"error": "nan"}, "finite"),
        ({"error": "1%"}, "is a number"),
        ({"error": "tmep:1"}, "no channel 'tmep'.*'temp'"),
        ({"error": "0:1"}, "numbers 1 to 4"),
        ({"error": "temp:1,temp:2"}, "two bounds"),
        ({"error": 1, "similarity": "spectral"}, "needs binary samples"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(StreamdError, match=message):
        streamd.compress(samples.table(20), codec="sensor", options=options)


@pytest.mark.parametrize("count", [3, 16, 17, 300])
def test_a_channel_that_leaps_between_a_few_values_costs_about_its_choices(count):
    states = samples.states(8000, [count])
    archive = streamd.compress(states)
    assert streamd.decompress(archive) == states.tobytes()
    assert len(archive) < 1.1 * 1000 * np.log2(count) + 5 * count + 100


def test_round_codes_in_text_cost_about_their_choices():
    text = "".join(
        f"a;{code}\n" for code in np.random.default_rng(0).choice([1500, 64, 576, 9000], 4000)
    ).encode()
    assert len(streamd.compress(text, codec="sensor")) < 1.2 * 4000 * 2 / 8


def test_decimals_of_12_digits_are_found_behind_their_doubles():
    values = np.random.default_rng(0).uniform(10, 20, 2000).round(10)
    sloppy = np.where(np.arange(2000) % 3, values, np.nextafter(values, 0))
    text = "".join(f"{value!r}\n" for value in sloppy.tolist()).encode()
    assert len(streamd.compress(text, codec="sensor")) < 2000 * 40 / 8


@pytest.mark.parametrize("level", ["fast", "default"])
def test_one_value_that_differs_from_the_others_at_its_grid_point_comes_back(level):
    values = samples.walk(3000, 1, 2).round()[:, 0] * 0.1 * 0.0137 + 1.1
    assert_exact(values.tobytes(), level, dtype="f8")
    values[2000] = np.nextafter(values[1000], 9)
    assert_exact(values.tobytes(), level, dtype="f8")


def test_segments_run_together_only_if_their_working_memory_fits():
    codec, options = Settings("sensor", options={"segment_size": 1 << 20}).resolve(b"1,2\n")
    assert Limits(4, 110 << 20).window(codec, options) < 3 * options.segment_size
    assert Limits(4, 600 << 20).window(codec, options) >= 3 * options.segment_size
