import io
import itertools
import random

import msgspec
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from archive_samples import in_planes
from streamd.archive import message_table
from streamd.archive.marks import Arrivals, differences
from streamd.archive.messages import write_marked_chunk
from streamd.archive.reader import decode, read_records
from streamd.archive.records import Chunk, Marks
from streamd.archive.writer import Writer
from streamd.codecs.registry import Settings
from streamd.sdk import DamagedError
from streamd.store.selection import Selection

TIMES = st.integers(0, 50) | st.integers(-(2**55), 2**55)
PAYLOADS = st.sampled_from([b"", b"1.5", b"a\nb"]) | st.binary(max_size=5)
MESSAGES = st.lists(st.tuples(st.sampled_from(["a", "b", "é/c"]), TIMES, PAYLOADS), min_size=1)
FROZEN = (
    "089392a161a162012782d025d85966addc9ea11d7305cf5074d9b6f7de04567aafad61"
    "8186ec8ddf73b4b0aeca861f3c190e23319b6f6d2136c391da3ba5dab28a1c88fd86c8"
)


def packed(messages, at=0):
    topics, times, payloads = zip(*messages, strict=True)
    chunk = b"".join(payload + b"\n" for payload in payloads)
    return message_table.pack(at, chunk, [len(payload) + 1 for payload in payloads], times, topics), chunk


@given(MESSAGES, st.sets(st.sampled_from(["a", "b", "é/c"])), TIMES, st.data())
def test_any_messages_come_back_in_their_order(messages, topics, since, data):
    mark, chunk = packed(messages, at=3)
    with Writer((archive := io.BytesIO()).write, Settings("zstd")) as writer:
        writer.write_chunk(b"abc")
        write_marked_chunk(writer, chunk, [mark])
    _, content = decode(read_records(io.BytesIO(archive.getvalue()).read))
    assert content.data == chunk
    skipped = data.draw(st.integers(0, len(messages)))
    fresh = 3 + sum(len(payload) + 1 for _, _, payload in messages[:skipped])
    assert Selection(since=since, topics=topics.__contains__).pieces(content, fresh) == [
        (topic, time, payload + b"\n", True)
        for topic, time, payload in messages[skipped:]
        if topic in topics and time >= since
    ]


@given(st.lists(st.tuples(st.integers(0, 9), TIMES), min_size=1), st.booleans())
def test_any_long_run_of_arrivals_comes_back(pieces, unfinished):
    sizes, times = zip(*pieces * 64, strict=True)
    mark = Arrivals(0, list(sizes), differences(0, times), None, unfinished)
    with Writer((archive := io.BytesIO()).write, Settings("zstd")) as writer:
        writer.mark(mark)
    assert Marks([mark]) in list(read_records(io.BytesIO(archive.getvalue()).read))


def test_a_steady_beat_costs_little_more_than_its_jitter():
    dice = random.Random(0)
    phases = {f"plant/{number}": dice.randrange(10**6) for number in range(50)}
    beats = itertools.product(phases.items(), range(100))
    messages = [(topic, phase + beat * 10**6 + dice.randrange(1024), b"1") for (topic, phase), beat in beats]
    mark, _ = packed(sorted(messages, key=lambda message: message[1]))
    assert mark.by_topic and len(mark.table) * 8 / len(messages) < 11


@pytest.mark.parametrize("sleeps", [False, True])
def test_a_lone_topics_times_cost_few_bits_with_a_timer_or_without(sleeps):
    """The jitter itself has 3.05 bits. The timer is a little slow, and stops for a night."""
    dice, times = random.Random(0), [0.0]
    for beat in range(1, 2000):
        due = times[-1] + 1000 if sleeps else beat * 1000.05
        times.append(due + dice.gauss(0, 2))
    mark, _ = packed(
        [("a", 1000 * (round(at) + (n > 999) * 36_000_123), b"OFF") for n, at in enumerate(times)]
    )
    assert len(mark.table) * 8 / len(times) < 3.45


def test_a_poller_whose_messages_share_their_times_costs_next_to_nothing():
    topics = random.Random(0).sample("abcdefghijklmnopqrstuvwxyz", 26)
    mark, _ = packed([(topic, beat, b"1") for beat in range(200) for topic in topics])
    assert len(mark.table) < 150


def test_each_topic_gets_a_model_of_its_own():
    dice = random.Random(0)
    levels = {f"t{number}": (dice.randrange(10**6), dice.choice([1, 7, 250])) for number in range(8)}
    messages = [
        (topic, beat, b"%d" % (level + step * dice.randrange(2)))
        for beat in range(400)
        for topic, (level, step) in levels.items()
    ]
    with Writer((archive := io.BytesIO()).write, Settings("sensor")) as writer:
        for at in range(0, len(messages), 160):
            mark, chunk = packed(messages[at : at + 160], writer.offset)
            write_marked_chunk(writer, chunk, [mark])
    records = list(read_records(io.BytesIO(archive.getvalue()).read))
    assert b"".join(content.data for content in decode(records)).split() == [
        message[2] for message in messages
    ]
    assert sum(len(record.payload) for record in records if isinstance(record, Chunk)) * 8 / len(messages) < 3


@pytest.mark.parametrize("is_old", [False, True])
def test_a_wrong_table_is_refused_or_read_but_never_crashes(is_old):
    messages = [("ab"[n % 2], n * n, b"%d" % n) for n in range(20)]
    mark, chunk = packed(messages)
    plain, wrap = mark.table, bytes
    if is_old:
        mark = in_planes([(topic, time, payload + b"\n") for topic, time, payload in messages])
        plain, wrap = zstandard.decompress(mark.table), zstandard.compress
    tables = [plain[:-5], plain[:3]]
    for at, change in itertools.product(range(len(plain)), (1, 0x80)):
        tables.append(plain[:at] + bytes([plain[at] ^ change]) + plain[at + 1 :])
    refused = 0
    for table in tables:
        try:
            unpacked = message_table.Table(msgspec.structs.replace(mark, table=wrap(table)))
            assert sorted(unpacked.sort_by_arrival(chunk)) == sorted(chunk)
            assert len(list(unpacked.pieces())) == 20
        except DamagedError:
            refused += 1
    assert refused > 10


def test_the_older_table_says_the_same():
    rows = [("abc"[n % 3], 1000 * (n * 7 % 11), b"%d\n" % n**3) for n in range(30)]
    mark, _ = packed([(topic, time, line[:-1]) for topic, time, line in rows])
    assert list(message_table.Table(in_planes(rows)).pieces()) == list(message_table.Table(mark).pieces())


def test_the_coded_table_keeps_its_bits():
    """Archives depend on them. The rows have a beat, a pause, a late message and a topic with no beat."""
    times = [1000 * n + n * n % 7 + 300 * (n == 9) + 10**9 * (n > 20) for n in range(30)]
    messages = [("a", time, b"x" * (time % 3)) for time in times] + [("b", n**4, b"") for n in range(9)]
    mark, _ = packed(messages)
    table = message_table.Table(msgspec.structs.replace(mark, table=bytes.fromhex(FROZEN)))
    assert [(topic, time, end - start) for start, end, time, topic, _ in table.pieces()] == [
        (topic, time, len(payload) + 1) for topic, time, payload in messages
    ]
