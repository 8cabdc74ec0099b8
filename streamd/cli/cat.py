import contextlib
import math
from datetime import datetime
from pathlib import Path

import click

from streamd.api.store import record_batches, time_range
from streamd.archive.limits import Limits
from streamd.archive.walker import Loss
from streamd.cli import record_formats
from streamd.cli.failures import printable, warn
from streamd.cli.flags import limit_flags
from streamd.cli.streams import standard_output
from streamd.store import query
from streamd.store.contents import first_arrival
from streamd.store.cursor import is_expired
from streamd.store.reader import StoreReader
from streamd.units import parse_moment


@click.command()
@click.argument("pattern", metavar="STREAM|GLOB")
@click.option("--store", "path", required=True, type=click.Path(path_type=Path), metavar="DIR")
@click.option("-f", "--follow", is_flag=True, help="Go on as more arrives.")
@click.option(
    "--since", type=parse_moment, metavar="TIME", help="Only what arrived from then: ISO 8601, or 2h."
)
@click.option("--until", type=parse_moment, metavar="TIME", help="Only what arrived before then.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["raw", "jsonl", "csv"]),
    default="raw",
    show_default=True,
    help="jsonl and csv give each message with its time and topic.",
)
@limit_flags
def cat(
    pattern: str,
    path: Path,
    follow: bool,
    since: datetime | None,
    until: datetime | None,
    form: str,
    threads: int,
    max_memory: int,
) -> None:
    """Write a store's stream to standard output, or the streams, topics and files that match GLOB."""
    losses: set[tuple[str, Loss]] = set()
    times = time_range(since, until)

    def report(stream: str, loss: Loss) -> None:
        if is_expired(loss):
            if times.since < (first_arrival(store, stream) or math.inf):
                warn(f"{stream}: the store no longer has the first {loss.end} bytes")
        elif (stream, loss) not in losses:
            losses.add((stream, loss))
            click.echo(printable(f"streamd: {stream}: {loss}"), err=True)

    find = query.followed_readings if follow else query.readings
    encode = record_formats.csv_lines if form == "csv" else record_formats.json_lines
    heading = record_formats.CSV_HEADING if form == "csv" else b""
    with (
        StoreReader(path, Limits(1 if follow else threads, max_memory)) as store,
        contextlib.closing(find(store, pattern, times, report)) as readings,
        standard_output() as output,
    ):
        waiting = [] if follow else query.unarchived(store, pattern)
        for reading in readings:
            output.write(heading)
            heading = b""
            for data in reading.read() if form == "raw" else map(encode, record_batches(reading)):
                output.write(data)
                output.flush()
    if waiting:
        warn(query.not_archived(waiting))
    if losses:
        raise click.exceptions.Exit(1)
