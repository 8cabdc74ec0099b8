"""An error bound holds for every value, as a user would check it, and touches nothing else."""

import csv
import io
import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import sensor_samples as samples
import streamd
from streamd.codecs.registry import Settings
from streamd.sdk import StreamdError
from streamd.sdk.testing import check_codec

levels = st.sampled_from(["fast", "default"])
errors = st.sampled_from([0.1, 0.5, 1, 2, 3, 0.05]) | st.floats(1e-9, 1e9) | st.floats(1e-300, 1e300)
steps = st.lists(st.integers(1, 700), min_size=1, max_size=4)


def restored(data, level="default", steps=(1 << 30,), **options):
    """Flushes after each of the steps in turn."""
    archive, at = io.BytesIO(), 0
    with streamd.open(archive, "wb", codec="sensor", level=level, options=options, threads=1) as stream:
        for step in (*steps * 200, len(data)):
            stream.write(data[at : (at := at + step)])
            stream.flush()
    return streamd.decompress(archive.getvalue(), threads=1)


def assert_within(before, after, error):
    finite = np.isfinite(before)
    assert before[~finite].tobytes() == after[~finite].tobytes()
    with np.errstate(all="ignore"):
        distance = np.abs(before.astype(float) - after.astype(float))
    assert (distance <= error)[finite].all()


def frames(signal, **options):
    codec, settled = Settings("sensor", "default", {"dtype": signal.dtype.str, **options}).resolve(b"\0")
    encoder = codec.encoder(settled)
    payload = encoder.encode(signal.tobytes()).payload
    return encoder.model.unsent_frames / encoder.model.frames, len(payload)


dtypes = st.sampled_from(["i1", "u1", "i2", ">u2", "i4", "i8", "u8", "f2", "f4", ">f8"])


@settings(max_examples=200)
@given(dtypes.flatmap(lambda dtype: arrays(dtype, st.integers(1, 300))), errors, levels, steps)
def test_any_samples_stay_within_the_bound(array, error, level, steps):
    data = restored(array.tobytes(), level, steps, dtype=array.dtype.str, error=error)
    assert_within(array, np.frombuffer(data, array.dtype), error)


@settings(max_examples=40)
@given(dtypes, st.lists(st.sampled_from([0, 0.3, 1, 4, 30]), min_size=3, max_size=3), levels, steps)
def test_each_channel_keeps_its_own_bound_across_cuts_and_segments(dtype, bounds, level, steps):
    array = np.abs(samples.walk(900, 3, 1.5)).clip(0, 127).astype(dtype)
    options = {"dtype": dtype, "channels": 3, "error": bounds, "segment_size": 1000}
    data = restored(array.tobytes(), level, steps, **options)
    assert_within(array, np.frombuffer(data, dtype).reshape(-1, 3), bounds)


@settings(max_examples=150)
@given(
    st.lists(st.floats(-99, 99) | st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=60),
    st.sampled_from(["%r", "%.0f", "%.1f", "%.2f", "%g", "%.3e", "%+09.3f"]),
    errors,
    levels,
    steps,
)
def test_any_numerals_stay_within_the_bound(values, form, error, level, steps):
    text = "".join(form % value + "\n" for value in values).encode()
    before, after = (
        np.array([*map(float, each.split())]) for each in (text, restored(text, level, steps, error=error))
    )
    assert_within(before, after, error)


def logged(rows=1500):
    rng, walks = np.random.default_rng(0), samples.walk(rows, 3)
    return [
        {
            "when": (samples.START.replace(microsecond=row * 600)).isoformat(),
            "elapsed": round(row * 0.37, 2),
            "epoch_s": 1_900_000_000.25 + row + int(rng.integers(9)),
            "device_id": 500 + int(walks[row, 2]),
            "customer": int(rng.integers(1000, 9000)),
            "batch": 70 + row // 100 % 3 * 7,
            "place": f"room {row % 3}.5",
            "temp": round(20 + walks[row, 0] / 7, 3),
            "adc": int(40 * walks[row, 1]),
        }
        for row in range(rows)
    ]


