import contextlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import click

from streamd import gzip_files, mates
from streamd.archive.content import Content
from streamd.archive.limits import Limits
from streamd.archive.marks import FilePart, GzipKind
from streamd.archive.reader import decode, read_records
from streamd.attachments import Attachments
from streamd.cli.failures import for_each
from streamd.cli.flags import attachment_flags, limit_flags, output_flags
from streamd.cli.streams import STANDARD, SUFFIX, Outputs, open_input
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
@click.option("--gzip", is_flag=True, help="Write gzip, or BGZF if the original was.")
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
    outputs = Outputs(names, output, stdout, force)

    def content_path(archive: Path) -> Path:
        if archive.suffix.lower() != SUFFIX:
            raise StreamdError(f"its name does not end in {SUFFIX}; use -o or -c")
        return archive.with_suffix(".gz" if gzip else "")

    def decompress_one(name: str) -> None:
        with open_input(name) as source, contextlib.ExitStack() as stack:
            paths = [outputs.path_for(source, content_path), *([mate] if mate else [])]
            files = [stack.enter_context(outputs.open(path, source)) for path in paths]
            contents = decode(
                read_records(source.read), Limits(threads, max_memory), Attachments(reference, model)
            )
            first = list(itertools.islice(stack.enter_context(contextlib.closing(contents)), 1))
            sinks = [
                stack.enter_context(_sink(file, _original_kind(first, number) if gzip else None))
                for number, file in enumerate(files, 1)
            ]
            for content in itertools.chain(first, contents):
                if mates.is_paired(content) and not (mate or interleave):
                    raise StreamdError("it holds a pair of files; use --mate OUT2 or --interleave")
                pieces = mates.split(content) if mate else [mates.interleaved(content)]
                for sink, piece in zip(sinks, pieces, strict=True):
                    sink(piece)

    for_each(names, decompress_one)


def _original_kind(contents: list[Content], number: int) -> GzipKind:
    parts = [mark for content in contents for mark in content.marks if isinstance(mark, FilePart)]
    return next((part.gzip for part in parts if part.mate in (0, number)), None) or "gzip"


@contextlib.contextmanager
def _sink(file: BinaryIO, kind: GzipKind | None) -> Iterator[Callable[[bytes], object]]:
    def write(data: bytes) -> None:
        file.write(data)
        file.flush()

    if kind is None:
        yield write
        return
    packer = gzip_files.Packer(write, kind)
    yield packer.write
    packer.close()
