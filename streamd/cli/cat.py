import math
from datetime import datetime
from pathlib import Path

import click

from streamd.archive.limits import Limits
from streamd.archive.walker import Loss
from streamd.cli.failures import printable, warn
from streamd.cli.flags import limit_flags
from streamd.cli.streams import standard_output
from streamd.store.reader import MISSING, Selection, Store
from streamd.units import parse_moment


@click.command()
@click.argument("stream")
@click.option("--store", "path", required=True, type=click.Path(path_type=Path), metavar="DIR")
@click.option("-f", "--follow", is_flag=True, help="Go on as more arrives.")
@click.option(
    "--since", type=parse_moment, metavar="TIME", help="Only what arrived from then: ISO 8601, or 2h."
)
@click.option("--until", type=parse_moment, metavar="TIME", help="Only what arrived before then.")
@limit_flags
def cat(
    stream: str,
    path: Path,
    follow: bool,
    since: datetime | None,
    until: datetime | None,
    threads: int,
    max_memory: int,
) -> None:
    """Write a stream of a store to standard output."""
    losses: set[Loss] = set()

    def report(loss: Loss) -> None:
        if (loss.start, loss.cause) == (0, MISSING):  # old archives may be moved away
            warn(f"{stream}: the store no longer has the first {loss.end} bytes")
        elif loss not in losses:
            losses.add(loss)
            click.echo(printable(f"streamd: {stream}: {loss}"), err=True)

    selection = Selection(
        since=round(since.timestamp() * 1e6) if since else -math.inf,
        until=round(until.timestamp() * 1e6) if until else math.inf,
    )
    with Store(path, Limits(threads, max_memory)) as store, standard_output() as output:
        for data in store.read(stream, selection, follow=follow, on_loss=report):
            output.write(data)
            output.flush()
    if losses:
        raise click.exceptions.Exit(1)
