"""Walks an archive file that may be growing or damaged, and decodes only the chunks that are asked for."""

import copy
import math
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

from streamd.archive.archive_file import ArchiveFile
from streamd.archive.content import Content
from streamd.archive.limits import Limits
from streamd.archive.marks import Mark
from streamd.archive.reader import READ_SIZE, decode_segments
from streamd.archive.records import (
    ARCHIVE_END,
    MAGIC,
    Chunk,
    End,
    Header,
    Marks,
    Parser,
    Position,
    Record,
)
from streamd.archive.stretches import Entrance, Indexer
from streamd.codecs.attachments import Attachments
from streamd.sdk import DamagedError

_HEADER_READ_SIZE = 4 << 10
# Each false length is read to its end. Only a crafted file has enough of them to be read this often.
_MOST_PASSES = 64
_LEAST_BUDGET = 16 << 30
_END_HEAD_SIZE = 2


class Step(NamedTuple):
    """A chunk with its marks, or with a size of 0, marks that no chunk follows."""

    offset: int
    size: int
    marks: list[Mark]


class Walker:
    """`growing` says that the file may lack its end, and that `steps` may be called again for more.

    No chunk from the stream offset `stop` on is a step, or is decoded. `indexer` is shown every record.
    """

    def __init__(
        self,
        file: ArchiveFile,
        *,
        growing: bool,
        limits: Limits | None = None,
        attachments: Attachments | None = None,
        stop: float = math.inf,
        indexer: Indexer | None = None,
    ) -> None:
        self.position = Position()
        """After the last chunk, hash or end. Marks and a header count only once one of those follows."""
        self.header: Header | None = None
        self.file = file
        self._growing = growing
        self._attachments = attachments
        self._limits = limits
        self.stop = stop
        self._indexer = indexer
        self._segment = Position()
        self._contents: Generator[Content | End, None, None] | None = None
        self._decoded_to = -1
        self._read_in_long_records = 0

    def enter_at(self, entrance: Entrance) -> None:
        """Before the first step: pass over all that lies before a segment, without reading it."""
        self.position = entrance.position()

    def steps(self) -> Iterator[Step]:
        parser = Parser(copy.copy(self.position))
        marks: list[Mark] = []
        for record in self._records(parser):
            if self._indexer:
                self._indexer.add(record, parser.position)
            if isinstance(record, Header):
                if self._decoded_to != self.position.offset:  # else threads may be at work on this segment
                    self.close()
                self.header = record
                self._segment = copy.copy(self.position)
            elif isinstance(record, Marks):
                marks = record.marks
            elif isinstance(record, Chunk) and self.position.offset >= self.stop:
                return
            else:
                self.position = copy.copy(parser.position)
                size = record.size if isinstance(record, Chunk) else 0
                if isinstance(record, End) and self._decoded_to == self.position.offset:
                    for decoded in self._contents or ():  # checks the last hash
                        if isinstance(decoded, End):
                            break
                if size or marks:
                    yield Step(self.position.offset - size, size, marks)
                marks = []
        if not self._growing:
            parser.finish()

    def content(self, step: Step) -> Content:
        """Decode the latest step, and with it those before it in its segment that were passed over."""
        if not step.size:
            return Content(step.offset, 0, b"", step.marks)
        self._contents = self._contents or decode_segments(
            self._records_ahead(), self._limits, self._attachments
        )
        for content in self._contents:
            if isinstance(content, Content) and (content.offset, content.size) == (step.offset, step.size):
                self._decoded_to = step.offset + step.size
                return content
        raise DamagedError("the archive changed while it was read")

    def skip_damage(self) -> bool:
        """After an error, move to the next intact segment. Returns whether there is one."""
        self.close()
        last = self.position
        at = max(last.byte, self._segment.byte + 1)
        budget = max(_MOST_PASSES * self.file.size, _LEAST_BUDGET)
        while (at := self.file.find(MAGIC, at)) >= 0 and self._read_in_long_records < budget:
            header = self._intact_header(at)
            if header is not None and _may_follow(header, last, at, self.file):
                self.position = Position(at, header.offset, header.index)
                self._segment = copy.copy(self.position)
                return True
            at += 1
        return False

    def close(self) -> None:
        if self._contents is not None:
            self._contents.close()
        self._contents, self._decoded_to = None, -1

    def _records_ahead(self) -> Iterator[Record | None]:
        """From the current segment's start, for as long as the file grows."""
        position, reached = copy.copy(self._segment), -1
        while position.byte > reached:
            reached = position.byte
            parser, held = Parser(copy.copy(position)), list[Record]()
            try:
                for record in self._records(parser):
                    if position.offset >= self.stop and isinstance(record, Chunk):
                        return
                    held.append(record)
                    if not isinstance(record, Header | Marks):  # those count only with what follows
                        position = copy.copy(parser.position)
                        yield from held
                        held.clear()
            except DamagedError:
                if position.byte == reached:  # or else a restart may have replaced a tail that was read early
                    raise
            yield None

    def _records(self, parser: Parser, read_size: int = READ_SIZE) -> Iterator[Record]:
        at = parser.position.byte
        while data := self.file.read(read_size, at):
            if at - parser.position.byte >= read_size:
                self._read_in_long_records += len(data)
            at += len(data)
            yield from parser.feed(data)

    def _intact_header(self, at: int) -> Header | None:
        try:
            record = next(self._records(Parser(Position(at), any_segment=True), _HEADER_READ_SIZE), None)
        except DamagedError:
            return None
        return record if isinstance(record, Header) else None


def _may_follow(header: Header, last: Position, at: int, file: ArchiveFile) -> bool:
    """Content may itself be an archive, stored as it is, whose segments must not be taken for ours."""
    if header.index:
        return header.index >= last.segments and header.offset >= last.offset
    end = at - len(ARCHIVE_END)
    return end <= last.byte or file.read(_END_HEAD_SIZE, end) == ARCHIVE_END[:_END_HEAD_SIZE]


class Loss(NamedTuple):
    """Stream offsets that could not be read. `end` is None if there is no telling how many."""

    start: int
    end: int | None
    cause: str

    def __str__(self) -> str:
        if self.end is None:
            return f"any bytes from {self.start} on are lost: {self.cause}"
        if self.end == self.start:
            return f"damage at offset {self.start}: {self.cause}"
        return f"bytes {self.start} to {self.end - 1} are lost: {self.cause}"


def salvage(
    walker: Walker, wanted: Callable[[Step], bool], on_loss: Callable[[Loss], object], start: int = 0
) -> Iterator[Content]:
    """The content of the wanted steps, going on after damage. The archive begins at offset `start`."""
    while True:
        try:
            for step in walker.steps():
                if wanted(step):
                    start = step.offset
                    yield walker.content(step)
                start = step.offset + step.size
            return
        except DamagedError as error:
            found = walker.skip_damage()
            resumed = walker.position
            on_loss(Loss(start, resumed.offset if found and resumed.segments else None, str(error)))
            if not found:
                return
            start = resumed.offset
