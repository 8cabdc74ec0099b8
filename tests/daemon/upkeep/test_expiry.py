import contextlib
import os
import time

import pytest

import streamd
from harness import wait_for
from streamd.archive.marks import Arrivals
from streamd.archive.writer import Writer
from streamd.codecs.registry import Settings
from streamd.daemon import config as configs
from streamd.daemon.journal.database import Database
from streamd.daemon.upkeep.expiry import Expiry
from streamd.daemon.upkeep.store_clock import StoreClock
from streamd.store import layout

HTTP = '[[http]]\nurl = "127.0.0.1:0"\n'
MEGABYTE = 1 << 20


@pytest.fixture
def sweep(tmp_path):
    """Makes archives of a MiB that were closed so many days ago, and gives those that a config leaves."""
    layout.journal_path(tmp_path).parent.mkdir()
    with contextlib.closing(Database(layout.journal_path(tmp_path))):
        pass

    def sweep(ages, settings, is_waiting=lambda *_: False, expiry=None):
        for stream, days in ages.items():
            (tmp_path / stream).mkdir(exist_ok=True)
            for number, age in enumerate(days):
                path = tmp_path / stream / str(layout.ArchiveName(number, number, is_open=age is None))
                path.write_bytes(bytes(MEGABYTE))
                os.utime(path, (0, time.time() - 86_400 * (age or 0)))
        config = configs.load(None, {"store": str(tmp_path), **settings})
        sweep.complaint = (expiry or Expiry(StoreClock(tmp_path), is_waiting)).sweep(config)
        return {stream: [name.number for name in layout.archives_in(tmp_path / stream)] for stream in ages}

    return sweep


def test_age_goes_by_route_and_leaves_no_hole(sweep):
    ages = {"a": [9, 8, 1, 20, None], "b": [9], "kept": [900]}
    routes = [{"match": "kept"}, {"match": "*", "max_age": "7d"}]
    assert sweep(ages, {"route": routes}) == {"a": [2, 3, 4], "b": [], "kept": [0]}


def test_size_takes_the_oldest_of_all_and_never_an_open_one(sweep):
    ages = {"a": [9, 5, 1, None], "b": [7, 3]}
    assert sweep(ages, {"expiry": {"max_size": "4MiB"}}) == {"a": [2, 3], "b": [1]}
    assert sweep.complaint is None
    assert sweep(ages, {"expiry": {"max_size": 1}}) == {"a": [3], "b": []}
    assert "over `max_size`" in sweep.complaint


@pytest.mark.parametrize(("unforwarded", "left"), [(False, [1, 2]), (True, [])])
def test_what_waits_to_be_forwarded_goes_only_if_allowed(sweep, unforwarded, left):
    settings = {
        "expiry": {"max_size": 1, "unforwarded": unforwarded},
        "route": [{"match": "*", "max_age": 1}],
    }
    assert sweep({"a": [9, 8, 7]}, settings, lambda _, number: number >= 1) == {"a": left}


@pytest.mark.parametrize("when", ["while it runs", "before a start", "before the first start since 0.1.0"])
def test_a_clock_that_jumps_ahead_expires_nothing(sweep, monkeypatch, tmp_path, when):
    clock, later = None if "0.1.0" in when else StoreClock(tmp_path), time.time() + 365 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    (clock := clock if when == "while it runs" else StoreClock(tmp_path)).tick()
    expiry, rule = Expiry(clock, lambda *_: False), {"route": [{"match": "*", "max_age": "7d"}]}
    assert sweep({"a": [373, 366]}, rule, expiry=expiry) == {"a": [1]}


def test_archives_age_as_the_daemon_runs_whatever_the_clock_has_said(monkeypatch, tmp_path):
    (tmp_path / ".streamd").mkdir()
    now = {"time": 1e9, "monotonic": 0}
    for name in now:
        monkeypatch.setattr(time, name, lambda name=name: now[name])
    closed_at = []
    for start in (1e9, 2e9, 100, 1e9 + 30_000):  # right, far ahead, in 1970, and right again
        now["time"] = start
        clock = StoreClock(tmp_path)
        closed_at.append(start + 1000)
        now.update(time=start + 10_000, monotonic=now["monotonic"] + 10_000)
        clock.tick()
    assert [clock.age(moment) for moment in closed_at] == [39_000, 29_000, 19_000, 9_000]


