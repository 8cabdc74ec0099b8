"""Object storage, against a real S3 server on loopback."""

import json
import os
import random
import shutil
import socket

import pytest

import offload_bench
import streamd
from daemon_probes import HTTP, ZSTD, append, flip, watching
from harness import Daemon, Line, free_port, wait_for
from s3_server import BUCKET, KEY_ID, SECRET, S3Server
from streamd.archive.marks import Arrivals
from streamd.archive.records import Position
from streamd.archive.writer import Writer
from streamd.codecs.registry import Settings
from streamd.daemon import config as configs
from streamd.daemon.journal.open_archive import OpenArchive
from streamd.daemon.upkeep.offloader import due_archives
from streamd.sdk import DamagedError, StreamdError
from streamd.store.backup import IncompleteBackupError, back_up
from streamd.store.bucket import Bucket, bucket_at
from streamd.store.layout import ExpiredRange
from streamd.store.offloading import claim_bucket, delete_objects, offload
from streamd.store.reader import StoreReader
from streamd.store.selection import Selection

STORE = ["--store", "store"]
ODD = "mqtt/%group/é #?+&"


@pytest.fixture(scope="module")
def server(tmp_path_factory, program):
    with S3Server(tmp_path_factory.mktemp("s3") / "data", program("minio")) as server:
        yield server


@pytest.fixture
def connect(server, monkeypatch):
    """Points this process, and those that it starts, at the server or at another port on loopback."""

    def connect(port=None):
        for name, value in server.env(port).items():
            monkeypatch.setenv(name, value)
        bucket_at.cache_clear()

    connect()
    return connect


@pytest.fixture
def prefix(tmp_path, connect):
    return tmp_path.name


@pytest.fixture
def url(prefix):
    return f"s3://{BUCKET}/{prefix}"


def section(url, rule='after = "1ms"'):
    return f'\n[offload]\nurl = "{url}"\n{rule}\n'


def read(store, stream="a"):
    with StoreReader(store) as reader:
        return b"".join(reader.read(stream))


def move(store, url, stream="a", numbers=None):
    with StoreReader(store) as reader:
        for name in reader.archives(stream):
            if numbers is None or name.number in numbers:
                offload(reader, claim_bucket(reader, url), stream, name)


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """Three archives each of the stream "a", which needs a primed model, and of the watched folder "run"."""
    folder, rng = tmp_path_factory.mktemp("template"), random.Random(0)
    (folder / "run").mkdir()
    (folder / "sample").write_bytes(rng.randbytes(2000))
    assert not offload_bench.streamd(
        {}, "train", "--codec", "zstd", "-o", folder / "primed", folder / "sample"
    ).returncode
    route = '[[route]]\nmatch = "a"\nmodel = "primed"\n'
    with Daemon(folder, watching('include = ["*"]', settle="1ms") + HTTP + route + ZSTD) as daemon:
        for number in range(3):
            append(folder / f"run/{number}.bin", rng.randbytes(30_000))
            daemon.start().post("a", b"%d\n" % number)
            daemon.stop()
    return folder


@pytest.fixture
def store(template, tmp_path):
    for name in ("store", "run"):
        shutil.copytree(template / name, tmp_path / name)
    return tmp_path / "store"


def test_a_daemon_offloads_and_every_reader_follows(store, serve, cli, restore, url, connect, tmp_path):
    daemon = serve(HTTP + ZSTD + section(url))
    daemon.wait_event("archive offloaded", 6)
    daemon.post("a", b"local\n")
    assert not daemon.archives()
    headers = {"Authorization": f"Bearer {daemon.token}"}
    assert daemon.request("GET", "/v1/streams/a", None, headers) == (200, b"0\n1\n2\nlocal\n")
    daemon.kill()
    files = {path.name: path.read_bytes() for path in (tmp_path / "run").iterdir()}
    assert restore("run") == files
    assert b"can be deleted" in cli("verify", *STORE, "run", "--against", "run").stdout
    connect(free_port())
    assert b"run/2.bin" in cli("ls", *STORE).stdout  # it needs no bucket
    connect()

    shutil.rmtree(store)
    (tmp_path / "temporary").mkdir()
    alone = cli("cat", "--store", url, "a", env={"TMPDIR": str(tmp_path / "temporary")})
    assert alone.stdout == b"0\n1\n2\n" and b"only what was offloaded" in alone.stderr
    assert not any((tmp_path / "temporary").iterdir())
    assert restore("run", store=url) == files
    assert [record.payload for record in streamd.Store(url).records("a")] == [b"0\n", b"1\n", b"2\n"]


