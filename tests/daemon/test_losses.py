"""Green means that the data is whole."""

import contextlib
import gzip
import json
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

from daemon_probes import EAGER, HTTP, ZSTD, append, archived, flip, health, stored, waiting, watching
from harness import Daemon, wait_for


def losses(daemon):
    return [(found["problem"], found["subject"]) for found in daemon.status()["problems"] if found["lost_at"]]


def gauge(daemon, name):
    lines = daemon.request("GET", "/metrics")[1].decode().splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith(f"streamd_{name} "))


@pytest.mark.parametrize("loss", ["cut file", "vanished file", "damaged archive", "missing archive"])
def test_a_loss_stands_across_restarts_until_it_is_dismissed(serve, run, reads, cli, loss):
    append(run / "first.fastq", reads(50))
    daemon = serve(watching().replace('flush_after = "20ms"', 'flush_after = "1h"') + HTTP)
    daemon.stop()
    (run / "first.fastq").unlink()
    expected = ("archive damaged", "run/00000000-0.smd")
    if loss == "cut file":
        append(run / "a.fastq.gz", gzip.compress(reads(300))[:-500])
        daemon.start().stop()
        expected = ("file incomplete", "run/a.fastq.gz")
    elif loss == "vanished file":
        append(run / "sub" / "a.fastq", reads(5))
        daemon.start()
        wait_for(lambda: waiting(daemon))
        daemon.kill()
        (run / "sub" / "a.fastq").unlink()
        (run / "sub").rmdir()
        expected = ("file vanished before it was stored", "run/sub/a.fastq")
    else:
        flip(daemon.archives()[0]) if loss == "damaged archive" else daemon.archives()[0].unlink()
    for _ in range(2):
        daemon.start()
        assert wait_for(lambda: losses(daemon)) == [expected]
        assert (health(daemon)[0], gauge(daemon, "losses")) == (503, 1)
        assert b"DATA WAS LOST" in cli("status", "--store", "store", "--dismiss", "other", code=1).stdout
        for command in (["cat", "*"], ["restore", "-fo", "out"], ["ls", "--manifest"], ["verify"]):
            assert cli(*command, "--store", "store", code=1).stderr
        daemon.stop()
    daemon.start()
    cli("status", "--store", "store", "--dismiss")
    daemon.kill()
    daemon.start().post("a", b"x")
    assert (health(daemon)[0], gauge(daemon, "losses")) == (200, 0)


def test_a_cut_file_that_is_completed_is_no_loss(serve, run, reads):
    daemon, packed = serve(watching() + HTTP), gzip.compress(reads(300))
    append(run / "a.fastq.gz", packed[:-500])
    wait_for(lambda: losses(daemon))
    append(run / "a.fastq.gz", packed[-500:])
    wait_for(lambda: health(daemon)[0] == 200)


@pytest.mark.parametrize("harm", ["removed", "flipped", "cut"])
def test_surviving_sources_are_stored_again_while_the_daemon_runs(serve, run, reads, cli, restore, harm):
    daemon, files = serve(watching(packer="close_size = 1\n") + HTTP), {}
    for name in ("a.fastq", "b.fastq", "a.fastq"):
        append(run / name, more := reads(100))
        files[name] = files.get(name, b"") + more
        wait_for(lambda more=more: daemon.read("run").endswith(more) and not daemon.archives("*.part"))
    first = daemon.archives()[0]
    {"removed": first.unlink, "flipped": lambda: flip(first), "cut": lambda: os.truncate(first, 500)}[harm]()
    daemon.wait_event("file stored again")
    daemon.stop()
    assert restore() == files
    assert cli("cat", "--store", "store", "run").stdout == files["b.fastq"] + files["a.fastq"]
    cli("verify", "--store", "store", "--against", "run")


def test_an_archive_that_comes_back_is_no_loss(serve, tmp_path):
    daemon = serve(HTTP)
    daemon.post("a", b"one")
    daemon.stop()
    (archive := daemon.archives()[0]).rename(tmp_path / "away")
    assert health(daemon.start())[0] == 503
    (tmp_path / "away").rename(archive)
    wait_for(lambda: health(daemon)[0] == 200)


def test_skipped_files_are_counted_and_a_watch_that_matches_nothing_is_a_problem(serve, run, reads, cli):
    for number in range(11):
        append(run / "pod5" / f"{number}.pod5", bytes(100))
    (run / "link.fastq").symlink_to("elsewhere")
    daemon = serve(watching() + HTTP)
    wait_for(lambda: health(daemon) == (503, b"no file matches `include`\n"))
    append(run / "a.fastq", content := reads(5))
    stored(daemon, content)
    wait_for(lambda: health(daemon)[0] == 200)
    assert (gauge(daemon, "skipped_files"), gauge(daemon, "skipped_bytes")) == (12, 1100)
    assert b"12 files of 1.1 kB are skipped" in cli("status", "--store", "store").stdout
    daemon.stop()
    for command in (["ls"], ["restore", "-o", "out"], ["verify"]):
        assert b"leaves out 12 files of 1,100 bytes" in cli(*command, "--store", "store").stderr


