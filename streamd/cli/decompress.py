import contextlib
import math
import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path

import click

from streamd.archive import mates, wholeness
from streamd.archive.archive_file import LocalFile
from streamd.archive.catalog import stretches_of
from streamd.archive.content import Content
from streamd.archive.limits import Limits
from streamd.archive.marks import MATES, Arrivals, FileCursor, Mate, Messages
from streamd.archive.reader import decode, read_records
from streamd.archive.records import Record
from streamd.archive.slices import RecordRange
from streamd.archive.summary import summarize
from streamd.archive.walker import Walker
from streamd.cli import removal
from streamd.cli.content_output import ContentOutput, gzip_path
from streamd.cli.failures import warn
from streamd.cli.flags import (
    INPUT,
    attachment_flags,
    limit_flags,
    mate_outputs_flag,
    output_flags,
    recursive_flag,
    removal_flags,
)
from streamd.cli.many_files import Sizes, Tree, has_archive_name, one_by_one
from streamd.cli.streams import STANDARD, SUFFIX, Input, Outputs, open_input
from streamd.codecs.attachments import Attachments
from streamd.files import sync_folder
from streamd.gzip.recipes import NO_RECIPE, STALE_INDEX
from streamd.sdk import StreamdError

Sink = Callable[[bytes], object]


def _record_numbers(text: str) -> tuple[int, float]:
    """The first record and the one after the last, counted from 0."""
    if found := re.fullmatch(r"(\d{0,18}):(\d{0,18})", text, re.ASCII):
        first, last = int(found[1] or 1), int(found[2]) if found[2] else math.inf
        if 0 < first <= last:
            return first - 1, last
    raise ValueError(f"{text!r} is not a range such as 1:1000 or 1001:, which counts from 1")


@click.command()
@click.argument("archives", nargs=-1, type=INPUT, metavar="[ARCHIVE]...")
@output_flags
@recursive_flag
@removal_flags
@attachment_flags
@limit_flags
@mate_outputs_flag
@click.option("--interleave", is_flag=True, help="Write a set as one file, each record before its mates.")
@click.option("--gzip", is_flag=True, help="Write gzip: the original .gz, if its recipe was recorded.")
@click.option(
    "--records",
    type=_record_numbers,
    metavar="FIRST:LAST",
    help="Write only these reads, pairs or lines. They count from 1, and LAST is included.",
)
@click.option("--unpacked", is_flag=True, help="Write BAM without its BGZF, which is faster into a pipe.")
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
    mate: tuple[Path, ...],
    interleave: bool,
    gzip: bool,
    unpacked: bool,
    records: tuple[int, float] | None,
) -> None:
    """Decompress each FILE.smd to FILE, or standard input to standard output.

    An output named .gz, .bgz, .bz2, .xz or .zst is packed so.
    """
    names = list(archives or [STANDARD])
    if (len(names) > 1 or recursive) and (output or mate):
        raise click.UsageError(f"{'--mate' if mate else '-o'} goes with one ARCHIVE")
    if mate and interleave:
        raise click.UsageError("--mate and --interleave exclude each other")
    if unpacked and (gzip or remove):
        raise click.UsageError("--unpacked goes with neither --gzip nor --rm")
    if remove and keep:
        raise click.UsageError("--rm and -k exclude each other")
    if records and (remove or recursive):
        raise click.UsageError("--records writes only a part, so it goes with neither --rm nor -r")
    if records and not (output or stdout or names == [STANDARD]):
        raise click.UsageError("--records needs -o or -c, so that a part does not take the whole file's name")
    tree = Tree(names, has_archive_name) if recursive else None
    outputs = Outputs(
        [*names, *(tree.sizes if tree and force else ()), reference, model], output, stdout, force
    )
    attachments = Attachments(reference, model)
    numbers: list[Mate | None] = [*MATES[: len(mate) + 1]] if mate else [None if interleave else 0]

    @contextlib.contextmanager
    def writing(path: Path | None, source: Input) -> Iterator[Sink]:
        with outputs.open(path, source, sync=remove) as file:
            yield lambda data: (file.write(data), file.flush())

    def copy(source: Input, written: list[ContentOutput], limits: Limits) -> bool:
        """Returns whether the archive is a store's."""
        is_stored, loss, group = False, None, 0
        with contextlib.closing(_contents(source, records, limits, attachments)) as contents:
            for content in contents:
                loss, group = loss or content.loss, max(group, mates.set_size(content))
                if interleave:
                    shares = [mates.interleaved(content)]
                else:
                    shares = mates.split(content, len(written), " or --interleave")
                for each, data in zip(written, shares, strict=True):
                    each.write(content, data)
                is_stored |= any(isinstance(mark, Arrivals | Messages | FileCursor) for mark in content.marks)
        for each in written:
            each.finish()
        if interleave and group > 2:
            warn(f"{source.label} is interleaved in groups of {group}, and an aligner expects pairs")
        if loss:
            warn(f"{source.label} is lossy: {loss}")
        return is_stored

    def decompress_one(name: str, limits: Limits) -> Sizes | None:
        with open_input(name, progress=not tree) as source:
            first = outputs.path_for(source, lambda archive: _content_path(archive, source, gzip))
            paths = [first, *mate]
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
                    ContentOutput(
                        stack.enter_context(sink),
                        number,
                        path,
                        source.path,
                        gzip=gzip,
                        unpacked=unpacked,
                        threads=limits.cores,
                    )
                    for sink, number, path in zip(sinks, numbers, paths, strict=True)
                ]
                is_stored = copy(source, written, limits)
            for path, each in zip(paths, written, strict=True):
                if each.failure:
                    raise StreamdError(f"{path or 'the output'} is written, but {each.failure}")
                if each.lacks_recipe:
                    warn(f"{source.label}: {NO_RECIPE}")
                if each.has_stale_index:
                    warn(f"{source.label}: {STALE_INDEX}")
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


def _contents(
    source: Input, records: tuple[int, float] | None, limits: Limits, attachments: Attachments
) -> Generator[Content, None, None]:
    def undamaged(records: Iterable[Record]) -> Generator[Content, None, None]:
        with contextlib.closing(decode(records, limits, attachments)) as contents:
            yield from wholeness.undamaged(contents)

    file = LocalFile(source.descriptor)
    with contextlib.closing(decode(read_records(source.read), limits, attachments)) as contents:
        if records is None:
            yield from wholeness.one_whole_file(contents)
            return
        wanted = RecordRange(*records)
        if _can_look_ahead(source) and (stretches := stretches_of(file)):
            yield from wanted.in_archive(file, stretches, undamaged)
        else:
            yield from wanted.in_contents(wholeness.one_whole_file(contents))
    if wanted.passed <= records[0]:
        warn(f"{source.label} has only {wanted.passed:,} records, so none is written")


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
