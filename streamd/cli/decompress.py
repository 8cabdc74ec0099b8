import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import click

from streamd.archive import mates, wholeness
from streamd.archive.archive_file import LocalFile
from streamd.archive.limits import Limits
from streamd.archive.marks import Arrivals, FileCursor, Mate, Messages
from streamd.archive.reader import decode, read_records
from streamd.archive.summary import summarize
from streamd.archive.walker import Walker
from streamd.cli import removal
from streamd.cli.content_output import ContentOutput, gzip_path
from streamd.cli.failures import warn
from streamd.cli.flags import (
    INPUT,
    attachment_flags,
    limit_flags,
    output_flags,
    recursive_flag,
    removal_flags,
    second_output_flag,
)
from streamd.cli.many_files import Sizes, Tree, has_archive_name, one_by_one
from streamd.cli.streams import STANDARD, SUFFIX, Input, Outputs, open_input
from streamd.codecs.attachments import Attachments
from streamd.files import sync_folder
from streamd.gzip.recipes import NO_RECIPE
from streamd.sdk import StreamdError

Sink = Callable[[bytes], object]


@click.command()
@click.argument("archives", nargs=-1, type=INPUT, metavar="[ARCHIVE]...")
@output_flags
@recursive_flag
@removal_flags
@attachment_flags
@limit_flags
@second_output_flag
@click.option("--interleave", is_flag=True, help="Write a pair as one file, each record before its mate.")
@click.option("--gzip", is_flag=True, help="Write gzip: the original .gz, if its recipe was recorded.")
def decompress(
    archives: tuple[str, ...],
    output: Path | None,
    stdout: bool,
    force: bool,
    recursive: bool,
    remove: bool,
    keep: bool,
    reference: Path | None,
    model: Path | None,
    threads: int,
    max_memory: int,
    mate: Path | None,
    interleave: bool,
    gzip: bool,
) -> None:
    """Decompress each FILE.smd to FILE, or standard input to standard output.

    An output named .gz, .bgz, .bz2, .xz or .zst is packed so.
    """
    names = list(archives or [STANDARD])
    if (len(names) > 1 or recursive) and (output or mate):
        raise click.UsageError(f"{'--mate' if mate else '-o'} goes with one ARCHIVE")
    if mate and interleave:
        raise click.UsageError("--mate and --interleave exclude each other")
    if remove and keep:
        raise click.UsageError("--rm and -k exclude each other")
    tree = Tree(names, has_archive_name) if recursive else None
    outputs = Outputs(
        [*names, *(tree.sizes if tree and force else ()), reference, model], output, stdout, force
    )
    attachments = Attachments(reference, model)
    numbers: list[Mate | None] = [1, 2] if mate else [None if interleave else 0]

    @contextlib.contextmanager
    def writing(path: Path | None, source: Input) -> Iterator[Sink]:
        with outputs.open(path, source, sync=remove) as file:
            yield lambda data: (file.write(data), file.flush())

    def copy(source: Input, written: list[ContentOutput], limits: Limits) -> bool:
        """Returns whether the archive is a store's."""
        is_stored, loss = False, None
        with contextlib.closing(decode(read_records(source.read), limits, attachments)) as contents:
            for content in wholeness.one_whole_file(contents):
                loss = loss or content.loss
                if mates.is_paired(content) and not (mate or interleave):
                    raise StreamdError("it holds a pair of files; use --mate OUT2 or --interleave")
                shares = mates.split(content) if mate else [mates.interleaved(content)]
                for each, data in zip(written, shares, strict=True):
                    each.write(content, data)
                is_stored |= any(isinstance(mark, Arrivals | Messages | FileCursor) for mark in content.marks)
        for each in written:
            each.finish()
        if loss:
            warn(f"{source.label} is lossy: {loss}")
        return is_stored

    def decompress_one(name: str, limits: Limits) -> Sizes | None:
        with open_input(name, progress=not tree) as source:
            first = outputs.path_for(source, lambda archive: _content_path(archive, source, gzip))
            paths = [first, *([mate] if mate else [])]
            if _can_look_ahead(source):
                wholeness.check_ahead(source.descriptor)
                if first and first.is_file() and not force and not tree:
                    _refuse_loss_over(first, source)
            earlier = first if tree and not force and first and first.is_file() else None
            if earlier and not remove and _is_alike(earlier, name):
                return None
            with contextlib.ExitStack() as stack:
                sinks = (
                    [_comparing(earlier, source)] if earlier else [writing(path, source) for path in paths]
                )
                written = [
                    ContentOutput(stack.enter_context(sink), number, path, source.path, gzip=gzip)
                    for sink, number, path in zip(sinks, numbers, paths, strict=True)
                ]
                is_stored = copy(source, written, limits)
            for path, each in zip(paths, written, strict=True):
                if each.failure:
                    raise StreamdError(f"{path or 'the output'} is written, but {each.failure}")
                if each.lacks_recipe:
                    warn(f"{source.label}: {NO_RECIPE}")
                if remove and each.has_unused_recipe:
                    warn(f"{source.label}: only the content is written; --gzip would give the original .gz")
            if remove:
                _delete(source, paths, is_stored)
            return None if earlier else Sizes(sum(each.size for each in written), source.taken)

    limits = Limits(threads, max_memory)
    if tree:
        tree.run(decompress_one, limits, "decompressed", in_order=stdout, warm_up=bool(reference))
    else:
        one_by_one(names, decompress_one, limits)


def _content_path(archive: Path, source: Input, gzip: bool) -> Path:
    if not has_archive_name(archive.name):
        raise StreamdError(f"its name does not end in {SUFFIX}; use -o or -c")
    return gzip_path(source, archive.with_suffix("")) if gzip else archive.with_suffix("")


def _can_look_ahead(source: Input) -> bool:
    """Standard input may be a file too. A pipe has no size."""
    with contextlib.suppress(OSError):
        return source.status.st_size > 0 and os.lseek(source.descriptor, 0, os.SEEK_CUR) == 0
    return False


def _refuse_loss_over(output: Path, archive: Input) -> None:
    """The usual advice, to use -f, could cost the exact original."""
    next((walker := Walker(LocalFile(archive.descriptor), growing=True)).steps(), None)
    if walker.header and walker.header.loss:
        raise StreamdError(f"it is lossy, and {output} already exists and may be the exact original; use -o")


def _is_alike(output: Path, archive: str) -> bool:
    """Whether it has the size and the time that an earlier run gave it."""
    status = output.stat()
    with open_input(archive, progress=False) as source:
        return (
            status.st_mtime_ns == source.status.st_mtime_ns and status.st_size == summarize(source.read).size
        )


@contextlib.contextmanager
def _comparing(path: Path, archive: Input) -> Iterator[Sink]:
    """Takes the place of an output that is there already, and raises unless that has the same bytes."""
    with path.open("rb") as file:

        def compare(data: bytes, more: int = 0) -> None:
            if file.read(len(data) + more) != data:
                _refuse_loss_over(path, archive)
                raise StreamdError(f"{path} already exists, with other content; use -f to overwrite it")

        yield compare
        compare(b"", more=1)
        os.fsync(file.fileno())
    sync_folder(path.parent)


def _delete(archive: Input, outputs: list[Path | None], is_stored: bool) -> None:
    if not all(path and path.is_file() for path in outputs):
        warn("--rm keeps the archive, because its content did not go to a file")
    elif is_stored:
        warn(f"{archive.label} is kept: it is a store's, with names and times that the output lacks")
    elif removal.may_delete(archive) and archive.path:
        archive.path.unlink()
