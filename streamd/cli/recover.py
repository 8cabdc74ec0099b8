import contextlib
from pathlib import Path

import click

from streamd.archive.limits import Limits
from streamd.archive.walker import Loss, Walker, salvage
from streamd.cli.failures import for_each, printable
from streamd.cli.flags import attachment_flags, limit_flags, output_flags
from streamd.cli.streams import Outputs, open_input
from streamd.codecs.attachments import Attachments
from streamd.sdk import StreamdError


@click.command()
@click.argument("archive")
@output_flags
@attachment_flags
@limit_flags
def recover(
    archive: str,
    output: Path | None,
    stdout: bool,
    force: bool,
    reference: Path | None,
    model: Path | None,
    threads: int,
    max_memory: int,
) -> None:
    """Save the content that can still be read from a damaged ARCHIVE, and name the ranges lost.

    The exit code is 1 if there was damage, although the output is written.
    """
    if output is None and not stdout:
        raise click.UsageError("give -o OUT or -c")
    outputs = Outputs([archive, reference, model], output, stdout, force)

    def recover_one(name: str) -> None:
        losses: list[Loss] = []
        saved = 0
        with open_input(name, progress=False) as source:
            if not source.is_file:
                raise StreamdError("recovery needs a regular file")
            walker = Walker(
                source.descriptor,
                growing=False,
                limits=Limits(threads, max_memory),
                attachments=Attachments(reference, model),
            )
            with contextlib.closing(walker), outputs.open(outputs.path_for(source, Path), source) as file:
                for content in salvage(walker, lambda _: True, losses.append):
                    file.write(content.data)
                    saved += len(content.data)
        for loss in losses:
            click.echo(printable(f"streamd: {name}: {loss}"), err=True)
        if losses:
            raise StreamdError(f"saved {saved} bytes, without the ranges above")

    for_each([archive], recover_one)