def test_a_stream_goes_on_after_its_start_has_expired(serve, cli, tmp_path):
    daemon = serve(HTTP)
    daemon.post("a", b"old")
    daemon.stop()
    os.utime(daemon.archives()[0], (0, 0))
    daemon.start().post("a", b"new")
    assert daemon.read("a") == b"oldnew"
    daemon.configure(HTTP + '[[route]]\nmatch = "a"\nmax_age = "1d"')
    daemon.reload()
    wait_for(lambda: daemon.events("archive expired", stream="a", rule="max_age"))
    daemon.kill()
    assert daemon.start().post("a", b"er", offset=6) == 200
    daemon.stop()
    assert not daemon.events("archive damaged")
    result = cli("cat", "--store", "store", "a")
    assert (result.stdout, b"no longer has the first 3 bytes" in result.stderr) == (b"new\ner", True)
    assert [record.payload for record in streamd.Store(daemon.store).records("a")] == [b"new", b"er"]
    for since, warns in [("1970-01-02", True), ("0s", False)]:
        assert bool(cli("cat", "--store", "store", "a", "--since", since).stderr) == warns
    cli("restore", "--store", "store", "-o", "out")
    assert (tmp_path / "out/a.partial").read_bytes() == b"newer"


@pytest.mark.parametrize(("kept_for", "left"), [({}, 1), ({"max_age": "1000d"}, 1), ({"max_age": "8d"}, 0)])
def test_a_group_that_is_no_longer_in_the_config_goes_by_its_topics(sweep, tmp_path, kept_for, left):
    (folder := tmp_path / "mqtt/%group/renamed/0-of-1").mkdir(parents=True)
    with (folder / "00000000-0.smd").open("wb") as file, Writer(file.write, Settings("zstd")) as writer:
        writer.mark(Arrivals(0, [2, 2], [1, 1], ["debug", "plant/a"]))
        writer.write(b"1\n2\n")
    os.utime(folder / "00000000-0.smd", (0, time.time() - 9 * 86_400))
    routes = [{"match": "mqtt/plant/*", "group": "plant", **kept_for}, {"match": "*", "max_age": "7d"}]
    sweep({}, {"route": routes})
    assert len(layout.archives_in(folder)) == left


def test_a_folder_that_expires_during_a_listing_is_passed_over(tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / name).mkdir()
    (tmp_path / "b/00000000-0.smd").touch()
    scandir = os.scandir

    def too_late(path):
        if path.endswith("/a"):
            (tmp_path / "a").rmdir()
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", too_late)
        assert layout.archived_streams(tmp_path) == ["b"]


def test_a_watched_file_outlives_its_archives(serve, cli, tmp_path, reads):
    (tmp_path / "run").mkdir()
    (path := tmp_path / "run/a.fq").write_bytes(reads(5))
    watch = '[[watch]]\npath = "run"\nsettle = "1ms"\n'
    daemon = serve(watch + HTTP)
    daemon.post("a", b"old")
    daemon.stop()
    daemon.configure(watch + HTTP + "[expiry]\nmax_size = 1")
    daemon.start().wait_event("archive expired", 2)
    daemon.kill()
    assert not daemon.archives()
    with path.open("ab") as file:
        file.write(more := reads(5))
    daemon.configure(watch + 'delete = true\ndelete_after = "1ms"\n' + HTTP)
    assert daemon.start().post("a", b"new", offset=3) == 200
    daemon.stop()
    assert not daemon.events("archive damaged")
    assert "expired" in daemon.wait_event("source kept")["cause"] and path.exists()
    assert cli("cat", "--store", "store", "a").stdout == b"new"
    result = cli("cat", "--store", "store", "run/a.fq", code=1)
    assert (result.stdout, b"only a part of run/a.fq" in result.stderr) == (more, True)
