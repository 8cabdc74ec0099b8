"""Opens a store for reading, whether or not a daemon is writing to it."""

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Self, TypeVar

from streamd.archive.limits import Limits
from streamd.archive.walker import Loss
from streamd.sdk import DamagedError, StreamdError
from streamd.store import layout
from streamd.store.cursor import Message, Span, StreamCursor
from streamd.store.journal_file import JournalReader
from streamd.store.names import check_name
from streamd.store.selection import EVERYTHING, Selection

T = TypeVar("T")


def _refuse(loss: Loss) -> None:
    raise DamagedError(str(loss))


class StoreReader:
    """`on_loss` hears of bytes that cannot be read, and reading goes on after them. By default it raises."""

    def __init__(self, path: Path, limits: Limits | None = None, *, with_journal: bool = True) -> None:
        if not path.is_dir():
            raise StreamdError(f"there is no store at {path}")
        layout.check_version(path)
        self.path = path
        self.limits = limits or Limits()
        self.journal: JournalReader | None = None
        self.journal_damage: str | None = None
        """Why the journal is left out. The archives are read all the same."""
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
        return sorted({*names, *unstored, *layout.archived_streams(self.path)})

    def spans(
        self, name: str, selection: Selection = EVERYTHING, *, on_loss: Callable[[Loss], object] = _refuse
    ) -> Generator[Span, None, None]:
        with self._reading(name, selection, on_loss) as reading:
            yield from reading.spans()

    def read(
        self, name: str, selection: Selection = EVERYTHING, *, exact: bool = False
    ) -> Generator[bytes, None, None]:
        with self._reading(name, selection, _refuse) as reading:
            yield from reading.read(exact=exact)

    def messages(self, name: str, selection: Selection = EVERYTHING) -> Iterator[Message]:
        with self._reading(name, selection, _refuse) as reading:
            yield from itertools.chain.from_iterable(reading.messages())

    def _reading(
        self, name: str, selection: Selection, on_loss: Callable[[Loss], object]
    ) -> contextlib.closing[StreamCursor]:
        check_name(name)
        if not (
            self.ask_journal(lambda journal: journal.stream(name)) or layout.archives_in(self.path / name)
        ):
            raise StreamdError(self.journal_damage or f"the store has no stream named {name!r}")
        return contextlib.closing(StreamCursor(self, name, selection, on_loss))
