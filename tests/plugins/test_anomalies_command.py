import csv
import gzip
import io
import json
from xml.etree import ElementTree

import numpy as np
import pytest

import sensor_samples as samples
from streamd_sensor.anomalies import judge
from streamd_sensor.channels import read_channels

ROWS, SPIKE = 3000, 2500


def signals(seed=0):
    """Two channels. The second has a spike."""
    values = np.round(500 + 20 * np.random.default_rng(seed).normal(size=(ROWS, 2)))
    values[SPIKE, 1] = 900
    return values


def table(values, header="time,calm,spiky", separator=",", point="."):
    lines = (
        separator.join([str(1_700_000_000 + i), *(f"{value / 10:.1f}".replace(".", point) for value in row)])
        for i, row in enumerate(values)
    )
    return "\n".join([header, *lines, ""]).encode()


def rows_of(result):
    return list(csv.DictReader(io.StringIO(result.stdout.decode(), newline="")))


def test_each_frame_has_its_rows_time_forecast_and_score(cli):
    rows = rows_of(cli("anomalies", "-", input=table(signals())))
    assert [row["channel"] for row in rows] == ["calm"] * 749 + ["spiky"] * 749
    assert [float(row["score"]) for row in rows[749:]] == pytest.approx(
        judge(signals()[:, 1] / 10)["score"], abs=0.01
    )
    (event,) = (row for row in rows if row["event"] == "1")
    assert list(event.values())[1:6] == ["spiky", "2502", "2505", "1700002503", "new"]
    assert float(event["p_new"]) < 0.2 < float(event["p_back"])


def test_dates_are_shown_as_dates(cli):
    times = np.datetime64("2024-03-01T10:00:00") + np.arange(ROWS) * np.timedelta64(10, "s")
    lines = "".join(f"{time},{value}\n" for time, value in zip(times, signals()[:, 1], strict=True))
    (event,) = rows_of(cli("anomalies", "-", "--events", input=f"when,level\n{lines}".encode()))
    assert event["time"] == str(times[SPIKE + 3])


def npy(values):
    np.save(file := io.BytesIO(), values)
    return file.getvalue()


def json_lines(values):
    lines = ({"ts": i, "device": "ab"[j], "v": row[j]} for i, row in enumerate(values) for j in (0, 1))
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


SAVED = b"\xef\xbb\xbfPump 3\r\n" + table(signals(), "time;calm;spiky", ";", ",").replace(b"\n", b"\r\n")


@pytest.mark.parametrize(
    ("data", "flags", "expected"),
    [
        pytest.param(SAVED, [], ["", "spiky", "2503"], id="spreadsheet"),
        pytest.param(json_lines(signals() + np.array([5000, 0])), [], ["b", "v", "5002"], id="devices"),
        pytest.param(gzip.compress(SAVED), [], ["", "spiky", "2503"], id="gzip"),
        pytest.param(npy(signals()), [], ["", "channel 2", "2501"], id="npy"),
        pytest.param(
            signals().astype(">i2").tobytes(),
            ["-Odtype=>i2", "-Ochannels=2"],
            ["", "channel 2", "2501"],
            id="raw",
        ),
    ],
)
def test_every_kind_of_input_gives_the_same_event(cli, data, flags, expected):
    (event,) = rows_of(cli("anomalies", "-", "--events", *flags, input=data))
    assert [event["device"], event["channel"], event["first_row"]] == expected


def test_a_devices_event_has_its_time_despite_a_dated_comment(cli):
    data = b"// exported 2019-05-23\n" + json_lines(signals() + np.array([5000, 0]))
    (event,) = rows_of(cli("anomalies", "-", "--events", input=data))
    assert (event["device"], event["time"]) == ("b", str(SPIKE + 3))


def test_training_pairs_channels_by_name_and_says_which_it_lacks(cli, tmp_path):
    normal = signals(1)[:SPIKE] + np.array([300, 0])
    (tmp_path / "normal.csv").write_bytes(table(normal, "time,spiky,other"))
    result = cli("anomalies", "-", "--train", "normal.csv", "--events", input=table(signals()))
    assert [(row["channel"], row["first_row"]) for row in rows_of(result)] == [("spiky", "3")]
    assert b"normal.csv has fewer than 41 values of 'calm'" in result.stderr


