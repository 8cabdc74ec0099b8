import os
import pty
import random
import shutil
import subprocess

import anyio
import pytest

from daemon_probes import EAGER, HTTP, LOGS, append, archived, stored, waiting, watching
from harness import STREAMD, wait_for
from run_folders import bcl_convert_run, illumina_name, packed, sample_reads, write_files
from streamd.daemon.journal.database import Database
from streamd.daemon.upkeep.erasure import erase_without_daemon
from streamd.sdk import StreamdError
from streamd.store.reader import StoreReader
from streamd.store.removal import doomed_streams

RM = "rm", "--store", "store"
RUN = {name: data for name, data in bcl_convert_run(2, 30).items() if name.endswith(".gz")}


def all_bytes(store):
    return b"".join(
        path.read_bytes() for path in store.rglob("*") if path.is_file() and path.name != "reserve"
    )


@pytest.mark.parametrize("is_running", [True, False])
def test_a_sample_is_erased_and_not_stored_again(serve, run, cli, restore, is_running):
    write_files(run / "a", RUN | {illumina_name(3, "R1"): packed([]), illumina_name(3, "R2"): packed([])})
    daemon = serve(watching("exact_gzip = true"))
    wait_for(lambda: len(daemon.archives("*.part")) == 3 and not waiting(daemon))
    write_files(run / "a", {illumina_name(1, "R2", lane=2): packed(sample_reads(5)["R2"])})
    wait_for(lambda: waiting(daemon), "a file that waits for its mate")
    if not is_running:
        daemon.kill()
    with StoreReader(daemon.store) as store, pytest.raises(StreamdError, match="shares its archives"):
        doomed_streams(store, "run/a/Sample1_*_L001_*")
    assert b"Sample1_S1_L002_R2" in cli(*RM, "-f", "run/a/Sample[13]_*").stdout
    assert [path.parent.name for path in daemon.archives("*.smd*")] == ["Sample2_S2"]
    (run / "a" / illumina_name(1, "R1")).chmod(0o400)
    (run / "a").rename(run / "b")
    (daemon if is_running else daemon.start()).stop()
    assert restore("run/b") == {f"b/{name}": data for name, data in RUN.items() if name.startswith("Sample2")}
    assert all(name.endswith("Sample2_S2") for name in daemon.streams())
    assert not cli("verify", "--store", "store").stderr
    assert '"level": "error"' not in daemon.log_path.read_text()


def test_no_byte_is_left_in_the_journal_and_the_stream_can_go_on(serve, cli):
    noise, daemon = random.Random(0).randbytes, serve(EAGER)
    bodies = [noise(3000), noise(200), noise(300_000)]
    daemon.post("a", bodies[0] + b"\n")
    archived(daemon, 3001)
    daemon.configure(HTTP + '[packer]\nflush_after = "1h"')
    daemon.reload()
    daemon.wait_event("reloaded")
    for body in bodies[1:]:
        assert daemon.post("a", body) == daemon.post("b", b"kept\n") == 200
    assert all(body[100:120] in all_bytes(daemon.store) for body in bodies)
    cli(*RM, "-f", "a")
    assert not any(body[100:120] in all_bytes(daemon.store) for body in bodies)
    assert (daemon.streams(), daemon.read("b")) == (["b"], b"kept\n" * 2)
    assert daemon.post("a", b"later\n") == 200
    daemon.stop()
    later = cli("cat", "--store", "store", "a")
    assert later.stdout == b"later\n" and b"the first 303201 bytes have been erased" in later.stderr
    cli("verify", "--store", "store")


def test_a_second_try_finishes_what_a_full_disk_held_up(serve, cli, monkeypatch):
    def fail(_):
        raise OSError("database or disk is full")

    daemon, secret = serve(HTTP), random.Random(0).randbytes(50_000)
    daemon.post("a", secret)
    daemon.post("b", b"kept\n")
    daemon.kill()
    monkeypatch.setattr(Database, "vacuum", fail)
    with pytest.raises(StreamdError, match="erase 'a' again"):
        anyio.run(erase_without_daemon, daemon.store, ["a"])
    assert secret[9000:9020] in all_bytes(daemon.store)
    cli(*RM, "-f", "a")
    assert secret[9000:9020] not in all_bytes(daemon.store)
    assert daemon.streams() == ["b"]


