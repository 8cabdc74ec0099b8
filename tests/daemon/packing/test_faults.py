import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import crash_bench
import streamd
from daemon_probes import EAGER, FAULTY, HTTP, ZSTD, archived, headers, health, journal
from harness import Disk, wait_for
from streamd.archive.records import Parser


@pytest.mark.parametrize("power_loss", [False, True])
def test_kills_under_load_lose_and_double_nothing(tmp_path, program, power_loss):
    program("mosquitto")
    assert "each byte once" in crash_bench.run(tmp_path, kills=10, seed=1, power_loss=power_loss)


def test_the_power_cut_discards_just_what_was_not_synced(tmp_path):
    disk = Disk(tmp_path)
    disk.track_syncs()
    script = """
import os
file = open("listed", "wb", 0); file.write(b"synced"); os.fsync(file.fileno()); file.write(b" and not")
os.fsync(os.open(".", os.O_RDONLY))
file = open("unlisted", "wb", 0); file.write(b"synced"); os.fsync(file.fileno())
os.rename("listed", "renamed")
"""
    subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path / "store", env=os.environ | disk.env, check=True
    )
    disk.lose_power()
    assert {path.name: path.read_bytes() for path in (tmp_path / "store").iterdir()} == {"listed": b"synced"}


@pytest.mark.parametrize("word", [b"RAISE", b"LEAVE", b"WRONG", b"CRASH"])
def test_a_faulty_codecs_chunk_goes_to_zstd(serve, faulty, cli, word):
    daemon = serve(EAGER + FAULTY, env=faulty)
    daemon.post("a", b"first\n")
    archived(daemon, 6)
    with contextlib.suppress(OSError):  # the crash may outrun the answer
        daemon.post("a", word + b"\n")
    if word == b"CRASH":
        assert daemon.process.wait(60) == -signal.SIGSEGV
        daemon.start()
    assert daemon.wait_event("codec fault")["codec"] == "faulty"
    archived(daemon, 12)
    daemon.post("a", b"last\n")
    daemon.stop()
    assert cli("cat", "--store", "store", "a", env=faulty).stdout == b"first\n" + word + b"\nlast\n"
    assert [header.codec for header in headers(daemon)] == ["faulty", "zstd", "faulty"]


def comes_up(daemon):
    """Whether it packs all that waits, and does not die of it."""
    daemon.spawn()
    with contextlib.suppress(RuntimeError):
        daemon.wait_event("ready")
        daemon.stop()
    return daemon.process.wait(60) == 0


@pytest.mark.parametrize(("word", "is_blamed"), [(b"CRASH\n", True), (b"KILL\n", False)])
def test_a_codec_that_always_ends_the_daemon_causes_no_restart_loop(serve, faulty, word, is_blamed):
    daemon = serve(HTTP + '[packer]\nflush_after = "1h"', env=faulty)
    for number in range(6):
        assert daemon.post(f"s{number}", word) == 200
    daemon.kill()
    daemon.configure(EAGER + FAULTY)
    assert any(comes_up(daemon) for _ in range(12))
    assert ("codec fault" in daemon.log_path.read_text()) == is_blamed
    assert [daemon.read(f"s{number}") for number in range(6)] == [word] * 6


def test_a_crash_among_several_streams_is_laid_to_the_right_one(serve, faulty):
    daemon = serve(EAGER + "threads = 4\n" + FAULTY, env=faulty)
    for name in "ab":
        daemon.post(name, b"WAIT\n")
    wait_for(lambda: (daemon.store / ".streamd" / "attempt").read_bytes().count(b'"codec":"faulty"') == 2)
    with contextlib.suppress(OSError):
        daemon.post("c", b"CRASH\n")
    assert daemon.process.wait(60) == -signal.SIGSEGV
    Path(faulty["FAULTY_GATE"]).touch()
    assert [comes_up(daemon), comes_up(daemon)] == [False, True]
    assert (
        daemon.log_path.read_text().count("codec fault") == len(daemon.events("codec fault", stream="c")) == 1
    )
    assert [{header.codec for header in headers(daemon, name)} for name in "abc"] == [{"faulty"}] * 2 + [
        {"zstd"}
    ]


def test_as_many_streams_are_packed_at_once_as_there_are_threads(serve, faulty):
    daemon = serve(EAGER + "threads = 16\n" + FAULTY, env=faulty | {"FAULTY_MEETING": "16"})
    for number in range(16):
        daemon.post(f"s{number}", b"MEET\n")
    daemon.stop()
    assert {header.codec for number in range(16) for header in headers(daemon, f"s{number}")} == {"faulty"}


