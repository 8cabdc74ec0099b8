import click

from streamd.cli.failures import printable, warn
from streamd.sdk import StreamdError


@click.command()
@click.option("--store", required=True, metavar="DIR")
@click.argument("target")
def backup(store: str, target: str) -> None:
    """Copy a store to TARGET, even while its daemon runs. A later run copies what has changed.

    Each of the two is a folder or s3://BUCKET/PREFIX.
    """
    from streamd.store.backup import IncompleteBackupError, back_up

    try:
        click.echo(printable(f"{target} has the {back_up(store, target, warn)} streams of {store}"))
    except IncompleteBackupError as error:
        for problem in error.problems:
            click.echo(printable(f"streamd: {problem}"), err=True)
        raise StreamdError(f"{target} has all else of {store}") from None