def test_it_asks_first(serve, cli, tmp_path):
    daemon = serve(HTTP)
    daemon.post("a", b"one\n")

    def answered(answer):
        ours, theirs = pty.openpty()
        with os.fdopen(ours, "wb", 0) as keyboard, os.fdopen(theirs, "rb") as terminal:
            keyboard.write(answer)
            return subprocess.run([STREAMD, *RM, "a"], stdin=terminal, cwd=tmp_path, check=False).returncode

    assert b"no terminal" in cli(*RM, "a", input=b"y\n", code=1).stderr
    assert (answered(b"\n"), daemon.streams()) == (1, ["a"])
    assert (answered(b"y\n"), daemon.streams()) == (0, [])


def test_of_an_erased_log_only_new_lines_are_stored(serve, run, cli):
    append(run / "a.log", b"old\n")
    append(run / "b.log", b"quiet\n")
    daemon = serve(watching(LOGS))
    stored(daemon, b"old\nquiet\n")
    cli(*RM, "-f", "run")
    append(run / "a.log", b"new\n")
    os.utime(run / "b.log", (1, 1))
    daemon.stop()
    assert cli("cat", "--store", "store", "run").stdout == b"new\n"
    assert b"b.log" not in cli("ls", "--store", "store").stdout
    cli("verify", "--store", "store")


def test_a_new_copy_of_an_erased_file_is_stored(serve, run, cli, restore, tmp_path):
    """A copy may keep its time, and ext4 gives it the inode of the file that was just deleted."""
    names, source = ["deleted first.log", "replaced.log"], tmp_path / "source"
    source.write_bytes(b"a line\n")
    for name in names:
        shutil.copy2(source, run / name)
    daemon = serve(watching(LOGS))
    stored(daemon, b"a line\n" * 2)
    cli(*RM, "-f", "run")
    shutil.copy2(source, tmp_path / "copy")
    (run / names[0]).unlink()
    shutil.copy2(source, run / names[0])
    (tmp_path / "copy").replace(run / names[1])
    daemon.stop()
    assert restore("run") == dict.fromkeys(names, b"a line\n")


def test_a_backup_keeps_its_copy_until_that_is_erased_too(serve, cli):
    daemon = serve(HTTP)
    daemon.post("a", b"secret\n")
    daemon.post("b", b"kept\n")
    cli("backup", "--store", "store", "backup")
    cli(*RM, "-f", "a")
    assert b"still has a, which has been erased" in cli("backup", "--store", "store", "backup").stderr
    assert cli("cat", "--store", "backup", "a").stdout == b"secret\n"
    cli("rm", "--store", "backup", "-f", "a")
    assert not cli("backup", "--store", "store", "backup").stderr
    assert b"secret" not in all_bytes(daemon.store.with_name("backup"))
    assert cli("cat", "--store", "backup", "*").stdout == b"kept\n"


def test_forwarding_goes_on_and_the_centre_erases_its_own_copy(serve, cli, tmp_path):
    (token := tmp_path / "token").write_text("x" * 32)
    token.chmod(0o600)
    centre = serve(f'{HTTP}[[receive]]\nname = "site"\ntoken_file = "{token}"', folder="centre")
    forward = f'[forward]\nurl = "http://127.0.0.1:{centre.port("http")}"\ntoken_file = "{token}"\n'
    site = serve(EAGER + forward + 'interval = "50ms"')
    site.post("a", b"one\n")
    stored(centre, b"one\n", "site/a")
    at_centre = "rm", "--store", "centre/store", "-f", "site/a"
    assert b"erase it there first" in cli(*at_centre, code=1).stderr
    assert b"a centre keeps" in cli(*RM, "-f", "a").stderr
    wait_for(centre.archives, "the centre to close its copy")
    cli(*at_centre)
    assert centre.streams() == []
    site.post("a", b"two\n")
    site.stop()
    assert cli("cat", "--store", "centre/store", "site/a").stdout == b"two\n"
    cli("verify", "--store", "centre/store")