def test_a_hung_stream_holds_up_no_other_even_on_one_thread(serve, faulty, tmp_path):
    site = Path(faulty["PYTHONPATH"]) / "sitecustomize.py"
    site.write_text("import streamd.daemon.packing.schedule as schedule\nschedule.OVERDUE_SECONDS = 0.2")
    daemon = serve(EAGER + "threads = 1\n" + FAULTY, env=faulty)
    daemon.post("hung", b"WAIT\n")
    for count in range(1, 4):
        daemon.post("a", b"line\n")
        archived(daemon, 5 * count)
    assert not daemon.archives("hung/*")


def test_a_backlog_steps_the_level_down_and_a_full_journal_pushes_back(serve, faulty, cli):
    daemon = serve(EAGER + FAULTY + '[limits]\njournal = "8MiB"', env=faulty)
    sent = b"WAIT\n"
    daemon.post("a", sent)
    body = b"0123456789abcde\n" * 65536
    while (status := daemon.post("a", body)) == 200:  # acks go on although the codec is stuck
        sent += body
        assert len(sent) < 10 << 20
    assert (status, health(daemon)) == (503, (503, b"journal full\n"))
    Path(faulty["FAULTY_GATE"]).touch()
    daemon.wait_event("stepping up")
    archived(daemon, len(sent))
    assert (health(daemon)[0], daemon.post("a", b"calm\n")) == (200, 200)
    archived(daemon, len(sent) + 5)
    daemon.stop()
    assert ["fast" in header.options for header in headers(daemon)][-2:] == [True, False]
    assert cli("cat", "--store", "store", "a", env=faulty).stdout == sent + b"calm\n"


def test_a_stream_with_no_room_for_a_model_waits_until_another_is_idle(serve, faulty):
    daemon, big = serve(EAGER + 'memory = "3500KiB"\n' + FAULTY, env=faulty), b"0123456789abcde\n" * 65536
    for count, name in enumerate("aab"):
        daemon.post(name, big)
        archived(daemon, len(big) * (1 + count % 2), name)
    daemon.post("a", b"again\n")
    archived(daemon, 2 * len(big) + 6)
    daemon.stop()
    assert len(headers(daemon, "a")) >= 2  # its model gave way


def test_a_disk_that_fills_and_is_freed(serve, tmp_path):
    disk, rng = Disk(tmp_path), random.Random(0)
    (tmp_path / "run").mkdir()
    sources = '[[listen]]\nurl = "tcp://127.0.0.1:0"\n[[watch]]\npath = "run"\npoll = "20ms"\n'
    daemon = serve(EAGER + ZSTD.replace("*", "[!r]*") + sources, env=disk.env)
    first, more, raw = rng.randbytes(1000), rng.randbytes(5_000_000), rng.randbytes(20_000_000)
    lines = [rng.randbytes(500).hex().encode() + b"\n" for _ in range(2)]
    (tmp_path / "run" / "0.fastq").write_bytes(lines[0])
    daemon.post("a", first)
    archived(daemon, len(lines[0]), "run")
    disk.fill()
    (tmp_path / "run" / "1.fastq").write_bytes(lines[1])
    assert daemon.post("a", more) == 503
    with (
        ThreadPoolExecutor(1) as pool,
        socket.create_connection(("127.0.0.1", daemon.port("raw"))) as connection,
    ):
        sending = pool.submit(connection.sendall, raw)
        daemon.wait_event("new stream")
        daemon.wait_event("archive cannot be written")
        assert health(daemon)[0] == 503
        disk.free()
        sending.result()
    wait_for(lambda: health(daemon)[0] == 200)
    assert daemon.post("a", more) == 200
    daemon.wait_event("archive closed")
    daemon.stop()
    assert [daemon.read(name) for name in daemon.streams()] == [first + more, b"".join(lines), raw]
    assert streamd.decompress(daemon.archives("run/*")[0].read_bytes()) == b"".join(lines)


def test_recovery_from_a_tail_torn_at_any_record(serve, tmp_path):
    """The journal still has the bytes of the last turn, as it does when the power goes during the write."""
    daemon = serve(EAGER + ZSTD)
    daemon.post("a", b"first ")
    archived(daemon, 6)
    daemon.kill()
    synced = daemon.archives("*.part")[0].stat().st_size
    daemon.configure(HTTP + ZSTD)
    daemon.start().post("a", b"second")
    daemon.kill()
    shutil.copytree(daemon.store, tmp_path / "before", ignore=shutil.ignore_patterns("socket", "erase"))
    daemon.start().stop()
    whole, parser = daemon.archives()[0].read_bytes(), Parser()
    ends = [parser.position.byte for _ in parser.feed(whole)]
    tails = [whole[:end] for end in ends if end > synced] + [whole[:-20], whole[:synced] + bytes(100)]
    for tail in tails:
        shutil.rmtree(daemon.store)
        shutil.copytree(tmp_path / "before", daemon.store)
        daemon.archives("*.part")[0].write_bytes(tail)
        assert daemon.read("a") == b"first second"
        daemon.start().stop()
        assert not daemon.events("archive damaged")
        assert (
            streamd.decompress(b"".join(path.read_bytes() for path in daemon.archives())) == b"first second"
        )


