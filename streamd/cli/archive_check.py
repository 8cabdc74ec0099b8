"""Compares an archive with the files that it was made of, before they are deleted or passed over."""

import contextlib
import os
from collections import defaultdict
from pathlib import Path

import xxhash

from streamd import files
from streamd.archive import mates, wholeness
from streamd.archive.limits import Limits
from streamd.archive.marks import Mate
from streamd.archive.reader import decode, read_records
from streamd.archive.summary import summarize
from streamd.cli import removal
from streamd.cli.compress_input import Source
from streamd.cli.content_output import ContentOutput
from streamd.cli.failures import warn
from streamd.cli.streams import open_input
from streamd.codecs.attachments import Attachments
from streamd.codecs.registry import Settings
from streamd.gzip.packings import GZIP_KINDS
from streamd.gzip.recipes import NOT_PORTABLE, NOT_REPRODUCIBLE
from streamd.sdk import StreamdError
from streamd.store.names import as_text


class _Decoded:
    """What an archive gives back for `sources`, which have been read to their end."""

    def __init__(
        self, archive: Path, sources: list[Source], limits: Limits, attachments: Attachments, *, packed: bool
    ) -> None:
        self.loss: str | None = None
        self._attachments = attachments
        self._hashes: dict[Mate, xxhash.xxh3_128] = defaultdict(xxhash.xxh3_128)
        self._packed = {
            source.part.mate: ContentOutput(len, source.part.mate, gzip=True, threads=limits.cores)
            for source in sources
            if packed
        }
        with open_input(str(archive), progress=False) as file:
            for content in wholeness.one_whole_file(decode(read_records(file.read), limits, attachments)):
                if content.loss:
                    self.loss = content.loss
                    return
                shares = mates.split(content, len(sources)) if len(sources) > 1 else [content.data]
                for source, data in zip(sources, shares, strict=True):
                    self._hashes[source.part.mate].update(data)
                    if packed and source.packing in GZIP_KINDS:
                        self._packed[source.part.mate].write(content, data)

    def has_content_of(self, source: Source) -> bool:
        return self._hashes[source.part.mate].digest() == source.hash.digest()

    def why_needed(self, source: Source, without_recipe: str) -> str | None:
        """Why the archive cannot take the place of `source`."""
        packed = self._packed[source.part.mate]
        if self.loss:
            return f"the archive is lossy: {self.loss}"
        if not self.has_content_of(source) or packed.failure:
            raise StreamdError(f"{source.input.label} does not come back from the archive, and is kept")
        if source.input.path and self._attachments.includes(source.input.path):
            return "archives cannot be read without their reference or model"
        if source.packing is None:
            return None
        if source.packing not in GZIP_KINDS:
            return f"a {source.packing} file cannot be made again byte for byte"
        if packed.reproduced != source.original(0).sha256:
            return without_recipe
        return None if packed.is_portable else NOT_PORTABLE

    def delete(self, sources: list[Source], without_recipe: str) -> None:
        """Whatever fails does so before any of a set is deleted."""
        unneeded = []
        for source in sources:
            if cause := self.why_needed(source, without_recipe):
                warn(f"{source.input.label} is kept: {cause}")
            elif removal.may_delete(source.input) and source.input.path:
                unneeded.append(source.input.path)
        for path in unneeded:
            path.unlink()


def delete_archived(
    archive: Path | None, sources: list[Source], limits: Limits, attachments: Attachments
) -> None:
    if archive is None or not archive.is_file():
        warn("--rm keeps the input, because the archive did not go to a file that can be checked")
    else:
        _Decoded(archive, sources, limits, attachments, packed=True).delete(sources, NOT_REPRODUCIBLE)


def refuse_namesake(archive: Path, source: Source, limits: Limits, attachments: Attachments) -> None:
    """x and x.gz both become x.smd. Not even -f lets one replace what may be the last copy of the other."""
    with open_input(str(archive), progress=False) as file:
        try:
            packed = [each.name for each in summarize(file.read).files if each.gzip and each.mate < 2]
        except StreamdError:
            return
    origin = archive.with_name(Path(packed[0]).name if packed else archive.stem)
    if origin.name == as_text(os.fsdecode(source.part.name)) or origin.exists():
        return
    with open_input(str(source.input.path), progress=False) as file, contextlib.suppress(StreamdError):
        sum(map(len, (again := Source(file)).pieces()))
        if _Decoded(archive, [again], limits, attachments, packed=False).has_content_of(again):
            return
    raise StreamdError(
        f"{archive} is the archive of {origin.name}, with other content; give another name with -o"
    )


def check_earlier_archive(
    archive: Path, source: Source, limits: Limits, settings: Settings, *, remove: bool
) -> None:
    """Raises unless it holds `source`. The same size and time show that, unless that is to be deleted."""
    with open_input(str(archive), progress=False) as file:
        try:
            summary = summarize(file.read)
        except StreamdError as error:
            raise StreamdError(f"{archive} already exists, and {error}; use -f to overwrite it") from error
        if remove:
            os.fsync(file.descriptor)
            files.sync_folder(archive.parent)
    if any(codec.loss for codec in summary.codecs) and not settings.allows_loss:
        raise StreamdError(f"{archive} already exists, and is lossy; use -f to make an exact one")
    size = summary.files[0].gzip_size if source.packing and summary.files else summary.size
    is_alike = (size, file.status.st_mtime_ns) == (
        source.input.status.st_size,
        source.input.status.st_mtime_ns,
    )
    if is_alike and not remove:
        return
    if sum(map(len, source.pieces())) == summary.size:
        decoded = _Decoded(archive, [source], limits, settings.attachments, packed=remove)
        if is_alike if decoded.loss else decoded.has_content_of(source):
            if remove:
                decoded.delete([source], "its archive has no recipe to make it again; -f looks for one")
            return
    raise StreamdError(f"{archive} already exists, with other content; use -f to overwrite it")
