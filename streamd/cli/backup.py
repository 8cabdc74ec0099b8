from pathlib import Path

import click

from streamd.cli.failures import printable, warn
from streamd.sdk import StreamdError

_PATH = click.Path(path_type=Path)


@click.command()
@click.option("--store", type=_PATH, required=True, metavar="DIR")
@click.argument("target", type=_PATH)
def backup(store: Path, target: Path) -> None:
    """Copy a store to the folder TARGET, even while its daemon runs. A later run copies what has changed."""
    from streamd.store.backup import IncompleteBackupError, back_up

    try:
        click.echo(printable(f"{target} has the {back_up(store, target, warn)} streams of {store}"))
    except IncompleteBackupError as error:
        for problem in error.problems:
            click.echo(printable(f"streamd: {problem}"), err=True)
        raise StreamdError(f"{target} has all else of {store}") from None
