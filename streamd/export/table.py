"""Goes through the streams, topics and files that a request names, and makes tables of their rows."""

import contextlib
import functools
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import IO

import pyarrow as pa

from streamd.archive.archive_file import ArchiveFile, LocalFile
from streamd.archive.catalog import stretches_of
from streamd.archive.content import Content
from streamd.archive.limits import Limits
from streamd.archive.own_times import survey
from streamd.archive.reader import decode, read_records
from streamd.archive.slices import contents_of
from streamd.archive.stretches import Stretch
from streamd.codecs.attachments import Attachments
from streamd.export import arrays, output, plan
from streamd.export.columns import Columns, conformed
from streamd.export.delimited import dialect_of_header
from streamd.export.gathering import NO_ARRIVAL, Lines, Piles, Source, is_text
from streamd.export.plan import Run
from streamd.export.report import Report
from streamd.export.request import Request
from streamd.export.rows import RowReader
from streamd.sdk import StreamdError
from streamd.store.contents import latest_versions
from streamd.store.cursor import StreamCursor
from streamd.store.groups import group_of
from streamd.store.query import Match, Query
from streamd.store.reader import StoreReader
from streamd.store.readings import repeated_versions
from streamd.store.selection import EVERYTHING
from streamd.store.shortfalls import Shortfalls

_BATCH_SIZE = 3 << 20
_HEAD_SIZE = 16 << 10

Fill = Callable[[Run, Piles, Source | None], Generator[None, None, None]]
"""Adds a run's chunks to the piles, of one source or of all, and pauses after each."""


class Export:
    def __init__(self, request: Request) -> None:
        self.report = Report()
        self._request = request
        self._columns = Columns(request, self.report)

    def table(self, parts: Iterable[pa.Table]) -> pa.Table:
        held = [*parts]
        for part in held:
            self._columns.admit(part)
        schema = self._columns.schema()
        return pa.concat_tables(
            [pa.Table.from_batches([], schema), *(conformed(part, schema) for part in held)]
        )

    def write(
        self, parts: Iterable[pa.Table], file: IO[bytes], form: str, folder: Path | None = None
    ) -> None:
        output.write(parts, self._columns, file, form, folder)

    def of_store(self, store: StoreReader, shortfalls: Shortfalls) -> Generator[pa.Table, None, None]:
        query = Query(store, self._request.pattern, prefer_exact=True)
        copies = repeated_versions(query.matches)
        for match in query.matches:
            files = latest_versions(match.files) if match.is_by_name else match.files
            match = match._replace(files=[file for file in files if file.cursor.version not in copies])
            fill = functools.partial(_fill_from_store, store, match, shortfalls.while_reading(match))
            yield from self._parts(match, plan.stream_runs(store, match.stream, self._request), fill)
            if not self._request.times.is_timed:
                shortfalls.of_files(match)
        shortfalls.of_query(query)

    def of_archive(self, path: Path, limits: Limits, attachments: Attachments) -> Iterator[pa.Table]:
        """For one that `compress` has made."""
        with LocalFile(os.open(path, os.O_RDONLY)) as file:
            stretches = (self._request.times.is_timed and stretches_of(file)) or []
            if sum(not stretch.entrance.offset and not stretch.offset for stretch in stretches) > 1:
                stretches = []  # in joined archives, offsets start again
            source = Source(path.name.removesuffix(".smd"))

            def fill(run: Run, piles: Piles, _only: Source | None) -> Generator[None, None, None]:
                with contextlib.closing(
                    _archive_contents(file, stretches, run, limits, attachments)
                ) as contents:
                    for content in contents:
                        piles.size += content.size
                        piles.pile(source).add_text(NO_ARRIVAL, content.data)
                        yield

            yield from self._parts(Match(source.name), plan.runs(stretches, self._request), fill)

    def _parts(self, match: Match, runs: Iterable[Run], fill: Fill) -> Iterator[pa.Table]:
        readers: dict[Source, RowReader] = {}
        skipped: list[Stretch] = []
        proven_order = functools.cache(functools.partial(_proven_order, match, fill))

        def drain(piles: Piles, run: Run, is_last: bool) -> Iterator[pa.Table]:
            piles.size = 0
            for source, pile in piles.by_source.items():
                if source not in readers:
                    head = functools.partial(_head, match, fill, source) if run.start else lambda: None
                    readers[source] = RowReader(source, self._request, self.report, head, proven_order)
                    _pass_headers(readers[source], source, match, skipped)
                if len((lines := pile.take_lines(is_last=is_last)).texts):
                    if "\0" in lines.texts[0].as_py() and not is_text(
                        arrays.joined(lines.texts[:9]).to_pybytes()
                    ):
                        raise StreamdError(f"{source.name} is not text, so it has no rows")
                    yield from readers[source].of_lines(lines)
                if messages := pile.binary:
                    pile.binary = []
                    yield readers[source].of_messages(messages)

        for run in runs:
            skipped += run.skipped
            for source, reader in readers.items():
                _pass_headers(reader, source, match, run.skipped)
            piles = Piles(match, is_cut=run.starts_in_line)
            with contextlib.closing(fill(run, piles, None)) as pauses:
                for _ in pauses:
                    if piles.size >= _BATCH_SIZE:
                        yield from drain(piles, run, is_last=False)
            yield from drain(piles, run, is_last=not run.stops_in_line)


