import base64
import csv
import gzip
import io
import json
import shutil
import subprocess
from datetime import UTC, date, datetime

import pandas
import pytest

import streamd
from harness import wait_for
from streamd.archive.marks import Arrivals
from streamd.archive.walker import Walker
from streamd.archive.writer import Writer
from streamd.codecs.registry import Settings
from streamd.daemon.journal.open_archive import OpenArchive

ZSTD = '[[route]]\nmatch = "*"\ncodec = "zstd"\n'
WATCH = '[[watch]]\npath = "run"\npoll = "20ms"\nsettle = "1ms"\n'
STORE = ["--store", "store"]
DAY = 86_400 * 10**6


def write_messages(tmp_path, *archives, stream="mqtt/t"):
    archive = OpenArchive(tmp_path / "store", stream)
    for messages in archives:
        writer = Writer((records := []).append, Settings("zstd"), position=archive.position)
        for time, payload in messages:
            writer.mark(Arrivals(writer.offset, [len(payload) + 1], [time], "t"))
            writer.write_chunk(payload + b"\n")
        writer.checkpoint()
        archive.position = type(archive.position)(offset=archive.name.offset)
        archive.append(records, writer.position)
        archive.close()


@pytest.fixture
def run(tmp_path, reads):
    """A run folder's files by their paths."""
    names = [
        f"run/barcode0{code}/x_{batch}_R{mate}.fq" for code in (1, 2) for batch in (2, 10) for mate in (1, 2)
    ]
    files = {name: reads(120) for name in names}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    return files


def test_globs_choose_folders_and_files(serve, cli, run, tmp_path):
    serve(WATCH + ZSTD).stop()
    with (tmp_path / "run/barcode01/x_2_R1.fq").open("ab") as file:  # it now lies around the others
        file.write(more := b"@r\nA\n+\nI\n")
    run["run/barcode01/x_2_R1.fq"] += more
    serve(WATCH + ZSTD).stop()

    def joined(part):
        return b"".join(content for name, content in run.items() if part in name)

    assert cli("cat", *STORE, "*/barcode02").stdout == joined("barcode02")
    assert cli("cat", *STORE, "run/*_R1.fq").stdout == joined("_R1")
    assert b"no stream, topic or file" in cli("cat", *STORE, "run/*.bam", code=1).stderr
    cli("restore", *STORE, "*01/*R1.fq", "-o", "out")
    restored = {
        str(path.relative_to(tmp_path / "out")): path.read_bytes() for path in tmp_path.glob("out/*/*/*")
    }
    assert restored == {name: content for name, content in run.items() if "01/" in name and "R1" in name}


def test_ls_gives_sizes_and_ratios(serve, cli, run):
    daemon = serve(WATCH + ZSTD + '[[http]]\nurl = "127.0.0.1:0"')
    daemon.stop()
    daemon.start().post("waits", b"12345")
    *folders, waits = json.loads(cli("ls", *STORE, "--json").stdout)
    assert (waits["name"], waits["size"], waits["waiting"]) == ("waits", 0, 5)
    assert waits["first"] == waits["last"] > folders[0]["last"]
    assert [(file["name"], file["size"]) for row in folders for file in row["files"]] == [
        (name, len(content)) for name, content in run.items()
    ]
    for row, archive in zip(folders, daemon.archives(), strict=True):
        assert row["ratio"] == round(row["size"] / archive.stat().st_size, 2)
        assert sum(file["stored"] for file in row["files"]) == pytest.approx(row["stored"], rel=0.05)
    lines = cli("ls", *STORE, "*02/x_10*").stdout.decode().splitlines()
    assert [line.split()[3] for line in lines[1:]] == ["run/barcode02", *list(run)[-2:]]


def test_deleted_files_come_back_to_their_manifest(serve, cli, run, tmp_path, program):
    for tool, name in zip(("gzip", "pigz", "bgzip"), run, strict=False):
        subprocess.run([program(tool), tmp_path / name], check=True)
    odd = tmp_path / "run/odd.fq.gz"
    with gzip.open(odd, "wb") as file:
        for content in run.values():
            file.write(content)
            file.flush()
    names = sorted(str(path.relative_to(tmp_path)) for path in tmp_path.glob("run/**/*.fq*"))
    manifest = subprocess.check_output(["md5sum", *names], cwd=tmp_path).splitlines()
    serve(WATCH + ZSTD).stop()
    daemon = serve(WATCH + 'delete = true\ndelete_after = "1ms"\n' + ZSTD)
    daemon.stop()
    assert list(tmp_path.glob("run/**/*.fq*")) == [odd]
    assert "no known deflater" in daemon.wait_event("source kept")["cause"]
    listed = cli("ls", *STORE, "--manifest").stdout.splitlines()
    from_archive = cli("info", "--manifest", *daemon.archives("barcode02/*")).stdout.splitlines()
    assert sorted(from_archive) == sorted(line for line in manifest if b"barcode02" in line)
    [warning] = cli("restore", *STORE, "-o", "out").stderr.splitlines()
    assert b"out/run/odd.fq.gz: the output has" in warning
    restored = subprocess.check_output(["md5sum", *names], cwd=tmp_path / "out").splitlines()
    assert sorted(listed) == sorted(restored)
    assert [line[34:] for line in restored if line not in manifest] == [b"run/odd.fq.gz"]


