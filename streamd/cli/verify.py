import click

from streamd.archive.limits import Limits
from streamd.archive.reader import decode, read_records
from streamd.cli.failures import for_each, printable
from streamd.cli.flags import limit_flags
from streamd.cli.streams import STANDARD, open_input


def verify_archive(name: str, limits: Limits) -> int:
    """Decode an archive, and return the size of its content."""
    with open_input(name) as source:
        return sum(len(content.data) for content in decode(read_records(source.read), limits))


@click.command()
@click.argument("archives", nargs=-1, metavar="[ARCHIVE]...")
@limit_flags
def verify(archives: tuple[str, ...], threads: int, max_memory: int) -> None:
    """Decode each ARCHIVE and check it against its checksums."""
    limits = Limits(threads, max_memory)
    for_each(
        archives or [STANDARD],
        lambda name: click.echo(f"{printable(name)}: ok, {verify_archive(name, limits)} bytes"),
    )
