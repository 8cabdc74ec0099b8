import contextlib
import itertools
import os
from pathlib import Path

import click

from streamd.archive import mates
from streamd.archive.limits import Limits
from streamd.archive.marks import MATES, FilePart, Mate
from streamd.archive.records import MAGIC
from streamd.archive.writer import Writer
from streamd.cli import removal
from streamd.cli.archive_check import check_earlier_archive, delete_archived, refuse_namesake
from streamd.cli.compress_input import Source
from streamd.cli.failures import warn
from streamd.cli.flags import (
    INPUT,
    attachment_flags,
    codec_flags,
    limit_flags,
    mate_flag,
    output_flags,
    recursive_flag,
    removal_flags,
)
from streamd.cli.flushing import parse_interval, write_flushing
from streamd.cli.many_files import Sizes, Tree, has_archive_name, one_by_one
from streamd.cli.streams import STANDARD, SUFFIX, Outputs, open_input
from streamd.codecs.attachments import Attachments
from streamd.codecs.registry import Settings
from streamd.files import opened
from streamd.gzip.recipes import NEW_BLOCKS, NOT_REPRODUCIBLE
from streamd.sdk import Event, Level, StreamdError


@click.command()
@click.argument("files", nargs=-1, type=INPUT, metavar="[FILE]...")
@output_flags
@recursive_flag
@removal_flags
@codec_flags
@attachment_flags
@limit_flags
@mate_flag(INPUT, "FILE", "Store FILE's mates, the R2 of an R1, in the same archive.")
@click.option("--flush-every", type=parse_interval, metavar="N|TIME", help="Flush after N records, or 2s.")
@click.option("--exact-gzip", is_flag=True, help="Record how to make a .gz again, byte for byte.")
@click.option("-d", "--decompress", "reverse", is_flag=True, help="Decompress instead, as `tar -I` asks.")
def compress(
    files: tuple[str, ...],
    output: Path | None,
    stdout: bool,
    force: bool,
    recursive: bool,
    remove: bool,
    keep: bool,
    codec: str | None,
    level: Level,
    options: dict[str, str],
    reference: Path | None,
    model: Path | None,
    threads: int,
    max_memory: int,
    mate: tuple[str, ...],
    flush_every: int | float | None,
    exact_gzip: bool,
    reverse: bool,
) -> None:
    """Compress each FILE to FILE.smd, or standard input to standard output."""
    if reverse:
        _decompress_instead(files, mate)
        return
    names = list(files or [STANDARD])
    if (len(names) > 1 or recursive) and (output or mate):
        raise click.UsageError(f"{'--mate' if mate else '-o'} goes with one FILE")
    if remove and keep:
        raise click.UsageError("--rm and -k exclude each other")
    if flush_every and (mate or remove):
        raise click.UsageError("--flush-every goes with neither --mate nor --rm")
    if mate and [*names, *mate].count(STANDARD) > 1:
        raise click.UsageError("only one of a set can be standard input")
    tree = Tree(names, lambda name: not _is_archive(name)) if recursive else None
    outputs = Outputs([*names, *mate, reference, model], output, stdout, force)
    settings = Settings(codec, level, options, Attachments(reference, model))

    def write_archive(sources: list[Source], path: Path | None, limits: Limits) -> Sizes:
        if path is None and os.isatty(1) and not force:
            raise StreamdError("an archive is not written to a terminal; use -o, a pipe or -f")
        with outputs.open(path, sources[0].input, in_place=bool(flush_every), sync=remove) as file:
            for source in sources:
                # A file that will come back under its own name should come back the same.
                if exact_gzip or remove or not source.has_packed_name:
                    source.find_recipe(limits.cores, is_live=bool(flush_every))

            def sink(data: bytes) -> None:
                file.write(data)
                file.flush()

            with Writer(sink, settings, limits, _FirstEventWarning(sources)) as writer:
                _write(writer, sources, flush_every)
        for source in sources:
            if source.packing == "bam" and source.input.is_file and not source.recipe:
                warn(f"{source.input.path}: {NOT_REPRODUCIBLE}; {NEW_BLOCKS}")
            elif source.packing and source.input.is_file and not source.recipe and exact_gzip and not remove:
                warn(f"{source.input.path}: {NOT_REPRODUCIBLE}")
        if writer.loss and writer.offset and not remove:  # --rm says so itself
            warn(f"the archive is lossy: {writer.loss}")
        elif writer.offset and not writer.loss and settings.allows_loss:
            warn("the archive is exact, since the loss that is allowed would not make it smaller")
        return Sizes(writer.offset, writer.position.byte)

    def compress_one(name: str, limits: Limits) -> Sizes | None:
        if has_archive_name(name) and not (output or stdout) and Path(name).exists():
            if not _is_archive(name):
                raise StreamdError(f"its name ends in {SUFFIX}, but it is no archive; use -o or -c")
            warn(f"{name} is passed over: it is an archive")
            return None
        members: list[tuple[str, Mate]] = [*zip([name, *mate], MATES, strict=False)] if mate else [(name, 0)]
        with contextlib.ExitStack() as stack:
            sources = [
                Source(stack.enter_context(open_input(member, progress=number < 2 and not tree)), number)
                for member, number in members
            ]
            for one, other in itertools.combinations((source.input for source in sources), 2):
                if one.is_file and os.path.samestat(one.status, other.status):
                    warn(f"{other.label} is given as its own mate; was another file meant?")
            for source in sources if remove else ():
                removal.refuse_if_written(source.input)
            path = outputs.path_for(sources[0].input, sources[0].archive_path)
            if path and path.is_file() and not output:
                refuse_namesake(path, sources[0], limits, settings.attachments)
            if tree and not force and path and path.is_file():
                check_earlier_archive(path, sources[0], limits, settings, remove=remove)
                return None
            sizes = write_archive(sources, path, limits)
            if remove:
                delete_archived(path, sources, limits, settings.attachments)
            return sizes

    limits = Limits(threads, max_memory)
    if tree:
        tree.run(compress_one, limits, "compressed", in_order=stdout, warm_up=bool(reference))
    else:
        one_by_one(names, compress_one, limits)


