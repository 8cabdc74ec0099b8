"""Opens a store for reading, whether or not a daemon is writing to it."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Self, TypeVar

from streamd.archive.limits import Limits
from streamd.codecs.attachments import Attachments, Need, copy_path
from streamd.sdk import DamagedError, StreamdError
from streamd.store import layout
from streamd.store.bucket import is_url
from streamd.store.bucket_storage import BucketStorage
from streamd.store.folder_storage import FolderStorage
from streamd.store.journal_file import ERASED, ErasureNote, JournalReader, StreamRow
from streamd.store.layout import ArchiveName, ExpiredRange
from streamd.store.loose_archives import LooseStorage
from streamd.store.storage import Storage

T = TypeVar("T")


Location = str | os.PathLike[str]
"""A path, or a bucket's URL."""


def storage_at(location: Location) -> Storage:
    if is_url(location):
        return BucketStorage(str(location))
    if not (path := Path(location)).exists():
        raise StreamdError(f"there is no store at {path}")
    return (FolderStorage if (path / layout.OWN_FOLDER).exists() else LooseStorage)(path)


class _StoredAttachments(Attachments, frozen=True, kw_only=True):
    storage: Storage

    def locate(self, need: Need) -> Path:
        """One that the user gives need not be fetched from a bucket."""
        if self.copies and need.kind not in self._given():
            own = self.storage.path / layout.OWN_FOLDER
            self.storage.own_file(str(copy_path(self.copies, need).relative_to(own)))
        return super().locate(need)


class StoreFiles:
    """`where` may also be one archive, or a folder of archives, that were taken out of a store."""

    def __init__(
        self,
        where: Location | Storage,
        limits: Limits | None = None,
        *,
        with_journal: bool = True,
        attachments: Attachments | None = None,
    ) -> None:
        self.storage = where if isinstance(where, Storage) else storage_at(where)
        self.path = path = self.storage.path
        self.shown = self.storage.shown
        layout.check_version(path)
        self.limits = limits or Limits()
        self.journal: JournalReader | None = None
        self.journal_damage: str | None = None
        """Why the journal is left out. The archives are read all the same."""
        self.damaged: set[tuple[str, ArchiveName]] = set()
        """The archives in which reading has met damage."""
        self._attachments = attachments or Attachments()
        if layout.backup_stamp_path(path).exists() and not layout.journal_path(path).exists():
            self.journal_damage = f"{self.shown} is a backup that was never finished"
        if with_journal:
            self.open_journal()

    def open_journal(self) -> None:
        """A follower may have started before the daemon made one."""
        if not (self.journal or self.journal_damage) and layout.journal_path(self.path).exists():
            self.journal = JournalReader(layout.journal_path(self.path))
            try:
                if not self.ask_journal(JournalReader.has_tables):
                    self.close()
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        if self.journal is not None:
            self.journal.close()
        self.journal = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def ask_journal(self, question: Callable[[JournalReader], T]) -> T | None:
        """None if there is no journal, or it turns out to be damaged."""
        try:
            return question(self.journal) if self.journal else None
        except DamagedError as error:
            self.journal_damage = str(error)
            self.close()
            return None

    def streams(self) -> list[str]:
        rows = self.ask_journal(JournalReader.streams) or []
        names = {row.name for row in rows if row.size or not row.watched}
        unstored = self.ask_journal(JournalReader.unstored) or {}
        erased = self.ask_journal(lambda journal: journal.notes(ERASED, ErasureNote)) or {}
        gone = {row.name for row in rows if row.name in erased and row.size <= erased[row.name].end}
        gone = {name for name in gone if name not in unstored and not self.archives(name)}
        return sorted({*names, *unstored, *self.storage.streams()} - gone)

    def erased_to(self, stream: str) -> int | None:
        """None unless it has been erased. What is erased also counts as expired."""
        return self.ask_journal(lambda journal: journal.erased_to(stream))

    def row(self, stream: str) -> StreamRow | None:
        return self.ask_journal(lambda journal: journal.stream(stream))

    def archives(self, stream: str) -> list[ArchiveName]:
        """Oldest first."""
        return self.storage.archives(stream)

    def expired(self, stream: str) -> list[ExpiredRange]:
        """Asked after `archives`, it covers all that expiry had taken from those."""
        ranges = self.storage.expired(stream)
        end = self.ask_journal(lambda journal: journal.expired_to(stream))
        return [ExpiredRange(0, end or 0), *ranges] if end or self.erased_to(stream) == 0 else ranges

    def attachments(self, stream: str) -> Attachments:
        given = self._attachments
        copies = layout.attachments_path(self.path, stream)
        return _StoredAttachments(given.reference, given.model, copies, storage=self.storage)
