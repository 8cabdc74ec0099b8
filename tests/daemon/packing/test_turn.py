import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import streamd
from streamd.archive.reader import read_records
from streamd.archive.records import Header
from streamd.daemon.config import Config, Route
from streamd.daemon.journal.feed import Backlog, Cut
from streamd.daemon.journal.open_archive import OpenArchive
from streamd.daemon.journal.stream import Stream
from streamd.daemon.monitoring.health import Health
from streamd.daemon.packing import turn
from streamd.daemon.packing.codec_events import Events
from streamd.daemon.packing.cores import Cores
from streamd.daemon.packing.faults import Faults
from streamd.daemon.packing.level_governor import LevelGovernor, lowered
from streamd.daemon.packing.model_cache import ModelCache
from streamd.daemon.packing.model_choice import ModelChooser
from streamd.daemon.packing.routes import Routes
from streamd.daemon.packing.schedule import Action, Job

DEFAULTS = Config(store=Path("store"))


def test_files_lower_the_level_only_while_their_backlog_keeps_growing():
    pace, levels = LevelGovernor(), []
    for minute, gigabytes in enumerate([50, 49, 48, 49, 50, 51, 20, 0], 1):
        pace.update(DEFAULTS, 0, gigabytes << 30, 60 * minute)
        levels.append(lowered("default", pace.steps))
    assert levels == ["default"] * 5 + ["fast"] * 2 + ["default"]


def test_only_a_slow_codec_gives_way_and_only_while_the_journal_is_nearly_full():
    pace, too_slow = LevelGovernor(), []
    pace.measured("slow", "fast", 5_000_000, 1)
    pace.measured("quick", "fast", 80_000_000, 1)
    for megabytes in (300, 600, 800, 600, 500, 600):
        pace.update(DEFAULTS, megabytes << 20, 0, 0)
        too_slow.append(
            [codec for codec in ("slow", "quick", "untried") if pace.is_too_slow(codec, pace.steps)]
        )
    assert too_slow == [[], [], ["slow"], ["slow"], [], []]


def test_a_turn_takes_a_few_seconds_and_tiny_turns_do_not_shrink_it():
    pace = LevelGovernor()
    pace.measured("text", "default", 2_000_000, 4)
    assert pace.turn_size("text", "default") == 2_000_000
    for _ in range(20):
        pace.measured("text", "default", 10, 0.001)
    assert pace.turn_size("text", "default") == pytest.approx(2_000_000, rel=0.02)


@contextlib.contextmanager
def packing(folder, route, governor):
    """Gives a function that runs a turn of the stream "a", and closes its archive afterwards."""
    config, stream = Config(store=folder, route=(route,)), Stream(1, "a", False, OpenArchive(folder, "a"))
    with contextlib.closing(Faults(folder, {})) as faults:
        chooser = ModelChooser(config.packer, Routes(config, Health()), faults, governor, Events())
        shared = turn.Shared(
            chooser, ModelCache(config.packer), Cores(2), governor, faults, Events(), lambda *_: None
        )
        yield lambda feed, steps=0: turn.pack(shared, Job(stream, Action.PACK), feed, steps=steps, threads=2)
    stream.archive.close()


class Bytes:
    backlog = Backlog()

    def __init__(self, content):
        self.buffer = bytearray(content)

    def take(self, cutter, flush):
        size = cutter.next_size(self.buffer, lambda _: None, lambda: True, shared=False)
        cutter.put(Cut(bytes(self.buffer[:size])))


@pytest.mark.parametrize(("named", "used"), [(None, ["dna", "zstd", "dna"]), ("dna", ["dna"] * 3)])
async def test_the_last_step_spares_a_codec_that_the_route_names(tmp_path, reads, named, used):
    governor = LevelGovernor()
    governor.measured("dna", "fast", 1000, 100)
    with packing(tmp_path, Route(match="*", codec=named), governor) as pack:
        for steps in (0, 3, 0):
            pack(Bytes(reads(5)), steps)
    with next(tmp_path.glob("a/*.smd")).open("rb") as archive:
        assert [record.codec for record in read_records(archive.read) if isinstance(record, Header)] == used


class Breaking:
    """Puts some chunks, and then cannot be read."""

    backlog, is_rewound = Backlog(), False

    def take(self, cutter, flush):
        for _ in range(3):
            Bytes(b"lost\n").take(cutter, flush)
        raise OSError

    def rewind(self):
        self.is_rewound = True


async def test_a_turn_that_breaks_off_leaves_none_of_its_chunks(tmp_path):
    with packing(tmp_path, Route(match="*", codec="text", level="fast"), LevelGovernor()) as pack:
        pack(Bytes(b"first\n"))
        with pytest.raises(OSError):
            pack(breaking := Breaking())
        pack(Bytes(b"second\n"))
    assert breaking.is_rewound
    assert streamd.decompress(next(tmp_path.glob("a/*.smd")).read_bytes()) == b"first\nsecond\n"


def test_no_more_threads_work_than_there_are_cores():
    cores, working, together = Cores(3), set(), threading.Barrier(3)

    def work(number):
        with cores.working():
            working.add(number)
            together.wait(30)
            count = len(working)
            together.wait(30)
            working.remove(number)
        return count

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(work, range(12))) == [3] * 12
