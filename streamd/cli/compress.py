import contextlib
import os
from pathlib import Path

import click

from streamd.archive import mates
from streamd.archive.limits import Limits
from streamd.archive.marks import FilePart, Mate
from streamd.archive.reader import decode, read_records
from streamd.archive.writer import Writer
from streamd.cli.compress_input import Source
from streamd.cli.failures import for_each, warn
from streamd.cli.flags import attachment_flags, codec_flags, limit_flags, output_flags
from streamd.cli.flushing import parse_interval, write_flushing
from streamd.cli.gzip_output import GzipOutput
from streamd.cli.streams import STANDARD, Outputs, open_input
from streamd.codecs.attachments import Attachments
from streamd.codecs.registry import Settings
from streamd.gzip.recipes import NOT_PORTABLE, NOT_REPRODUCIBLE, is_portable
from streamd.sdk import Event, Level, StreamdError


@click.command()
@click.argument("files", nargs=-1, metavar="[FILE]...")
@output_flags
@codec_flags
@attachment_flags
@limit_flags
@click.option("--mate", metavar="FILE", help="Store FILE's mates, the R2 of an R1, in the same archive.")
@click.option("--flush-every", type=parse_interval, metavar="N|TIME", help="Flush after N records, or 2s.")
@click.option("--exact-gzip", is_flag=True, help="Record how to make a .gz again, byte for byte.")
@click.option("--rm", "remove", is_flag=True, help="Delete each input once its archive is checked.")
def compress(
    files: tuple[str, ...],
    output: Path | None,
    stdout: bool,
    force: bool,
    codec: str | None,
    level: Level,
    options: dict[str, str],
    reference: Path | None,
    model: Path | None,
    threads: int,
    max_memory: int,
    mate: str | None,
    flush_every: int | float | None,
    exact_gzip: bool,
    remove: bool,
) -> None:
    """Compress each FILE to FILE.smd, or standard input to standard output."""
    names = list(files or [STANDARD])
    if len(names) > 1 and (output or mate):
        raise click.UsageError(f"{'--mate' if mate else '-o'} goes with one FILE")
    if flush_every and (mate or remove):
        raise click.UsageError("--flush-every goes with neither --mate nor --rm")
    if mate == STANDARD and names == [STANDARD]:
        raise click.UsageError("only one of a pair can be standard input")
    outputs = Outputs([*names, mate, reference, model], output, stdout, force)
    settings, limits = (
        Settings(codec, level, options, Attachments(reference, model)),
        Limits(threads, max_memory),
    )

    def compress_one(name: str) -> None:
        members: list[tuple[str, Mate]] = [(name, 1), (mate, 2)] if mate else [(name, 0)]
        with contextlib.ExitStack() as stack:
            sources = [
                Source(stack.enter_context(open_input(member, progress=number < 2)), number)
                for member, number in members
            ]
            path = outputs.path_for(sources[0].input, sources[0].archive_path)
            if path is None and os.isatty(1) and not force:
                raise StreamdError("an archive is not written to a terminal; use -o, a pipe or -f")
            file = stack.enter_context(
                outputs.open(path, sources[0].input, in_place=bool(flush_every), sync=remove)
            )

            for source in sources if exact_gzip or remove else ():
                source.find_recipe()

            def sink(data: bytes) -> None:
                file.write(data)
                file.flush()

            with Writer(sink, settings, limits, _FirstEventWarning(sources)) as writer:
                _write(writer, sources, flush_every)
        for source in sources:
            if source.gzip and not source.recipe and (exact_gzip or remove):
                warn(f"{source.input.path}{' is kept' * remove}: {NOT_REPRODUCIBLE}")
        if remove and writer.loss:
            warn(f"--rm keeps the input, because the archive is lossy: {writer.loss}")
        elif remove:
            _remove(sources, path, limits, settings.attachments)

    for_each(names, compress_one)


class _FirstEventWarning:
    def __init__(self, sources: list[Source]) -> None:
        self._names = {source.part.mate: source.input.path or "standard input" for source in sources}
        self._warned = False

    def __call__(self, event: Event, file: FilePart | None) -> None:
        if event.kind == "malformed" and not self._warned:
            warn(f"{self._names[file.mate if file else 0]}: byte {event.offset}: {event.message}")
            self._warned = True


def _write(writer: Writer, sources: list[Source], flush_every: int | float | None) -> None:
    for source in sources:
        if source.recipe:
            writer.mark(source.recipe)
    source = sources[0]
    if len(sources) == 2:
        mates.write_pair(writer, [(mate.part, mate.pieces()) for mate in sources])
    else:
        if source.gzip:
            writer.mark(source.part)
        if flush_every:
            write_flushing(writer, source, flush_every)
        else:
            for piece in source.pieces():
                writer.write(piece)
    for source in sources:
        if source.gzip:
            writer.mark(source.original(writer.offset))


def _remove(sources: list[Source], archive: Path | None, limits: Limits, attachments: Attachments) -> None:
    if archive is None or not archive.is_file():
        warn("--rm keeps the input, because the archive did not go to a file that can be checked")
        return
    reproduced = _check_archive(archive, sources, limits, attachments)
    for source in sources:
        path, before = source.input.path, source.input.status
        if path is None or not source.input.is_file:
            continue
        if attachments.includes(path):
            warn(f"{path} is kept: archives cannot be read without their reference or model")
            continue
        now = path.stat()
        if source.gzip and not source.recipe:
            continue
        if source.recipe and not is_portable(source.recipe.runs):
            warn(f"{path} is kept: {NOT_PORTABLE}")
            continue
        if source.gzip and reproduced[source.part.mate] != source.original(0).sha256:
            raise StreamdError(f"{path} does not come back from the archive byte for byte, and is kept")
        if (now.st_ino, now.st_size, now.st_mtime_ns) != (
            before.st_ino,
            before.st_size,
            before.st_mtime_ns,
        ):
            raise StreamdError(f"{path} changed while it was read, and is kept")
        path.unlink()


def _check_archive(
    archive: Path, sources: list[Source], limits: Limits, attachments: Attachments
) -> dict[Mate, bytes | None]:
    """Decode it. Returns the SHA-256 of each .gz that it reproduces."""
    with open_input(str(archive)) as file, contextlib.ExitStack() as stack:
        outputs = {
            source.part.mate: stack.enter_context(contextlib.closing(GzipOutput(len, source.part.mate)))
            for source in sources
            if source.recipe
        }
        for content in decode(read_records(file.read), limits, attachments):
            for mate, output in outputs.items():
                output.write(content, mates.split(content)[mate - 1] if mate else content.data)
    return {mate: output.reproduced for mate, output in outputs.items()}
