"""Checksum lists, as md5sum and sha256sum read them."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import click

from streamd.archive.archive_file import LocalFile
from streamd.archive.catalog import StoredFile, walked_catalog
from streamd.archive.content import Content
from streamd.archive.limits import Limits
from streamd.archive.marks import FileCursor, FilePart, GzipOriginal, GzipRecipe, Mark
from streamd.archive.reader import decode, file_pieces, read_records
from streamd.archive.records import Header, Marks, Record
from streamd.cli.failures import printable, warn
from streamd.cli.streams import SUFFIX, Input
from streamd.codecs.attachments import Attachments
from streamd.sdk import StreamdError
from streamd.store.decoded_files import DecodedFile, fill

_LOSSY = "its copy is lossy"

F = TypeVar("F", bound=Callable[..., Any])


def manifest_flags(command: F) -> F:
    hashes = click.Choice(["md5", "sha256"])
    command = click.option("--hash", "algorithm", type=hashes, default="md5", show_default=True)(command)
    return click.option("--manifest", is_flag=True, help="Print the files' checksums, for md5sum -c.")(
        command
    )


def _about_file(mark: Mark) -> Mark | None:
    """What a manifest needs of a mark, which leaves out all that may be large."""
    if isinstance(mark, GzipRecipe):
        return GzipRecipe(mark.at, mark.name, [], mark.mate)
    return mark if isinstance(mark, FilePart | FileCursor | GzipOriginal) else None


class Manifest:
    def __init__(self, algorithm: str) -> None:
        self._algorithm = algorithm
        self._is_complete = True
        self._repacked: list[bytes] = []

    def _new_hash(self) -> Any:
        return hashlib.new(self._algorithm, usedforsecurity=False)

    def _add(self, name: bytes, digest: str) -> None:
        """A line that starts with a backslash has an escaped name."""
        escaped = name.replace(b"\\", b"\\\\").replace(b"\n", b"\\n").replace(b"\r", b"\\r")
        click.echo(b"\\" * (escaped != name) + digest.encode() + b"  " + escaped)

    def _add_gzip(self, name: bytes, original: GzipOriginal, has_recipe: bool) -> None:
        self._add(name, (original.md5 if self._algorithm == "md5" else original.sha256).hex())
        if not has_recipe:
            warn(f"{os.fsdecode(name)}: this is the original's checksum, but no recipe reproduces that file")

    def _leave_out(self, name: bytes, cause: str) -> None:
        click.echo(printable(f"streamd: {os.fsdecode(name)} is left out: {cause}"), err=True)
        self._is_complete = False

    def add_archive(self, source: Input, limits: Limits, attachments: Attachments) -> None:
        if source.path is None or not source.is_file:
            raise StreamdError("--manifest needs a regular file")

        def records() -> Iterator[Record]:
            os.lseek(source.descriptor, 0, os.SEEK_SET)
            return read_records(source.read)

        marks, is_lossy = list[Mark](), False
        for record in records():
            is_lossy |= isinstance(record, Header) and bool(record.loss)
            marks += filter(None, map(_about_file, record.marks)) if isinstance(record, Marks) else ()
        if any(isinstance(mark, FileCursor) for mark in marks):
            files = walked_catalog(LocalFile(source.descriptor), growing=False)[0].files.values()
            self.add_watched(
                {file.cursor.name: file for file in files}, decode(records(), limits, attachments)
            )
            return
        recipes = {(mark.name, mark.mate) for mark in marks if isinstance(mark, GzipRecipe) and not is_lossy}
        # An archive of one plain file does not hold its name.
        own = FilePart(0, os.fsencode(source.path.name.removesuffix(SUFFIX)))
        parts = [mark for mark in marks if isinstance(mark, FilePart)] or [own]
        hashes = {(part.name, part.mate): self._new_hash() for part in parts if not part.gzip}
        for part, _, data in file_pieces(decode(records(), limits, attachments)):
            if content := hashes.get(((part or own).name, (part or own).mate)):
                content.update(data)
        for mark in marks:
            if isinstance(mark, GzipOriginal):
                self._add_gzip(mark.name, mark, (mark.name, mark.mate) in recipes)
        for (name, _), content in hashes.items():
            self._leave_out(name, _LOSSY) if is_lossy else self._add(name or own.name, content.hexdigest())

    def add_watched(self, files: dict[bytes, StoredFile], contents: Iterable[Content]) -> None:
        """The checksums of what `restore` writes. Each file is decoded, so none is listed that is damaged."""
        decoded = {
            name: DecodedFile(file.cursor, self._algorithm, repacks=not file.has_recipe)
            for name, file in files.items()
        }
        fill(decoded.values(), contents)
        for name, file in files.items():
            if decoded[name].is_lossy or not decoded[name].is_whole:
                self._leave_out(name, _LOSSY if decoded[name].is_lossy else "not all of it is here")
            elif file.original and file.has_recipe:
                self._add_gzip(name, file.original, has_recipe=True)
            else:
                self._add(name, decoded[name].hash.hexdigest())
                self._repacked += [name] * bool(file.cursor.gzip)

    def finish(self) -> None:
        if names := self._repacked:
            others = f" and {len(names) - 1} more" * (len(names) > 1)
            warn(f"{os.fsdecode(names[0])}{others}: with no recipe, this is the checksum of the restored .gz")
        if not self._is_complete:
            raise click.exceptions.Exit(1)
