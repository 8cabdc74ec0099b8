import contextlib
import os
import time

import pytest

import streamd
from harness import wait_for
from streamd.daemon import config as configs
from streamd.daemon.database import Database
from streamd.daemon.expiry import Expiry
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
        sweep.complaint = (expiry or Expiry(lambda: config, is_waiting)).sweep(config)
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


def test_a_clock_that_jumps_ahead_expires_nothing(sweep, monkeypatch):
    expiry, later = Expiry(None, lambda *_: False), time.time() + 100 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    assert sweep({"a": [108, 101]}, {"route": [{"match": "*", "max_age": "7d"}]}, expiry=expiry) == {"a": [1]}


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
    assert (result.stdout, b"no longer has the first 3 bytes" in result.stderr) == (b"newer", True)
    assert [record.payload for record in streamd.Store(daemon.store).records("a")] == [b"new", b"er"]
    cli("restore", "--store", "store", "-o", "out")
    assert (tmp_path / "out/a.partial").read_bytes() == b"newer"
