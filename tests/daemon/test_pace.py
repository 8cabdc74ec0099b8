from pathlib import Path

import pytest

import streamd
from streamd.archive.reader import read_records
from streamd.archive.records import Header
from streamd.daemon.config import Config, Route
from streamd.daemon.journal.feed import Cut
from streamd.daemon.journal.open_archive import OpenArchive
from streamd.daemon.journal.stream import Stream
from streamd.daemon.monitoring.health import Health
from streamd.daemon.packing.faults import Faults
from streamd.daemon.packing.level_governor import LevelGovernor
from streamd.daemon.packing.routes import Routes
from streamd.daemon.packing.turn import Coder

DEFAULTS = Config(store=Path("store"))


def test_files_lower_the_level_only_while_their_backlog_keeps_growing():
    pace, levels = LevelGovernor(), []
    for minute, gigabytes in enumerate([50, 49, 48, 49, 50, 51, 20, 0], 1):
        pace.update(DEFAULTS, 0, gigabytes << 30, 60 * minute)
        levels.append(pace.level("default"))
    assert levels == ["default"] * 5 + ["fast"] * 2 + ["default"]


def test_only_a_slow_codec_gives_way_and_only_while_the_journal_is_nearly_full():
    pace, too_slow = LevelGovernor(), []
    pace.measured("slow", "fast", 5_000_000, 1)
    pace.measured("quick", "fast", 80_000_000, 1)
    for megabytes in (300, 600, 800, 600, 500, 600):
        pace.update(DEFAULTS, megabytes << 20, 0, 0)
        too_slow.append([codec for codec in ("slow", "quick", "untried") if pace.is_too_slow(codec)])
    assert too_slow == [[], [], ["slow"], ["slow"], [], []]


def test_a_turn_takes_a_few_seconds_and_tiny_turns_do_not_shrink_it():
    pace = LevelGovernor()
    pace.measured("text", "default", 2_000_000, 4)
    assert pace.turn_size("text", "default") == 2_000_000
    for _ in range(20):
        pace.measured("text", "default", 10, 0.001)
    assert pace.turn_size("text", "default") == pytest.approx(2_000_000, rel=0.02)


class Bytes:
    def __init__(self, content):
        self.buffer = bytearray(content)

    def take(self, cutter, flush):
        size = cutter.next_size(self.buffer, lambda _: None, lambda: True, shared=False)
        cutter.put(Cut(bytes(self.buffer[:size])))


@pytest.mark.parametrize(("named", "used"), [(None, ["dna", "zstd", "dna"]), ("dna", ["dna"] * 3)])
async def test_the_last_step_spares_a_codec_that_the_route_names(tmp_path, reads, named, used):
    config, pace = Config(store=tmp_path, route=(Route(match="*", codec=named),)), LevelGovernor()
    faults, stream = Faults(tmp_path / "attempt"), Stream(1, "a", False, OpenArchive(tmp_path, "a"))
    coder = Coder(config, Routes(config, Health()), faults, pace)
    pace.measured("dna", "fast", 1000, 100)
    for seconds in (0, 60, 0):
        pace.hurry(seconds)
        coder.pack(stream, Bytes(reads(5)), flush=True)
    stream.archive.close()
    faults.close()
    with next(tmp_path.glob("a/*.smd")).open("rb") as archive:
        assert [record.codec for record in read_records(archive.read) if isinstance(record, Header)] == used


class Breaking:
    """Puts some chunks, and then cannot be read."""

    is_rewound = False

    def take(self, cutter, flush):
        for _ in range(3):
            Bytes(b"lost\n").take(cutter, flush)
        raise OSError

    def rewind(self):
        self.is_rewound = True


async def test_a_turn_that_breaks_off_leaves_none_of_its_chunks(tmp_path):
    config = Config(store=tmp_path, route=(Route(match="*", codec="text", level="fast"),))
    faults, stream = Faults(tmp_path / "attempt"), Stream(1, "a", False, OpenArchive(tmp_path, "a"))
    coder, breaking = Coder(config, Routes(config, Health()), faults, LevelGovernor()), Breaking()
    coder.pack(stream, Bytes(b"first\n"), flush=True)
    with pytest.raises(OSError):
        coder.pack(stream, breaking, flush=True)
    coder.pack(stream, Bytes(b"second\n"), flush=True)
    stream.archive.close()
    faults.close()
    assert breaking.is_rewound
    assert streamd.decompress(next(tmp_path.glob("a/*.smd")).read_bytes()) == b"first\nsecond\n"
