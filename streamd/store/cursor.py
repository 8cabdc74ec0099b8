"""One reader's way through a stream: its closed archives, the open one, and the journal."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from streamd.archive.archive_file import ArchiveFile
from streamd.archive.catalog import Catalog, indexed_catalog
from streamd.archive.content import Content
from streamd.archive.limits import Limits
from streamd.archive.marks import Damaged, FileCursor, LineCounts
from streamd.archive.stretches import entrance_for
from streamd.archive.walker import Loss, Step, Walker, salvage
from streamd.sdk import DamagedError, StreamdError
from streamd.store.gaps import MISSING, split_gap
from streamd.store.journal_file import Entry, JournalReader
from streamd.store.layout import ArchiveName
from streamd.store.line_protocol import precision_of
from streamd.store.lines import FileSeams, LineFeeds, LineSplitter, with_line_ends
from streamd.store.selection import Selection
from streamd.store.store_files import StoreFiles

_MAX_LINE = 64 << 10


class Span(NamedTuple):
    """A chunk or a journal entry. Its bytes before `fresh` were given out earlier, or not asked for."""

    content: Content
    fresh: int


class Message(NamedTuple):
    topic: str | None
    """None for what did not come from a broker, such as the body of a POST."""
    time: int
    """Microseconds since 1970."""
    payload: bytes


def _unlabelled(records: list[tuple[int, bytes]]) -> list[Message]:
    return [Message(None, time, payload) for time, payload in records]


class StreamCursor:
    """Each call gives what is new since the last."""

    def __init__(
        self,
        store: StoreFiles,
        name: str,
        selection: Selection,
        on_loss: Callable[[Loss], object],
        *,
        is_followed: bool = False,
    ) -> None:
        self._is_followed = is_followed
        self._store = store
        self.name = name
        self._selection = selection
        self._on_loss = on_loss
        self._offset = max(selection.start, store.storage.start_of(name))
        self._number = 0  # archives with lower numbers have been read
        self._walker: Walker | None = None
        self._file: ArchiveFile | None = None
        self._last_entry = 0
        self._tail_damage: str | None = None
        self._begun: list[bytes] = []
        self._begun_to = 0
        self._line = b""
        self._line_feeds = LineFeeds()
        self._lines = LineSplitter(has_points=precision_of(name) is not None)
        self._last_file: int | None = None

    def read(self, *, exact: bool = False) -> Iterator[bytes]:
        """The bytes as they were sent. With `exact`, a lossy chunk is an error."""
        return (data for _, data in self._read(b"".join, exact))

    def read_lines(self, seams: FileSeams, *, is_alone: bool) -> Iterator[bytes]:
        """The same, with a line feed after each body or file of text that lacks one."""
        for content, data in self._read(self._line_feeds.join, exact=False):
            yield seams.join(self._files_in(content), data)
        if last := self._line_feeds.last(is_alone):
            yield last

    def _read(self, join: Callable[[list[bytes]], bytes], exact: bool) -> Iterator[tuple[Content, bytes]]:
        selection = self._selection
        for content, fresh in self.spans():
            if exact and content.loss:
                raise StreamdError(f"the stream {self.name!r} is stored with a loss: {content.loss}")
            if selection.goes_by_marks:
                data = join([piece[2] for piece in selection.pieces(content, fresh)])
            else:
                data = join(with_line_ends(content, fresh, int(min(content.end, selection.stop))))
            if data := self._without_repeat(content, fresh, data):
                yield content, data

    def _without_repeat(self, content: Content, fresh: int, data: bytes) -> bytes:
        """A lossy chunk has only whole lines, and the start of one may have been read from the journal."""
        begun, self._line = self._line, b""
        if content.header is None:
            start = data.rfind(b"\n") + 1
            self._line = ((b"" if start else begun) + data[start : start + _MAX_LINE])[:_MAX_LINE]
        elif begun and fresh > content.offset and any(isinstance(mark, LineCounts) for mark in content.marks):
            return data[len(begun) :] if data.startswith(begun) else b"\n" + data
        return data

    def messages(self) -> Iterator[list[Message]]:
        """A chunk's at a time. If it is followed, half a line at the end waits for the next call."""
        for content, fresh in self.spans():
            if has_gap := fresh > self._begun_to:
                self._begun.clear()  # the rest of it is lost
            files = self._files_in(content)
            messages = _unlabelled(self._lines.flush()) if self._changes_file(files) or has_gap else []
            self._begun_to = content.end
            for topic, time, data, is_whole in self._selection.pieces(content, fresh):
                if not is_whole:
                    self._begun.append(data)
                    continue
                if self._begun:
                    data, self._begun = b"".join([*self._begun, data]), []
                if topic is None:
                    messages += _unlabelled(self._lines.add(time, data, is_of_file=bool(files)))
                else:
                    messages.append(Message(topic, time, data[:-1]))
            yield messages
        if not self._is_followed and (last := self._lines.flush()):
            yield _unlabelled(last)

    def _files_in(self, content: Content) -> list[FileCursor]:
        """The watched files of which it has bytes that are wanted."""
        versions = self._selection.versions
        files = [mark for mark in content.marks if isinstance(mark, FileCursor) and mark.end > mark.at]
        return [file for file in files if versions is None or file.version in versions]

    def _changes_file(self, files: list[FileCursor]) -> bool:
        """Whether a chunk starts with another file than the last ended with. Half a line ends a chunk."""
        if not files:
            return False
        before, self._last_file = self._last_file, files[-1].version
        return before != files[0].version

    def spans(self) -> Iterator[Span]:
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
        elif expired := store.expired(self.name):
            self._skip_to(max(end for _, end in expired))
        cause = store.journal_damage or (self._tail_damage if tail is None else None)
        if cause and not self._done:
            self._on_loss(Loss(self._offset, None, cause))

    def _journal_tail(self, journal: JournalReader) -> tuple[Iterator[Entry], int] | None:
        """The stream's entries that are still to be read when their turn comes, and its size."""
        if (row := journal.stream(self.name)) is None:
            return None
        # The order matters: an entry that is gone by the time of a later look is in an archive by then.
        places, self._last_entry = journal.places(row.id, self._last_entry)
        archived = (journal.stream(self.name) or row).archived
        unread = (place for place in places if place.offset + place.size > self._offset)
        return journal.entries(row.id, unread), max(
            archived, places[-1].offset + places[-1].size if places else 0
        )

    def close(self) -> None:
        if self._walker is not None:
            self._walker.close()
        if self._file is not None:
            self._file.close()
        self._walker = self._file = None

    @property
    def _done(self) -> bool:
        return self._offset >= self._selection.stop

    def _archives(self) -> Iterator[Span]:
        archives = [name for name in self._store.archives(self.name) if name.number >= self._number]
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
            if not self._store.storage.status(self.name, name):  # an object can expire while it is read
                self._skip_to(end or (catalog.end if catalog else 0))
            elif end is None or end >= self._offset:
                self._store.damaged.add((self.name, name))
                path = self._store.storage.place_of(self.name, name)
                self._on_loss(Loss(loss.start, end, f"{path}: {loss.cause}"))
                self._offset = end or self._offset

        reached = name.offset

        def wanted(step: Step) -> bool:
            nonlocal reached
            if step.offset < reached:
                raise DamagedError("it holds content that does not belong at this place in the stream")
            reached = step.offset + step.size
            return self._wanted(step)

        if (walker := self._open(name)) is None:
            return
        self._skip_to(name.offset)
        picks = self._selection.is_timed or self._offset > name.offset
        catalog = indexed_catalog(self._file) if self._file and picks else None
        if catalog is None or self._narrow(walker, catalog):
            for content in salvage(walker, wanted, report, max(name.offset, walker.position.offset)):
                yield self._span(content)
                if self._done:
                    break
        self._offset = max(self._offset, catalog.end if catalog else 0)
        self.close()

    def _narrow(self, walker: Walker, catalog: Catalog) -> bool:
        """Keeps the walk to what the archive's index shows to be wanted. Returns whether anything is."""
        selection = self._selection
        if catalog.times and not selection.overlaps(*catalog.times):
            return False
        wanted = [
            each for each in catalog.stretches if not each.arrivals or selection.overlaps(*each.arrivals)
        ]
        if catalog.stretches and not wanted:
            return False
        if wanted and wanted[-1].end < catalog.end:
            walker.stop = min(walker.stop, wanted[-1].end)
        self._offset = max(self._offset, wanted[0].offset if wanted else 0)
        # Marks that lie at the very offset may be in the segment before.
        if entrance := entrance_for(catalog.stretches, self._offset - (selection.versions is not None)):
            walker.enter_at(entrance)
        return True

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
                    self._tail_damage = f"{self._store.storage.place_of(self.name, name)}: {error}"
                    self.close()
                    break
                if self._wanted(step) and content:
                    yield self._span(content)

    def _open(self, name: ArchiveName) -> Walker | None:
        if (file := self._store.storage.open(self.name, name)) is None:
            return None
        limits = self._store.limits
        threads = limits.threads if self._selection.is_bulk else 1
        self._file, self._walker = (
            file,
            Walker(
                file,
                growing=name.is_open,
                limits=Limits(threads, limits.max_memory),
                attachments=self._store.attachments(self.name),
                stop=self._selection.stop,
            ),
        )
        return self._walker

    def _is_selected(self, step: Step) -> bool:
        end = step.offset + step.size
        is_new = end > self._offset if step.size else end >= self._offset
        return is_new and step.offset < self._selection.stop and self._selection.may_want(step.marks)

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
            end, expired = int(min(offset, self._selection.stop)), self._store.expired(self.name)
            for loss in split_gap(self._offset, end, expired, self._tail_damage or MISSING):
                self._on_loss(loss)
            self._offset = offset
