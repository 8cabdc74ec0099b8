import contextlib
import os
import subprocess
import weakref

import anyio
import pytest

from daemon_probes import HTTP, ZSTD
from daemon_probes import journal as journal_of
from harness import STREAMD, Disk
from streamd.daemon.config import Config, Packing
from streamd.daemon.journal.database import Database
from streamd.daemon.journal.journal import Append, Journal
from streamd.daemon.monitoring.health import Health
from streamd.daemon.packing.faults import Faults
from streamd.daemon.packing.packer import Packer
from streamd.store import layout
from streamd.store.journal_file import JournalReader
from streamd.store.reader import StoreReader


async def test_a_finished_stream_leaves_memory_and_can_be_found_again(tmp_path):
    config = Config(store=tmp_path, packer=Packing(flush_after=0.1))
    health, path = Health(), layout.journal_path(tmp_path)
    path.parent.mkdir()
    with (
        contextlib.closing(Database(path)) as database,
        contextlib.closing(JournalReader(path)) as reader,
        contextlib.closing(Faults(tmp_path, {})) as faults,
    ):
        journal = Journal(tmp_path, database, reader, [], config.limits, health)
        packer = Packer(config, journal, reader, faults, health)

        async def connection(name):
            stream = journal.stream(name)
            await journal.append([Append(stream, [b"data"], [0])])
            journal.on_end(stream)
            return weakref.ref(stream)

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(journal.run)
            tasks.start_soon(packer.run)
            first = await connection("a")
            with anyio.fail_after(60):
                while first() is not None:
                    await connection("b")  # the latest stream may linger in a local variable
            assert journal.find("a").size == 4
            await connection("a")
            packer.stop()
            with anyio.fail_after(60):
                while journal.live:
                    await anyio.sleep(0.01)
            journal.stop()
    with StoreReader(tmp_path) as store:
        assert b"".join(store.read("a")) == b"datadata"


def test_commits_write_nothing_outside_the_store(serve, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    os.utime(scratch, (0, 0))
    daemon = serve(HTTP + ZSTD, env={"SQLITE_TMPDIR": str(scratch)})
    for number in range(100):
        assert daemon.post(str(number % 3), bytes(30_000)) == 200
    daemon.stop()
    assert scratch.stat().st_mtime == 0


@pytest.mark.parametrize("is_damaged", [False, True])
def test_commits_that_a_damaged_log_loses_are_reported(serve, is_damaged):
    daemon = serve(HTTP + ZSTD)
    daemon.post("a", b"archived")
    daemon.stop()
    daemon.start().post("a", b"precious")
    assert not daemon.events("acknowledged data may be lost")
    daemon.post("a", b"later")
    daemon.kill()
    if is_damaged:
        log = daemon.store / ".streamd" / "journal.db-wal"
        log.write_bytes(log.read_bytes().replace(b"precious", b"prEcious", 1))
    assert bool(daemon.start().events("acknowledged data may be lost")) == is_damaged
    assert daemon.read("a") == (b"archived" if is_damaged else b"archivedpreciouslater")


@pytest.mark.parametrize("removed", ["journal.db-wal", "journal.db*"])
def test_a_log_that_held_the_whole_journal_is_missed(serve, removed):
    daemon = serve(HTTP + ZSTD)
    daemon.post("a", b"precious")
    daemon.kill()
    for path in daemon.store.glob(f".streamd/{removed}"):
        path.unlink()
    assert daemon.start().events("acknowledged data may be lost")


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_store_that_cannot_be_written_is_read(serve, program, end):
    daemon = serve(HTTP + ZSTD)
    daemon.post("a", b"one")
    getattr(daemon, end)()
    for path in (own := daemon.store / ".streamd").iterdir():
        path.chmod(0o400)
    own.chmod(0o500)
    as_user = [] if os.geteuid() else [program("setpriv"), "--bounding-set=-dac_override"]
    assert subprocess.check_output([*as_user, STREAMD, "cat", "--store", daemon.store, "a"]) == b"one"
    own.chmod(0o700)


def test_a_store_on_a_full_disk_is_read(serve, cli, tmp_path):
    disk = Disk(tmp_path)
    daemon = serve(HTTP + ZSTD)
    daemon.post("a", b"one")
    daemon.stop()
    disk.fill()
    assert cli("cat", "--store", "store", "a", env=disk.env).stdout == b"one"


def test_a_newer_journal_is_refused(serve, cli):
    daemon = serve(HTTP)
    daemon.stop()
    with journal_of(daemon) as database:
        database.execute("PRAGMA user_version = 3")
    before = layout.journal_path(daemon.store).read_bytes()
    for command in ("serve", "ls"):
        assert b"needs a newer streamd" in cli(command, "--store", "store", code=1).stderr
    assert layout.journal_path(daemon.store).read_bytes() == before