def test_a_channel_and_a_threshold_can_be_chosen(cli):
    rows = rows_of(cli("anomalies", "-", "--channel", "Spiky", "--threshold", 99, input=table(signals())))
    assert {(row["channel"], row["event"]) for row in rows} == {("spiky", "0")}


def test_names_stay_text_in_the_csv_and_the_plot(cli, tmp_path):
    data = table(signals(), 'time,"=SUM(A1,B1)",$x_{$ <b>')
    rows = rows_of(cli("anomalies", "-", "--plot", "plot.svg", input=data))
    assert {row["channel"] for row in rows} == {"'=SUM(A1,B1)", "$x_{$ <b>"}
    assert "$x_{$ <b>" in ElementTree.parse(tmp_path / "plot.svg").getroot().itertext()
    assert b"already exists" in cli("anomalies", "-", "--plot", "plot.svg", input=data, code=1).stderr


@pytest.mark.parametrize(
    ("data", "flags", "cause"),
    [
        pytest.param(gzip.compress(SAVED)[:99], [], b"ended before", id="cut"),
        pytest.param(b"", [], b"no measurements", id="empty"),
        pytest.param(b"Dear reader,\n", [], b"no measurements", id="prose"),
        pytest.param(signals().tobytes(), [], b"-O dtype", id="raw"),
        pytest.param(table(signals()[:30]), [], b"too few to learn from", id="short"),
        pytest.param(table(signals()), ["--channel", "quiet"], b"it has time, calm, spiky", id="channel"),
    ],
)
def test_bad_input_is_named(cli, data, flags, cause):
    assert cause in cli("anomalies", "-", *flags, input=data, code=1).stderr


def test_every_cpu_path_gives_the_same_scores(cli):
    outputs = {
        cli("anomalies", "-", input=npy(signals()), env={"STREAMD_CPU": path}).stdout
        for path in ("", "baseline")
    }
    assert len(outputs) == 1


def measurements(data, warnings=None):
    channels = read_channels(data, warn=pytest.fail if warnings is None else warnings.append)
    return {each.name: each.values.tolist() for each in channels if each.kind == "measurement"}


SAME_READINGS = {
    "UTF-16": lambda: samples.table(90, ";", "\r\n").decode().encode("utf-16"),
    "a JSON array": lambda: json.dumps(samples.records(90), indent=2).encode(),
    "a JSON array in one line": lambda: json.dumps(samples.records(90)).encode(),
    "a JSON document": lambda: json.dumps({"site": 7, "rows": samples.records(90)}, indent=1).encode(),
    "line protocol": lambda: samples.line_protocol(90),
}


@pytest.mark.parametrize("form", SAME_READINGS)
def test_other_forms_give_the_same_measurements(form):
    assert measurements(SAME_READINGS[form]()) == measurements(samples.table(90))


def test_line_protocol_names_a_device_by_its_tags():
    lines = "".join(f"pump,id={row % 2} flow={row % 2 * 50 + row % 7}.5 {row}\n" for row in range(200))
    flows = [each for each in read_channels(lines.encode()) if each.name == "flow"]
    assert [each.device for each in flows] == ["pump,id=0", "pump,id=1"]


@pytest.mark.parametrize(("row", "line"), [(b"Total", 92), (b"Summe", 40), (b"", 92)])
def test_a_row_of_totals_is_left_out_and_named(row, line):
    lines, warnings = samples.table(90).splitlines(keepends=True), []
    lines.insert(line - 1, row + b",1890.55,90000.1,360000\n")
    assert measurements(b"".join(lines), warnings) == measurements(samples.table(90))
    assert [warning.split(" (")[0] for warning in warnings] == [f"line {line}"]


def test_a_cell_that_is_no_number_is_named_and_a_gap_is_not(cli):
    lines = table(signals()).split(b"\n")
    lines[50], lines[60] = lines[50].replace(b",", b",~", 1), lines[60].rpartition(b",")[0] + b",NaN"
    (warning,) = cli("anomalies", "-", input=b"\n".join(lines)).stderr.decode().splitlines()
    assert "in line 51, column 'calm', is left out" in warning
