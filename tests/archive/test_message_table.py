import contextlib
import io
import itertools
import random

import msgspec
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from streamd.archive import message_table
from streamd.archive.messages import write_marked_chunk
from streamd.archive.reader import decode, read_records
from streamd.archive.records import Chunk
from streamd.archive.writer import Writer
from streamd.codecs.registry import Settings
from streamd.sdk import DamagedError
from streamd.store.selection import Selection

TIMES = st.integers(0, 50) | st.integers(-(2**55), 2**55)
PAYLOADS = st.sampled_from([b"", b"1.5", b"a\nb"]) | st.binary(max_size=5)
MESSAGES = st.lists(st.tuples(st.sampled_from(["a", "b", "é/c"]), TIMES, PAYLOADS), min_size=1)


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


def test_a_steady_beat_costs_little_more_than_its_jitter():
    dice = random.Random(0)
    phases = {f"plant/{number}": dice.randrange(10**6) for number in range(50)}
    beats = itertools.product(phases.items(), range(100))
    messages = [(topic, phase + beat * 10**6 + dice.randrange(1024), b"1") for (topic, phase), beat in beats]
    mark, _ = packed(sorted(messages, key=lambda message: message[1]))
    assert mark.by_topic and len(mark.table) * 8 / len(messages) < 12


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


def test_a_wrong_table_is_refused_or_read_but_never_crashes():
    mark, chunk = packed([("ab"[n % 2], n * n, b"%d" % n) for n in range(20)])
    plain = zstandard.decompress(mark.table)
    for at, change in itertools.product(range(len(plain)), (1, 0x80)):
        table = zstandard.compress(plain[:at] + bytes([plain[at] ^ change]) + plain[at + 1 :])
        with contextlib.suppress(DamagedError):
            unpacked = message_table.Table(msgspec.structs.replace(mark, table=table))
            assert sorted(unpacked.sort_by_arrival(chunk)) == sorted(chunk)
            assert len(list(unpacked.pieces())) == 20
    with pytest.raises(DamagedError):
        message_table.Table(
            msgspec.structs.replace(mark, table=zstandard.compress(plain[:-5]))
        ).sort_by_arrival(chunk)
