from pathlib import Path

import click

from streamd.archive.limits import Limits
from streamd.archive.reader import decode, read_records
from streamd.archive.wholeness import undamaged
from streamd.cli.failures import printable
from streamd.cli.flags import INPUT, attachment_flags, limit_flags, recursive_flag
from streamd.cli.many_files import Sizes, Tree, has_archive_name, one_by_one
from streamd.cli.streams import STANDARD, SUFFIX, open_input
from streamd.codecs.attachments import Attachments
from streamd.sdk import StreamdError


@click.command()
@click.argument("archives", nargs=-1, type=INPUT, metavar="[ARCHIVE]...")
@recursive_flag
@attachment_flags
@limit_flags
def verify(
    archives: tuple[str, ...],
    recursive: bool,
    reference: Path | None,
    model: Path | None,
    threads: int,
    max_memory: int,
) -> None:
    """Decode each ARCHIVE and check it against its checksums."""
    names, attachments = archives or [STANDARD], Attachments(reference, model)

    def verify_one(name: str, limits: Limits) -> Sizes:
        with open_input(name, progress=not recursive) as source:
            contents = undamaged(decode(read_records(source.read), limits, attachments))
            size = sum(len(content.data) for content in contents)
        if not recursive:
            click.echo(f"{printable(name)}: ok, {size} bytes")
        return Sizes(size, source.taken)

    limits = Limits(threads, max_memory)
    if not recursive:
        one_by_one(names, verify_one, limits)
        return
    tree = Tree(names, has_archive_name)
    tree.run(verify_one, limits, "ok", in_order=False, warm_up=bool(reference))
    if not tree.sizes:
        raise StreamdError(f"there is no {SUFFIX} file to verify")
