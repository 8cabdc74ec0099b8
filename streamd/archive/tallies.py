"""Sums up chunks as they are written: what an index says of them, and only their content can tell."""

import itertools
from typing import Any

import msgspec

from streamd.archive import own_times
from streamd.archive.arrivals import pieces_in
from streamd.archive.content import Content
from streamd.archive.marks import FileCursor, FilePart, messages_among
from streamd.archive.records import OpenTally, Tally, TextTally, spanning
from streamd.sdk import Codec, Coded

BAM_MAGIC = b"BAM\1"

_PROBE_SIZE = 4096
_CONTROLS = bytes(set(range(0x20)) - set(b"\t\n\r\x1b"))
_LONGEST_LINE = 64 << 10


def with_chunk(
    before: OpenTally, content: Content, codec: Codec[Any], coded: Coded, stored: int
) -> OpenTally:
    """`content` is what a decoder will give, and `stored` its size in the archive."""
    data, last_lines, text, records = content.decoded, b"", None, None
    if has_own_records(codec):
        records = _whole_reads(content, codec, coded)
    elif is_text(data):
        lines = _with_line_ends(content)
        # A line, or a header's row, may go on from the chunk before. Joining all of them would take long.
        first = lines.find(b"\n") + 1 or len(lines)
        seam = own_times.survey(before.last_lines + lines[: _end_of_first_lines(lines)])
        rest = own_times.survey(memoryview(lines)[first:])
        records = rest.lines + (lines[first - 1 : first] == b"\n") - (len(lines) - len(data))
        tail = before.last_lines + lines if rest.lines < 2 else lines
        last_lines = tail[tail.rfind(b"\n", 0, max(tail.rfind(b"\n"), 0)) + 1 :]
        header = rest.header or seam.header
        if not rest.is_prose and max(len(last_lines), len(header)) <= _LONGEST_LINE:
            ranges = spanning(seam.local, rest.local), spanning(seam.utc, rest.utc)
            text = TextTally(*ranges, header, not lines.endswith(b"\n"))
        last_lines = last_lines[-_LONGEST_LINE:]
    tally = Tally(content.size, records, text)
    return OpenTally(
        _joined(before.tally, tally) if before.tally else tally, before.stored + stored, last_lines
    )


def _end_of_first_lines(lines: bytes) -> int:
    """Enough for a header, its units and a row."""
    end = 0
    for _ in range(4):
        end = lines.find(b"\n", end) + 1 or len(lines)
    return end


def has_own_records(codec: Codec[Any]) -> bool:
    """Those of any other codec are lines."""
    return type(codec).record_ends is not Codec.record_ends


def _whole_reads(content: Content, codec: Codec[Any], coded: Coded) -> int | None:
    """A set of mates counts once. Counting again would cost as much as a fast codec does."""
    data = content.decoded
    is_malformed = any(event.kind == "malformed" for event in coded.events)
    if data.startswith(BAM_MAGIC):
        return None  # every slice needs this header
    if coded.count_reads is None or is_malformed or codec.boundary(data, len(data)) != len(data):
        return None
    starts = {mark.at for mark in content.marks if isinstance(mark, FilePart) and mark.mate}
    return sum(coded.count_reads(0, content.size).lengths.values()) // max(len(starts - {content.end}), 1)


def is_text(data: bytes) -> bool:
    probe = data[:_PROBE_SIZE]
    # A character may be cut at either end.
    foreign = len(probe) - len(probe.decode(errors="ignore").encode())
    return len(probe.translate(None, _CONTROLS)) == len(probe) and foreign <= len(probe) // 1000


def _with_line_ends(content: Content) -> bytes:
    """An empty piece or a new file ends a line. Without a line feed there, two numbers would run together."""
    if messages_among(content.marks):
        return content.decoded
    ends = [end for start, end, *_ in pieces_in(content.marks) if start == end]
    ends += [mark.at for mark in content.marks if isinstance(mark, FileCursor) and not mark.start]
    spans = itertools.pairwise([content.offset, *sorted(ends), content.end])
    return b"\n".join(itertools.starmap(content.between, spans))


def _joined(earlier: Tally, later: Tally) -> Tally:
    records = None if earlier.records is None or later.records is None else earlier.records + later.records
    text = None
    if earlier.text and later.text:
        text = msgspec.structs.replace(
            later.text,
            local=spanning(earlier.text.local, later.text.local),
            utc=spanning(earlier.text.utc, later.text.utc),
            header=later.text.header or earlier.text.header,
        )
    return Tally(earlier.size + later.size, records, text)