def as_csv(objects):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(objects[0]))
    writer.writeheader()
    writer.writerows(objects)
    return text.getvalue().encode()


FORMS = {
    "csv": (as_csv, lambda text: list(csv.DictReader(io.StringIO(text.decode())))),
    "json": (samples.json_lines, lambda text: [json.loads(line) for line in text.splitlines()]),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("steps", [(1 << 30,), (500, 97, 1500)], ids=["whole", "cut"])
@pytest.mark.parametrize(
    ("error", "bounds"),
    [(2, {"temp": 2, "adc": 2}), ("3,temp:0.01", {"temp": 0.01, "adc": 3}), ({"adc": 9}, {"adc": 9})],
)
def test_only_measurements_change(form, steps, error, bounds):
    write, read = FORMS[form]
    text = write(logged())
    before, after = read(text), read(restored(text, steps=steps, error=error, segment_size=40_000))
    for name in before[0]:
        old, new = [row[name] for row in before], [row[name] for row in after]
        assert (old != new) == (name in bounds), name
        if name in bounds:
            assert_within(np.array(old, float), np.array(new, float), bounds[name])
    assert all(str(row["adc"]).lstrip("-").isdigit() for row in after)


def restored_lines(lines, by_line, error):
    data = "".join(line + "\n" for line in lines).encode()
    steps = [len(line) + 1 for line in lines] if by_line else [len(data)]
    archive, text = io.BytesIO(), io.BytesIO(data)
    with streamd.open(archive, "wb", codec="sensor", options={"error": error}) as stream:
        for step in steps:
            stream.write(text.read(step))
            stream.flush()
    return streamd.decompress(archive.getvalue()).decode().splitlines()


@pytest.mark.parametrize("by_line", [False, True], ids=["whole", "by line"])
@pytest.mark.parametrize(
    "form",
    [
        "{late:.3f},{value:.2f}",
        "unit-{device},{own:.3f},{value:.2f}",
        '[{{"n":"a","t":{noise:.2f},"v":{value:.2f}}}]',
        '{{"build":"{device}.{device}5","v":{value:.2f}}}',
    ],
    ids=["out of order", "a clock in each device", "SenML time", "string"],
)
def test_times_and_labels_that_go_both_ways_stay(form, by_line):
    noise, values = np.random.default_rng(0).normal(size=(2, 600))
    lines = [
        form.format(
            late=row / 10 + noise[row] / 5,
            device=row % 12,
            own=row % 12 * 5 % 12 * 900 + row / 7,
            noise=noise[row],
            value=values[row],
        )
        for row in range(600)
    ]
    after = restored_lines(lines, by_line, 0.5)
    assert [line.rpartition(",")[0] for line in after] == [line.rpartition(",")[0] for line in lines]
    assert after != lines


def test_a_json_name_must_occur_unless_it_is_said_to_come_later():
    values = np.random.default_rng(0).normal(size=300).round(3)
    lines = ['{"meter":{"kWh":1.5}}'] + [f'{{"rain":{value}}}' for value in values]
    with pytest.raises(StreamdError, match=r"'kwh'.*'meter\.kWh'"):
        restored_lines(lines, False, "0.5,kwh:0")
    with pytest.raises(StreamdError, match=r"'rain\?'"):
        restored_lines(lines, True, "rain:0.5")
    after = [json.loads(line)["rain"] for line in restored_lines(lines, True, "meter:1,rain?:0.5")[1:]]
    assert 0.1 < np.abs(values - after).max() <= 0.5


def test_the_elements_of_a_json_array_count_from_one_as_columns_do():
    before = samples.walk(300, 3).round(3)
    after = restored_lines([json.dumps(row) for row in before.tolist()], False, [2, 0.1, 0])
    distances = np.abs(before - [json.loads(line) for line in after]).max(0)
    assert distances == pytest.approx([1.5, 0.075, 0], rel=1 / 3)


def test_titles_and_the_inside_of_quoted_cells_stay():
    rows = [f'{value:.3f},"one\n{value:.3f},two"\n' for value in samples.walk(300)[:, 0]]
    text = ("Rate,100.25\n\nlevel,note\n" + "".join(rows)).encode()
    before, after = (
        list(csv.reader(io.StringIO(each.decode()))) for each in (text, restored(text, steps=(999,), error=1))
    )
    assert before[:3] == after[:3]
    assert [row[1:] for row in before] == [row[1:] for row in after]
    assert before != after


def test_decimal_commas_stay_commas():
    values = np.r_[8, 7, samples.walk(300)[:, 0]]
    text = "".join(f"{row};{value:.4g}\n" for row, value in enumerate(values)).replace(".", ",").encode()
    after = restored(text, error=0.3)
    assert after != text
    assert b"." not in after


def test_what_may_be_thousands_is_not_taken_for_a_fraction():
    text = "".join(
        f'{row},"{value:,.0f}"\n' for row, value in enumerate(samples.walk(300, 1, 40)[:, 0] + 5000)
    )
    assert restored(text.encode(), error="2:0.5") == text.encode()


def test_a_wav_keeps_its_header_and_trailer():
    signal, trailer = samples.walk(3000, 2, 30).astype("<i2"), b"LIST\x1f\0\0\0" + bytes(range(31))
    file = samples.wav(signal)
    after = restored(file + trailer, steps=(1001,), error=20, segment_size=3000)
    assert (after[:44], after[len(file) :]) == (file[:44], trailer)
    assert after[44 : len(file)] != file[44:]
    assert_within(signal, np.frombuffer(after[44 : len(file)], "<i2").reshape(-1, 2), 20)


def test_what_follows_the_header_of_an_empty_wav_is_no_signal():
    body = samples.wav(np.zeros((0, 1), "<i2"))[8:] + b"LIST\x40\0\0\0" + bytes(range(64))
    file = b"RIFF" + len(body).to_bytes(4, "little") + body
    assert restored(file, error=9) == file


@pytest.mark.parametrize(
    ("array", "options", "cause"),
    [
        (np.zeros(99, "i8,f4"), {"error": 1, "dtype": "f4"}, "plain integers or floats"),
        (np.zeros((99, 3), order="F"), {"error": "1:0.5"}, "share one"),
    ],
)
def test_a_bound_that_would_reach_other_parts_of_an_npy_is_refused(array, options, cause):
    with pytest.raises(StreamdError, match=cause):
        streamd.compress(samples.npy(array), options=options)


def test_binary_input_of_no_known_type_is_refused():
    with pytest.raises(StreamdError, match="dtype"):
        streamd.compress(bytes(range(256)), options={"error": 1})


def test_frames_of_a_steady_sensor_are_not_sent_until_the_credit_runs_out():
    steady = np.random.default_rng(0).uniform(9.7, 10.3, 16_000)
    assert frames(steady, error=0.9)[0] > 0.98
    assert frames(steady, error=0.9, credit=3)[0] == pytest.approx(0.75, abs=0.01)
    assert frames(steady, error=0.9, history=0)[0] == 0


def test_frames_within_the_bound_of_an_earlier_cycle_are_not_sent():
    rng = np.random.default_rng(0)
    cycles = np.tile(rng.normal(0, 50, 77), 200) + rng.uniform(-0.2, 0.2, 77 * 200)
    share, size = frames(cycles, error=1)
    assert share > 0.95
    assert size < frames(cycles, error=1, history=0)[1] / 3
    assert_within(cycles, np.frombuffer(restored(cycles.tobytes(), dtype="f8", error=1)), 1)


@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_spectral_matching_keeps_every_windows_magnitudes(dtype):
    rng, time = np.random.default_rng(0), np.arange(20_000)
    hum = 900 * np.sin(time * 0.31) + 500 * np.sin(time * 0.93) + rng.normal(0, 60, len(time))
    hum[9000:9300] *= 3
    signal, window = hum.astype(dtype), np.hanning(257)[:-1]
    after = np.frombuffer(
        restored(signal.tobytes(), steps=(30_001,), dtype=dtype, error=70, similarity="spectral"), dtype
    )
    old, new = (
        np.abs(np.fft.fft(np.lib.stride_tricks.sliding_window_view(each, 256)[::128] * window))
        for each in (signal, after)
    )
    assert np.sqrt(((old - new) ** 2).mean(1) / (window**2).sum()).max() <= 70
    assert np.abs(after - hum).max() > 140
    assert frames(signal, error=70, similarity="spectral")[1] < frames(signal, error=70)[1] / 3


def test_the_lossy_mode_conforms():
    def is_close(sample, after):
        return (
            np.abs(np.frombuffer(sample, "i1").astype(int) - np.frombuffer(after, "i1")).max(initial=0) <= 2
        )

    sample = samples.walk(2000).astype("i1").tobytes()
    check_codec(
        Settings("sensor").resolve(b"")[0], [sample], options={"dtype": "int8", "error": 2}, is_close=is_close
    )


def test_the_commands_say_that_an_archive_is_lossy_and_keep_the_source(cli, tmp_path):
    (tmp_path / "log.csv").write_bytes(samples.table(200))
    assert b"0.1 in temp\n" in cli("compress", "log.csv", "-O", "error=temp:0.1").stderr
    assert b"values off by up to 0.1 in temp\n" in cli("info", "log.csv.smd").stdout
    cli("compress", "log.csv", "-f", "--rm", "-O", "error=0.1")
    assert (tmp_path / "log.csv").exists()


def test_cells_beyond_the_columns_that_the_state_allows_stay_exact():
    cells = np.random.default_rng(0).normal(size=(12, 15_000)).round(3)
    text = "".join(",".join(map(str, row)) + "\n" for row in cells.tolist()).encode()
    after = np.loadtxt(restored(text, error="0.5,15000:0", state=64).splitlines(), delimiter=",")
    assert_within(cells, after, np.r_[[0.5] * 14_100, [0] * 900])


def test_an_overall_bound_spares_a_few_fractional_codes_under_any_title():
    codes = np.random.default_rng(0).choice(["2.1", "2.2", "2.10", "3.0", "3.14", "4.7"], 900)
    text = "rev,x\n" + "".join(
        f"{code},{x:.2f}\n" for code, (x,) in zip(codes, samples.walk(900), strict=True)
    )
    restored = streamd.decompress(streamd.compress(text.encode(), options={"error": 0.5})).decode()
    assert restored != text
    assert [line.split(",")[0] for line in restored.splitlines()[1:]] == codes.tolist()


def test_a_key_that_starts_with_a_colon_keeps_its_own_bound():
    values = [round(20 + row * 7919 % 100 / 37, 3) for row in range(500)]
    text = b"".join(b'{":t":%.3f}\n' % value for value in values)
    lines = restored(text, error={"": 1, ":t": 0}).splitlines()
    assert [json.loads(line)[":t"] for line in lines] == values


def loss(data, error):
    codec, options = Settings("sensor", options={"error": error}).resolve(data)
    return codec.loss(options)


def changed_columns(text, error, **options):
    before, after = (FORMS["csv"][1](each) for each in (text, restored(text, error=error, **options)))
    return [
        name
        for name in before[0]
        if any(old[name] != new[name] for old, new in zip(before, after, strict=True))
    ]


def idle_meter(rows):
    """Zeros, and small values that all lie on one side of the nearest coarse point."""
    rng = np.random.default_rng(0)
    return (np.repeat(rng.random(rows // 20) < 0.6, 20) * rng.uniform(0.05, 0.12, rows)).round(3)


@pytest.mark.parametrize("level", ["fast", "default"])
@pytest.mark.parametrize("steps", [(1 << 30,), (40,)], ids=["whole", "live"])
@pytest.mark.parametrize("form", ["text", "f4", "i2"])
def test_zeros_stay_and_the_total_hardly_moves(form, steps, level):
    values, error = idle_meter(20_000), 0.1
    if form == "text":
        text = "".join(f"{value}\n" for value in values).encode()
        after = np.array(restored(text, level, steps, error=error).split(), float)
    else:
        values, error = (values.astype(form), error) if form == "f4" else ((values * 1000).astype(form), 100)
        after = np.frombuffer(restored(values.tobytes(), level, steps, dtype=form, error=error), form)
    assert_within(values, after, error)
    assert (after != values).mean() > 0.5
    assert not after[values == 0].any()
    assert after.min() == 0
    assert abs(after.sum() - values.sum()) <= 2 * error * len(values) ** 0.5


@pytest.mark.parametrize("level", ["fast", "default"])
@pytest.mark.parametrize("mean", [9.8, 10.0, 10.4])
def test_a_steady_sensor_keeps_its_mean(mean, level):
    values = np.random.default_rng(0).uniform(mean - 0.3, mean + 0.3, 16_000)
    after = np.frombuffer(restored(values.tobytes(), level, dtype="f8", error=0.9))
    assert after.mean() == pytest.approx(values.mean(), abs=0.02)


@pytest.mark.parametrize("level", ["fast", "default"])
@pytest.mark.parametrize(
    ("data", "options"),
    [
        (samples.table(2000), {"error": 0.001}),
        (samples.table(2000), {"error": "time:30"}),
        (samples.table(9000) + samples.prose(900_000), {"error": 0.5, "chunk_size": 300_000}),
        (samples.line_protocol(300), {"error": 0.1}),
        (samples.beats(9000).tobytes(), {"dtype": "i2", "error": 0.9}),
        (as_csv([{"ramp": 7 * row, "x": row % 5} for row in range(3000)]), {"error": "ramp:12"}),
    ],
    ids=["too fine", "dates", "prose", "line protocol", "integers", "ramp"],
)
def test_a_bound_never_makes_an_archive_larger(data, options, level):
    exact, bounded = (
        len(streamd.compress(data, codec="sensor", level=level, options=each))
        for each in (options | {"error": 0}, options)
    )
    assert bounded <= exact


def test_a_bound_applies_to_values_in_evenly_spaced_clusters():
    values = np.random.default_rng(0).normal(np.arange(900) % 5 * 50, 1)
    text = "".join(f"{value:.4f}\n" for value in values).encode()
    assert len(streamd.compress(text, options={"error": 0.1})) < 0.6 * len(streamd.compress(text))


def test_a_bound_outlasts_a_silent_start():
    signal = np.r_[np.zeros(40_000), samples.walk(9000, 1, 9)[:, 0]].astype("i2")
    assert restored(signal.tobytes(), dtype="i2", error=5) != signal.tobytes()
    text = as_csv([{"n": row, "sun": value} for row, value in enumerate(signal.tolist())])
    assert changed_columns(text, "sun:5") == ["sun"]


def test_columns_keep_their_own_bounds_after_a_chunk_that_zstd_stored():
    table = samples.table(900)
    cut = table.index(b",", 20_000) + 1
    data, steps = table[:9000] + samples.prose(90_000) + table[cut - 20 :], (9000, 90_020, 1 << 30)
    after = restored(data, steps=steps, error="temp:0.5").splitlines()
    assert after[-300:] != data.splitlines()[-300:]
    assert [line.split(b",")[2:] for line in after] == [line.split(b",")[2:] for line in data.splitlines()]


PREAMBLES = {
    "named rows": "Logger\t\nSamples\t8192\t8192\nUnit\tg\tg\nDelta_X\t0.000977\t0.000977\n***End***\t\t\t\n",
    "rows of numbers": "Gains\n1.0123\t0.9871\t1.5012\n2.0123\t0.1871\t1.6012\n\n",
    "long": "".join(f"Setting {n}\t{n}.123\n" for n in range(250)),
}


@pytest.mark.parametrize("name", PREAMBLES)
@pytest.mark.parametrize("error", [0.2, "m_1:0.2"])
def test_lines_above_the_table_stay_and_the_names_are_found_under_them(name, error):
    above = (PREAMBLES[name] + "X_Value\tF\tm_1\n").encode()
    text = (
        above
        + "".join(
            f"{row / 8}\t{a:.4f}\t{b:.4f}\n" for row, (a, b) in enumerate(samples.walk(400, 2))
        ).encode()
    )
    after = restored(text, error=error)
    assert after.startswith(above)
    assert after != text
    assert loss(text, error).endswith("in F, m_1" if error == 0.2 else "in m_1")


@pytest.mark.parametrize("error", ["Temp, (*F):0.5", '"Temp, (*F)":0.5', "0.5,RH, (%):0"])
def test_a_name_may_have_commas(error):
    text = as_csv([{"Temp, (*F)": a, "RH, (%)": b} for a, b in samples.walk(300, 2).round(3).tolist()])
    assert changed_columns(text, error) == ["Temp, (*F)"]


@pytest.mark.parametrize(("error", "fields"), [("count:9", ["count"]), (9, ["temp", "pressure", "count"])])
def test_line_protocol_has_names_and_keeps_its_tags_and_times(error, fields):
    text = samples.line_protocol(900)
    pattern = re.compile(rb"(%s)=[\d.]+" % "|".join(fields).encode())
    after = restored(text, steps=(5000,), error=error)
    assert pattern.sub(b"", after) == pattern.sub(b"", text)
    assert after != text
    assert loss(text, error).endswith("in " + ", ".join(fields))


def plant(rows):
    rng, walks = np.random.default_rng(0), samples.walk(rows, 4)
    return [
        {
            "GPS Latitude (deg)": round(45.38 + walks[row, 0] / 1e4, 6),
            "lng": round(14.14 + walks[row, 1] / 1e4, 6),
            "wanted": 18 + row // 50 * 7 % 15 / 2,
            "deck": int(10 + 10 * np.sin(walks[row, 2] / 9)),
            "temp": round(20 + walks[row, 3] / 7, 3),
            "late": row if row < 2500 else round(rng.normal(), 3),
        }
        for row in range(rows)
    ]


@pytest.mark.parametrize("steps", [(1 << 30,), (99,)], ids=["whole", "live"])
def test_an_overall_bound_spares_coordinates_steps_and_settings(steps):
    assert changed_columns(as_csv(plant(2000)), 1, steps=steps) == ["temp"]


def test_a_column_that_is_not_listed_never_changes():
    text = as_csv(plant(9000))
    assert loss(text, 1) == "values off by up to 1 in temp"
    assert changed_columns(text, 1, segment_size=50_000) == ["temp"]
    objects = samples.records(2000) + [{"rain": value} for value in samples.walk(900)[:, 0].round(3)]
    lines = samples.json_lines(objects)
    assert loss(lines, 1) == "values off by up to 1 in temp, pressure, count"
    assert restored(lines, error=1).splitlines()[2000:] == lines.splitlines()[2000:]


def test_many_columns_are_listed_as_ranges():
    cells = np.random.default_rng(0).normal(size=(150, 60)).round(2)
    text = "".join(",".join(map(str, row)) + "\n" for row in cells.tolist()).encode()
    assert loss(text, "0.5,40:0").endswith("in columns 1-39, 41-60")
