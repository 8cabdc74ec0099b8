from pathlib import Path

import click

from streamd.archive.limits import Limits
from streamd.archive.reader import decode, read_records
from streamd.cli.failures import for_each, printable
from streamd.cli.flags import attachment_flags, limit_flags
from streamd.cli.streams import STANDARD, open_input
from streamd.codecs.attachments import Attachments


def verify_archive(name: str, limits: Limits, attachments: Attachments) -> int:
    """Decode an archive, and return the size of its content."""
    with open_input(name) as source:
        return sum(len(content.data) for content in decode(read_records(source.read), limits, attachments))


@click.command()
@click.argument("archives", nargs=-1, metavar="[ARCHIVE]...")
@attachment_flags
@limit_flags
def verify(
    archives: tuple[str, ...], reference: Path | None, model: Path | None, threads: int, max_memory: int
) -> None:
    """Decode each ARCHIVE and check it against its checksums."""
    limits, attachments = Limits(threads, max_memory), Attachments(reference, model)
    for_each(
        archives or [STANDARD],
        lambda name: click.echo(f"{printable(name)}: ok, {verify_archive(name, limits, attachments)} bytes"),
    )
