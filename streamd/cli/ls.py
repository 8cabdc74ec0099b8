import os
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import click
import msgspec

from streamd.api.store import utc_time
from streamd.archive.catalog import StoredFile
from streamd.archive.limits import Limits
from streamd.cli.failures import printable, warn
from streamd.cli.flags import limit_flags
from streamd.cli.manifest import Manifest, manifest_flags
from streamd.files import natural_order
from streamd.store import query
from streamd.store.contents import Contents, file_path, latest_versions
from streamd.store.groups import group_of
from streamd.store.reader import StoreReader
from streamd.store.selection import EVERYTHING


class _Row(msgspec.Struct, omit_defaults=True):
    name: str
    size: int
    stored: int
    ratio: float | None
    notes: list[str] = []
    waiting: int = 0
    first: datetime | None = None
    last: datetime | None = None
    messages: int | None = None
    gzip_size: int | None = None
    files: list["_Row"] = []
    topics: list["_Row"] = []


@click.command()
@click.argument("pattern", required=False, metavar="[GLOB]")
@click.option("--store", "path", required=True, type=click.Path(path_type=Path), metavar="DIR")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@manifest_flags
@limit_flags
def ls(
    pattern: str | None,
    path: Path,
    as_json: bool,
    manifest: bool,
    algorithm: str,
    threads: int,
    max_memory: int,
) -> None:
    """List a store's streams, with their files and grouped topics."""
    if manifest and as_json:
        raise click.UsageError("--manifest and --json exclude each other")
    with StoreReader(path, Limits(threads, max_memory)) as store:
        matches = query.everything(store) if pattern is None else query.find(store, pattern)
        waiting = query.unarchived(store, pattern)
        checksums, rows, problems = Manifest(algorithm), [], []
        for match in matches:
            contents = Contents(store, match.stream)
            problems += [f"{match.stream}: {loss}" for loss in contents.losses]
            files = sorted(
                match.files or contents.catalog.files.values(),
                key=lambda file: natural_order(file.cursor.name),
            )
            if manifest:
                _add_checksums(checksums, store, match.stream, latest_versions(files))
            else:
                rows.append(_stream_row(match, contents, files))
        problems += [store.journal_damage] if store.journal_damage else []
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(rows)))
    elif not manifest:
        click.echo("\n".join(map(printable, _table(rows))))
    if waiting and manifest:
        problems.append(query.not_archived(waiting))
    elif waiting:
        warn(query.not_archived(waiting))
    for problem in problems:
        click.echo(printable(f"streamd: {problem}"), err=True)
    checksums.finish()
    if problems:
        raise click.exceptions.Exit(1)


def _add_checksums(checksums: Manifest, store: StoreReader, stream: str, files: list[StoredFile]) -> None:
    checksums.add_watched(
        {file_path(stream, file.cursor): file for file in files},
        lambda plain: (
            span.content
            for span in store.spans(stream, query.Match(stream, files=plain).selection(EVERYTHING))
        ),
    )


def _ratio(size: int, stored: int) -> float | None:
    return round(size / stored, 2) if size and stored else None


def _stream_row(match: query.Match, contents: Contents, files: list[StoredFile]) -> _Row:
    catalog, group = contents.catalog, group_of(match.stream)
    row = _Row(match.stream, contents.archived, contents.stored, _ratio(contents.archived, contents.stored))
    row.waiting = contents.waiting
    row.notes = [f"lossy: {catalog.loss}"] if catalog.loss else []
    if catalog.times:
        row.first, row.last = map(utc_time, catalog.times)
    latest = {file.cursor.version for file in latest_versions(files)}
    row.files = [_file_row(match.stream, file, file.cursor.version in latest) for file in files]
    for topic, (count, size) in sorted(catalog.topics.items()):
        if group and (match.topics is None or match.topics(topic)):
            share = contents.stored * size // max(catalog.size, 1)
            row.topics.append(_Row(group.name_of(topic), size, share, row.ratio, messages=count))
    return row


def _file_row(stream: str, file: StoredFile, is_latest: bool) -> _Row:
    notes = {
        "earlier version": not is_latest,
        "incomplete": not file.is_whole,
        "lossy": file.is_lossy,
        "exact gzip": file.has_recipe and not file.is_lossy,
    }
    return _Row(
        os.fsdecode(file_path(stream, file.cursor)).encode(errors="backslashreplace").decode(),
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
            counts = {"bytes wait": row.waiting, "messages": row.messages, "bytes as gzip": row.gzip_size}
            notes = ", ".join([f"{count:,} {unit}" for unit, count in counts.items() if count] + row.notes)
            name = ("" if row is stream else "  ") + row.name + (f"  ({notes})" if notes else "")
            yield f"{row.size:>17,} {row.stored:>15,} {f'{row.ratio:.2f}' if row.ratio else '-':>7}  {name}"
