from pathlib import Path

import click

from streamd.cli.failures import printable

_PATH = click.Path(path_type=Path)


@click.command()
@click.option("--store", type=_PATH, required=True, metavar="DIR")
@click.argument("target", type=_PATH)
def backup(store: Path, target: Path) -> None:
    """Copy a store to the folder TARGET, even while its daemon runs. A later run copies what has changed."""
    from streamd.store.backup import back_up

    click.echo(printable(f"{target} has the {back_up(store, target)} streams of {store}"))
