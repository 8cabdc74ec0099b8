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
from streamd.archive.reader import decode, read_records
from streamd.archive.slices import contents_of
from streamd.archive.stretches import Stretch
from streamd.archive.wholeness import undamaged
from streamd.codecs.attachments import Attachments
from streamd.export import output, plan
from streamd.export.columns import Columns, conformed
from streamd.export.gathering import NO_ARRIVAL, Piles, Source
from streamd.export.plan import Run
from streamd.export.report import Report
from streamd.export.request import Request
from streamd.export.stream_rows import StreamRows
from streamd.sdk import StreamdError
from streamd.store.contents import latest_versions
from streamd.store.cursor import StreamCursor
from streamd.store.groups import group_of
from streamd.store.query import Match, Query
from streamd.store.reader import StoreReader
from streamd.store.readings import repeated_versions
from streamd.store.selection import EVERYTHING
from streamd.store.shortfalls import Shortfalls


class Export:
    def __init__(self, request: Request) -> None:
        if request.times.until < request.times.since:
            raise StreamdError("`until` is before `since`, so nothing lies between them")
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
            runs = plan.stream_runs(store, match.stream, self._request)
            yield from StreamRows(match, fill, self._request, self.report).tables(runs)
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
                    for content in undamaged(contents):
                        piles.size += content.size
                        piles.pile(source).add_file_piece(NO_ARRIVAL, content.data)
                        yield

            rows = StreamRows(Match(source.name), fill, self._request, self.report)
            yield from rows.tables(plan.runs(stretches, self._request))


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
