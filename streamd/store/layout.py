"""Where things are in a store."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from streamd.sdk import StreamdError

OWN_FOLDER = ".streamd"
VERSION = 2
"""Of the layout and all in `OWN_FOLDER`. It is raised before anything that an earlier release misreads."""

_ARCHIVE = re.compile(r"([0-9]{8,})-([0-9]+)\.smd(\.part)?")
_POINTER = re.compile(r"([0-9]{8,})-([0-9]+)\.offloaded()")
_EXPIRED = re.compile(r"([0-9]+)-([0-9]+)\.expired")
_HIDDEN_FOLDER = re.compile(r"/\.[^/]*/")
_LISTED_AT_ONCE = 256


class ArchiveName(NamedTuple):
    number: int
    offset: int
    """The stream offset of its first byte."""
    is_open: bool

    def __str__(self) -> str:
        return f"{self.number:08}-{self.offset}.smd{'.part' if self.is_open else ''}"

    def closed(self) -> "ArchiveName":
        return self._replace(is_open=False)

    @property
    def of_pointer(self) -> str:
        return f"{self.number:08}-{self.offset}.offloaded"


class ExpiredRange(NamedTuple):
    """Stream offsets that were deleted on purpose. An empty file of this name says so."""

    start: int
    end: int

    def __str__(self) -> str:
        return f"{self.start}-{self.end}.expired"

    def supersedes(self, other: "ExpiredRange") -> bool:
        return other != self and self.start <= other.start and other.end <= self.end


def version_path(store: Path) -> Path:
    return store / OWN_FOLDER / "version"


def check_version(store: Path) -> int | None:
    """None for archives alone, which are a store too, and have versions of their own."""
    if not (path := version_path(store)).exists():
        return None
    found = path.read_bytes().strip()[:20]
    if not found.isdigit():
        raise StreamdError(f"{path} is damaged: it should hold the store's version, such as {VERSION}")
    if int(found) > VERSION:
        raise StreamdError(f"the store {store} is of version {int(found)}, and needs a newer streamd")
    return int(found)


def journal_path(store: Path) -> Path:
    return store / OWN_FOLDER / "journal.db"


def id_path(store: Path) -> Path:
    return store / OWN_FOLDER / "id"


def token_path(store: Path) -> Path:
    return store / OWN_FOLDER / "token"


def backup_stamp_path(store: Path) -> Path:
    """Only a backup has it. It holds the stamp of its store's history, and one of its own."""
    return store / OWN_FOLDER / "backup"


def unrecorded_path(store: Path) -> Path:
    """An empty file, which needs no free block. It says that the journal could not note a watched file."""
    return store / OWN_FOLDER / "unrecorded"


def pending_path(store: Path) -> Path:
    """Has the pointers of objects that are being uploaded, or are to be deleted. It stays once it is made."""
    return store / OWN_FOLDER / "pending"


def senders_path(store: Path) -> Path:
    """Has a file for each site that forwards here, with the id of that site's store."""
    return store / OWN_FOLDER / "senders"


def attachments_path(store: Path, stream: str = "") -> Path:
    """The folder with the copies of references and primed models that a stream's archives need.

    Only a codec could check a forwarded one against its hash, so a site's copies serve that site alone.
    """
    site = stream.partition("/")[0]
    is_forwarded = (senders_path(store) / site).is_file()
    return store / OWN_FOLDER / (f"received/{site}" if is_forwarded else "attachments")


def is_archive_name(name: str) -> bool:
    return _ARCHIVE.fullmatch(name) is not None


def is_attachment(name: str) -> bool:
    """`name` is a path in `OWN_FOLDER`."""
    return name.startswith(("attachments/", "received/"))


def goes_with_archives(name: str) -> bool:
    """Whether this file of `OWN_FOLDER` is copied with them. An index is built again when it is needed."""
    is_copied = name == "id" or name.startswith("senders/") or is_attachment(name)
    return (
        is_copied and "/.streamd-" not in name and not (name.endswith(".smdi") or _HIDDEN_FOLDER.search(name))
    )


def marks_a_stream(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in (_ARCHIVE, _POINTER, _EXPIRED))


def archives_among(names: Iterable[str]) -> list[ArchiveName]:
    """Oldest first. A pointer stands for its archive."""
    matches = filter(None, (_ARCHIVE.fullmatch(name) or _POINTER.fullmatch(name) for name in names))
    return sorted({ArchiveName(int(found[1]), int(found[2]), bool(found[3])) for found in matches})


def expired_among(names: Iterable[str]) -> list[ExpiredRange]:
    matches = filter(None, map(_EXPIRED.fullmatch, names))
    return sorted(ExpiredRange(int(found[1]), int(found[2])) for found in matches)


def archives_in(folder: Path) -> list[ArchiveName]:
    """A long listing is read in parts, and can miss both an archive and the pointer that replaces it."""
    archives = archives_among(names := _files_in(folder))
    if len(names) > _LISTED_AT_ONCE:
        numbers = {name.number for name in archives}
        archives += [name for name in archives_among(_files_in(folder)) if name.number not in numbers]
    return sorted(archives)


def expired_in(folder: Path) -> list[ExpiredRange]:
    return expired_among(_files_in(folder))


def _files_in(folder: Path) -> list[str]:
    """Another stream's folder may have any of our names but an archive's."""
    try:
        with os.scandir(folder) as entries:
            return [entry.name for entry in entries if is_archive_name(entry.name) or not entry.is_dir()]
    except (FileNotFoundError, NotADirectoryError):
        return []


def archived_streams(store: Path) -> list[str]:
    """Those that have archives, or have had."""
    names = []
    for folder, folders, found in os.walk(store, onerror=_raise_unless_harmless):
        folders[:] = [name for name in folders if not name.startswith(".")]
        if folder != str(store) and any(map(marks_a_stream, found)):
            names.append(Path(folder).relative_to(store).as_posix())
    return names


def _raise_unless_harmless(error: OSError) -> None:
    """Expiry removes folders at any time, and a store may be a volume of its own."""
    if not isinstance(error, FileNotFoundError) and Path(error.filename).name != "lost+found":
        raise error