def test_files_that_wait_to_be_packed_are_named(serve, cli, run, tmp_path):
    serve(WATCH + ZSTD).stop()
    (tmp_path / "run/barcode02/late.fq").write_bytes(b"@r\nA\n+\nI\n")
    serve(WATCH + ZSTD + '[packer]\nflush_after = "1h"')
    late = b"run/barcode02/late.fq is not archived yet"
    wait_for(lambda: late in cli("ls", *STORE).stderr)
    assert late in cli("cat", *STORE, "*/barcode02", code=1).stderr
    assert late in cli("cat", *STORE, "*/late.fq", code=1).stderr
    assert late in cli("ls", *STORE, "--manifest", code=1).stderr
    assert not cli("cat", *STORE, "*/barcode01").stderr


def test_a_gz_with_no_recipe_comes_back_with_a_warning(cli, tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"text\n"))
    for flags in ([], ["--exact-gzip"]):
        cli("compress", "-f", "a.gz", *flags)
        assert (b"packed differently" in cli("decompress", "--gzip", "-c", "a.smd").stderr) == (not flags)


def test_a_received_stream_is_restored_under_its_site(serve, cli, run, tmp_path):
    serve(WATCH + ZSTD).stop()
    shutil.copytree(tmp_path / "store/run", tmp_path / "centre/site/run")
    cli("restore", "--store", "centre", "site/*/x_2_R1.fq", "-o", "out")
    assert (tmp_path / "out/site/run/barcode02/x_2_R1.fq").read_bytes() == run["run/barcode02/x_2_R1.fq"]


def test_formats_keep_text_as_text(cli, tmp_path):
    payloads = [b"-1.5e3", b'a,"b"\nc', b"=1+1", b"-1+1", b"\xff\0", b""]
    write_messages(tmp_path, list(enumerate(payloads)))
    lines = [
        json.loads(line) for line in cli("cat", *STORE, "mqtt/t", "--format", "jsonl").stdout.splitlines()
    ]
    assert lines[0] == {
        "time": "1970-01-01T00:00:00.000000Z",
        "stream": "mqtt/t",
        "topic": "t",
        "payload": "-1.5e3",
    }
    assert [
        line["payload"].encode() if "payload" in line else base64.b64decode(line["payload_base64"])
        for line in lines
    ] == payloads
    rows = csv.DictReader(io.StringIO(cli("cat", *STORE, "mqtt/*", "--format", "csv").stdout.decode()))
    assert [row["payload"] for row in rows] == ["-1.5e3", 'a,"b"\nc', "'=1+1", "'-1+1", "\\xff\0", ""]


def test_one_day_is_one_line_of_pandas_and_a_clock_step_hides_nothing(tmp_path, monkeypatch):
    days = [[(day * DAY + n, b"%d" % (1000 * day + n)) for n in range(600)] for day in (1, 2, 3, 4)]
    days[3][300] = (2 * DAY + 5, b"-1")
    write_messages(tmp_path, *days)
    walked, steps = set(), Walker.steps
    monkeypatch.setattr(Walker, "steps", lambda walker: walked.add(walker) or steps(walker))
    store = streamd.Store(str(tmp_path / "store"))
    frame = pandas.DataFrame(
        store.records("mqtt/t", since="1970-01-03T00:00Z", until=pandas.Timestamp(3 * DAY, unit="us", tz=UTC))
    )
    assert list(frame.payload.astype(float)) == [*range(2000, 2600), -1]
    assert (frame.time[0], frame.topic[0]) == (datetime(1970, 1, 3, tzinfo=UTC), "t")
    assert len(walked) == 2
    assert len(list(store.records(since=date(1960, 1, 1), until=pandas.Timestamp("2000-01-01")))) == 2400
