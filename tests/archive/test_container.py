import io
import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamd
from streamd.archive.limits import Limits
from streamd.archive.marks import FilePart
from streamd.archive.reader import decode, file_pieces, read_records
from streamd.archive.records import Chunk, End, Hash, Header, Parser, Position, frame
from streamd.archive.writer import Writer
from streamd.codecs.registry import Settings, codec_named
from streamd.sdk import DamagedError, StreamdError

TEXT = b"".join(b"line %d of some text\n" % number for number in range(40))
SMALL = Settings("zstd", options={"chunk_size": 100, "segment_size": 250})


def archive(pieces, settings=SMALL, threads=1, marks=()):
    records = []
    with Writer(records.append, settings, Limits(threads)) as writer:
        for mark in marks:
            writer.mark(mark)
        for piece in pieces:
            writer.write(piece)
    return b"".join(records)


def records_of(data):
    return list(read_records(io.BytesIO(data).read))


def segments_of(data):
    parser, ends = Parser(), [0]
    ends += [parser.position.byte for record in parser.feed(data) if isinstance(record, End)]
    return [data[start:end] for start, end in itertools.pairwise(ends)]


def test_every_flipped_bit_is_an_error():
    data = archive([TEXT], marks=[FilePart(0, b"name")])
    assert streamd.decompress(data) == TEXT
    for at, bit in itertools.product(range(len(data)), range(8)):
        with pytest.raises(DamagedError):
            streamd.decompress(data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :], threads=1)


def test_every_cut_is_an_error():
    data = archive([TEXT], marks=[FilePart(0, b"name")])
    for size in range(len(data)):
        with pytest.raises(DamagedError):
            streamd.decompress(data[:size])


def test_segments_cannot_be_dropped_repeated_or_reordered():
    segments = segments_of(archive([TEXT]))
    assert len(segments) == 3
    for count in range(1, 5):
        for order in itertools.product(range(3), repeat=count):
            if order != (0, 1, 2):
                with pytest.raises(DamagedError):
                    streamd.decompress(b"".join(segments[index] for index in order))


def test_no_record_can_be_dropped():
    records = []
    with Writer(records.append, SMALL) as writer:
        writer.write(TEXT)
    for index in range(len(records)):
        with pytest.raises(DamagedError):
            streamd.decompress(b"".join(records[:index] + records[index + 1 :]))


def test_joined_archives_are_an_archive():
    assert streamd.decompress(archive([TEXT]) + archive([]) + archive([b"more"])) == TEXT + b"more"


def test_bytes_after_the_end_are_an_error():
    with pytest.raises(DamagedError):
        streamd.decompress(archive([TEXT]) + b"\0")


def test_the_hash_catches_wrong_content_under_good_checksums():
    position = Position()
    records = [
        Hash(bytes(8)) if isinstance(record, Hash) else record for record in records_of(archive([TEXT]))
    ]
    with pytest.raises(DamagedError, match="hash"):
        streamd.decompress(b"".join(frame(record, position) for record in records))


@pytest.mark.parametrize("size", [1, 100, 8000])
def test_a_small_chunk_costs_at_most_8_bytes(size):
    assert len(frame(Chunk(size, bytes(size)), Position())) - size <= 8


@pytest.mark.parametrize("codec", ["zstd", "dna"])
def test_the_archive_does_not_depend_on_write_sizes_or_threads(codec):
    rng = random.Random(1)
    data = b"".join(
        b"@r%d\n%s\n+\n%s\n" % (n, bytes(rng.choices(b"ACGT", k=50)), b"I" * 50) for n in range(3000)
    )
    settings = Settings(codec, "fast", {"chunk_size": 20_000, "segment_size": 100_000})
    expected = archive([data], settings)
    assert sum(isinstance(record, Header) for record in records_of(expected)) > 2
    for step, threads in [(7, 1), (4096, 2), (70_001, 8)]:
        assert (
            archive([data[at : at + step] for at in range(0, len(data), step)], settings, threads) == expected
        )


@given(
    st.lists(st.tuples(st.binary(max_size=300), st.sampled_from(["", "flush", "checkpoint", "replace"]))),
    st.integers(1, 200),
    st.integers(1, 500),
    st.integers(1, 3),
)
def test_any_writes_flushes_and_changes_of_writer_come_back(steps, chunk_size, segment_size, threads):
    settings = Settings("zstd", "fast", {"chunk_size": chunk_size, "segment_size": segment_size})
    records, written = [], b""
    writer = Writer(records.append, settings, Limits(threads), verify=True)
    for data, action in steps:
        writer.write(data)
        written += data
        if action:
            writer.flush() if action == "flush" else writer.checkpoint()
            assert b"".join(content.data for content in decode(Parser().feed(b"".join(records)))) == written
        if action == "replace":
            writer = Writer(records.append, settings, Limits(threads), position=writer.position)
    writer.close()
    assert streamd.decompress(b"".join(records), threads=threads) == written


@given(st.lists(st.binary(max_size=400), min_size=1, max_size=8))
def test_marks_tell_files_apart_across_chunks_and_segments(contents):
    starts = itertools.accumulate(map(len, contents), initial=0)
    marks = [
        FilePart(start, b"%d" % number) for number, start in zip(range(len(contents)), starts, strict=False)
    ]
    found = {}
    for file, offset, data in file_pieces(decode(records_of(archive(contents, marks=marks)))):
        assert offset == len(found.setdefault(file.name, b""))
        found[file.name] += data
    assert list(found.values()) == contents


def test_verification_keeps_a_wrong_chunk_from_the_sink(monkeypatch):
    codec = codec_named("zstd")
    kind = type(codec.encoder(codec.preset("fast")))
    encode = kind.encode
    monkeypatch.setattr(kind, "encode", lambda self, chunk: encode(self, chunk.upper()))
    records = []
    with (
        pytest.raises(StreamdError, match="does not decode"),
        Writer(records.append, SMALL, verify=True) as writer,
    ):
        writer.write(TEXT)
    assert [type(record) for record in Parser().feed(b"".join(records))] == [Header]
