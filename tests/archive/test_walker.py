import contextlib
import copy
import io
import random

import pytest

from streamd.archive.archive_file import LocalFile
from streamd.archive.limits import Limits
from streamd.archive.marks import Damaged
from streamd.archive.reader import read_records
from streamd.archive.records import Hash, Marks, Position, frame
from streamd.archive.walker import Walker, salvage
from streamd.archive.writer import Writer
from streamd.codecs.registry import Settings

CHUNK = 300_000  # smaller ones are not decoded ahead
DATA = random.Random(1).randbytes(8 * CHUNK)
SETTINGS = Settings("zstd", "fast", {"chunk_size": CHUNK, "segment_size": 2 * CHUNK})


@pytest.fixture
def archive():
    records = []
    with Writer(records.append, SETTINGS) as writer:
        writer.write(DATA)
    return b"".join(records)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("step", [70_001, 1_000_003])
def test_an_archive_is_decoded_as_it_grows(tmp_path, archive, threads, step):
    pieces = []
    with (
        (tmp_path / "a").open("w+b", buffering=0) as file,
        contextlib.closing(Walker(LocalFile(file.fileno()), growing=True, limits=Limits(threads))) as walker,
    ):
        for at in range(0, len(archive), step):
            file.write(archive[at : at + step])
            pieces += [walker.content(each).data for each in walker.steps()]
    assert b"".join(pieces) == DATA


def test_a_wrong_hash_is_found_at_its_segment_while_the_next_is_decoded_ahead(tmp_path, archive):
    records = list(read_records(io.BytesIO(archive).read))
    records[next(at for at, record in enumerate(records) if isinstance(record, Hash))] = Hash(bytes(8))
    position, losses = Position(), []
    with (tmp_path / "a").open("w+b", buffering=0) as file:
        file.write(b"".join(frame(record, position) for record in records))
        with contextlib.closing(Walker(LocalFile(file.fileno()), growing=False, limits=Limits(3))) as walker:
            assert b"".join(each.data for each in salvage(walker, lambda _: True, losses.append)) == DATA
    assert [(loss.start, loss.end) for loss in losses] == [(2 * CHUNK, 2 * CHUNK)]


def test_marks_that_a_restart_cuts_off_are_not_read_ahead(tmp_path, archive):
    header, first, *rest = read_records(io.BytesIO(archive).read)
    position = Position()
    start = frame(header, position) + frame(first, position)
    torn = frame(Marks([Damaged(CHUNK, 1)]), copy.copy(position))
    pieces, path = [], tmp_path / "a"
    path.touch()
    with (
        path.open("rb") as file,
        contextlib.closing(Walker(LocalFile(file.fileno()), growing=True, limits=Limits(3))) as walker,
    ):
        for tail in (torn, b"".join(frame(record, position) for record in rest)):
            path.write_bytes(start + tail)
            pieces += [walker.content(each).data for each in walker.steps()]
    assert b"".join(pieces) == DATA