@pytest.fixture
def small_disk(tmp_path):
    """The store, as a file system of 48 MiB."""
    (store := tmp_path / "store").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=48m", "small", store], capture_output=True
    ).returncode:
        pytest.skip("a tmpfs cannot be mounted here")
    yield store
    subprocess.run(["umount", "--lazy", store], check=True)


def test_a_burst_leaves_a_small_disk_room_to_pack_it(small_disk, tmp_path, cli):
    body = random.Random(0).randbytes(1 << 20).hex().encode()
    with Daemon(tmp_path, HTTP + '[packer]\nflush_after = "1h"\n' + ZSTD).start() as daemon:
        for number in range(60):  # two and a half times the disk, which packs to a fortieth
            wait_for(lambda number=number: daemon.post(f"s{number % 2}", body[: 1 << 16] * 32) == 200)
        daemon.kill()
        daemon.start().stop()
    assert json.loads(cli("verify", "--store", "store", "--json").stdout)["size"] == 60 * len(body)


def test_the_daemon_starts_and_expires_on_a_full_disk(small_disk, tmp_path):
    noise = random.Random(0).randbytes(4 << 20)
    with Daemon(tmp_path, EAGER + "close_size = 1\n" + ZSTD).start() as daemon:
        for count in range(1, 6):
            wait_for(lambda: daemon.post("a", noise[::-1] if count % 2 else noise) == 200)  # noqa: B023
            daemon.wait_event("archive closed", count)
        daemon.stop()
        subprocess.run(["dd", "if=/dev/zero", f"of={small_disk}/other", "bs=4k"], capture_output=True)
        assert daemon.start().post("a", b"x") == 503
        daemon.kill()
        subprocess.run(["dd", "if=/dev/zero", f"of={small_disk}/more", "bs=4k"], capture_output=True)
        daemon.configure(EAGER + ZSTD + '[expiry]\nmax_size = "1MiB"')
        daemon.start()
        wait_for(lambda: daemon.post("a", b"x") == 200)
        assert not losses(daemon)


def test_a_file_that_comes_and_goes_on_a_full_disk_is_not_forgotten(small_disk, tmp_path, run, reads, cli):
    with Daemon(tmp_path, watching() + HTTP).start() as daemon:
        (small_disk / ".streamd" / "reserve").unlink()
        subprocess.run(["dd", "if=/dev/zero", f"of={small_disk}/other", "bs=4k"], capture_output=True)
        append(run / "a.fastq", reads(50))
        wait_for((small_disk / ".streamd" / "unrecorded").exists)
        assert b"watched files may be missing" in cli("verify", "--store", "store", code=1).stderr
        daemon.kill()
        (run / "a.fastq").unlink()
        (small_disk / "other").unlink()
        assert losses(daemon.start()) == [("watched files may be missing", "journal")]
        cli("status", "--store", "store", "--dismiss")
        cli("verify", "--store", "store")


@contextlib.contextmanager
def paused(daemon):
    daemon.process.send_signal(signal.SIGSTOP)
    wait_for(lambda: "State:\tT" in Path(f"/proc/{daemon.pid}/status").read_text())
    yield
    daemon.process.send_signal(signal.SIGCONT)


def test_what_leaves_between_two_looks_is_a_loss_and_what_only_moves_is_not(serve, run, reads, tmp_path):
    append(run / "known" / "first.fastq", first := reads(5))
    daemon = serve(watching() + HTTP)
    stored(daemon, first, "run/known")
    with paused(daemon):
        for name in ("deleted", "known/inside", "known/new/deep", "renamed", "moved", "packed", "dir/a"):
            append(run / f"{name}.fastq", reads(5))
        append(run / "notes.txt", b"not included")
        (run / "empty.fastq").touch()
        (run / "scratch").mkdir()
        (run / "scratch").rmdir()
        for name in ("deleted.fastq", "notes.txt", "empty.fastq"):
            (run / name).unlink()
        (run / "known").rename(tmp_path / "outside")
        (run / "renamed.fastq").rename(run / "final.fastq")
        (run / "dir").rename(run / "other")
        (run / "moved.fastq").rename(run / "other" / "moved.fastq")
        subprocess.run(["gzip", run / "packed.fastq"], check=True)
    wait_for(lambda: "run/other" in daemon.streams())
    gone = ["run/deleted.fastq", "run/known/inside.fastq", "run/known/new"]
    assert sorted(losses(daemon)) == [("file vanished before it was stored", path) for path in gone]


@pytest.mark.parametrize("harm", [flip, Path.unlink])
def test_harm_to_an_open_archive_is_found_while_it_is_idle(serve, harm):
    daemon = serve(EAGER + ZSTD)
    daemon.post("a", body := random.Random(0).randbytes(5000) + b"\n")
    archived(daemon, len(body))
    time.sleep(0.02)  # a file's ctime may be that coarse
    harm(daemon.archives("*.part")[0])
    assert wait_for(lambda: losses(daemon)) == [("archive damaged", "a/00000000-0.smd")]
