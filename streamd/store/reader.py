"""Reads a stream from its archives and the journal, whether or not a daemon is writing to them."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

from streamd.archive.content import Content
from streamd.archive.limits import Limits
from streamd.archive.marks import Arrivals, Damaged
from streamd.archive.walker import Loss, Step, Walker, salvage
from streamd.attachments import Attachments
from streamd.sdk import DamagedError, StreamdError
from streamd.store import layout
from streamd.store.journal_file import Entry, JournalReader
from streamd.store.layout import ArchiveName
from streamd.store.names import check_name

T = TypeVar("T")

MISSING = "no archive in the store holds them"

_FOLLOW_INTERVAL = 0.2


class Span(NamedTuple):
    """A chunk or a journal entry. Its bytes before `fresh` were given out earlier, or not asked for."""

    content: Content
    fresh: int


class Selection(NamedTuple):
    """A range of stream offsets, and one of arrival times in microseconds since 1970. Ends are left out."""

    start: int = 0
    stop: float = math.inf
    since: float = -math.inf
    until: float = math.inf

    def ranges(self, step: Step | Content) -> list[tuple[int, int]]:
        """The parts of a step that arrived in the chosen time."""
        if (self.since, self.until) == (-math.inf, math.inf):
            return [(step.offset, step.offset + step.size)]
        pieces = (piece for mark in step.marks if isinstance(mark, Arrivals) for piece in mark.pieces())
        return [(start, end) for start, end, arrival in pieces if self.since <= arrival < self.until]


EVERYTHING = Selection()


class Message(NamedTuple):
    topic: str
    time: int
    """Microseconds since 1970."""
    payload: bytes


def _refuse(loss: Loss) -> None:
    raise DamagedError(str(loss))


class Store:
    """`on_loss` hears of bytes that cannot be read, and reading goes on after them. By default it raises."""

    def __init__(self, path: Path, limits: Limits | None = None, *, with_journal: bool = True) -> None:
        if not path.is_dir():
            raise StreamdError(f"there is no store at {path}")
        self.path = path
        self.limits = limits or Limits()
        self.journal: JournalReader | None = None
        self.journal_damage: str | None = None
        """Why the journal is left out. The archives are read all the same."""
        if with_journal:
            self._open_journal()

    def _open_journal(self) -> None:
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
        self,
        name: str,
        selection: Selection = EVERYTHING,
        *,
        follow: bool = False,
        on_loss: Callable[[Loss], object] = _refuse,
    ) -> Generator[Span, None, None]:
        check_name(name)
        known = self.ask_journal(lambda journal: journal.stream(name))
        if not (follow or known or layout.archives_in(self.path / name)):
            raise StreamdError(self.journal_damage or f"the store has no stream named {name!r}")
        with contextlib.closing(_Reading(self, name, selection, on_loss)) as reading:
            yield from reading.catch_up()
            while follow and time.time() * 1e6 < selection.until:
                time.sleep(_FOLLOW_INTERVAL)
                self._open_journal()
                yield from reading.catch_up()

    def read(
        self,
        name: str,
        selection: Selection = EVERYTHING,
        *,
        follow: bool = False,
        on_loss: Callable[[Loss], object] = _refuse,
        exact: bool = False,
    ) -> Generator[bytes, None, None]:
        """With `exact`, a lossy chunk is an error."""
        for content, fresh in self.spans(name, selection, follow=follow, on_loss=on_loss):
            if exact and content.loss:
                raise StreamdError(f"the stream {name!r} is stored with a loss: {content.loss}")
            pieces = [
                content.between(max(start, fresh), int(min(end, selection.stop)))
                for start, end in selection.ranges(content)
            ]
            if data := b"".join(pieces):
                yield data

    def messages(self, name: str) -> Iterator[Message]:
        """The messages of a stream that a broker feeds."""
        begun = b""
        for content, fresh in self.spans(name):
            for mark in content.marks:
                if not isinstance(mark, Arrivals) or mark.topic is None:
                    continue
                last = mark.at + sum(mark.sizes)
                for start, end, arrival in mark.pieces():
                    if end > fresh:
                        begun += content.between(max(start, fresh), end)
                        if not (mark.unfinished and end == last):
                            yield Message(mark.topic, arrival, begun[:-1])
                            begun = b""


class _Reading:
    """One reader's progress through a stream."""

    def __init__(
        self, store: Store, name: str, selection: Selection, on_loss: Callable[[Loss], object]
    ) -> None:
        self._store = store
        self._name = name
        self._folder = store.path / name
        self._selection = selection
        self._on_loss = on_loss
        self._offset = selection.start
        self._number = 0  # archives with lower numbers have been read
        self._walker: Walker | None = None
        self._descriptor = -1
        self._last_entry = 0
        self._tail_damage: str | None = None

    def catch_up(self) -> Iterator[Span]:
        """All that was stored when the call began."""
        store = self._store
        tail = store.ask_journal(self._journal_tail)
        yield from self._archives()
        if tail is not None:
            entries, end = tail
            while not self._done and (entry := store.ask_journal(lambda _: next(entries, None))):
                if entry.offset > self._offset:
                    yield from self._archives()
                step = Step(entry.offset, len(entry.data), [entry.mark])
                if self._wanted(step):
                    yield self._span(Content(step.offset, step.size, entry.data, step.marks))
            if end > self._offset and not store.journal_damage:
                yield from self._archives()
                self._skip_to(end)
        cause = store.journal_damage or (self._tail_damage if tail is None else None)
        if cause and not self._done:
            self._on_loss(Loss(self._offset, None, cause))

    def _journal_tail(self, journal: JournalReader) -> tuple[Iterator[Entry], int] | None:
        """The stream's entries that are still to be read when their turn comes, and its size."""
        if (row := journal.stream(self._name)) is None:
            return None
        # The order matters: an entry that is gone by the time of a later look is in an archive by then.
        places, self._last_entry = journal.places(row.id, self._last_entry)
        archived = (journal.stream(self._name) or row).archived
        unread = (place for place in places if place.offset + place.size > self._offset)
        return journal.entries(row.id, unread), max(
            archived, places[-1].offset + places[-1].size if places else 0
        )

    def close(self) -> None:
        if self._walker is not None:
            self._walker.close()
            os.close(self._descriptor)
        self._walker = None

    @property
    def _done(self) -> bool:
        return self._offset >= self._selection.stop

    def _archives(self) -> Iterator[Span]:
        archives = [name for name in layout.archives_in(self._folder) if name.number >= self._number]
        for name, following in zip(archives, [*archives[1:], None], strict=False):
            if self._done:
                return
            if name.number > self._number or not name.is_open:
                self.close()
            self._number = name.number
            if following is None or following.offset >= self._offset:
                yield from self._open_archive(name) if name.is_open else self._closed_archive(name, following)
            self._number += not name.is_open

    def _closed_archive(self, name: ArchiveName, following: ArchiveName | None) -> Iterator[Span]:
        def report(loss: Loss) -> None:
            end = following.offset if loss.end is None and following else loss.end
            if end is None or end >= self._offset:
                self._on_loss(Loss(loss.start, end, f"{self._folder / str(name)}: {loss.cause}"))
                self._offset = end or self._offset

        if (walker := self._open(name)) is not None:
            for content in salvage(walker, self._wanted, report, name.offset):
                yield self._span(content)
                if self._done:
                    break
            self.close()

    def _open_archive(self, name: ArchiveName) -> Iterator[Span]:
        """A torn tail is no loss while the journal has its bytes, and the daemon may cut it at any time."""
        for _ in range(2):
            if (walker := self._walker or self._open(name)) is None:
                return
            steps = walker.steps()
            while not self._done:
                try:
                    if (step := next(steps, None)) is None:
                        self._tail_damage = None
                        return
                    content = walker.content(step) if self._is_selected(step) else None
                except DamagedError as error:
                    self._tail_damage = f"{self._folder / str(name)}: {error}"
                    self.close()
                    break
                if self._wanted(step) and content:
                    yield self._span(content)

    def _open(self, name: ArchiveName) -> Walker | None:
        for candidate in (name, name.closed()):  # it may have been closed since it was listed
            with contextlib.suppress(FileNotFoundError):
                self._descriptor = os.open(self._folder / str(candidate), os.O_RDONLY)
                # Threads decode ahead, which is wasted on a reader that wants only a part.
                limits = self._store.limits
                threads = limits.threads if self._selection == EVERYTHING else 1
                self._walker = Walker(
                    self._descriptor,
                    growing=name.is_open,
                    limits=Limits(threads, limits.max_memory),
                    attachments=Attachments(copies=layout.attachments_path(self._store.path)),
                )
                break
        return self._walker

    def _is_selected(self, step: Step) -> bool:
        end = step.offset + step.size
        is_new = end > self._offset if step.size else end >= self._offset
        return is_new and step.offset < self._selection.stop and bool(self._selection.ranges(step))

    def _wanted(self, step: Step) -> bool:
        """Moves past a step that is not wanted."""
        self._skip_to(step.offset)
        for mark in step.marks:
            if (
                isinstance(mark, Damaged)
                and self._offset < mark.at + mark.size
                and mark.at < self._selection.stop
            ):
                self._on_loss(Loss(mark.at, mark.at + mark.size, "they were damaged in the journal"))
        if self._is_selected(step):
            return True
        self._offset = max(self._offset, step.offset + step.size)
        return False

    def _span(self, content: Content) -> Span:
        span = Span(content, self._offset)
        self._offset = content.end
        return span

    def _skip_to(self, offset: int) -> None:
        if offset > self._offset and not self._done:
            self._on_loss(
                Loss(self._offset, int(min(offset, self._selection.stop)), self._tail_damage or MISSING)
            )
            self._offset = offset
