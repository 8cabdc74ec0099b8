from pathlib import Path

import click

from streamd.archive.limits import Limits
from streamd.cli.failures import printable, warn
from streamd.cli.flags import limit_flags
from streamd.store import query
from streamd.store.reader import StoreReader
from streamd.store.restore import Restorer


@click.command()
@click.argument("pattern", default="*", metavar="[GLOB]")
@click.option("--store", "path", required=True, type=click.Path(path_type=Path), metavar="DIR")
@click.option("-o", "--output", required=True, type=click.Path(path_type=Path), metavar="DIR")
@click.option("-f", "--force", is_flag=True, help="Overwrite existing files.")
@limit_flags
def restore(pattern: str, path: Path, output: Path, force: bool, threads: int, max_memory: int) -> None:
    """Bring back the streams, topics and files that match GLOB or lie under it."""
    failures = []

    def fail(message: str) -> None:
        failures.append(message)
        click.echo(f"streamd: {printable(message)}", err=True)

    with StoreReader(path, Limits(threads, max_memory)) as store:
        restorer = Restorer(store, output, overwrite=force, warn=warn, fail=fail)
        count = restorer.restore(query.find(store, pattern))
    click.echo(printable(f"restored {count} file{'s' * (count != 1)} to {output}"))
    if failures:
        raise click.exceptions.Exit(1)
