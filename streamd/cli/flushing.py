"""`--flush-every`: makes what has arrived readable after a count of records, or after a time."""

import select
import time
from collections.abc import Iterator

from streamd.archive.writer import Writer
from streamd.cli.compress_input import Source
from streamd.sdk import MAX_CHUNK
from streamd.units import parse_seconds


def parse_interval(text: str) -> int | float:
    """A count of records as an int, or seconds as a float."""
    interval = int(text) if text.isdecimal() else parse_seconds(text)
    if not 0 < interval <= 10**9:
        raise ValueError("it must be above 0, and at most 10^9 records or seconds")
    return interval


def write_flushing(writer: Writer, source: Source, interval: int | float) -> None:
    if isinstance(interval, int):
        _flush_by_count(writer, source.pieces(), interval)
    else:
        _flush_by_time(writer, source, interval)


def _flush_by_count(writer: Writer, pieces: Iterator[bytes], count: int) -> None:
    held = bytearray()
    records = 0
    for piece in pieces:
        held += piece
        if b"\n" not in piece and len(held) < MAX_CHUNK:
            continue
        data, start = bytes(held), 0
        for end in writer.choose(data)[0].record_ends(data) or [len(data)] * (len(data) >= MAX_CHUNK):
            writer.write(data[start:end])
            start, records = end, records + 1
            if records % count == 0:
                writer.flush()
        del held[:start]
    writer.write(held)


def _flush_by_time(writer: Writer, source: Source, seconds: float) -> None:
    due = None
    for piece in source.pieces():
        writer.write(piece)
        due = due or time.monotonic() + seconds
        left = due - time.monotonic()
        if left <= 0 or not select.select([source.input.descriptor], [], [], left)[0]:
            writer.flush(whole_records=True)
            due = None
