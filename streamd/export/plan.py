"""Finds in the indexes of archives which parts of a stream can have the wanted rows."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from streamd.archive.catalog import stretches_of
from streamd.archive.records import Range
from streamd.archive.stretches import Stretch
from streamd.export import local_time
from streamd.export.delimited import dialect_of_header
from streamd.export.local_time import SECOND
from streamd.export.request import ARRIVAL, Request
from streamd.store.gaps import opened_archive
from streamd.store.line_protocol import precision_of
from streamd.store.store_files import StoreFiles

_FIRST_SPOTTED = 10**15  # microseconds; an index takes no smaller count for a time


class Run(NamedTuple):
    """Stream offsets to read."""

    start: int = 0
    stop: float = math.inf
    skipped: list[Stretch] = []  # noqa: RUF012
    """Those since the run before."""
    stops_in_line: bool = False

    @property
    def starts_in_line(self) -> bool:
        return bool(self.skipped) and _ends_in_line(self.skipped[-1])


def stream_runs(store: StoreFiles, stream: str, request: Request) -> Iterator[Run]:
    unit = precision_of(stream)
    is_unspotted = unit in ("m", "h") or (unit and request.times.since < _FIRST_SPOTTED)
    stretches: list[Stretch] = []
    if request.times.is_timed and (request.time == ARRIVAL or not is_unspotted):
        for name in store.archives(stream):
            with opened_archive(store, stream, name) as file:
                stretches += (file and stretches_of(file, growing=name.is_open)) or []
    return runs(stretches, request)


def runs(stretches: list[Stretch], request: Request) -> Iterator[Run]:
    """All that no stretch covers is read too: the journal, and gaps that must be named."""
    has_rows = [
        _may_have_rows(stretch, request) or _hides_header(stretch, stretches[0]) for stretch in stretches
    ]
    # Times may be spelled in a way that the index cannot read. Only some of the rows can tell the user so.
    timeless = [at for at, stretch in enumerate(stretches) if _has_no_times(stretch)]
    if timeless and request.time != ARRIVAL and not any(has_rows[at] for at in timeless):
        has_rows[timeless[0]] = True
    start, skipped = 0, list[Stretch]()
    for at, stretch in enumerate(stretches):
        before = stretches[at - 1] if at and stretches[at - 1].end == stretch.offset else None
        is_followed = at + 1 < len(stretches) and stretches[at + 1].offset == stretch.end
        # A line counts in the stretch where it ends, and is needed from its start.
        starts_a_row = _ends_in_line(stretch) and (not is_followed or has_rows[at + 1])
        may_end_a_row = before is not None and before.tally.text is None and has_rows[at - 1]
        if has_rows[at] or starts_a_row or may_end_a_row:
            continue
        if stretch.offset > start:
            yield Run(start, stretch.offset, skipped, before is not None and _ends_in_line(before))
            skipped = []
        start = stretch.end
        skipped.append(stretch)
    yield Run(start, math.inf, skipped)


def _has_no_times(stretch: Stretch) -> bool:
    return (text := stretch.tally.text) is not None and text.local is None and text.utc is None


def _ends_in_line(stretch: Stretch) -> bool:
    return stretch.tally.text is not None and stretch.tally.text.ends_in_line


def _hides_header(stretch: Stretch, first: Stretch) -> bool:
    """What the index took for the last header may be a row of words, with a real one before it."""
    if not (header := stretch.tally.text and stretch.tally.text.header):
        return False
    dialect = dialect_of_header(header.decode(errors="backslashreplace"))
    is_repeat = stretch is not first and first.tally.text is not None and header == first.tally.text.header
    return dialect is None or not (dialect.names_a_time or is_repeat)


def _may_have_rows(stretch: Stretch, request: Request) -> bool:
    """A row has one of the times in its line, or else that of its arrival."""
    text, times = stretch.tally.text, request.times
    if not times.is_timed or (stretch.arrivals and times.overlaps(*stretch.arrivals)):
        return True
    if request.time == ARRIVAL:
        return stretch.arrivals is None

    def overlaps(seconds: Range | None, local: bool) -> bool:
        since, until = local_time.bounds(times, local=local)
        return seconds is not None and since < (seconds[1] + 1) * SECOND and seconds[0] * SECOND < until

    return text is None or request.has_own_spelling or overlaps(text.local, True) or overlaps(text.utc, False)
