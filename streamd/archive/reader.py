"""Turns an archive's records back into content."""

import contextlib
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from typing import Any

import xxhash

from streamd.archive.content import Content
from streamd.archive.limits import Limits
from streamd.archive.marks import FilePart, Mark, messages_among
from streamd.archive.records import Chunk, End, Hash, Header, Marks, Parser, Position, Record
from streamd.codecs.attachments import Attachments
from streamd.codecs.registry import codec_to_decode, name_options, parse_options
from streamd.sdk import MAX_CHUNK, Codec, DamagedError, Options, StreamdError, Tasks

READ_SIZE = 256 << 10

# A chunk this small was flushed, and the next may be long in coming: it is given out at once.
_FLUSHED_SIZE = 256 << 10


def read_records(read: Callable[[int], bytes], start: Position | None = None) -> Iterator[Record]:
    """The records of a finished archive, or of several joined. `start` is where `read` begins."""
    parser = Parser(start)
    while data := read(READ_SIZE):
        yield from parser.feed(data)
    parser.finish()


def segment_codec(header: Header) -> tuple[Codec[Any], Options]:
    codec = codec_to_decode(header.codec, header.codec_version, header.distribution)
    options = parse_options(codec, name_options(codec, header.options))
    return codec.with_options(options), options


def decode(
    records: Iterable[Record], limits: Limits | None = None, attachments: Attachments | None = None
) -> Generator[Content, None, None]:
    """Decode `records`, which start with a header, and check the content against its hashes."""
    with contextlib.closing(decode_segments(records, limits, attachments)) as decoded:
        yield from (content for content in decoded if isinstance(content, Content))


def decode_segments(
    records: Iterable[Record | None], limits: Limits | None, attachments: Attachments | None
) -> Generator[Content | End, None, None]:
    """As `decode`, with each segment's end once all of it is checked. None says that no more is there yet."""
    limits = limits or Limits()
    tasks = Tasks(limits.cores)
    content_hash = xxhash.xxh3_64()
    marks: list[Mark] = []
    try:
        for record, decoded in _decode_ahead(records, tasks, limits, attachments or Attachments()):
            if isinstance(record, Header):
                header, offset = record, record.offset
                content_hash.reset()
            elif isinstance(record, Marks):
                marks = record.marks
            elif decoded is not None or marks:
                data = b"" if decoded is None else decoded.result()
                size = record.size if isinstance(record, Chunk) else 0
                if len(data) != size + _added(marks) and not header.loss:
                    raise DamagedError(f"the chunk at offset {offset} decodes to the wrong size")
                content_hash.update(data)
                yield Content(offset, size, data, marks, header)
                offset += size
                marks = []
            if isinstance(record, Hash):
                if record.digest != content_hash.digest():
                    raise DamagedError(f"the content before offset {offset} does not match its hash")
                content_hash.reset()
            if isinstance(record, End):
                yield record
    finally:
        tasks.close()


def _added(marks: list[Mark]) -> int:
    return messages.added if (messages := messages_among(marks)) else 0


def _decode_ahead(
    records: Iterable[Record | None], tasks: Tasks, limits: Limits, attachments: Attachments
) -> Iterator[tuple[Record, Future[bytes] | None]]:
    queue: deque[tuple[Record, Future[bytes] | None]] = deque()
    under_way = window = added = 0
    try:
        for record in records:
            if record is None:
                while queue:
                    yield queue.popleft()
                under_way = 0
                continue
            decoded, allowed = None, window
            if isinstance(record, Header):
                codec, options = segment_codec(record)
                coders = attachments.satisfy(codec, options, record.needs)
                window = limits.window(coders.codec, options)
                decoder, seen = coders.decoder(), 0
            elif isinstance(record, Chunk):
                if seen > options.segment_size:  # the header has understated what the decoder needs
                    limits.admit(coders.codec, options, seen + record.size)
                decoded = decoder.schedule(tasks, record.payload, min(record.size + added, MAX_CHUNK))
                seen, under_way = seen + record.size, under_way + record.size
                allowed = window if record.size > _FLUSHED_SIZE else 0
            elif queue and isinstance(queue[-1][0], Marks):  # marks with no chunk must not pile up
                allowed = 0
            added = _added(record.marks) if isinstance(record, Marks) else 0
            queue.append((record, decoded))
            while queue and (under_way > allowed or queue[0][1] is None or queue[0][1].done()):
                if isinstance(queue[0][0], Chunk):
                    under_way -= queue[0][0].size
                yield queue.popleft()
    except StreamdError:
        yield from queue  # what came before the damage is good
        raise
    yield from queue


def file_pieces(contents: Iterable[Content]) -> Iterator[tuple[FilePart | None, int, bytes]]:
    """Split content by the files that it belongs to: each piece's file, its offset there, and its bytes.

    Every `FilePart` gives at least one piece, so that empty files are seen too.
    """
    file: FilePart | None = None
    header = None
    for content in contents:
        if content.header is not header:
            header, file = content.header, None
        start, announced = content.offset, False
        following = [mark for mark in content.marks if isinstance(mark, FilePart)]
        for next_file in [*following, None]:
            end = content.end if next_file is None else next_file.at
            if end > start or announced:
                offset = start if file is None else file.offset_of(start)
                yield file, offset, content.between(start, end)
            if next_file is not None:
                file, start, announced = next_file, end, True