@pytest.mark.parametrize("damage", ["flip", "cut", "remove", "remove while running"])
def test_a_damaged_open_archive_is_reported_and_storing_goes_on(serve, cli, damage):
    daemon, second = serve(EAGER + ZSTD), random.Random(0).randbytes(1000)
    daemon.post("a", b"first ")
    archived(daemon, 6)
    daemon.post("a", second)
    archived(daemon, 1006)
    if damage != "remove while running":
        daemon.kill()
    [path] = daemon.archives("*.part")
    data = path.read_bytes()
    damaged = data[:-500] + (bytes([data[-500] ^ 1]) + data[-499:] if damage == "flip" else b"")
    path.unlink() if damage.startswith("remove") else path.write_bytes(damaged)
    if damage != "remove while running":
        daemon.start()
    assert daemon.post("a", b"third", offset=1006) == 200
    daemon.wait_event("archive damaged")
    daemon.stop()
    if damage.startswith("remove"):
        result = cli("cat", "--store", "store", "a", code=1)
        assert (result.stdout, b"bytes 0 to 1005 are lost" in result.stderr) == (b"third", True)
    else:
        result = cli("cat", "--store", "store", "a", code=1)
        assert (result.stdout, b"bytes 6 to 1005 are lost" in result.stderr) == (b"first \nthird", True)
        assert daemon.archives()[0].read_bytes() == damaged


def test_a_flipped_bit_in_the_journal_is_never_read_as_good(serve, cli):
    daemon = serve(HTTP)
    for name, body in [("a", b"good "), ("a", b"precious"), ("b", b"other")]:
        daemon.post(name, body)
    daemon.kill()
    with journal(daemon) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    path = daemon.store / ".streamd" / "journal.db"
    path.write_bytes(path.read_bytes().replace(b"precious", b"prEcious"))
    assert b"bytes 5 to 12 are lost" in cli("cat", "--store", "store", "a", code=1).stderr
    daemon.start().stop()
    assert daemon.events("journal entry damaged")
    assert b"bytes 5 to 12 are lost" in cli("cat", "--store", "store", "a", code=1).stderr
    assert daemon.read("b") == b"other"


def test_a_torn_log_leaves_a_daemon_that_stores(serve):
    daemon = serve(HTTP)
    daemon.post("a", b"one")
    daemon.kill()
    with (daemon.store / ".streamd" / "journal.db-wal").open("ab") as log:
        log.write(random.Random(0).randbytes(100_000))
    assert daemon.start().post("a", b"two") == 200
    daemon.stop()
    assert daemon.read("a") == b"onetwo"


@pytest.mark.parametrize("start", [0, 2048])
def test_a_ruined_journal_stops_the_daemon_until_it_is_moved_away(serve, cli, start):
    daemon = serve(HTTP)
    daemon.post("a", b"one")
    daemon.stop()
    path = daemon.store / ".streamd" / "journal.db"
    path.write_bytes(path.read_bytes()[:start].ljust(path.stat().st_size, b"\xaa"))
    errors = cli("serve", "--store", "store", code=1).stderr
    assert (b"is damaged" in errors, errors.count(b"\n")) == (True, 1)
    assert cli("cat", "--store", "store", "a", code=1).stdout == b"one"
    path.unlink()
    assert daemon.start().post("a", b"two", offset=3) == 200
    assert daemon.read("a") == b"onetwo"


def test_a_removed_journal_stops_the_daemon(serve):
    daemon = serve(HTTP)
    (daemon.store / ".streamd" / "journal.db").unlink()
    with contextlib.suppress(OSError):
        assert daemon.post("a", b"one") != 200
    assert daemon.process.wait(60) == 1
    assert "was removed" in daemon.log()


def test_repeated_kills_during_encoding_are_not_the_codecs_fault(serve, faulty):
    daemon, gate = serve(EAGER + FAULTY, env=faulty), Path(faulty["FAULTY_GATE"])
    for count in range(1, 3):
        daemon.post("a", b"WAIT\n")
        for kill in range(3):
            wait_for(lambda: b'"codec":"faulty"' in (daemon.store / ".streamd" / "attempt").read_bytes())
            daemon.kill()
            gate.touch() if kill == 2 else None
            daemon.start()
        archived(daemon, 5 * count)
        gate.unlink()
    daemon.stop()
    assert "codec fault" not in daemon.log_path.read_text()
    assert {header.codec for header in headers(daemon)} == {"faulty"}