def test_a_table_comes_from_both_places(store, cli, url):
    move(store, url, numbers=[0, 1])
    for where, values in ((store, [0, 1, 2]), (url, [0, 1])):
        assert streamd.Store(where).table("a")["value"].to_pylist() == values
    assert cli("export", "--store", url, "a", "--columns", "value", "-o", "-").stdout.count(b"\n") == 3


def test_rm_erases_what_is_offloaded(store, serve, cli, server, url, prefix):
    def streams():
        return {key.split("/")[-2] for key in server.keys(prefix) if key.endswith(".smd")}

    for stream in ("a", "run"):
        move(store, url, stream)
    assert streams() == {"a", "run"}
    cli("rm", *STORE, "-f", "run")
    assert streams() == {"a"}
    serve(section(url))
    cli("rm", *STORE, "-f", "a")
    assert not streams()


def test_the_oldest_go_until_the_rest_fits(store, url):
    def due(max_size):
        config = configs.load(None, {"store": str(store), "offload": {"url": url, "max_size": max_size}})
        return [(archive.stream, archive.name.number) for archive in due_archives(config, lambda _: False)]

    for number, path in enumerate(sorted(store.glob("run/*.smd"))):
        os.utime(path, (0, number))
    due(1)  # a reader of the journal leaves a file beside it
    size = sum(path.stat().st_size for path in store.rglob("*") if path.is_file() and path.name != "reserve")
    assert due(size + 40_000) == []
    assert due(size - 5_000)[:1] == [("run", 0)] and ("a", 2) not in due(size - 5_000)
    before = due(size - 5_000)
    move(store, url, "run", [0])
    assert due(size - 5_000) == before[1:]