def _decompress_instead(archives: tuple[str, ...], mate: tuple[str, ...]) -> None:
    """tar passes the same flags both ways, so those that only say how to compress are let be."""
    from streamd.cli.decompress import decompress

    context = click.get_current_context()
    names = {parameter.name for parameter in decompress.params}
    shared = {name: value for name, value in context.params.items() if name in names}
    context.invoke(decompress, **shared | {"archives": archives, "mate": tuple(map(Path, mate))})


def _is_archive(name: str) -> bool:
    if not has_archive_name(name):
        return False
    with contextlib.suppress(OSError), opened(Path(name), os.O_RDONLY | os.O_NONBLOCK) as descriptor:
        return os.read(descriptor, len(MAGIC)) == MAGIC
    return False


class _FirstEventWarning:
    def __init__(self, sources: list[Source]) -> None:
        self._names = {source.part.mate: source.input.label for source in sources}
        self._warned = False

    def __call__(self, event: Event, file: FilePart | None) -> None:
        if event.kind == "malformed" and not self._warned:
            warn(f"{self._names[file.mate if file else 0]}: byte {event.offset}: {event.message}")
            self._warned = True


def _write(writer: Writer, sources: list[Source], flush_every: int | float | None) -> None:
    for source in sources:
        source.on_recipe = writer.mark
        if source.recipe:
            writer.mark(source.recipe)
    source = sources[0]
    if len(sources) > 1:
        if doubt := mates.write_set(writer, [(mate.part, mate.pieces()) for mate in sources]):
            labels = " and ".join(each.input.label for each in sources)
            warn(f"{labels} may not be a {'pair' if len(sources) == 2 else 'set'}: {doubt}")
    else:
        if source.packing:
            writer.mark(source.part)
        if flush_every:
            write_flushing(writer, source, flush_every)
        else:
            for piece in source.pieces():
                writer.write(piece)
    for source in sources:
        if source.packing:
            writer.mark(source.original(writer.offset))