def _fill_from_store(
    store: StoreReader,
    match: Match,
    on_loss: Callable[..., object],
    run: Run,
    piles: Piles,
    only: Source | None,
) -> Generator[None, None, None]:
    if only and only.version is not None:
        match = match._replace(
            files=[file for file in match.files if file.cursor.version == only.version], is_by_name=True
        )
    elif only and only.topic is not None and group_of(match.stream):
        match = match._replace(topics=only.topic.__eq__)
    selection = match.selection(EVERYTHING)
    selection = selection._replace(start=max(selection.start, run.start), stop=min(selection.stop, run.stop))
    if selection.start < selection.stop:
        with contextlib.closing(StreamCursor(store, match.stream, selection, on_loss)) as cursor:
            for content, fresh in cursor.spans():
                piles.add(content, fresh, selection)
                yield


def _archive_contents(
    file: ArchiveFile, stretches: list[Stretch], run: Run, limits: Limits, attachments: Attachments
) -> Generator[Content, None, None]:
    decoding = functools.partial(decode, limits=limits, attachments=attachments)
    if not stretches:
        pieces = file.pieces()
        yield from decoding(read_records(lambda _: next(pieces, b"")))
    elif chosen := [stretch for stretch in stretches if run.start <= stretch.offset < run.stop]:
        yield from contents_of(file, chosen, decoding)


def _head(match: Match, fill: Fill, source: Source) -> Lines | None:
    piles = Piles(match)
    with contextlib.closing(fill(Run(), piles, source)) as pauses:
        any(source in piles.by_source and piles.size >= _HEAD_SIZE for _ in pauses)
    return piles.pile(source).take_lines(is_last=False)


def _proven_order(match: Match, fill: Fill) -> int:
    """The traits of the first dates in the stream that are valid in one order only."""
    piles = Piles(match)
    with contextlib.closing(fill(Run(), piles, None)) as pauses:
        for _ in pauses:
            for pile in piles.by_source.values():
                texts = pile.take_lines(is_last=False).texts
                if len(texts) and (order := survey(arrays.joined(texts).to_pybytes()).proven_order):
                    return order
    return 0


def _pass_headers(reader: RowReader, source: Source, match: Match, skipped: list[Stretch]) -> None:
    """Gives the reader the last header in the stretches that is surely its own."""
    for stretch in reversed(skipped) if not group_of(match.stream) else ():
        if stretch.tally.text and (header := stretch.tally.text.header):
            files = (
                [
                    file
                    for file in match.contents.files
                    if file.first < stretch.end and stretch.offset < file.data_end
                ]
                if match.contents
                else []
            )
            if all(file.cursor.version == source.version for file in files):
                reader.delimited.dialect = dialect_of_header(
                    header.decode(errors="backslashreplace").lstrip("\ufeff")
                )
                return
