import io
import random
import tarfile

import numpy as np
import pytest

import fastq_samples
import sensor_samples
import streamd
import text_samples
from streamd.archive import content_watch
from streamd.archive.reader import read_records
from streamd.archive.records import Header
from streamd.archive.writer import Writer
from streamd.codecs import choice
from streamd.codecs.choice import SAMPLE_SIZE, choose_codec
from streamd.codecs.registry import Settings
from streamd.sdk import HEAD_SIZE


def filled(text, size=2 * SAMPLE_SIZE):
    return text * (size // len(text) + 1)


READS = fastq_samples.short_reads(2000)
LOG = text_samples.log(3000)
TABLE = sensor_samples.table(6000)
NOISE = random.Random(1).randbytes(2 * SAMPLE_SIZE)
SIGNAL = np.random.default_rng(1).integers(-99, 100, (200_000, 3)).cumsum(0).astype(">i4").tobytes()
LONG_TITLE = fastq_samples.record(b"read\tmv:B:c" + b",1,0,0" * HEAD_SIZE)


def tar_of(*contents):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as tar:
        for number, content in enumerate(contents):
            (member := tarfile.TarInfo(str(number))).size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return file.getvalue()


def codecs_in(archive):
    return [each.codec for each in read_records(io.BytesIO(archive).read) if isinstance(each, Header)]


def written(data, piece_size, flushes=False, **settings):
    with Writer((archive := io.BytesIO()).write, Settings(level="fast", **settings)) as writer:
        for at in range(0, len(data), piece_size):
            writer.write(data[at : at + piece_size])
            if flushes:
                writer.flush(whole_records=True)
    assert streamd.decompress(archive.getvalue()) == data
    return archive.getvalue()


@pytest.fixture
def trials(monkeypatch):
    """The name of each codec that is tried."""
    tried, size_at_fast = [], choice._size_at_fast
    monkeypatch.setattr(
        choice,
        "_size_at_fast",
        lambda each, *rest: tried.append(each.codec.name) or size_at_fast(each, *rest),
    )
    return tried


CASES = {
    "a log": (LOG, "text"),
    "a log after NULs": (LOG[:300] + bytes(5000) + LOG, "text"),
    "a log after noise": (NOISE[:HEAD_SIZE] + LOG * 2, "text"),
    "a tar of logs": (tar_of(LOG[:9000], LOG[9000:]), "text"),
    "a table": (TABLE, "sensor"),
    "a table that repeats from afar": (filled(TABLE[:60_000], SAMPLE_SIZE), "text"),
    "samples": (SIGNAL, "sensor"),
    "noise": (NOISE, "zstd"),
    "noise after some text": (LOG[:3000] + NOISE, "zstd"),
    "reads": (READS, "dna"),
    "reads after a long preamble": (LOG[:100_000] + b"\n" + READS, "dna"),
    "reads from the middle of one": (LONG_TITLE[9:-9] + READS * 2, "dna"),
    "a title longer than the head": (LONG_TITLE, "dna"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_content_chooses(case):
    sample, name = CASES[case]
    assert choose_codec(sample).name == name


def test_a_format_that_announces_itself_needs_no_trial(trials):
    assert {choose_codec(READS, current).name for current in (None, "dna", "text")} == {"dna"}
    assert choose_codec(sensor_samples.npy(np.arange(999))).name == "sensor"
    assert not trials


@pytest.mark.parametrize("current", ["dna", "sensor", "text", "zstd"])
def test_a_few_bytes_change_nothing(current):
    assert {choose_codec(sample, current).name for sample in (b"", b"\0", b"word\n", b"1,2\n")} == {current}


@pytest.mark.parametrize(
    ("size", "current", "name"), [(95, None, "text"), (95, "zstd", "zstd"), (80, "zstd", "text")]
)
def test_a_narrow_lead_is_not_worth_a_change(monkeypatch, size, current, name):
    monkeypatch.setattr(choice, "_size_at_fast", lambda each, *_: size if each.codec.name == "text" else 100)
    assert choose_codec(LOG, current, "fast").name == name


def test_a_much_faster_codec_that_is_nearly_as_small_wins(monkeypatch):
    monkeypatch.setattr(choice, "_size_at_fast", lambda each, *_: 99 if each.codec.name == "text" else 100)
    assert choose_codec(NOISE).name == "zstd"


def test_the_current_codec_gives_way_to_one_that_is_clearly_better():
    assert choose_codec(NOISE, "text").name == "zstd"
    assert choose_codec(LOG, "zstd").name == choose_codec(LOG, "dna").name == "text"
    assert choose_codec(LOG, "of another distribution").name == "text"


@pytest.mark.parametrize("size", [511, 512, 36_864, 36_865, 40_000])
def test_a_sample_of_any_size_and_line_length_gets_a_codec(size):
    for line in (9, 5000, 20_000, size):
        assert choose_codec(filled(b"x" * line + b"\n", size)[:size]).name in ("text", "zstd")


# The reads are cut within a record.
MIXED = tar_of(filled(LOG), NOISE, filled(READS)[:-99], SIGNAL, sensor_samples.table(50_000))


def test_each_part_of_a_tar_gets_its_codec_without_a_warning():
    archive = streamd.compress(MIXED, level="fast")
    assert codecs_in(archive) == ["text", "zstd", "dna", "sensor", "sensor"]
    assert streamd.decompress(archive) == MIXED
    starts = [each.offset for each in read_records(io.BytesIO(archive).read) if isinstance(each, Header)]
    members = tarfile.open(fileobj=io.BytesIO(MIXED)).getmembers()  # noqa: SIM115
    assert all(abs(start - member.offset) < 100_000 for start, member in zip(starts, members, strict=True))


def test_neither_threads_nor_pieces_change_the_archive():
    whole = streamd.compress(MIXED, level="fast", threads=3)
    assert written(MIXED, 9973) == written(MIXED, 1_500_001) == whole


@pytest.mark.parametrize("settings", [{"codec": "text"}, {"options": {"effort": 2}}])
def test_settings_that_belong_to_a_codec_keep_it(settings):
    assert len(codecs_in(written(NOISE + filled(LOG), 99_999, **settings))) == 1


@pytest.mark.parametrize("content", [LOG, NOISE, READS], ids=["log", "noise", "reads"])
def test_steady_content_is_tried_at_most_once(content, trials):
    assert len(codecs_in(streamd.compress(filled(content, 4 * SAMPLE_SIZE), level="fast"))) == 1
    assert len(trials) == len(set(trials))


def test_content_that_keeps_changing_in_vain_is_tried_ever_more_rarely(trials, monkeypatch):
    monkeypatch.setattr(content_watch, "_CHANGE", -1)  # every stretch looks new
    stretches = [filled(LOG)[:SAMPLE_SIZE]] * 24
    archive = streamd.compress(b"".join(stretches), level="fast", options={"segment_size": 1 << 30})
    assert codecs_in(archive) == ["text"]
    assert 1 < trials.count("text") <= 10


def test_a_live_stream_recovers_from_a_misleading_first_line():
    assert codecs_in(written(b"1,2\n" * 25 + LOG, 100, flushes=True)) == ["sensor", "text"]


def test_a_live_stream_changes_its_codec_with_its_content():
    assert codecs_in(written(NOISE + filled(LOG, 3 * SAMPLE_SIZE), 50_000, flushes=True)) == ["zstd", "text"]


def test_reads_that_turn_into_something_else_are_still_warned_of():
    with pytest.warns(streamd.InputWarning, match=f"byte {len(READS)}: "):
        archive = streamd.compress(READS + filled(LOG), level="fast")
    assert codecs_in(archive) == ["dna", "text"]


def test_records_longer_than_a_stretch_keep_their_codec():
    huge = fastq_samples.record(b"read\tmv:B:c" + b",1,0,0" * (SAMPLE_SIZE // 2))
    assert codecs_in(streamd.compress(READS + huge + READS, level="fast")) == ["dna"]


@pytest.mark.parametrize("missing", [b"nan\n", b"NaN\r\n", b"NA\n"])
def test_the_readings_of_a_failed_probe_are_no_nucleotides(missing):
    assert choose_codec(b"19.9\n20.1\n" * 45 + missing * 400).name != "dna"
