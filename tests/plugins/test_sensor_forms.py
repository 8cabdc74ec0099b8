"""What the models find, and that the usual variants of a file cost about what the clean one does."""

import datetime
import functools
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sensor_samples as samples
import streamd
from streamd.codecs.choice import choose_codec
from streamd.codecs.registry import Settings
from streamd_sensor.channels import read_channels
from streamd_sensor.containers import samples_in
from streamd_sensor.options import SensorOptions

ROWS = 2000


def size(data, **options):
    """Without a codec's name, so that the content must choose the sensor codec."""
    archive = streamd.compress(data, options=options)
    assert b"sensor" in archive[:24]
    assert streamd.decompress(archive) == bytes(data)
    return len(archive)


def lines(values, form="{}".format):
    return "".join(form(value) + "\n" for value in values).encode()


@functools.cache
def clean_size():
    return size(samples.table(ROWS))


def with_gaps(text):
    rows = text.split(b"\n")
    rows[50::50] = [row.rpartition(b",")[0] + b"," if row else row for row in rows[50::50]]
    return b"\n".join(rows)


def grouped(cell):
    return re.sub(r"^(\d)(\d{3}(\.|$))", r"\1,\2", cell)


def with_changing_keys():
    objects = samples.records(ROWS)
    for each in objects[::10]:
        each["alarm"] = False
    objects[5::10] = [dict(reversed(each.items())) for each in objects[5::10]]
    return samples.json_lines(objects)


