import contextlib
from pathlib import Path

import click

from streamd.archive import mates, wholeness
from streamd.archive.archive_file import LocalFile
from streamd.archive.limits import Limits
from streamd.archive.marks import MATES, Mate
from streamd.archive.walker import Loss, Walker, salvage
from streamd.cli import interruption
from streamd.cli.content_output import ContentOutput
from streamd.cli.failures import for_each, printable
from streamd.cli.flags import INPUT, attachment_flags, limit_flags, mate_outputs_flag, output_flags
from streamd.cli.streams import Outputs, open_input
from streamd.codecs.attachments import Attachments
from streamd.sdk import StreamdError


@click.command()
@click.argument("archive", type=INPUT)
@output_flags
@attachment_flags
@limit_flags
@mate_outputs_flag
def recover(
    archive: str,
    output: Path | None,
    stdout: bool,
    force: bool,
    reference: Path | None,
    model: Path | None,
    threads: int,
    max_memory: int,
    mate: tuple[Path, ...],
) -> None:
    """Save the content that can still be read from a damaged ARCHIVE, and name the ranges lost.

    The exit code is 1 if there was damage or it is not one whole file, although the output is written.
    """
    if output is None and not stdout:
        raise click.UsageError("give -o OUT or -c")
    outputs = Outputs([archive, reference, model], output, stdout, force)

    def recover_one(name: str) -> None:
        losses: list[Loss] = []
        suspect: list[Loss] = []
        saved, watched = 0, wholeness.WatchedFiles()
        with open_input(name, progress=False) as source, contextlib.ExitStack() as stack:
            if not source.is_file:
                raise StreamdError("recovery needs a regular file")
            walker = Walker(
                LocalFile(source.descriptor),
                growing=False,
                limits=Limits(threads, max_memory),
                attachments=Attachments(reference, model),
            )
            stack.enter_context(contextlib.closing(walker))
            first = outputs.path_for(source, Path)
            targets: list[tuple[Path | None, Mate]] = (
                [*zip([first, *mate], MATES, strict=False)] if mate else [(first, 0)]
            )
            written = [
                ContentOutput(
                    stack.enter_context(outputs.open(path, source)).write,
                    number,
                    path,
                    source.path,
                    exact=False,
                )
                for path, number in targets
            ]
            for content in salvage(walker, lambda _: True, losses.append):
                for each, data in zip(written, mates.split(content, len(written)), strict=True):
                    each.write(content, data)
                saved += len(content.data)
                watched.add(content.marks)
                suspect += wholeness.known_damage(content.marks)
            for each in written:
                each.finish()
        for loss in losses:
            click.echo(printable(f"streamd: {name}: {loss}"), err=True)
        flaws = ["without the ranges above"] if losses else []
        flaws += [f"with bytes {start} to {(end or 0) - 1} although {cause}" for start, end, cause in suspect]
        flaws += [f"but {flaw}"] if (flaw := watched.flaw(at_end=True)) else []
        if flaws:
            raise StreamdError(", ".join([f"saved {saved} bytes", *flaws]))

    interruption.stop_on_signals()
    for_each([archive], recover_one)
