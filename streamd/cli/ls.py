import itertools
from collections.abc import Iterator
from datetime import datetime

import click
import msgspec

from streamd.api.store import utc_time
from streamd.archive.catalog import Catalog, StoredFile
from streamd.archive.read_figures import ReadFigures, figures_of
from streamd.cli.failures import printable
from streamd.cli.manifest import Manifest, manifest_flags
from streamd.cli.store_flags import GivenStore, store_flags
from streamd.files import natural_order
from streamd.store.contents import Contents, file_path, latest_versions, reads_of
from streamd.store.groups import group_of
from streamd.store.names import as_text
from streamd.store.query import Match, Query
from streamd.store.reader import StoreReader
from streamd.store.samples import folder_of
from streamd.store.selection import EVERYTHING
from streamd.store.shortfalls import Shortfalls


class _Row(msgspec.Struct, omit_defaults=True):
    name: str
    size: int
    stored: int | None
    ratio: float | None
    notes: list[str] = []
    waiting: int = 0
    expired: int = 0
    lost: int = 0
    first: datetime | None = None
    last: datetime | None = None
    messages: int | None = None
    gzip_size: int | None = None
    reads: ReadFigures | None = None
    files: list["_Row"] = []
    topics: list["_Row"] = []


@click.command()
@click.argument("pattern", required=False, metavar="[GLOB]")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@manifest_flags
@store_flags
def ls(pattern: str | None, as_json: bool, manifest: bool, algorithm: str, given: GivenStore) -> None:
    """List a store's streams, with their files and grouped topics."""
    if manifest and as_json:
        raise click.UsageError("--manifest and --json exclude each other")
    checksums, rows = Manifest(algorithm), []
    with given.open() as (store, shortfalls):
        query = Query(store, pattern)
        for _, matches in itertools.groupby(query.matches, lambda match: folder_of(match.stream)):
            parts = [(match, match.contents or Contents(store, match.stream)) for match in matches]
            for match, contents in parts:
                shortfalls.of_contents(match.stream, contents)
                if manifest and (files := latest_versions(_by_name(match.files))):
                    _add_checksums(checksums, store, shortfalls, match._replace(files=files))
            if not manifest:
                rows.append(_stream_row(parts, with_reads=as_json))
        if as_json:
            click.echo(msgspec.json.format(msgspec.json.encode(rows)))
        elif not manifest:
            click.echo("\n".join(map(printable, _table(rows))))
        shortfalls.of_query(query, may_wait=not manifest)
        shortfalls.of_skipped(query)
        checksums.finish()


def _add_checksums(checksums: Manifest, store: StoreReader, shortfalls: Shortfalls, match: Match) -> None:
    spans = store.spans(match.stream, match.selection(EVERYTHING), on_loss=shortfalls.while_reading(match))
    files = {file_path(match.stream, file.cursor): file for file in match.files}
    checksums.add_watched(files, (span.content for span in spans))


def _ratio(size: int, stored: int) -> float | None:
    return round(size / stored, 2) if size and stored else None


def _by_name(files: list[StoredFile]) -> list[StoredFile]:
    return sorted(files, key=lambda file: natural_order(file.cursor.name))


def _stream_row(parts: list[tuple[Match, Contents]], *, with_reads: bool) -> _Row:
    """A folder has one row, also where its samples have streams of their own."""
    match, catalog, stored = parts[0][0], Catalog(), sum(contents.stored for _, contents in parts)
    row, group = _Row(folder_of(match.stream), 0, stored, None), group_of(match.stream)
    for _, contents in parts:
        catalog.extend(contents.catalog)
        row.size += contents.archived
        row.waiting += contents.waiting
        row.expired += contents.expired_size
        row.lost += contents.lost_size
    row.ratio, files = (
        _ratio(row.size, stored),
        _by_name([file for each, _ in parts for file in each.files]),
    )
    row.notes = [f"lossy: {catalog.loss}"] if catalog.loss else []
    if catalog.times:
        row.first, row.last = map(utc_time, catalog.times)
    latest = {file.cursor.version for file in latest_versions(files)}
    row.files = [_file_row(match.stream, file, file.cursor.version in latest) for file in files]
    if with_reads:
        row.reads = reads_of(catalog, files)
        for file_row, file in zip(row.files, files, strict=True):
            file_row.reads = figures_of([file.reads], file.size)
    for topic, (count, size) in sorted(catalog.topics.items()):
        if group and (match.topics is None or match.topics(topic)):
            # Topics are coded together, so none has a stored size of its own.
            row.topics.append(_Row(group.name_of(topic), size, None, None, messages=count))
    return row


def _file_row(stream: str, file: StoredFile, is_latest: bool) -> _Row:
    notes = {
        "earlier version": not is_latest,
        "incomplete": not file.is_whole,
        "lossy": file.is_lossy,
        "exact gzip": file.has_recipe and not file.is_lossy,
    }
    return _Row(
        as_text(file_path(stream, file.cursor)),
        file.size,
        file.stored,
        _ratio(file.size, file.stored),
        [note for note, applies in notes.items() if applies],
        gzip_size=file.original.size if file.original else None,
    )


def _table(rows: list[_Row]) -> Iterator[str]:
    yield f"{'SIZE':>17} {'STORED':>15} {'RATIO':>7}  NAME"
    for stream in rows:
        for row in (stream, *stream.files, *stream.topics):
            counts: dict[str, int | None] = {
                "bytes wait": row.waiting,
                "bytes expired": row.expired,
                "bytes lost": row.lost,
            }
            counts |= {"messages": row.messages, "bytes as gzip": row.gzip_size}
            notes = ", ".join([f"{count:,} {unit}" for unit, count in counts.items() if count] + row.notes)
            name = ("" if row is stream else "  ") + row.name + (f"  ({notes})" if notes else "")
            stored = "-" if row.stored is None else f"{row.stored:,}"
            yield f"{row.size:>17,} {stored:>15} {f'{row.ratio:.2f}' if row.ratio else '-':>7}  {name}"
