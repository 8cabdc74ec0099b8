"""A reader made from docs/format.md alone. Of streamd.archive, it uses only the coder of message tables."""

import hashlib
import io
import itertools
import struct
import zlib
from types import SimpleNamespace

import msgspec
import pytest
import xxhash
import zstandard

import archive_samples as samples
import streamd
from streamd.archive.coded_marks import CodedMessages
from streamd.archive.message_columns import decode as decode_columns

HEADER, MARKS, PACKED_MARKS, HASH, SEGMENT_END, ARCHIVE_END, INDEX = range(1, 8)
HEADER_FIELDS = "codec version options offset index needs loss distribution"
MARK_FIELDS = {
    1: ("file part", "name offset gzip mate"),
    2: ("gzip original", "name size sha256 md5 mate"),
    3: ("arrivals", "sizes steps topic unfinished"),
    4: (
        "file cursor",
        "version name start size digest status gzip mode mtime_ns renamed_from examined"
        " folder_modes replaces sample",
    ),
    5: ("damaged", "size"),
    6: ("line counts", "counts"),
    7: ("gzip recipe", "name runs mate"),
    8: ("messages", "earliest span by_topic table added"),
    9: ("coded messages", "earliest span by_topic table added"),
    10: ("coded arrivals", "earliest table unfinished"),
}

unpack = msgspec.msgpack.decode


def named(fields, values, **more):
    return SimpleNamespace(**dict(zip(fields.split(), values, strict=True)), **more)


def header_of(array):
    return named(HEADER_FIELDS, array + [[], None, None][len(array) - 5 :])


def mark_of(array):
    kind, fields = MARK_FIELDS[array[0]]
    return named("at " + fields, array[1:], kind=kind)


def varint(file):
    byte = file.read(1)[0]
    return byte if byte < 0x80 else byte - 0x80 + (varint(file) << 7)


def records(archive):
    """Each one's kind, or None for a chunk, and its data."""
    file, kind = io.BytesIO(archive), ARCHIVE_END
    while (start := file.tell()) < len(archive):
        if kind in (SEGMENT_END, ARCHIVE_END):
            assert file.read(5) == bytes.fromhex("89534D4401")
            checksum = 0
        head = varint(file)
        body = file.read(head >> 1)
        checksum = zlib.crc32(archive[start : file.tell()], checksum)
        assert file.read(4) == struct.pack("<I", checksum)
        kind = body[0] if head & 1 else None
        yield kind, body[head & 1 :]
    assert kind == ARCHIVE_END


