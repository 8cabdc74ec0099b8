import contextlib
import os
import random
import shutil
import sqlite3
import subprocess
import weakref
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from daemon_probes import HTTP, ZSTD, archived, flip
from daemon_probes import journal as journal_of
from harness import ROOT, STREAMD, Disk, wait_for
from streamd.daemon.config import Config, Packing
from streamd.daemon.journal.database import Changes, Database
from streamd.daemon.journal.journal import Append, Journal
from streamd.daemon.monitoring.health import Health
from streamd.daemon.packing.faults import Faults
from streamd.daemon.packing.packer import Packer
from streamd.store import layout
from streamd.store.entry_files import EntryFiles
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


def test_a_small_commit_writes_little_and_a_large_one_goes_past_the_log(tmp_path):
    with contextlib.closing(Database(tmp_path / "journal.db")) as database:
        before = (log := tmp_path / "journal.db-wal").stat().st_size
        for number, size in enumerate([100] * 100 + [1 << 20]):
            database.commit([(number, 1, 0, size, 0, bytes(8), bytes(40), bytes(size))], Changes())
        assert log.stat().st_size - before < 100 * 3000


def test_a_query_sees_the_last_commit_while_another_thread_is_reading(tmp_path):
    long = "WITH up(n) AS (SELECT 0 UNION SELECT n + 1 FROM up LIMIT 50000) SELECT n FROM up, counters"
    with (
        contextlib.closing(Database(path := tmp_path / "journal.db")) as database,
        contextlib.closing(JournalReader(path)) as reader,
        ThreadPoolExecutor(1) as pool,
    ):
        for number in range(1, 4):
            reading = pool.submit(reader.query, long)
            wait_for(lambda reading=reading: reading.running() or reading.done(), pause=0.001)
            database.commit([(number, 1, 0, 1, 0, b"", b"", b"x")], Changes())
            assert reader.query("SELECT count(*) FROM entries") == [(number,)]


def test_an_older_journal_gets_small_pages_once_no_reader_is_in_the_way(tmp_path):
    shutil.copytree(ROOT / "tests/golden/format1/store", tmp_path / "store")
    with contextlib.closing(sqlite3.connect(path := layout.journal_path(tmp_path / "store"))) as old:
        old.executescript(
            "PRAGMA journal_mode=DELETE; PRAGMA page_size=65536; VACUUM; PRAGMA journal_mode=WAL"
        )
    with contextlib.closing(JournalReader(path)) as reader:
        entries = reader.query("SELECT * FROM entries")
        Database(path).close()
        assert reader.query("PRAGMA page_size") == [(65536,)]
    Database(path).close()
    with contextlib.closing(JournalReader(path)) as reader:
        assert reader.query("SELECT * FROM pragma_page_size, pragma_journal_mode") == [(2048, "wal")]
        assert reader.query("SELECT * FROM entries") == entries != []


LARGE = random.Random(0).randbytes(200_000)
LAZY = HTTP + ZSTD + '[packer]\nflush_after = "1h"\n'


def entry_files(daemon):
    return sorted(daemon.store.glob(".streamd/journal.db-entries/*"))


def test_a_large_entry_survives_a_power_cut_and_its_file_goes_once_it_is_archived(serve, cli, tmp_path):
    (disk := Disk(tmp_path)).track_syncs()
    daemon = serve(LAZY, env=disk.env)
    assert [daemon.post("a", body) for body in (b"small", LARGE, b"last")] == [200] * 3
    daemon.kill()
    disk.lose_power()
    [file] = entry_files(daemon)
    file.with_name(str(int(file.name) + 5)).write_bytes(b"of a commit that never ended")
    cli("backup", "--store", "store", "copy")
    assert cli("cat", "--store", "copy", "a").stdout == daemon.read("a") == b"small" + LARGE + b"last"
    daemon.start().stop()
    assert (daemon.read("a"), entry_files(daemon)) == (b"small" + LARGE + b"last", [])
    assert layout.journal_path(daemon.store).stat().st_size < 32 << 10


@pytest.mark.parametrize("harm", [flip, os.unlink])
def test_a_large_entry_whose_file_is_harmed_is_named_as_lost(serve, cli, harm):
    daemon = serve(LAZY)
    daemon.post("a", LARGE)
    daemon.kill()
    harm(*entry_files(daemon))
    assert b"bytes 0 to 199999 are lost" in cli("cat", "--store", "store", "a", code=1).stderr
    assert b"damaged in the journal" in cli("backup", "--store", "store", "copy", code=1).stderr


def test_a_large_entry_that_the_disk_has_no_room_for_leaves_no_file(serve, tmp_path):
    disk = Disk(tmp_path)
    daemon = serve(LAZY, env=disk.env)
    disk.fill()
    assert (daemon.post("a", LARGE), entry_files(daemon)) == (503, [])
    disk.free()
    wait_for(lambda: daemon.post("a", LARGE) == 200)
    assert daemon.read("a") == LARGE


def test_large_entries_that_are_archived_meanwhile_are_missed_by_no_reader_and_no_backup(serve):
    daemon = serve(LAZY)
    daemon.post("a", LARGE)
    daemon.post("a", LARGE)
    with contextlib.closing(JournalReader(path := layout.journal_path(daemon.store))) as reader:
        entries = reader.entries(1, iter(reader.places(1, 0)[0]))
        assert next(entries).data == LARGE
        with EntryFiles(path).held():
            daemon.configure(HTTP + ZSTD + '[packer]\nflush_after = "10ms"\n')
            daemon.reload()
            archived(daemon, 2 * len(LARGE))
            wait_for(lambda: not reader.query("SELECT id FROM entries"))
            assert len(entry_files(daemon)) == 2
        daemon.post("b", b"another commit")
        assert (entry_files(daemon), list(entries)) == ([], [])


def test_a_newer_journal_is_refused(serve, cli):
    daemon = serve(HTTP)
    daemon.stop()
    with journal_of(daemon) as database:
        database.execute("PRAGMA user_version = 3")
    before = layout.journal_path(daemon.store).read_bytes()
    for command in ("serve", "ls"):
        assert b"needs a newer streamd" in cli(command, "--store", "store", code=1).stderr
    assert layout.journal_path(daemon.store).read_bytes() == before
