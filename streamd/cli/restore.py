from fnmatch import fnmatchcase
from pathlib import Path

import click

from streamd.archive.limits import Limits
from streamd.cli.failures import printable, warn
from streamd.cli.flags import limit_flags
from streamd.sdk import StreamdError
from streamd.store.names import is_under
from streamd.store.reader import Store
from streamd.store.restore import Restorer


@click.command()
@click.argument("pattern", default="*", metavar="[GLOB]")
@click.option("--store", "path", required=True, type=click.Path(path_type=Path), metavar="DIR")
@click.option("-o", "--output", required=True, type=click.Path(path_type=Path), metavar="DIR")
@click.option("-f", "--force", is_flag=True, help="Overwrite existing files.")
@limit_flags
def restore(pattern: str, path: Path, output: Path, force: bool, threads: int, max_memory: int) -> None:
    """Bring back the files of the streams that match GLOB or lie under it."""
    failures = []

    def fail(message: str) -> None:
        failures.append(message)
        click.echo(f"streamd: {printable(message)}", err=True)

    with Store(path, Limits(threads, max_memory)) as store:
        names = [
            name
            for name in store.streams()
            if fnmatchcase(name, pattern) or is_under(name, pattern.rstrip("/"))
        ]
        if not names:
            raise StreamdError(store.journal_damage or f"no stream in {path} matches {pattern!r}")
        count = Restorer(store, output, overwrite=force, warn=warn, fail=fail).restore(names)
    click.echo(printable(f"restored {count} file{'s' * (count != 1)} to {output}"))
    if failures:
        raise click.exceptions.Exit(1)
