from pathlib import Path

import click

from streamd.cli.failures import printable
from streamd.cli.store_flags import GivenStore, store_flags
from streamd.store.query import Query
from streamd.store.restore import Restorer


@click.command()
@click.argument("pattern", default="*", metavar="[GLOB]")
@click.option("-o", "--output", required=True, type=click.Path(path_type=Path), metavar="DIR")
@click.option("-f", "--force", is_flag=True, help="Overwrite existing files.")
@store_flags
def restore(pattern: str, output: Path, force: bool, given: GivenStore) -> None:
    """Bring back the streams, topics and files that match GLOB or lie under it."""
    with given.open() as (store, shortfalls):
        count = Restorer(store, output, shortfalls, overwrite=force).restore(Query(store, pattern))
        click.echo(printable(f"restored {count} file{'s' * (count != 1)} to {output}"))
