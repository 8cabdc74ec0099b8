"""Reads the wanted runs of one stream, and of the rest only its headers and the order of its dates."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterable, Iterator

import pyarrow as pa

from streamd.archive.own_times import survey
from streamd.archive.stretches import Stretch
from streamd.export import arrays
from streamd.export.delimited import dialect_of_header
from streamd.export.gathering import Lines, Piles, Source
from streamd.export.plan import Run
from streamd.export.report import Report
from streamd.export.request import Request
from streamd.export.rows import RowReader
from streamd.store.groups import group_of
from streamd.store.query import Match

Fill = Callable[[Run, Piles, Source | None], Generator[None, None, None]]
"""Adds a run's chunks to the piles, of one source or of all, and pauses after each."""

_BATCH_SIZE = 3 << 20
_SOURCE_SIZE = 32 << 10  # parsing has a fixed cost for each source in a batch
_LARGEST_BATCH = 24 << 20
_HEAD_SIZE = 16 << 10


class StreamRows:
    def __init__(self, match: Match, fill: Fill, request: Request, report: Report) -> None:
        self._match = match
        self._fill = fill
        self._request = request
        self._report = report
        self._files = {file.cursor.version: file for file in match.contents.files} if match.contents else {}
        self._readers: dict[Source, RowReader] = {}
        self._skipped: list[Stretch] = []
        self._proven_order = functools.cache(self._find_order)

    def tables(self, runs: Iterable[Run]) -> Iterator[pa.Table]:
        for run in runs:
            self._skipped += run.skipped
            for source in self._readers:
                self._pass_header(source, run.skipped)
            piles = Piles(self._match, is_cut=run.starts_in_line)
            with contextlib.closing(self._fill(run, piles, None)) as pauses:
                for _ in pauses:
                    if piles.size >= min(_BATCH_SIZE + _SOURCE_SIZE * len(piles.by_source), _LARGEST_BATCH):
                        yield from self._drain(piles, run, is_last=False)
            self._finish_lines_of_files(piles, run)
            yield from self._drain(piles, run, is_last=bool(self._files) or not run.stops_in_line)

    def _drain(self, piles: Piles, run: Run, *, is_last: bool) -> Iterator[pa.Table]:
        piles.size = 0
        for source, pile in piles.by_source.items():
            if not pile.is_empty:
                reader = self._readers.get(source) or self._new_reader(source, run)
                if len((lines := pile.take_lines(is_last=is_last)).texts):
                    yield from reader.of_lines(lines)
                if messages := pile.take_binary():
                    yield reader.of_messages(messages)

    def _new_reader(self, source: Source, run: Run) -> RowReader:
        first = 0 if source.version is None else self._files[source.version].first
        head = functools.partial(self._head, source) if run.start > first else lambda: None
        self._readers[source] = RowReader(source, self._request, self._report, head, self._proven_order)
        self._pass_header(source, self._skipped)
        return self._readers[source]

    def _read_until(self, run: Run, only: Source | None, is_enough: Callable[[Piles], object]) -> Piles:
        piles = Piles(self._match)
        with contextlib.closing(self._fill(run, piles, only)) as pauses:
            any(is_enough(piles) for _ in pauses)
        return piles

    def _head(self, source: Source) -> Lines:
        piles = self._read_until(
            Run(), source, lambda read: source in read.by_source and read.size >= _HEAD_SIZE
        )
        return piles.pile(source).take_lines(is_last=False)

    def _finish_lines_of_files(self, piles: Piles, run: Run) -> None:
        """The pieces of growing files lie among each other, so an index cannot tell where their lines end."""
        for source, pile in piles.by_source.items():
            if (
                source.version is not None
                and pile.ends_in_line
                and self._files[source.version].data_end > run.stop
            ):
                later = self._read_until(Run(int(run.stop)), source, lambda read: read.by_source)
                if len((rest := later.pile(source).take_lines(is_last=True)).texts):
                    pile.add_text(int(rest.arrivals[0]), rest.texts[0].as_py().encode())

    def _find_order(self) -> int:
        """The traits of the first dates in the stream that are valid in one order only."""
        order = 0

        def is_found(piles: Piles) -> int:
            nonlocal order
            for pile in piles.by_source.values():
                pile.take_binary()
                order |= survey(arrays.joined(pile.take_lines(is_last=False).texts).to_pybytes()).proven_order
            return order

        self._read_until(Run(), None, is_found)
        return order

    def _pass_header(self, source: Source, skipped: list[Stretch]) -> None:
        """Gives the source's reader the last header in those stretches that is surely its own."""
        if group_of(self._match.stream):
            return
        for stretch in reversed(skipped):
            if stretch.tally.text and stretch.tally.text.header and self._has_only(stretch, source):
                header = stretch.tally.text.header.decode("utf-8-sig", "backslashreplace")
                self._readers[source].delimited.dialect = dialect_of_header(header)
                return

    def _has_only(self, stretch: Stretch, source: Source) -> bool:
        def is_in(version: int) -> bool:
            return self._files[version].first < stretch.end and stretch.offset < self._files[version].data_end

        return source.version is None or (is_in(source.version) and sum(map(is_in, self._files)) == 1)
