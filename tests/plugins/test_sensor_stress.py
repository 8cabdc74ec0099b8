"""Input that is no ordinary signal costs no more than it must."""

import datetime

import numpy as np
import pytest
import zstandard

import sensor_samples as samples
import streamd
from streamd.codecs.choice import choose_codec
from streamd.codecs.registry import Settings, codec_named
from streamd.sdk import HEAD_SIZE, DamagedError, Lesson, StreamdError
from streamd_sensor.channels import read_channels
from streamd_sensor.options import LONGEST_RECORD

RANDOM = np.random.default_rng(0)


def size(data, level="default", **options):
    archive = streamd.compress(data, codec="sensor", level=level, options=options)
    assert streamd.decompress(archive) == data
    return len(archive)


def coders(head, **options):
    codec, settled = Settings("sensor", options=options).resolve(head)
    return codec.encoder(settled), codec.decoder(settled)


@pytest.mark.parametrize("level", ["fast", "default"])
@pytest.mark.parametrize(
    ("data", "options"),
    [
        (samples.table(50) + samples.prose(1_300_000), {"chunk_size": 600_000}),
        (RANDOM.bytes(100_000), {"dtype": "float32"}),
        ((RANDOM.integers(-99, 99, 20_000) * 5e-324).tobytes(), {"dtype": "float64"}),
    ],
    ids=["prose", "noise", "denormals"],
)
def test_what_is_no_signal_costs_about_what_zstd_makes_it(data, options, level):
    assert size(data, level, **options) < 1.02 * len(zstandard.compress(data)) + 200


def test_a_table_is_modelled_again_after_prose():
    table, prose = samples.table(20_000), samples.prose(600_000)
    encoder, decoder = coders(table)
    chunks = [table, prose, prose, table]
    payloads = [encoder.encode(chunk).payload for chunk in chunks]
    assert [decoder.decode(*each) for each in zip(payloads, map(len, chunks), strict=True)] == chunks
    assert payloads[3] == payloads[0]


def test_a_lesson_that_escaped_is_learned_whatever_zstd_made_of_it():
    table, prose = samples.table(200), samples.prose(40_000)
    lessons = [
        Lesson(prose, zstandard.compress(prose, 19)),
        Lesson(table, coders(table)[0].encode(table).payload),
    ]
    encoder, decoder = coders(table)
    encoder.learn(lessons)
    decoder.learn(lessons)
    assert decoder.decode(encoder.encode(table).payload, len(table)) == table


@pytest.mark.parametrize("payload", [zstandard.compress(bytes(101)), zstandard.compress(bytes(100))[:-2]])
def test_a_damaged_escape_is_refused(payload):
    with pytest.raises(DamagedError):
        coders(b"1\n")[1].decode(payload, 100)
    with pytest.raises(DamagedError):
        coders(b"1\n")[0].learn([Lesson(bytes(100), payload)])


@pytest.mark.parametrize("start", [b"", b'{"wave":['])
def test_a_line_of_megabytes_is_cut_and_coded_as_one_signal(start):
    values = (RANDOM.integers(-1, 2, 1_000_000).cumsum() + 50_000).tolist()
    line = start + ",".join(map(str, values)).encode()
    assert line[: codec_named("sensor").boundary(line, LONGEST_RECORD + 3)].endswith(b",")
    assert size(line, "fast") < 1.1 * len(values) * np.log2(3) / 8


def test_thousands_of_devices_that_report_in_turn_cost_only_their_values():
    names = RANDOM.permutation(3000).tolist()
    rounds = [
        "".join(f"{time},unit-{name:05},{name * 7 % 1000}.5\n" for name in names).encode()
        for time in range(12)
    ]
    assert size(b"".join(rounds)) - size(b"".join(rounds[:2])) < 10 * len(names) / 8


@pytest.mark.parametrize("title", ["c{}", "temperature_{}"])
def test_a_table_whose_header_fills_the_head_is_tried(title):
    header = ",".join(map(title.format, range(10_000)))
    rows = "".join(",".join(map(str, row)) + "\n" for row in samples.walk(2, 10_000).round(2).tolist())
    assert codec_named("sensor").suitability(f"{header}\n{rows}".encode()[:HEAD_SIZE]) > 0


def test_json_that_mostly_repeats_earlier_text_is_left_to_the_text_codec():
    known = [{"az": a, "el": b, "used": True} for a, b in RANDOM.integers(0, 9999, (30, 2)).tolist()]
    text = samples.json_lines({"seen": RANDOM.permutation(known)[:22].tolist()} for _ in range(80))
    assert choose_codec(text).name == "text"


def test_long_rows_of_counters_win_the_trial():
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.5 * (rng.random(300) < 0.1), (150, 300)).cumsum(0).reshape(150, 30, 10)
    text = samples.json_lines(
        {f"zone{at}": {f"k{key}": count for key, count in enumerate(zone)} for at, zone in enumerate(row)}
        for row in counts.tolist()
    )
    assert choose_codec(text).name == "sensor"


@pytest.mark.parametrize("form", ["%Y%m%d", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "%Y%m%dT%H%M%SZ"])
def test_a_date_without_marks_is_a_date(form):
    days = [samples.START + datetime.timedelta(days=7 * week) for week in range(2000)]
    text = "".join(f"{day:{form}},1\n" for day in days).encode()
    assert read_channels(text)[0].is_date
    assert size(text) < 300


def test_a_counter_that_starts_like_a_date_is_a_number():
    assert size("".join(f"{count},1\n" for count in range(20_310_125, 20_319_000)).encode()) < 300


def test_an_npy_of_records_costs_what_its_fields_do():
    array = samples.packets(3000)
    file = samples.npy(array)
    assert choose_codec(file).name == "sensor"
    assert size(file, chunk_size=50_001) < size(array["xyz"].tobytes(), dtype=">i2", channels=3) * 4 / 3 + 700
    assert read_channels(file)[3].values.tolist() == array["xyz"][:, 2].tolist()


def test_an_npy_of_dates_is_modelled_and_takes_no_bound():
    file = samples.npy(samples.packets(3000)["at"])
    assert size(file) < 400
    with pytest.raises(StreamdError, match="plain integers or floats"):
        size(file, error=5)


def test_raw_records_take_a_bound_only_by_channel():
    array = np.zeros(2000, "i8,f4")
    array["f0"], array["f1"] = RANDOM.integers(0, 99, 2000).cumsum(), samples.walk(2000)[:, 0]
    options = {"dtype": "int64,float32", "error": "2:0.5"}
    restored = np.frombuffer(
        streamd.decompress(streamd.compress(array.tobytes(), options=options)), array.dtype
    )
    assert (restored["f0"] == array["f0"]).all()
    assert 0.4 < np.abs(restored["f1"] - array["f1"]).max() <= 0.5
    with pytest.raises(StreamdError, match="must name channels"):
        streamd.compress(array.tobytes(), options=options | {"error": 0.5})
    with pytest.raises(StreamdError, match="lists 2 types"):
        streamd.compress(array.tobytes(), options=options | {"channels": 3})
