"""Opens a store for reading, whether or not a daemon is writing to it, and knows where its archives lie."""

import contextlib
import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Self, TypeVar

from streamd.archive.limits import Limits
from streamd.codecs.attachments import Attachments
from streamd.sdk import DamagedError, StreamdError
from streamd.store import layout
from streamd.store.journal_file import JournalReader, StreamRow
from streamd.store.layout import ArchiveName, ExpiredRange
from streamd.store.loose_archives import loose_streams

T = TypeVar("T")


def ask_for_audit(archive: Path) -> None:
    """A daemon looks again at each archive whose ctime is new."""
    with contextlib.suppress(OSError):
        archive.chmod(stat.S_IMODE(archive.stat().st_mode))


class StoreFiles:
    """`path` may also be one archive, or a folder of archives, that were taken out of a store."""

    def __init__(
        self,
        path: Path,
        limits: Limits | None = None,
        *,
        with_journal: bool = True,
        attachments: Attachments | None = None,
    ) -> None:
        if not path.exists():
            raise StreamdError(f"there is no store at {path}")
        layout.check_version(path)
        self.path = path
        self.limits = limits or Limits()
        self.journal: JournalReader | None = None
        self.journal_damage: str | None = None
        """Why the journal is left out. The archives are read all the same."""
        self.damaged: set[Path] = set()
        """The archives in which reading has met damage."""
        self._attachments = attachments or Attachments()
        self._loose = {} if (path / layout.OWN_FOLDER).exists() else loose_streams(path)
        for stream in [stream for stream in self._loose if layout.archives_in(path / stream)]:
            self._adopt(stream)
        if layout.backup_stamp_path(path).exists() and not layout.journal_path(path).exists():
            self.journal_damage = f"{path} is a backup that was never finished"
        if with_journal:
            self.open_journal()

    def _adopt(self, stream: str) -> None:
        """Some of the stream's archives have kept their names."""
        kept = {name: self.path / stream / str(name) for name in layout.archives_in(self.path / stream)}
        both = sorted([*kept.items(), *self._loose[stream].items()], key=lambda item: item[0].offset)
        self._loose[stream] = {name._replace(number=at): path for at, (name, path) in enumerate(both)}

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
        archived = layout.archived_streams(self.path) if self.path.is_dir() else []
        return sorted({*names, *unstored, *archived, *self._loose})

    def row(self, stream: str) -> StreamRow | None:
        return self.ask_journal(lambda journal: journal.stream(stream))

    def archives(self, stream: str) -> list[ArchiveName]:
        """Oldest first."""
        return list(self._loose.get(stream) or layout.archives_in(self.path / stream))

    def path_of(self, stream: str, name: ArchiveName) -> Path:
        return self._loose[stream][name] if stream in self._loose else self.path / stream / str(name)

    def open_archive(self, stream: str, name: ArchiveName) -> int | None:
        """A descriptor, unless it is gone."""
        if stream in self._loose:
            return os.open(self.path_of(stream, name), os.O_RDONLY)
        return layout.open_archive(self.path / stream, name)

    def start_of(self, stream: str) -> int:
        """Archives that were taken out of their store stand for themselves, and lack nothing before them."""
        return next(iter(self._loose[stream])).offset if stream in self._loose else 0

    def expired(self, stream: str) -> list[ExpiredRange]:
        """Asked after `archives`, it covers all that expiry had taken from those."""
        ranges = layout.expired_in(self.path / stream)
        end = self.ask_journal(lambda journal: journal.expired_to(stream))
        return [ExpiredRange(0, end), *ranges] if end else ranges

    def attachments(self, stream: str) -> Attachments:
        given = self._attachments
        return Attachments(given.reference, given.model, layout.attachments_path(self.path, stream))
