import contextlib
from pathlib import Path

import click

from streamd.archive import mates
from streamd.archive.limits import Limits
from streamd.archive.marks import Mate
from streamd.archive.reader import decode, read_records
from streamd.cli.failures import for_each, warn
from streamd.cli.flags import attachment_flags, limit_flags, output_flags
from streamd.cli.gzip_output import GzipOutput, original_suffix
from streamd.cli.streams import STANDARD, SUFFIX, Outputs, open_input
from streamd.codecs.attachments import Attachments
from streamd.gzip.recipes import NO_RECIPE
from streamd.sdk import StreamdError


@click.command()
@click.argument("archives", nargs=-1, metavar="[ARCHIVE]...")
@output_flags
@attachment_flags
@limit_flags
@click.option(
    "--mate", type=click.Path(path_type=Path), metavar="OUT2", help="Write a pair's second file here."
)
@click.option("--interleave", is_flag=True, help="Write a pair as one file, each record before its mate.")
@click.option("--gzip", is_flag=True, help="Write gzip: the original .gz, if its recipe was recorded.")
def decompress(
    archives: tuple[str, ...],
    output: Path | None,
    stdout: bool,
    force: bool,
    reference: Path | None,
    model: Path | None,
    threads: int,
    max_memory: int,
    mate: Path | None,
    interleave: bool,
    gzip: bool,
) -> None:
    """Decompress each FILE.smd to FILE, or standard input to standard output."""
    names = list(archives or [STANDARD])
    if len(names) > 1 and (output or mate):
        raise click.UsageError(f"{'--mate' if mate else '-o'} goes with one ARCHIVE")
    if mate and interleave:
        raise click.UsageError("--mate and --interleave exclude each other")
    outputs = Outputs([*names, reference, model], output, stdout, force)

    def content_path(archive: Path) -> Path:
        if archive.suffix.lower() != SUFFIX:
            raise StreamdError(f"its name does not end in {SUFFIX}; use -o or -c")
        return archive.with_suffix(original_suffix(archive) if gzip else "")

    def decompress_one(name: str) -> None:
        with open_input(name) as source, contextlib.ExitStack() as stack:
            paths = [outputs.path_for(source, content_path), *([mate] if mate else [])]
            files = [stack.enter_context(outputs.open(path, source)) for path in paths]
            contents = decode(
                read_records(source.read), Limits(threads, max_memory), Attachments(reference, model)
            )
            numbers: list[Mate | None] = [1, 2] if mate else [None if interleave else 0]
            packers = [
                stack.enter_context(contextlib.closing(GzipOutput(file.write, number)))
                for file, number in zip(files, numbers, strict=True)
                if gzip
            ]
            for content in stack.enter_context(contextlib.closing(contents)):
                if mates.is_paired(content) and not (mate or interleave):
                    raise StreamdError("it holds a pair of files; use --mate OUT2 or --interleave")
                for index, piece in enumerate(mates.split(content) if mate else [mates.interleaved(content)]):
                    packers[index].write(content, piece) if gzip else files[index].write(piece)
                    files[index].flush()
            for packer in packers:
                packer.finish()
        for path, packer in zip(paths, packers, strict=False):
            if packer.failure:
                raise StreamdError(f"{path or 'the output'} is written, but {packer.failure}")
            if packer.lacks_recipe:
                warn(f"{path or 'the output'}: {NO_RECIPE}")

    for_each(names, decompress_one)
