import os
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from streamd.cli.failures import printable, warn
from streamd.cli.store_flags import GivenStore, store_flags
from streamd.cli.streams import Outputs
from streamd.export import FORMATS, require_pyarrow
from streamd.export.request import Request, column_names
from streamd.store.loose_archives import is_plain_archive
from streamd.store.time_range import time_range
from streamd.units import parse_moment

_ENDINGS = {".parquet": "parquet", ".pq": "parquet", ".arrow": "arrow", ".feather": "arrow", ".csv": "csv"}


@click.command()
@click.argument("pattern", metavar="[STREAM|GLOB]", default="*")
@click.option("--since", type=parse_moment, metavar="TIME", help="Only rows from then: ISO 8601, or 2h.")
@click.option("--until", type=parse_moment, metavar="TIME", help="Only rows from before then.")
@click.option(
    "--columns", type=column_names, metavar="A,B", help="Only these, with time, stream and arrival."
)
@click.option("--time", metavar="COLUMN", help="The column with the readings' time, or 'arrival'.")
@click.option("--time-format", metavar="FORMAT", help="How that is spelled, such as %d/%m/%Y.")
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(path_type=Path),
    help="A .parquet, .arrow or .csv file, or - for standard output.",
)
@click.option("--format", "form", type=click.Choice(FORMATS), help="In place of what the name's ending says.")
@click.option("-f", "--force", is_flag=True, help="Overwrite an existing file.")
@store_flags
def export(
    pattern: str,
    since: datetime | None,
    until: datetime | None,
    columns: list[str] | None,
    time: str | None,
    time_format: str | None,
    output: Path,
    form: str | None,
    force: bool,
    given: GivenStore,
) -> None:
    """Write the readings in a store's streams, or in an archive, as a table with typed columns."""
    outputs = Outputs([Path(given.location)], output, stdout=False, force=force)
    if (form := form or _ENDINGS.get(output.suffix.lower() if outputs.path else ".csv")) is None:
        raise click.UsageError(
            f"{output} does not end in .parquet, .arrow or .csv; rename it or give --format"
        )
    outputs.check(outputs.path)
    require_pyarrow()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy would start threads that nothing here uses
    from streamd.export.table import Export

    request = Request(pattern, time_range(since, until), columns, time, time_format)
    job = Export(request)

    def write(parts: Iterable[Any]) -> None:
        with outputs.open(outputs.path, 0o666) as file:
            job.write(
                parts,
                file,
                form,
                output.parent if outputs.path and (output.is_file() or not output.exists()) else None,
            )
        click.echo(printable(f"streamd: {job.report.time_origins}"), err=True)
        for message in job.report.warnings:
            warn(message)

    if is_plain_archive(Path(given.location)):
        write(job.of_archive(Path(given.location), given.limits, given.attachments))
        return
    with given.open(request.arrivals) as (store, shortfalls):
        write(job.of_store(store, shortfalls))
