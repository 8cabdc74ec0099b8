"""The interface between a store and the place where its archives lie."""

import abc
import errno
import os
from collections.abc import Iterable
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


class Storage(abc.ABC):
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

    def doubt(self, stream: str, name: ArchiveName) -> None:  # noqa: B027
        """Asks a daemon, if there is one, to check the archive again."""
