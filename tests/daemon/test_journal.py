import contextlib
import os
import weakref

import anyio

from daemon_probes import HTTP, ZSTD
from streamd.daemon.config import Config, Packing
from streamd.daemon.database import Database
from streamd.daemon.faults import Faults
from streamd.daemon.health import Health
from streamd.daemon.journal import Append, Journal
from streamd.daemon.packer import Packer
from streamd.store import layout
from streamd.store.journal_file import JournalReader
from streamd.store.reader import Store


async def test_a_finished_stream_leaves_memory_and_can_be_found_again(tmp_path):
    config = Config(store=tmp_path, packer=Packing(flush_after=0.1))
    health, path = Health(), layout.journal_path(tmp_path)
    path.parent.mkdir()
    with (
        contextlib.closing(Database(path)) as database,
        contextlib.closing(JournalReader(path)) as reader,
        contextlib.closing(Faults(tmp_path / "attempt")) as faults,
    ):
        journal = Journal(tmp_path, database, reader, [], config.limits, health)
        packer = Packer(config, journal, reader, faults, health)

        async def connection(name):
            stream = journal.stream(name)
            await journal.append([Append(stream, [b"data"], [0])])
            packer.finish(stream)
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
    with Store(tmp_path) as store:
        assert b"".join(store.read("a")) == b"datadata"


def test_commits_write_nothing_outside_the_store(serve, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    os.utime(scratch, (0, 0))
    daemon = serve(HTTP + ZSTD, env={"SQLITE_TMPDIR": str(scratch)})
    for number in range(100):
        assert daemon.post(str(number % 3), bytes(30_000)) == 200
    daemon.stop()
    assert scratch.stat().st_mtime == 0