VARIANTS = {
    "crlf": lambda: samples.table(ROWS, end="\r\n"),
    "bom": lambda: b"\xef\xbb\xbf" + samples.table(ROWS),
    "decimal commas": lambda: samples.table(ROWS, ";", cell=lambda cell: cell.replace(".", ",")),
    "quoted commas": lambda: samples.table(ROWS, cell=lambda cell: '"' + cell.replace(".", ",") + '"'),
    "thousands": lambda: samples.table(ROWS, cell=lambda cell: f'"{grouped(cell)}"'),
    "thousands by points": lambda: samples.table(
        ROWS, ";", cell=lambda cell: grouped(cell).translate({44: 46, 46: 44})
    ),
    "thousands by no-break spaces": lambda: samples.table(
        ROWS, ";", cell=lambda cell: grouped(cell).translate({44: 0xA0, 46: 44})
    ),
    "thousands by narrow spaces": lambda: samples.table(
        ROWS, cell=lambda cell: grouped(cell).replace(",", "\u202f")
    ),
    "units": lambda: samples.table(ROWS, cell=lambda cell: cell + " °C" * ("." in cell)),
    "tabs": lambda: samples.table(ROWS, "\t"),
    "bars": lambda: samples.table(ROWS, "|"),
    "spaces": lambda: samples.table(ROWS, " ", date="%Y-%m-%dT%H:%M:%SZ"),
    "spaces after commas": lambda: samples.table(ROWS, ", "),
    "quotes": lambda: samples.table(ROWS, cell='"{}"'.format),
    "title rows": lambda: b"Boiler 3, export 12\n\n" + samples.table(ROWS) + b"\n\nTotal,,,\n",
    "notes": lambda: b"# Exported: 2015-09-25\n# Rate: 0.1\n" + samples.table(ROWS),
    "no final line feed": lambda: samples.table(ROWS)[:-1],
    "empty cells": lambda: with_gaps(samples.table(ROWS)),
    "empty rows": lambda: samples.table(ROWS, end="\n\n"),
    "carriage returns": lambda: samples.table(ROWS, end="\r"),
    "day first": lambda: samples.table(ROWS, date="%d.%m.%Y %H:%M:%S"),
    "month first": lambda: samples.table(ROWS, date="%m/%d/%y %H:%M:%S"),
    "month names": lambda: samples.table(ROWS, date="%d %b %Y %H:%M:%S"),
    "twelve hours": lambda: samples.table(ROWS, date="%m/%d/%Y %I:%M:%S %p"),
    "zones": lambda: samples.table(ROWS, date="%Y-%m-%dT%H:%M:%S.%f+02:00"),
    "line protocol": lambda: samples.line_protocol(ROWS),
    "json": lambda: samples.json_lines(samples.records(ROWS)),
    "compact json": lambda: samples.json_lines(samples.records(ROWS), separators=(",", ":")),
    "changing keys": with_changing_keys,
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_costs_about_what_the_clean_table_does(name):
    assert size(VARIANTS[name]()) < 1.12 * clean_size()


def converted(rows):
    """Readings that hide a converter's step."""
    counts = samples.walk(rows, 2, 4).round() + 900
    return "".join(f"\t{a:.6f}\t{b:.6f}\n" for a, b in counts * 0.0000417).encode()


@pytest.mark.parametrize("level", ["fast", "default"])
@pytest.mark.parametrize("row", [0, 3000, 6000], ids=["title", "middle", "total"])
@pytest.mark.parametrize(
    ("text", "odd"),
    [
        (converted(6000), b"Samples\t8192\t8192\nDate\t2031/08/30\t2031/08/30\n"),
        (samples.table(6000), b"Export 3\n"),
    ],
    ids=["grid", "dates"],
)
def test_numbers_in_an_odd_row_cost_little(text, odd, row, level):
    rows = text.splitlines(keepends=True)
    clean, spoilt = (
        len(streamd.compress(b"".join([*rows[:row], extra, *rows[row:]]), codec="sensor", level=level))
        for extra in (b"", odd)
    )
    assert spoilt < 1.03 * clean + len(odd)


@pytest.mark.parametrize(("separator", "cell"), [(";", str), ("\t", str), (",", '"{}"'.format)])
def test_a_comma_may_come_before_fractions_of_a_second(separator, cell):
    rows = [
        (samples.START + datetime.timedelta(seconds=row / 64), level)
        for row, level in enumerate(samples.walk(3000, 1, 9)[:, 0])
    ]
    point, comma = (
        size(
            lines(
                cell(f"{time:%F %T}{mark}{time.microsecond // 1000:03}") + f"{separator}{level:.0f}"
                for time, level in rows
            )
        )
        for mark in ".,"
    )
    assert comma < 1.03 * point


@pytest.mark.parametrize("minus", samples.MINUS_SIGNS)
@pytest.mark.parametrize("form", ["{:.2f}", "{:.2e}", '"{:,.1f}"'])
def test_other_minus_signs_cost_what_hyphens_do(minus, form):
    values = 1500 * np.sin(samples.walk(ROWS, 1, 0.1)[:, 0])
    text = b"n,x\n" + lines(enumerate(values), lambda row: f"{row[0]},{form.format(row[1])}")
    other = samples.with_minus(text, minus)
    assert other != text
    assert size(other) < 1.03 * size(text)
    assert (read_channels(other)[1].values == read_channels(text)[1].values).all()


def test_the_clean_table_costs_about_its_entropy():
    entropy = sum(np.log2(step * np.sqrt(2 * np.pi * np.e)) for step in (5, 4, 9)) * ROWS / 8
    assert clean_size() < 1.03 * entropy + 250


@pytest.mark.parametrize("name", ["unit-{}".format, int], ids=["labels", "numbers"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_interleaved_devices_cost_about_what_they_do_one_after_the_other(name, shuffled):
    objects = samples.fleet(6000, 40, name)
    apart = size(samples.json_lines(sorted(objects, key=lambda each: each["device"])))
    if shuffled:
        jitter = np.random.default_rng(0).random(len(objects))
        objects = [objects[at] for at in np.argsort(np.arange(len(objects)) // 40 + jitter)]
    assert size(samples.json_lines(objects)) < 1.1 * apart + shuffled * len(objects) * 5.7 / 8


@pytest.mark.parametrize("name", ["unit-{}".format, int], ids=["labels", "numbers"])
def test_interleaved_devices_are_followed_line_by_line(name):
    messages = samples.json_lines(samples.fleet(1500, 20, name)).splitlines(keepends=True)
    codec, options = Settings().resolve(messages[0])
    encoder = codec.encoder(options)
    sizes = [len(encoder.encode(message).payload) for message in messages]
    assert np.mean(sizes[500:]) < 2.2


def test_runs_of_bare_numbers_from_different_sensors_cost_about_their_entropy():
    counts = samples.walk(100, 60, 3).round().T + np.random.default_rng(0).integers(500, 90_000, (60, 1))
    text = b"".join(lines(run / 10 ** (n % 4), f"{{:.{n % 4}f}}".format) for n, run in enumerate(counts))
    assert size(text) < 1.25 * counts.size * np.log2(3 * np.sqrt(2 * np.pi * np.e)) / 8


COUNTS = samples.walk(4000, 1, 6).round()[:, 0] + 3000
ON_GRIDS = {
    "doubles times a gain": lambda: COUNTS * 0.000162435129,
    "doubles over a scale": lambda: COUNTS / 32767,
    "singles times a gain": lambda: (COUNTS * 0.0612).astype("f4"),
    "rounded doubles": lambda: (COUNTS / 100).round(2),
    "shifted integers": lambda: COUNTS.astype("i4") * 256 + 128,
    "rounded text": lambda: lines(COUNTS * 0.06698 - 40, "{:.3f}".format),
    "singles printed as doubles": lambda: lines((COUNTS / 100).astype("f4").tolist()),
    "savetxt": lambda: lines(COUNTS / 1000, "{:.18e}".format),
    "exponents": lambda: lines(COUNTS / 1000, "{:.3E}".format),
}


@pytest.mark.parametrize("name", ON_GRIDS)
def test_a_hidden_grid_is_found(name):
    assert size(ON_GRIDS[name]()) < 1.15 * size(COUNTS.astype("i2"))


def test_a_channel_that_others_determine_is_nearly_free():
    first, second = samples.walk(5000, 2, 20).round().T
    pair = np.stack([first, second], 1).astype("i2")
    assert size(np.stack([first, second, second - first], 1).astype("i2")) < 1.03 * size(pair)


def test_a_matched_frame_predicts_a_beat():
    signal = samples.beats(20_000)
    assert size(signal) < 0.75 * size(signal, history=0)


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_wav_and_npy_cost_what_their_samples_do_in_every_segment(width):
    signal = (samples.walk(6000, 2, 0.7).round() + 100).astype("i4")
    cut = {"chunk_size": 2999 * width, "segment_size": 10_000 * width}
    plain = size(signal)
    assert size(samples.wav(signal, width) + b"LIST\3\0\0\0abc", **cut) < plain + 450
    assert size(samples.npy(signal.astype(f">u{2 ** (width - 1)}")), **cut) < plain + 500


def riff(magic, order, *chunks):
    body = b"".join(name + struct.pack(order + "I", size or len(data)) + data for name, size, data in chunks)
    return magic + struct.pack(order + "I", 0) + b"WAVE" + body


def test_the_kinds_of_wav_header_are_read():
    floats = struct.pack("<HHIIHHHHIH14x", 0xFFFE, 3, 8000, 96000, 12, 32, 22, 32, 7, 3)
    shorts, data = (1, 2, 8000, 32000, 4, 16), bytes(24)
    extensible = riff(b"RIFF", "<", (b"JUNK", 3, bytes(4)), (b"fmt ", 0, floats), (b"data", 0, data))
    assert samples_in(extensible)[:4] == ("f4", 3, 80, 104)
    big = riff(b"RIFX", ">", (b"fmt ", 0, struct.pack(">HHIIHH", *shorts)), (b"data", 0, data))
    assert samples_in(big)[:4] == (">i2", 2, 44, 68)
    sizes = b"ds64", 0, struct.pack("<QQQI", 0, 1 << 33, 0, 0)
    long = riff(
        b"RF64", "<", sizes, (b"fmt ", 0, struct.pack("<HHIIHH", *shorts)), (b"data", 2**32 - 1, data)
    )
    assert samples_in(long)[:4] == ("i2", 2, 80, 80 + (1 << 33))
    assert [size for size in range(80) if samples_in(extensible[:size])] == []


@pytest.mark.parametrize(
    "array",
    [
        np.arange(600.0).reshape(-1, 3)[::2, 1:],
        np.arange(600).reshape(2, -1),
        np.zeros((0, 3)),
        np.ones((9, 2, 2), ">f2"),
    ],
)
def test_an_array_of_any_layout_comes_back_as_its_bytes(array):
    assert streamd.decompress(streamd.compress(array)) == array.tobytes()


@pytest.mark.parametrize(
    "text",
    [
        b"It was the best of times, it was the worst of times, in 1859.\n" * 9,
        lines(range(99), "2031-05-04 10:00:{0:02} INFO worker {0} took the next job".format),
        lines(range(99), '{{"ts":{0},"level":"info","msg":"user u{0}x logged in from host h{0}"}}'.format),
        lines(range(99), "{0},Title number {0}x,a review of this book that goes on {0} times".format),
        lines(
            range(99),
            '10.0.0.{0} - - [17/May/2031:10:05:{0:02} +0000] "GET /a/{0}x.png HTTP/1.1" 200 7{0}'.format,
        ),
        bytes(range(256)),
        b"",
    ],
)
def test_other_content_is_left_to_other_codecs(text):
    assert choose_codec(text).name != "sensor"


@pytest.mark.parametrize(
    "head",
    [
        b"21.5\n",
        b"-3\n4\n",
        b'[{"n":"temperature","u":"Cel","v":21.5}]\n',
        b'{"id":"a1","t":21.5,"rh":40}\n',
        b"t;x\r\n1;2,5\r\n",
    ],
)
def test_a_first_message_is_enough_to_claim_a_stream(head):
    assert choose_codec(head).name == "sensor"


def test_channels_have_names_kinds_and_devices():
    time, temp, *_ = read_channels(b"Boiler\n" + samples.table(50))
    assert (time.name, time.kind, time.is_date, time.values[1] - time.values[0]) == ("time", "time", True, 10)
    assert (temp.name, temp.kind, temp.rows[0]) == ("temp", "measurement", 2)
    assert temp.values.tolist() == [float(row[1]) for row in samples.readings(50)]
    assert [each.name for each in read_channels(b'"a","b"\n"1",2.5,3\n"2",2.5,4\n')] == [
        "channel 1",
        "a",
        "b",
    ]
    fleet = read_channels(samples.json_lines(samples.fleet(300, 3)))
    assert [each.device for each in fleet if each.name == "a"] == ["unit-0", "unit-1", "unit-2"]


@pytest.mark.parametrize("date", ["%d %b %Y %H:%M:%S", "%b %d, %Y %H:%M:%S", "%Y/%m/%d %H:%M:%S"])
def test_a_header_is_found_under_notes_and_above_units_and_gaps(date):
    header, first, *rest = samples.table(50, ";", date=date).splitlines(keepends=True)
    above, below = b"# Exported: 2020-12-17\nBoiler;;;\n", b";C;hPa;n\n" + first.split(b";")[0] + b";NaN;;7\n"
    channels = {each.name: each for each in read_channels(above + header + below + b"".join(rest))}
    assert set(channels) == set(samples.TITLES)
    assert channels["time"].values[0] == samples.START.replace(tzinfo=datetime.UTC).timestamp()


def test_titles_come_from_the_fullest_header_row_and_cells_may_span_lines():
    rows = "".join(f'{row},"two\nlines",{row % 7}.5,{row % 3}\n' for row in range(4))
    rows += "".join(f"{row},one,{row % 7}.5,{row % 3}\n" for row in range(4, 50))
    channels = read_channels(f'Details,,Values,\nn,note,temp,"flow\n(l/s)"\n{rows}'.encode())
    assert [each.name for each in channels] == ["n", "temp", "flow (l/s)"]
    assert channels[1].values.tolist() == [row % 7 + 0.5 for row in range(50)]


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("turned", [False, True])
def test_an_npy_has_the_same_channels_in_every_layout(order, turned):
    signals = samples.walk(200, 3)
    file = samples.npy(np.array(signals.T if turned else signals, order=order))
    assert [each.values.tolist() for each in read_channels(file)] == signals.T.tolist()


def test_a_complex_array_costs_what_its_parts_do():
    parts = samples.walk(2000, 2, 9).round()
    assert size(parts.view(complex)) == size(parts)


def test_compressing_text_does_not_import_numpy():
    script = "import streamd, sys; streamd.compress(b't,x\\n1,2.5\\n'); sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-Pc", script], check=True)


def test_the_manual_has_every_option_and_its_example_works():
    page = (Path(__file__).parents[2] / "docs" / "sensors.md").read_text()
    assert [name for name in SensorOptions.__struct_fields__ if f"`{name}`" not in page] == []
    names = {}
    exec(re.search("```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert (names["restored"] == names["signal"]).all()
