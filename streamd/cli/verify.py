from pathlib import Path

import click

from streamd.archive.limits import Limits
from streamd.archive.reader import decode, read_records
from streamd.archive.wholeness import undamaged
from streamd.cli.failures import printable, warn
from streamd.cli.flags import INPUT, attachment_flags, limit_flags, recursive_flag
from streamd.cli.many_files import Sizes, Tree, has_archive_name, one_by_one
from streamd.cli.streams import STANDARD, SUFFIX, open_input
from streamd.codecs.attachments import Attachments
from streamd.sdk import StreamdError

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command()
@click.argument("archives", nargs=-1, type=INPUT, metavar="[ARCHIVE]... | [GLOB]")
@recursive_flag
@click.option("--store", metavar="DIR", help="Check this store, or what GLOB matches in it.")
@click.option("--against", type=_FOLDER, metavar="FOLDER", help="Exit with 0 only if FOLDER can be deleted.")
@click.option("--same-content", is_flag=True, help="With --against: accept a .gz that comes back as another.")
@click.option("--json", "as_json", is_flag=True, help="With --store: print JSON.")
@attachment_flags
@limit_flags
def verify(
    archives: tuple[str, ...],
    recursive: bool,
    store: str | None,
    against: Path | None,
    same_content: bool,
    as_json: bool,
    reference: Path | None,
    model: Path | None,
    threads: int,
    max_memory: int,
) -> None:
    """Decode each ARCHIVE and check it against its checksums, or do so for a whole store."""
    names, attachments = archives or [STANDARD], Attachments(reference, model)
    limits = Limits(threads, max_memory)
    if store is not None:
        from streamd.cli.store_flags import GivenStore
        from streamd.cli.verify_store import verify_store

        if recursive or archives[1:] or (same_content and not against):
            raise click.UsageError("--store takes one GLOB and no -r, and --same-content needs --against")
        verify_store(
            GivenStore(store, limits, attachments), next(iter(archives), None), against, same_content, as_json
        )
        return
    if against or same_content or as_json:
        raise click.UsageError("--against, --same-content and --json go with --store")

    def verify_one(name: str, limits: Limits) -> Sizes:
        with open_input(name, progress=not recursive) as source:
            size, loss = 0, None
            for content in undamaged(decode(read_records(source.read), limits, attachments)):
                size, loss = size + len(content.data), loss or content.loss
        if loss:
            warn(f"{source.label} is lossy: {loss}")
        if not recursive:
            click.echo(f"{printable(name)}: ok, {size} bytes")
        return Sizes(size, source.taken)

    if not recursive:
        one_by_one(names, verify_one, limits)
        return
    tree = Tree(names, has_archive_name)
    tree.run(verify_one, limits, "ok", in_order=False, warm_up=bool(reference))
    if not tree.sizes:
        raise StreamdError(f"there is no {SUFFIX} file to verify")
