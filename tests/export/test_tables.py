"""Tables of readings: their types, their times, and what is decoded for them."""

import csv
import io
import json
import random
import time
import warnings
from datetime import UTC, datetime, timedelta

import httpx
import pyarrow as pa
import pyarrow.parquet
import pytest

import streamd
import telemetry_samples
from streamd.archive import message_table
from streamd.archive.marks import Arrivals, FileCursor
from streamd.archive.messages import write_marked_chunk
from streamd.archive.records import Position
from streamd.archive.writer import Writer
from streamd.codecs.registry import Settings
from streamd.daemon.journal.open_archive import OpenArchive
from streamd.export import output
from streamd.export.gathering import Piles
from streamd.export.request import Request
from streamd.export.table import Export
from streamd.store.reader import StoreReader
from streamd.store.shortfalls import Shortfalls

START = datetime(2024, 3, 1)
ARRIVED = datetime(2026, 1, 1, tzinfo=UTC)
HTTP = '[[http]]\nurl = "127.0.0.1:0"\n'
SMALL = {"segment_size": 100_000}


@pytest.fixture(autouse=True)
def in_berlin(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def stored(tmp_path, chunks, stream="s", topic=None, close=True):
    """Each chunk is a list of pieces, which arrive a second apart."""
    archive, arrived = OpenArchive(tmp_path / "store", stream), int(ARRIVED.timestamp()) * 10**6
    writer = Writer((records := []).append, Settings("zstd", options=SMALL), position=archive.position)
    for pieces in chunks:
        pieces = [piece + b"\n" for piece in pieces] if topic else pieces
        steps = [arrived, *[10**6] * (len(pieces) - 1)]
        writer.mark(Arrivals(writer.offset, [*map(len, pieces)], steps, topic))
        writer.write_chunk(b"".join(pieces))
        arrived += len(pieces) * 10**6
    writer.checkpoint()
    archive.position = Position()
    archive.append(records, writer.position)
    if close:
        archive.close()
    return streamd.Store(tmp_path / "store")


def cells(table, *names):
    return table.select(names or table.column_names[3:]).to_pydict()


def of_text(tmp_path, text, **selection):
    return stored(tmp_path, [[text.encode() if isinstance(text, str) else text]]).table(**selection)


@pytest.fixture
def decoded(monkeypatch):
    sizes, add = [], Piles.add
    monkeypatch.setattr(Piles, "add", lambda *args: (sizes.append(args[1].size), add(*args)))
    return sizes


def minutes(form, count=20_000):
    dice = random.Random(1)
    return [
        form(START + timedelta(minutes=n), n, f"{dice.getrandbits(120):x}x").encode() for n in range(count)
    ]


@pytest.mark.parametrize(
    ("header", "form"),
    [
        (b"when,n,noise\n", lambda at, n, noise: f"{at},{n},{noise}\n"),
        (b"n;day;clock;noise\r\n", lambda at, n, noise: f"{n};{at:%d.%m.%Y};{at:%H:%M};{noise}\r\n"),
        (b"when,n,noise\n", lambda at, n, noise: f"{at:%d %b %Y %I:%M %p},{n},{noise}\n"),
        (b"", lambda at, n, noise: json.dumps({"n": n, "a": {"ts": at.timestamp(), "b": noise}}) + "\n"),
        (b"", lambda at, n, noise: f"m,t={noise} n={n}i {int(at.timestamp())}000000000\n"),
    ],
)
@pytest.mark.parametrize("close", [True, False])
def test_a_range_has_its_late_rows_and_costs_little(tmp_path, decoded, header, form, close):
    rows = minutes(form)
    rows.append(rows.pop(7250))
    data = header + b"".join(rows)
    # Chunks are cut inside lines.
    store = stored(tmp_path, [[data[at : at + 50_000]] for at in range(0, len(data), 50_000)], close=close)
    table = store.table(since="2024-03-06T00:00", until="2024-03-06T02:00", columns=["n"])
    assert table.column_names == ["time", "stream", "arrival", "n"]
    assert table["n"].to_pylist() == [*range(7200, 7250), *range(7251, 7320), 7250]
    assert table["time"][0].as_py().timestamp() == datetime(2024, 3, 6).timestamp()
    assert sum(decoded) < 0.75 * len(data)


def test_a_header_that_changes_in_what_is_skipped_counts(tmp_path, decoded):
    rows = minutes(lambda at, n, noise: f"{at},{n},{noise}\n")
    rows[0:0], rows[9001:9001] = [b"time,old,noise\n"], [b"time,new,noise\n"]
    store = stored(tmp_path, [rows[at : at + 1000] for at in range(0, len(rows), 1000)])
    table = store.table(since="2024-03-13", until="2024-03-13T00:02", columns=["new"])
    assert (cells(table), sum(decoded) < 300_000) == ({"new": [17280, 17281]}, True)
    assert store.table()["old"].null_count == 11_000


def test_bodies_without_line_feeds_are_found(tmp_path):
    bodies = minutes(lambda at, n, noise: f"{int(at.timestamp())},{noise},{n}", 8000)
    chunks = [[part for body in bodies[at : at + 500] for part in (body, b"")] for at in range(0, 8000, 500)]
    table = stored(tmp_path, chunks).table(since="2024-03-04T00:00", until="2024-03-04T00:02")
    assert table["column3"].to_pylist() == [4320, 4321]


@pytest.mark.parametrize(
    "text",
    [
        "time,t,on\n2024-03-01 10:00,1.5,true\n2024-03-01 10:01,,false\n",
        '\ufeff"time";"t";"on"\r\n01.03.2024 10:00;1,5;TRUE\r\n\r\n;;\r\n01.03.2024 10:01;NA;FALSE',
        "Boiler room,,\n\ntime,t,on\n2024/3/1 10:00:00, 1.5 ,true\n2024/3/1 10:01:00, ,false\n",
        '# logger 7\n#time\tt\ton\n"Mar 1, 2024 10:00 AM"\t1.5\ttrue\n"Mar 1, 2024 10:01 AM"\t\tfalse\n',
        "time, t, on\n, °C, -\n2024-03-01 10:00, 1.5, true\n2024-03-01 10:01, n/a, false\n",
        '{"time":"2024-03-01T10:00:00","t":1.5,"on":true}\n{"on":false,"time":"2024-03-01T10:01:00"}\n',
        '[{"time":"2024-03-01T10:00","t":1.5,"on":true},\n{"time":"2024-03-01T10:01","on":false}]'.replace(
            "[", "[\n"
        ),
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    table = of_text(tmp_path, text)
    assert table["time"].to_pylist() == [datetime(2024, 3, 1, 10), datetime(2024, 3, 1, 10, 1)]
    assert cells(table) == {"t": [1.5, None], "on": [True, False]}
    assert cells(table, "stream", "arrival") == {"stream": ["s", "s"], "arrival": [ARRIVED, ARRIVED]}


def test_nothing_is_dropped_or_changed(tmp_path):
    text = (
        "time,v,id,big,stream\n2024-03-01T10:00Z,1.5,007,9007199254740993,a\nhalf a row\n"
        "soon,2,8,0.5,b\n2024-03-01T12:00+01:00,ERR,9,1,c\n"
    )
    with pytest.warns(streamd.InputWarning) as caught:
        table = of_text(tmp_path, text)
    assert all(
        any(cell in str(each.message) for each in caught) for cell in ("'ERR'", "'soon'", "'half a row'")
    )
    assert [at and at.hour for at in table["time"].to_pylist()] == [10, None, 11, None]
    assert cells(table) == {
        "v": ["1.5", "2", "ERR", None],
        "id": ["007", "8", "9", None],
        "big": ["9007199254740993", "0.5", "1", None],
        "stream_2": ["a", "b", "c", None],
        "unparsed": [None, "soon", None, "half a row"],
    }


def test_words_stay_as_they_are(tmp_path):
    text = 'site,note,v\nNA,"two\nlines",1\nnorth,offline,none\n#3,None,3\n'
    assert cells(of_text(tmp_path, text)) == {
        "site": ["NA", "north", "#3"],
        "note": ["two\nlines", "offline", "None"],
        "v": [1, None, 3],
    }


def test_a_point_among_decimal_commas_is_not_guessed(tmp_path):
    with pytest.warns(streamd.InputWarning, match=r"'1\.200'"):
        assert cells(of_text(tmp_path, "t;n\n21,5;1.200\n")) == {"t": [21.5], "n": ["1.200"]}


def test_a_log_has_the_time_of_its_lines(tmp_path):
    table = of_text(tmp_path, "2024-03-01T10:00:00Z up\n2024-03-02T10:00:00Z down\n", since="2024-03-02")
    assert cells(table) == {"value": ["2024-03-02T10:00:00Z down"]}


def test_growing_files_keep_their_headers_and_lines(tmp_path, decoded):
    """Their pieces lie among each other, and end inside lines."""
    rows = minutes(lambda at, n, noise: f"{at},{noise},{n}\n")
    files = [b"time,noise,%s\n" % name + b"".join(rows) for name in (b"a", b"b")]
    archive = OpenArchive(tmp_path / "store", "logs")
    writer = Writer((records := []).append, Settings("zstd", options=SMALL), position=archive.position)
    for at in range(0, len(files[0]), 24_997):
        for version, data in enumerate(files):
            end = min(at + 24_997, len(data))
            status = "whole" if end == len(data) else "open"
            writer.mark(
                FileCursor(
                    writer.offset,
                    version,
                    b"logs/%d" % version,
                    at,
                    end,
                    b"%d" % version,
                    status,
                    None,
                    0o644,
                    0,
                )
            )
            writer.write_chunk(data[at:end])
    writer.checkpoint()
    archive.position = Position()
    archive.append(records, writer.position)
    archive.close()
    for first in range(5000, 7000, 230):
        since = START + timedelta(minutes=first)
        with warnings.catch_warnings(action="ignore", category=streamd.InputWarning):  # of the cut lines
            table = streamd.Store(tmp_path / "store").table(since=since, until=since + timedelta(minutes=230))
        assert [table[name].drop_null().to_pylist() for name in "ab"] == [[*range(first, first + 230)]] * 2
    assert sum(decoded) < 9 * sum(map(len, files)) / 2


def test_an_ambiguous_date_is_never_guessed(tmp_path):
    store = stored(tmp_path, [[b"date,v\n1/2/2024 10:00,1\n"]], "open")
    with pytest.raises(streamd.StreamdError, match=r"'1/2/2024 10:00'.*--time-format"):
        store.table("open")
    assert store.table("open", time_format="%m/%d/%Y")["time"].to_pylist() == [datetime(2024, 1, 2, 10)]
    stored(tmp_path, [[b"date,v\n1/2/24 10:00,1\n"]], "short")
    with pytest.raises(streamd.StreamdError, match="two digits"):
        store.table("short")
    assert store.table("short", time_format="%d/%m/%y %H:%M")["time"].to_pylist() == [
        datetime(2024, 2, 1, 10)
    ]
    # Only rows that are skipped show the order.
    rows = [b"date,n,noise\n", *minutes(lambda at, n, noise: f"{at:%m/%d/%Y %H:%M},{n},{noise}\n")]
    stored(tmp_path, [rows[at : at + 1000] for at in range(0, len(rows), 1000)], "proven")
    assert store.table("proven", since="2024-03-02", until="2024-03-02T00:01")["n"].to_pylist() == [1440]


def test_time_is_the_arrival_or_what_is_named(tmp_path):
    store = stored(tmp_path, [[b"21.5", b"22", b"-3"]], "bare", "t")
    table = store.table("bare", since=ARRIVED + timedelta(seconds=1))
    assert (cells(table), table["time"]) == ({"value": [22.0, -3.0]}, table["arrival"])
    stored(tmp_path, [[b'{"ts":1709251200,"sent":"2024-03-02T00:00:00Z"}']], "two", "t")
    for name, day in (None, 1), ("sent", 2):
        table = store.table("two", time=name)
        assert table["time"][0].as_py() == datetime(2024, 3, day, tzinfo=UTC)
        assert repr(name or "ts") in table.schema.metadata[b"streamd.time"].decode()
    assert store.table("two", time="arrival")["time"][0].as_py() == ARRIVED
    for slip in {"time": "snt"}, {"columns": ["snt"]}:
        with pytest.raises(streamd.StreamdError, match="no column 'snt'; the data has ts, sent"):
            store.table("two", **slip)


def test_points_go_by_their_streams_precision(tmp_path):
    points = b'a\\ b,room=x\\,y t=1,s="say \\"hi\\"",ok=t,n=3i 28487520\nc t=2.5\n'
    table = stored(tmp_path, [[points]], "influx/b/precision=m").table()
    assert table["time"].to_pylist() == [datetime(2024, 3, 1, tzinfo=UTC), ARRIVED]
    assert table.drop_columns(["time", "stream", "arrival"]).to_pylist()[0] == {
        "measurement": "a b", "room": "x,y", "t": 1.0, "s": 'say "hi"', "ok": True, "n": 3
    }  # fmt: skip


@pytest.mark.parametrize("kind", telemetry_samples.KINDS)
def test_each_kind_of_message_is_a_row(tmp_path, kind):
    table = stored(tmp_path, [telemetry_samples.payloads(kind, 30)], topic="t").table()
    assert (len(table), table["time"].null_count, "unparsed" in table.column_names) == (30, 0, False)
    assert table.num_columns > 3


@pytest.mark.parametrize("form", ["parquet", "arrow", "csv"])
def test_later_rows_widen_what_has_been_spilled(tmp_path, monkeypatch, form):
    stored(tmp_path, [[b'{"ts":"2024-03-01 01:00","v":1}\n']], "a")
    stored(tmp_path, [[b'{"ts":1709251200000000001,"v":2.5,"=x":"=1+1"}\n']], "b")
    monkeypatch.setattr(output, "_HELD_SIZE", 0)
    job, file = Export(Request()), io.BytesIO()
    with StoreReader(tmp_path / "store") as store:
        job.write(job.of_store(store, Shortfalls(store, pytest.fail, pytest.fail)), file, form)
    if form == "csv":
        rows = [row[3:] for row in csv.reader(io.StringIO(file.getvalue().decode()))]
        assert rows == [["v", "'=x"], ["1", ""], ["2.5", "'=1+1"]]
        return
    table = pyarrow.parquet.read_table(file) if form == "parquet" else pa.ipc.open_file(file).read_all()
    assert cells(table) == {"v": [1.0, 2.5], "=x": [None, "=1+1"]}
    assert table["time"].cast(pa.int64()).to_pylist() == [1709251200 * 10**9, 1709251200 * 10**9 + 1]


def test_an_archive_from_compress_is_a_table(tmp_path, cli):
    data = b"time,n,noise\n" + b"".join(minutes(lambda at, n, noise: f"{at},{n},{noise}\n"))
    archive = bytearray(streamd.compress(data, codec="sensor", options={**SMALL, "chunk_size": 50_000}))
    archive[len(archive) // 5] ^= 1  # where the index does not lead
    (tmp_path / "m.csv.smd").write_bytes(archive)
    done = cli("export", "--store", "m.csv.smd", "--since", "2024-03-14T21:18", "--columns", "n", "-o", "-")
    assert [row[1:] for row in csv.reader(done.stdout.decode().splitlines())][1:] == [
        ["m.csv", "", "19998"],
        ["m.csv", "", "19999"],
    ]
    assert b"time is the column 'time'" in done.stderr


def test_grouped_topics_each_have_their_columns_and_times(tmp_path):
    topics = ["a", "b", "c"] * 2
    lines = [b'{"ts":%d,"v":%d}\n' % (1709251200 + n, n) if n % 3 == 0 else b"%d\n" % n for n in range(6)]
    times = [int(ARRIVED.timestamp()) * 10**6 + n for n in range(6)]
    mark = message_table.pack(0, b"".join(lines), [*map(len, lines)], times, topics, shared=True)
    (path := tmp_path / "store/mqtt/%group/g/0-of-1/00000000-0.smd").parent.mkdir(parents=True)
    with path.open("wb") as file, Writer(file.write, Settings("sensor")) as writer:
        write_marked_chunk(writer, b"".join(lines), [mark])
    store = streamd.Store(tmp_path / "store")
    assert cells(store.table("mqtt/b"), "stream", "value") == {"stream": ["mqtt/b"] * 2, "value": [1, 4]}
    assert store.table("mqtt/*", until="2025-01-01")["v"].to_pylist() == [0, 3]


def test_the_daemon_gives_files_and_posts(serve, cli, tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/a.csv").write_text("time,x,y\n2024-03-01 10:00,1,2\n")
    (tmp_path / "logs/b.csv").write_text("y;x;time\n4;3;2024-03-02 10:00")
    daemon = serve(HTTP + '[[watch]]\npath = "logs"\ninclude = ["*.csv"]\npoll = "20ms"\nsettle = "1ms"\n')
    for body in b'{"ts":1709251200,"v":1}', b'{\n "ts": 1709337600,\n "v": 2\n}':
        daemon.post("pump", body)
    url, token = (
        f"http://127.0.0.1:{daemon.port('http')}/v1/streams/",
        {"Authorization": f"Bearer {daemon.token}"},
    )
    answer = httpx.get(
        url + "pump?since=2024-03-01T12:00Z&format=parquet", headers=token, timeout=60, trust_env=False
    )
    assert pyarrow.parquet.read_table(io.BytesIO(answer.content))["v"].to_pylist() == [2]
    assert answer.headers["Streamd-Time"] == "time is the column 'ts'"
    for query, status in (
        ("pump?since=2024-03-01T12:00+02:00", 200),
        ("pump?since=1h&until=2h", 422),
        ("pump?columns=v&columns=ts", 400),
        ("pu*?format=arrow", 200),
        ("pump?since=soon", 400),
        ("none?format=csv", 404),
        ("pump?columns=w", 422),
    ):
        assert daemon.request("GET", f"/v1/streams/{query}", headers=token)[0] == status
    daemon.stop()
    cli("export", "--store", "store", "logs", "-o", "t.parquet")
    table = pyarrow.parquet.read_table(tmp_path / "t.parquet").sort_by("time")
    assert cells(table, "stream", "x", "y") == {
        "stream": ["logs/a.csv", "logs/b.csv"],
        "x": [1, 3],
        "y": [2, 4],
    }


@pytest.mark.parametrize("title", [b"", b"Saved on 2025-01-01\n"])
def test_dates_that_the_index_cannot_read_do_not_make_an_empty_table(tmp_path, title):
    rows = [title + b"date,n,noise\n", *minutes(lambda at, n, noise: f"{at:%m/%d/%y %H:%M},{n},{noise}\n")]
    store = stored(tmp_path, [rows[at : at + 1000] for at in range(0, len(rows), 1000)])
    wanted = {"since": "2024-03-02", "until": "2024-03-02T00:01"}
    with pytest.raises(streamd.StreamdError, match="two digits"):
        store.table(**wanted)
    assert store.table(**wanted, time_format="%m/%d/%y %H:%M")["n"].to_pylist() == [1440]


def test_a_column_that_turns_out_to_be_text_keeps_its_spelling(tmp_path, monkeypatch):
    stored(tmp_path, [[b"firmware,phone,country,on\n1.10,+4917012345678,NA,TRUE\n"]], "a")
    store = stored(tmp_path, [[b"firmware,phone,country,on\n1.2.0,unknown,DE,maybe\n"]], "b")
    expected = {
        "firmware": ["1.10", "1.2.0"],
        "phone": ["+4917012345678", "unknown"],
        "country": ["NA", "DE"],
        "on": ["TRUE", "maybe"],
    }
    with pytest.warns(streamd.InputWarning):
        assert cells(store.table()) == expected
    monkeypatch.setattr(output, "_HELD_SIZE", 0)
    job, file = Export(Request()), io.BytesIO()
    with StoreReader(tmp_path / "store") as reader:
        job.write(job.of_store(reader, Shortfalls(reader, pytest.fail, pytest.fail)), file, "arrow")
    assert cells(pa.ipc.open_file(file).read_all()) == expected


@pytest.mark.filterwarnings("ignore::streamd.InputWarning")
def test_a_name_that_would_be_infinite_as_a_number_is_text(tmp_path):
    table = of_text(tmp_path, "id,v\n12E345,inf\n123456,1\n")
    assert cells(table) == {"id": ["12E345", "123456"], "v": [float("inf"), 1]}


def test_a_first_row_of_words_is_no_row_of_units(tmp_path):
    table = of_text(tmp_path, "device,state\nab12,on\n3f07,off\n")
    assert cells(table) == {"device": ["ab12", "3f07"], "state": ["on", "off"]}


def test_a_loggers_rows_of_units_lie_under_its_header(tmp_path):
    text = (
        '"TOA5","north","CR1000","1234"\n"TIMESTAMP","RECORD","BattV","T"\n"TS","RN","Volts","Deg C"\n'
        '"","","Min","Avg"\n"2024-03-01 10:00:00",1,12.5,2\n"2024-03-01 10:01:00",2,12.4,3\n'
    )
    assert cells(of_text(tmp_path, text)) == {"RECORD": [1, 2], "BattV": [12.5, 12.4], "T": [2, 3]}


def test_a_range_that_ends_before_it_starts_is_refused(tmp_path):
    with pytest.raises(streamd.StreamdError, match="`until` is before `since`"):
        of_text(tmp_path, "v\n1\n", since="1h", until="2h")


@pytest.mark.parametrize("stream", ["influx/b/precision=s", "plain"])
def test_a_point_may_have_line_feeds_in_a_string(tmp_path, stream):
    notes = ["two\nlines", 'a\n\n# b\n{"c"}\n', "plain"]
    points = "".join(
        'log,h=a n={}i,note="{}" 170925120{}\n'.format(n, note.replace('"', '\\"'), n)
        for n, note in enumerate(notes)
    )
    table = stored(tmp_path, [[points.encode()]], stream).table()
    assert cells(table) == {"measurement": ["log"] * 3, "h": ["a"] * 3, "n": [0, 1, 2], "note": notes}
    assert [at.second for at in table["time"].to_pylist()] == [0, 1, 2]


@pytest.mark.parametrize(
    "text",
    [
        "time t n\n1709283600 1.5 3\n1709283660 -2 4\n",
        "# Boiler\n# time   t   n\r\n  2024-03-01T10:00  1.5  3 \r\n  2024-03-01T10:01 -2e0  4\r\n",
        "time t n\n2024-03-01 10:00:00 1.5 3\n2024-03-01 10:01:00 -2 4\n",
        "date clock t n\n01.03.2024 10:00 1.5 3\n01.03.2024 10:01 -2 4\n",
    ],
)
def test_spaces_may_part_the_cells(tmp_path, text):
    table = of_text(tmp_path, text, since="2024-03-01T10:00")
    assert cells(table) == {"t": [1.5, -2], "n": [3, 4]}


def test_a_range_of_a_table_with_spaces_has_its_header(tmp_path, decoded):
    rows = [b"time n noise\n", *minutes(lambda at, n, noise: f"{at} {n} 0.{int(noise[:-1], 16)}\n")]
    store = stored(tmp_path, [rows[at : at + 1000] for at in range(0, len(rows), 1000)])
    assert store.table(since="2024-03-13", until="2024-03-13T00:02")["n"].to_pylist() == [17280, 17281]
    assert sum(decoded) < 500_000


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_file_in_utf16_is_a_table(tmp_path, encoding):
    rows = minutes(lambda at, n, noise: f"{at}\t{n}\tKüche\r\n", 3000)
    data = ("\ufefftime\tn\t°C\r\n" + b"".join(rows).decode()).encode(encoding)
    (tmp_path / "a.smd").write_bytes(streamd.compress(data, codec="zstd", options={"chunk_size": 50_001}))
    table = streamd.Store(tmp_path / "a.smd").table(since="2024-03-02")
    assert cells(table) == {"n": [*range(1440, 3000)], "°C": ["Küche"] * 1560}


def test_rows_without_any_time_are_said_to_have_none(tmp_path):
    (tmp_path / "a.smd").write_bytes(streamd.compress(b"x,y\n1,2\n"))
    table = streamd.Store(tmp_path / "a.smd").table()
    assert table.schema.metadata[b"streamd.time"].startswith(b"time is empty")


@pytest.mark.filterwarnings("ignore::streamd.InputWarning")
def test_a_space_among_thousands_parts_no_cells(tmp_path):
    assert cells(of_text(tmp_path, "count\n1 200\n1 300\n")) == {"count": ["1 200", "1 300"]}


def test_frames_that_are_protobuf_by_chance_stay_payloads(tmp_path):
    frames = [b"\xff\x00\x9a\x41\x07\x00", b"\x08\x96\x01\x10\x81\x01", b"\xff\x00\x9b\x41\x07\x00"]
    assert cells(stored(tmp_path / "protobuf", [frames[1:2]], topic="t").table()).keys() == {"1", "2"}
    assert cells(stored(tmp_path, [frames], topic="t").table()) == {"payload": frames}