def test_verify_tells_an_unreachable_bucket_from_a_bad_object(store, cli, server, prefix, url, connect):
    move(store, url, "run")
    wrong = cli(
        "verify",
        *STORE,
        "run",
        "--against",
        "run",
        "--json",
        code=1,
        env={"AWS_SECRET_ACCESS_KEY": SECRET * 2},
    )
    report = json.loads(wrong.stdout)
    assert (report["problems"], report["unreachable"]) == (
        [],
        [f"{url} cannot be reached (SignatureDoesNotMatch)"],
    )
    assert {file["state"] for file in report["files"]} == {"unchecked"}
    connect(free_port())
    away = cli("verify", *STORE, code=1)
    assert b"NOT CHECKED" in away.stdout and b"(Connection refused)" in away.stderr
    connect()

    missing, cut, flipped = (f"{prefix}/{key}" for key in server.keys(prefix) if key.startswith("run/"))
    server.objects.delete(missing)
    server.objects.put(cut, b"short")
    data = bytearray(server.objects.get(flipped).bytes())
    data[len(data) // 2] ^= 1
    server.objects.put(flipped, bytes(data))
    result = cli("verify", *STORE, code=1)
    assert b"NOT WHOLE" in result.stdout and b"reached" not in result.stderr
    for said in (
        f"{missing}: the object is missing",
        f"{cut}: the object has 5 bytes",
        f"{flipped}: the record",
    ):
        assert said in result.stderr.decode()


def test_a_daemon_finds_a_missing_object(store, serve, server, prefix, url):
    move(store, url, "run")
    server.objects.delete(f"{prefix}/run/00000000-0.smd")
    daemon = serve(HTTP)
    assert daemon.wait_event("archive damaged")["cause"] == "the object is missing from the bucket"
    assert daemon.request("GET", "/healthz")[0] == 503


@pytest.mark.parametrize(
    "fault", ["changed on the way", "damaged", "another archive", "another store", "a backup"]
)
def test_an_archive_stays_unless_its_object_is_sound_and_ours(store, server, prefix, url, monkeypatch, fault):
    path, put, said = store / "run/00000000-0.smd", Bucket.put, fault
    with monkeypatch.context() as patch:
        if fault == "changed on the way":
            patch.setattr(
                Bucket,
                "put",
                lambda self, key, pieces: put(
                    self, key, [b"".join(pieces)[::-1]] if ".smd" in key else pieces
                ),
            )
            said = "differs from the archive that was sent"
        elif fault == "damaged":
            flip(path)
        elif fault == "a backup":
            back_up(store, url)
        else:
            server.objects.put(
                f"{prefix}/" + (".streamd/id" if "store" in fault else "run/00000000-0.smd"), b"theirs"
            )
        with pytest.raises(StreamdError, match=said):
            move(store, url, "run", [0])
    assert path.exists() and not list(store.rglob("*.offloaded"))
    if fault == "another archive":
        assert server.objects.get(f"{prefix}/run/00000000-0.smd").bytes() == b"theirs"
    if fault == "changed on the way":  # the next try replaces what it began itself
        before = read(store, "run")
        move(store, url, "run", [0])
        assert not path.exists() and read(store, "run") == before


def test_an_archive_that_expires_during_its_upload_leaves_nothing(store, server, prefix, url, monkeypatch):
    put = Bucket.put
    with StoreReader(store) as reader:
        remote, first = claim_bucket(reader, url), reader.archives("a")[0]

        def put_late(self, key, pieces):
            reader.storage.note_expired("a", ExpiredRange(0, 2))
            reader.storage.delete("a", first)
            return put(self, key, pieces)

        with monkeypatch.context() as patch:
            patch.setattr(Bucket, "put", put_late)
            offload(reader, remote, "a", first)
        assert first not in reader.archives("a") and "a/00000000-0.smd" in server.keys(prefix)
        delete_objects(reader)
    assert [key for key in server.keys(prefix) if key.startswith("a/")] == ["a/0-2.expired"]


def test_expiry_counts_both_places_and_outlasts_the_bucket(store, serve, cli, server, prefix, url, connect):
    for path in store.glob("a/*.smd"):
        os.utime(path, (0, 1 if path.name < "00000002" else path.stat().st_mtime))
    move(store, url)
    connect(free_port())
    daemon = serve(HTTP + '[[route]]\nmatch = "a"\nmax_age = "1000d"')
    daemon.wait_event("archive expired", 2)
    daemon.wait_event("cannot use the bucket")
    headers = {"Authorization": f"Bearer {daemon.token}", "Range": "bytes=4-"}
    for path in "a", "a?format=csv":
        assert daemon.request("GET", f"/v1/streams/{path}", None, headers)[0] == 503
    assert daemon.request("GET", "/healthz")[0] == 200
    daemon.stop()
    assert SECRET not in daemon.log() and KEY_ID not in daemon.log()
    connect()
    daemon.start()
    kept = ["a/0-4.expired", "a/00000002-4.smd"]
    wait_for(lambda: [key for key in server.keys(prefix) if key.startswith("a/")] == kept)
    result = cli("cat", "--store", url, "a")
    assert result.stdout == b"2\n" and b"have expired" in result.stderr


def test_a_stop_does_not_wait_for_a_silent_bucket(store, serve, url, connect):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        connect(silent.getsockname()[1])
        daemon = serve(HTTP + section(url))
        with silent.accept()[0]:
            assert daemon.post("a", b"3\n") == 200
            daemon.stop()
    assert not daemon.events("cannot use the bucket") and read(store) == b"0\n1\n2\n3\n"


def test_a_lost_journal_and_a_new_centre_are_served_from_the_bucket(store, serve, url, tmp_path):
    move(store, url)
    for path in store.glob(".streamd/journal.db*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    (tmp_path / "token").write_text("x" * 20)
    centre = serve(HTTP + '[[receive]]\nname = "site"\ntoken_file = "../token"', folder="centre")
    forward = (
        f'[forward]\nurl = "http://127.0.0.1:{centre.port("http")}"\ntoken_file = "token"\nmatch = ["a"]\n'
    )
    assert serve(HTTP + forward).post("a", b"3\n", offset=6) == 200
    wait_for(lambda: len(centre.archives("a/*.smd")) == 3)
    assert centre.read("site/a").startswith(b"0\n1\n2\n")


def test_no_store_goes_under_the_prefix_of_another(store, server, prefix, url):
    move(store, url + "/old", "a", [0])
    back_up(store, url + "/copies/backup")
    before = server.keys(prefix)
    for inner in ("/old/backup", "/old/deep/backup", "/copies/backup/again"):
        with pytest.raises(StreamdError, match="lies under"):
            back_up(store, url + inner)
    for place in ("/copies/backup/old", "/copies"):
        with pytest.raises(StreamdError, match="lies under"):
            move(store, url + place, "a", [1])
    assert server.keys(prefix) == before


def test_a_backup_in_a_bucket_is_a_store_and_comes_back(
    store, serve, cli, server, prefix, url, connect, tmp_path
):
    move(store, url + "/old", "run", [0, 1])
    content, target = read(store, "run"), url + "/backup"
    daemon = serve(HTTP + ZSTD + '[packer]\nflush_after = "1h"')
    daemon.post("a", b"in the journal\n")
    cli("backup", *STORE, target)
    assert ".streamd/token" not in server.keys(prefix + "/backup")
    daemon.post("a", b"later\n")
    daemon.stop()
    assert read(target) == b"0\n1\n2\nin the journal\n"
    with Line(server.port) as line:
        connect(line.port)
        back_up(store, target)
        journal = server.objects.head(f"{prefix}/backup/.streamd/journal.db")["size"]
        assert line.carried < 2 * journal + len(content) / 2  # so no archive of "run" went again
    connect()
    with pytest.raises(StreamdError, match="neither empty nor a backup"):
        back_up(store, url + "/old")

    server.objects.delete(f"{prefix}/old/run/00000000-0.smd")
    with pytest.raises(IncompleteBackupError, match="the object is missing"):
        back_up(store, tmp_path / "incomplete")
    shutil.rmtree(store)
    cli("backup", "--store", target, "store")
    assert read(store, "run") == content
    daemon.start().post("a", b"restored\n")
    back_up(store, target)
    assert read(target) == b"0\n1\n2\nin the journal\nlater\nrestored\n"


def test_only_the_ranges_that_are_needed_are_fetched(server, url, connect, tmp_path):
    (tmp_path / ".streamd").mkdir()
    parts, size = [random.Random(seed).randbytes(1 << 20) for seed in range(10)], 10 << 20
    archive, records = OpenArchive(tmp_path, ODD), []
    settings = Settings("zstd", options={"segment_size": 1 << 20})
    writer = Writer(records.append, settings, position=Position())
    for number, part in enumerate(parts):
        writer.mark(Arrivals(writer.offset, [len(part)], [number * 10**6]))
        writer.write_chunk(part)
    writer.flush()
    archive.append(records, writer.position)
    archive.close()
    move(tmp_path, url, ODD)
    with Line(server.port) as line:
        connect(line.port)
        assert read(tmp_path, ODD) == b"".join(parts)
        assert size < line.carried < 1.05 * size
        for wanted in (
            Selection(since=9 * 10**6),
            Selection(since=4 * 10**6, until=5 * 10**6),
            Selection(5 << 20, 6 << 20),
        ):
            before = line.carried
            with StoreReader(tmp_path) as reader:
                assert b"".join(reader.read(ODD, wanted)) in parts
            assert line.carried - before < 0.3 * size, wanted
    connect()
    pointer = archive.folder / "00000000-0.offloaded"
    flip(pointer, 0.9)  # in the index, which the object has too
    assert read(tmp_path, ODD)[-100:] == parts[-1][-100:]
    flip(pointer, 0.02)
    with pytest.raises(DamagedError, match="offloaded file is damaged"):
        read(tmp_path, ODD)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"offload": {"url": "s3://key:secret@bucket", "after": 1}}, "must have the form"),
        ({"offload": {"url": "s3://bucket/../up", "after": 1}}, "must have the form"),
        ({"offload": {"url": "s3://bucket"}}, "needs `after` or `max_size`"),
        (
            {"offload": {"url": "s3://bucket", "max_size": 9}, "expiry": {"max_size": 9}},
            "counts the bucket too",
        ),
    ],
)
def test_a_bad_section_is_refused(settings, said):
    with pytest.raises(StreamdError, match=said) as error:
        configs.load(None, {"store": "store", **settings})
    assert "secret" not in str(error.value)


def test_a_key_with_a_line_break_is_named_and_not_shown(url, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY_ID + "\r")
    with pytest.raises(StreamdError, match=r"^AWS_ACCESS_KEY_ID has a line break"):
        streamd.Store(url)


def test_kills_and_a_server_that_is_away_lose_nothing(tmp_path, program):
    with S3Server(tmp_path / "s3", program("minio")) as server:
        counts = offload_bench.crash(tmp_path, server, kills=3, away=range(1, 2))
    assert counts["Archives offloaded"] >= 2