def zstd_decoder(header, dictionary=b""):
    assert (header.codec, header.version) == ("zstd", 1)
    known = zstandard.ZstdCompressionDict(dictionary, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
    return zstandard.ZstdDecompressor(known if dictionary else None).decompressobj().decompress


def rows_of(mark):
    """Each row's topic, time and size, and the row for each place in the stream."""
    table = io.BytesIO(zstandard.decompress(mark.table))
    topics, unit, widths = unpack(table.read(varint(table)))

    def column(count):
        planes = [table.read(count) for _ in range(widths.pop(0))]
        stored = [int.from_bytes(bytes(plane[n] for plane in planes), "little") for n in range(count)]
        return [-(number + 1) // 2 if number % 2 else number // 2 for number in stored]

    counts, periods, firsts = (column(len(topics)) for _ in range(3))
    jitters, sizes = iter(column(sum(counts) - len(topics))), iter(column(sum(counts)))
    rows = []
    for topic, count, period, first in zip(topics, counts, periods, firsts, strict=True):
        ticks = itertools.accumulate([first, *(period + next(jitters) for _ in range(count - 1))])
        rows += [(topic, mark.earliest + tick * unit, next(sizes)) for tick in ticks]
    by_time = sorted(range(len(rows)), key=lambda row: rows[row][1])
    return rows, [by_time[place + move] for place, move in enumerate(column(len(rows)))]


def coded_rows_of(mark):
    """The same. The page leaves the coding of the columns to the source, as it does with payloads."""
    table = io.BytesIO(mark.table)
    head = table.read(varint(table))
    topics, unit, count = unpack(zstandard.decompress(head) if head[0] == 0x28 else head)
    _, columns = decode_columns(CodedMessages(0, 0, 0, False, mark.table))
    counts, ticks, sizes, moves = (column.tolist() for column in columns())
    labels = [topic for topic, own in zip(topics, counts, strict=True) for _ in range(own)]
    rows = list(zip(labels, (mark.earliest + tick * unit for tick in ticks), sizes, strict=True))
    by_time = sorted(range(count), key=ticks.__getitem__)
    return rows, sorted(range(count), key=lambda row: by_time.index(row) + moves[row])


def read(archive, decoder_for=zstd_decoder):
    found = SimpleNamespace(content=b"", headers=[], marks=[], pieces=[])
    marks, index, offset = [], 0, None
    for kind, data in records(archive):
        if kind == HEADER:
            found.headers.append(header := header_of(unpack(data)))
            assert header.index == index and (not index or header.offset == offset)
            decode, hashed, offset = decoder_for(header), b"", header.offset
        elif kind is None:
            size = varint(body := io.BytesIO(data))
            chunk = decode(body.read())
            hashed += chunk
            chunk = in_order(chunk, marks, found.pieces)
            assert len(chunk) == size or header.loss
            assert all(offset <= mark.at < offset + size for mark in marks)
            found.content += chunk
            offset += size
        elif kind == HASH:
            assert data == xxhash.xxh3_64_digest(hashed)
            hashed = b""
        elif kind in (SEGMENT_END, ARCHIVE_END):
            assert not hashed
            index = index + 1 if kind == SEGMENT_END else 0
        else:
            assert kind in (MARKS, PACKED_MARKS, INDEX)
        is_marks = kind in (MARKS, PACKED_MARKS)
        marks = (
            [*map(mark_of, unpack(zstandard.decompress(data) if kind == PACKED_MARKS else data))]
            if is_marks
            else []
        )
        found.marks += marks
    return found


def in_order(chunk, marks, pieces):
    """The content of a decoded chunk. `pieces` gets the topic, time and size of all that arrived."""
    for mark in marks:
        if mark.kind == "arrivals":
            topics = mark.topic if isinstance(mark.topic, list) else [mark.topic] * len(mark.sizes)
            pieces += zip(topics, itertools.accumulate(mark.steps), mark.sizes, strict=True)
        elif mark.kind == "coded arrivals":
            pieces += [(None, time, size) for _, time, size in coded_rows_of(mark)[0]]
        elif mark.kind in ("messages", "coded messages"):
            rows, order = rows_of(mark) if mark.kind == "messages" else coded_rows_of(mark)
            pieces += [rows[row] for row in order]
            if mark.by_topic:
                lines = [line[7:-1] if mark.added else line for line in chunk.split(b"\n")]
                if len(lines) > len(rows) + 1:
                    ends = itertools.accumulate((size for _, _, size in rows), initial=0)
                    lines = [chunk[start : end - 1] for start, end in itertools.pairwise(ends)]
                content = b"".join(lines[row] + b"\n" for row in order)
                assert len(chunk) == len(content) + mark.added
                return content
    return chunk


def of_kind(found, kind):
    return [mark for mark in found.marks if mark.kind == kind]


def files_of(found):
    parts, files = of_kind(found, "file part"), {}
    for part, end in zip(parts, [*(part.at for part in parts[1:]), None], strict=True):
        key = part.name, part.mate
        assert part.offset == len(files.setdefault(key, b""))
        files[key] += found.content[part.at : end]
    return files


def test_joined_archives_of_several_segments():
    archive = samples.written(lambda writer: writer.write(samples.TEXT))
    found = read(archive + streamd.compress(b"", codec="zstd") + archive)
    assert found.content == samples.TEXT * 2
    assert [header.index for header in found.headers] == [0, 1, 0, 0, 1]


def test_options_start_with_the_common_ones():
    options = {"chunk_size": 1234, "segment_size": 5678}
    for codec in ("zstd", "dna", "sensor", "text"):
        _, data = next(records(streamd.compress(b"", codec=codec, level="fast", options=options)))
        assert unpack(data)[2][:2] == [1234, 5678]


def test_a_gzip_file_is_made_again():
    found = read(samples.written(samples.from_gzip))
    assert files_of(found) == {(b"a.gz", 0): samples.TEXT}
    [recipe], [original] = of_kind(found, "gzip recipe"), of_kind(found, "gzip original")
    [(header, (deflater, _, level, _, memory, flushed), [size])] = recipe.runs
    assert (deflater, flushed, size) == ("zlib", False, len(found.content))
    stream = zlib.compressobj(level, wbits=-15, memLevel=memory)
    packed = header + stream.compress(found.content) + stream.flush()
    packed += struct.pack("<II", zlib.crc32(found.content), size)
    assert (original.size, original.sha256) == (len(packed), hashlib.sha256(packed).digest())


def test_a_pair():
    found = read(samples.written(samples.pair))
    assert files_of(found) == {(b"r1", 1): samples.MATES[0], (b"r2", 2): samples.MATES[1]}


def test_watched_files():
    found = read(samples.written(samples.watched))
    cursors = of_kind(found, "file cursor")
    assert [(cursor.name, cursor.gzip) for cursor in cursors] == [(b"b.log", None), (b"a.gz", "gzip")]
    for cursor in cursors:
        assert cursor.digest == xxhash.xxh3_128_digest(
            found.content[cursor.at :][: cursor.size - cursor.start]
        )


@pytest.mark.parametrize(
    ("payload", "by_topic", "has_keys"),
    [(b"%d\n", True, True), (b"state %d\n", True, False), (b"a\n%d\n", True, False)],
)
def test_messages(payload, by_topic, has_keys):
    rows = samples.messages(payload)
    found = read(samples.written(samples.in_table(rows)))
    assert [(mark.by_topic, mark.added > 0) for mark in found.marks] == [(by_topic, has_keys)]
    assert found.content == b"".join(line for _, _, line in rows)
    assert found.pieces == [(topic, time, len(line)) for topic, time, line in rows]


def test_messages_in_the_older_table():
    found = read(samples.written(samples.in_old_table))
    assert found.content == b"".join(line for _, _, line in samples.messages())
    assert found.pieces == [(topic, time, len(line)) for topic, time, line in samples.messages()]


def test_many_arrivals():
    found = read(samples.written(samples.many_arrivals))
    assert [mark.kind for mark in found.marks] == ["coded arrivals"]
    assert found.pieces[:3] == [(None, samples.TIME + after, 2) for after in (0, 1000, 2001)]


def test_arrivals_and_damage():
    found = read(samples.written(samples.arrivals))
    assert found.pieces == [("a", samples.TIME, 2), ("b", samples.TIME - 5, 3), ("b", samples.TIME - 5, 2)]
    assert [mark.unfinished for mark in of_kind(found, "arrivals")] == [True, False]
    assert [(mark.at, mark.size) for mark in of_kind(found, "damaged")] == [(5, 2)]


def test_a_lossy_chunk_is_placed_by_its_lines():
    archive = samples.archives()["lossy"]
    found = read(archive, lambda _: lambda _: streamd.decompress(archive))  # what is in a payload is not here
    [counts], [(_, _, first), _] = of_kind(found, "line counts"), found.pieces
    assert found.headers[0].loss and counts.counts == [samples.TABLE.count(b"\n", 0, first)]
    assert found.content.count(b"\n") == samples.TABLE.count(b"\n")


def test_the_index_is_found_from_the_end():
    archive = samples.indexed()
    [length] = struct.unpack("<I", archive[-14:-10])
    frame = archive[-14 - length : -14]
    assert [data[:-4] for kind, data in records(archive) if kind == INDEX] == [frame]
    index, size = (
        named("end size times loss files topics reads stretches stored", unpack(zstandard.decompress(frame))),
        len(samples.TEXT),
    )
    assert (index.end, index.size, index.times, index.loss) == (size, size, [samples.TIME] * 2, None)
    assert index.topics == {"a": [1, size]}
    file = named("cursor first end size stored is_lossy original has_recipe reads", index.files[1])
    assert [mark_of(file.cursor)] == of_kind(read(archive), "file cursor")
    assert (file.first, file.end, file.size, file.original) == (0, size, size, None)


def test_a_primed_model(cli, tmp_path):
    (tmp_path / "sample").write_bytes(samples.TEXT)
    cli("train", "--codec", "zstd", "sample", "-o", "model")
    model = (tmp_path / "model").read_bytes()
    assert model[:5] == bytes.fromhex("89534D4D01")
    plain = zstandard.decompress(model[5:])
    lessons = named("codec version options lessons reference", unpack(plain)).lessons
    dictionary = b"".join(chunk for chunk, _ in lessons)
    archive = streamd.compress(samples.TEXT, model=tmp_path / "model")
    found = read(archive, lambda header: zstd_decoder(header, dictionary))
    assert found.content == samples.TEXT
    assert found.headers[0].needs == [["model", "model", hashlib.sha256(plain).digest()[:16]]]
