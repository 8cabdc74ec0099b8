"""Records with good checksums that no writer of today makes."""

import io
import json
import zlib

import msgspec
import pytest
import zstandard
from msgspec.structs import replace

import archive_samples as samples
import streamd
from streamd.archive.limits import Limits
from streamd.archive.marks import Arrivals, Deflation, GzipRun
from streamd.archive.reader import decode, read_records, segment_codec
from streamd.archive.records import End, Position, frame
from streamd.codecs.primed import MAGIC, load_model
from streamd.gzip.recipes import Reproducer
from streamd.sdk import DamagedError, StreamdError, pack_varint

ARCHIVE = samples.written(lambda writer: writer.write(b"text"))
HEADER, CHUNK, *_ = read_records(io.BytesIO(ARCHIVE).read)
NESTED = b"\x91" * 100_000


def sealed(*records):
    """Bytes are the body of a control record."""
    archive, position = b"", Position()
    for record in (*records, End(last=True)):
        if isinstance(record, bytes):
            data = pack_varint(len(record) << 1 | 1) + record
            data = b"\x89SMD\1" * (not archive) + data
            position.checksum = zlib.crc32(data, position.checksum)
            archive += data + position.checksum.to_bytes(4, "little")
        else:
            archive += frame(record, position)
    return archive


def marks(*arrays):
    return b"\2" + msgspec.msgpack.encode(arrays)


def test_what_a_later_release_may_add_is_passed_over():
    header = b"\1" + msgspec.msgpack.encode([*msgspec.structs.astuple(HEADER), "later"])
    archive = sealed(header, b"\x81later", marks([5, 0, 1, "later"]), b"\xff", CHUNK, b"\x90")
    [content] = decode(read_records(io.BytesIO(archive).read))
    assert (content.data, [mark.size for mark in content.marks]) == (b"text", [1])


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        ([b"\x7f"], "needs a newer streamd: it is of the unknown kind 127"),
        ([marks([99, 0])], "needs a newer streamd"),
        ([marks([5, 0, 1]), b"\x81", marks([5, 0, 1])], "out of place"),
        ([marks([3, 0, [1, 3], [0]])], "more or fewer times"),
        ([marks([3, 0, [4], [0], []])], "more or fewer times or topics"),
        ([marks([3, 0, [1, 3], [1 << 57, 1 << 57]])], "outside the years"),
        ([marks([8, 0, 0, 1 << 60, False, b""])], "outside the years"),
        ([marks(*[[8, 0, 0, 0, False, b""]] * 2)], "two tables"),
        ([marks([5, -1, 1])], ">= 0"),
        ([marks([7, 0, b"a", [[b"", ["zlib", "", 12, 0, 8, False], [4]]]])], "no such level"),
        ([marks([7, 0, b"a", [[b"", ["pigz", "", 6, 1, 8, False], [4]]]])], "or block size"),
        ([b"\2\x91\x94\5\0\1" + NESTED], "recursion"),
        ([b"\2\xdd\xff\xff\xff\xff"], "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_record_is_refused_with_its_cause(records, cause):
    with pytest.raises(DamagedError, match=cause):
        streamd.decompress(sealed(HEADER, *records, CHUNK))


def test_marks_before_a_hash_belong_to_no_chunk():
    def write(writer):
        for time in range(3):
            writer.mark(Arrivals(0, [0], [time]))
            writer.checkpoint()

    contents = decode(read_records(io.BytesIO(samples.written(write)).read))
    assert [len(content.marks) for content in contents] == [1, 1, 1]


def test_a_header_cannot_hide_the_memory_that_its_segment_needs():
    data = bytes(1 << 20)
    shape = {"chunk_size": len(data), "segment_size": 1 << 30, "window_bits": 23}
    archive = streamd.compress(data * 8, codec="zstd", options=shape)
    header, *records = read_records(io.BytesIO(archive).read)
    header = replace(header, options=[1 if value == 1 << 30 else value for value in header.options])
    codec, options = segment_codec(header)
    limits = Limits(1, codec.memory(options, 2 * len(data)) + codec.working_memory(options))
    contents = decode([header, *records], limits)
    assert next(contents).data == data
    with pytest.raises(StreamdError, match="--max-memory allows"):
        list(contents)


def test_info_shows_any_options(cli, tmp_path):
    odd = [1, 1, 3, 10, {None: msgspec.msgpack.Ext(1, b"")}]
    (tmp_path / "a.smd").write_bytes(sealed(replace(HEADER, options=odd), CHUNK))
    [codec] = json.loads(cli("info", "--json", "a.smd").stdout)["codecs"]
    assert list(codec["options"].values())[:4] == odd[:4] and len(codec["options"]) == 5


@pytest.mark.parametrize("run", [(bytes(100_000), None), (bytes(10), Deflation("zlib", "", 6, 0, 8, False))])
def test_a_recipe_cannot_make_much_of_nothing(run):
    sizes = []
    with pytest.raises(DamagedError, match="far more members than content"):
        Reproducer(lambda data: sizes.append(len(data)), [GzipRun(*run, [0] * 10**6)]).write(b"")
    assert sum(sizes) < 300_000


@pytest.mark.parametrize(
    "plain",
    [msgspec.msgpack.encode(["zstd", 1, {}, [[b"", b""]]]), b"\x94\xa1a\1\x81\xa1a" + NESTED],
    ids=len,
)
def test_an_odd_model_is_refused(tmp_path, plain):
    (tmp_path / "model").write_bytes(MAGIC + zstandard.compress(plain))
    with pytest.raises(StreamdError, match="is damaged"):
        load_model(tmp_path / "model")
