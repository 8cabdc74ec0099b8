"""The interface between a store and the place where its archives lie."""

import abc
import errno
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from streamd.archive.archive_file import ArchiveFile
from streamd.store.layout import ArchiveName, ExpiredRange


class Status(NamedTuple):
    size: int
    closed_ns: int
    """When it was last written."""
    changed_ns: int
    """When anything last happened to it, as far as that can be known."""
    is_offloaded: bool = False

    def is_copied_by(self, other: "Status | None", compared_ns: int) -> bool:
        """Whether the two are alike in size, and neither has changed since they were compared."""
        if other is None or other.size != self.size:
            return False
        return max(self.changed_ns, other.changed_ns) <= compared_ns


class Storage(abc.ABC):
    shown: str
    """The path or the URL, for messages."""

    @property
    @abc.abstractmethod
    def path(self) -> Path:
        """A folder on this machine with the store's `OWN_FOLDER`, or with copies from that."""

    @abc.abstractmethod
    def own_files(self) -> dict[str, Status]:
        """By their paths in `OWN_FOLDER`."""

    @abc.abstractmethod
    def own_file(self, name: str) -> Path:
        """Where it can be read, if there is one."""

    @abc.abstractmethod
    def save_own_file(self, name: str, source: Path) -> None:
        """`source` may be the very file under `path`."""

    @abc.abstractmethod
    def streams(self) -> list[str]:
        """Those that have archives, or have had."""

    @abc.abstractmethod
    def archives(self, stream: str) -> list[ArchiveName]:
        """Oldest first."""

    @abc.abstractmethod
    def expired(self, stream: str) -> list[ExpiredRange]:
        """In order."""

    @abc.abstractmethod
    def status(self, stream: str, name: ArchiveName) -> Status | None:
        """None if it is gone."""

    @abc.abstractmethod
    def open(self, stream: str, name: ArchiveName) -> ArchiveFile | None:
        """None if it is gone."""

    @abc.abstractmethod
    def place_of(self, stream: str, name: ArchiveName) -> str:
        """A path or a URL, for messages."""

    @abc.abstractmethod
    def put(self, stream: str, name: ArchiveName, pieces: Iterable[bytes], closed_ns: int) -> None:
        """Stores it durably and whole, or not at all."""

    @abc.abstractmethod
    def delete(self, stream: str, name: ArchiveName) -> None:
        """It is a loss unless `note_expired` came first."""

    @abc.abstractmethod
    def note_expired(self, stream: str, expired: ExpiredRange) -> None:
        """It takes the place of the ranges within it."""

    def open_existing(self, stream: str, name: ArchiveName) -> ArchiveFile:
        if (file := self.open(stream, name)) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.place_of(stream, name))
        return file

    def start_of(self, stream: str) -> int:
        """The offset before which the stream lacks nothing."""
        return 0

    def discard_copies(self) -> None:  # noqa: B027
        """For a process that ends at once. Otherwise they go when the storage does."""

    def doubt(self, stream: str, name: ArchiveName) -> None:  # noqa: B027
        """Asks a daemon, if there is one, to check the archive again."""
