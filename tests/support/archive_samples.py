"""Small archives that between them have every record and every mark."""

import gzip
import hashlib
import io
import itertools

import msgspec
import xxhash
import zstandard

import fastq_samples
import sensor_samples
from streamd.archive import mates, message_table
from streamd.archive.catalog import Catalog, index_of
from streamd.archive.marks import (
    Arrivals,
    Damaged,
    Deflation,
    FileCursor,
    FilePart,
    GzipOriginal,
    GzipRecipe,
    GzipRun,
    Messages,
    differences,
)
from streamd.archive.messages import write_marked_chunk
from streamd.archive.records import End, frame
from streamd.archive.walker import Step
from streamd.archive.writer import Writer
from streamd.codecs.registry import Settings

TEXT = b"".join(b"line %d\n" % number for number in range(30))
TIME = 1_900_000_000_000_000
PACKED = gzip.compress(TEXT, mtime=0)
MATES = [fastq_samples.named(b"a/%d" % mate, b"b/%d" % mate) for mate in (1, 2)]
TABLE = sensor_samples.table(8)
ZSTD = Settings("zstd", "fast", {"chunk_size": 100, "segment_size": 150, "window_bits": 10})


def written(write, settings=ZSTD):
    with Writer((archive := io.BytesIO()).write, settings) as writer:
        write(writer)
    return archive.getvalue()


def _original(at):
    return GzipOriginal(
        at, b"a.gz", len(PACKED), hashlib.sha256(PACKED).digest(), hashlib.md5(PACKED).digest()
    )


def _recipe(at):
    run = GzipRun(PACKED[:10], Deflation("zlib", "zlib 1", 9, 128 << 10, 8, False), [len(TEXT)])
    return GzipRecipe(at, b"a.gz", [run])


def cursor(at, version, name, content, kind=None):
    digest = xxhash.xxh3_128_digest(content)
    return FileCursor(at, version, name, 0, len(content), digest, "whole", kind, 0o644, TIME * 1000)


def from_gzip(writer):
    writer.mark(FilePart(0, b"a.gz", 0, "gzip"))
    writer.mark(_recipe(0))
    writer.write(TEXT)
    writer.mark(_original(len(TEXT)))


def pair(writer):
    mates.write_set(writer, [(FilePart(0, b"r%d" % n, mate=n), iter([MATES[n - 1]])) for n in (1, 2)])


def watched(writer):
    for mark in (cursor(0, 1, b"b.log", TEXT), FilePart(0, b"b.log"), Arrivals(0, [len(TEXT)], [TIME])):
        writer.mark(mark)
    writer.write_chunk(TEXT)
    writer.mark(cursor(writer.offset, 2, b"a.gz", TEXT, "gzip"))
    writer.write_chunk(TEXT)
    writer.mark(_original(writer.offset))
    writer.mark(_recipe(writer.offset))


def messages(payload=b"%d\n"):
    """Each one's topic, time and bytes. Their times are not in order."""
    return [("plant/" + "abc"[n % 3], TIME + 1000 * (n ^ 5), payload % (n * n)) for n in range(20)]


def in_planes(rows):
    """The mark for these messages, in the form that release 0.1.0 wrote."""
    topics, earliest = sorted({topic for topic, _, _ in rows}), min(time for _, time, _ in rows)
    times = [[time - earliest for other, time, _ in rows if other == topic] for topic in topics]
    by_topic = sorted(range(len(rows)), key=lambda place: rows[place][0])
    by_time = sorted(by_topic, key=lambda place: rows[place][1])
    numbers = [[*map(len, times)], [7] * len(times), [own[0] for own in times]]
    numbers.append([step - 7 for own in times for step in differences(own[0], own[1:])])
    numbers.append([len(rows[place][2]) for place in by_topic])
    numbers.append([by_time.index(place) - place for place in range(len(rows))])
    table = bytes([len(head := msgspec.msgpack.encode([topics, 1, [2] * 6]))]) + head
    for column, shift in itertools.product(numbers, (0, 8)):
        table += bytes((2 * n if n >= 0 else -2 * n - 1) >> shift & 255 for n in column)
    return Messages(0, earliest, max(map(max, times)), True, zstandard.compress(table))


def in_old_table(writer):
    rows = messages()
    write_marked_chunk(writer, b"".join(line for _, _, line in rows), [in_planes(rows)])


def in_table(rows):
    def write(writer):
        topics, times, lines = zip(*rows, strict=True)
        chunk = b"".join(lines)
        write_marked_chunk(
            writer, chunk, [message_table.pack(writer.offset, chunk, [*map(len, lines)], times, topics)]
        )

    return write


def arrivals(writer):
    writer.mark(Arrivals(0, [2, 3], [TIME, -5], ["a", "b"], unfinished=True))
    writer.write_chunk(b"1\n234")
    writer.mark(Arrivals(5, [2], [TIME - 5], "b"))
    writer.mark(Damaged(5, 2))
    writer.write_chunk(b"5\n")


def many_arrivals(writer):
    writer.mark(Arrivals(0, [2] * 70, [TIME, *(1000 + n % 3 for n in range(69))]))
    writer.write_chunk(b"1\n" * 70)


def lossy(writer):
    first = TABLE.index(b"\n", len(TABLE) // 2) + 1
    writer.mark(Arrivals(0, [first, len(TABLE) - first], [TIME, 1]))
    writer.write_chunk(TABLE)


def indexed():
    writer, catalog = Writer((archive := io.BytesIO()).write, ZSTD), Catalog()
    marks = [cursor(0, 1, b"b.log", TEXT), Arrivals(0, [len(TEXT)], [TIME], "a")]
    for mark in marks:
        writer.mark(mark)
    writer.write_chunk(TEXT)
    writer.checkpoint()
    catalog.add_step(Step(0, len(TEXT), marks))
    archive.writelines(frame(record, writer.position) for record in (index_of(catalog), End(last=True)))
    return archive.getvalue()


def archives():
    return {
        "plain": written(lambda writer: writer.write(TEXT)),
        "from gzip": written(from_gzip),
        "pair": written(pair, Settings("dna", "fast")),
        "watched": written(watched),
        "numbers by topic": written(in_table(messages())),
        "an older table": written(in_old_table),
        "words by topic": written(in_table(messages(b"state %d\n"))),
        "messages of two lines": written(in_table(messages(b"a\n%d\n"))),
        "arrivals": written(arrivals),
        "many arrivals": written(many_arrivals),
        "lossy": written(lossy, Settings("sensor", "fast", {"error": 2})),
        "indexed": indexed(),
    }
