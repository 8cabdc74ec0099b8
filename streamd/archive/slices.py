"""Parts of an archive, by bytes or by records, decoded from the nearest segment that its index knows."""

import bisect
import contextlib
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence

import msgspec

from streamd.archive import mates
from streamd.archive.archive_file import ArchiveFile
from streamd.archive.content import Content
from streamd.archive.flawed_text import is_mostly_lines
from streamd.archive.marks import FilePart, Mark
from streamd.archive.reader import READ_SIZE, file_pieces, segment_codec
from streamd.archive.records import Chunk, Hash, Parser, Record
from streamd.archive.stretches import Stretch
from streamd.archive.tallies import BAM_MAGIC, has_own_records, is_text
from streamd.sdk import StreamdError

Decode = Callable[[Iterable[Record]], Generator[Content, None, None]]

_LONGEST_RECORD = 1 << 30


def contents_of(file: ArchiveFile, run: Sequence[Stretch], decode: Decode) -> Generator[Content, None, None]:
    """The chunks of stretches that follow each other. Nothing after them is decoded."""
    unwanted = run[0].offset - run[0].entrance.offset

    def records() -> Iterator[Record]:
        parser, at = Parser(run[0].entrance.position()), run[0].entrance.byte
        left = unwanted + sum(stretch.tally.size for stretch in run)
        while data := file.read(READ_SIZE, at):
            at += len(data)
            for record in parser.feed(data):
                if left <= 0 and not isinstance(record, Hash):
                    return
                left -= record.size if isinstance(record, Chunk) else 0
                yield record
        parser.finish()

    with contextlib.closing(decode(records())) as contents:
        passed = 0
        for content in contents:
            if passed >= unwanted:
                yield content
            passed += content.size


class RecordRange:
    """Picks records from `first` up to `stop`, from 0. Mates count as one, and a BAM keeps its header."""

    def __init__(self, first: int, stop: float) -> None:
        self._first = first
        self._stop = stop
        self._skipped = 0
        self._decoded: dict[int, int] = {}  # by mate
        self._begun = b""  # a record that goes on in the next chunk
        self._last: Content | None = None
        self._first_file: list[Mark] = []  # which says how to pack a BAM again
        self._are_lines = True  # whose count holds wherever chunks are cut

    @property
    def passed(self) -> int:
        return self._skipped + min(self._decoded.values(), default=0)

    def in_contents(self, contents: Iterable[Content]) -> Iterator[Content]:
        for content in contents:
            yield from self._pick(content)
            if self.passed >= self._stop:
                return
        yield from self._unfinished_record()

    def in_archive(self, file: ArchiveFile, stretches: list[Stretch], decode: Decode) -> Iterator[Content]:
        at = 0
        while at < len(stretches) and self.passed < self._stop:
            start = self._first_needed(stretches, at)
            self._skipped += sum(stretch.tally.records or 0 for stretch in stretches[at:start])
            self._begun *= start == at
            run, at = self._run_from(stretches, start), start
            with contextlib.closing(contents_of(file, run, decode)) as contents:
                for stretch in run:
                    for content in _taken(contents, stretch.tally.size):
                        yield from self._pick(content)
                        if self.passed >= self._stop and stretch.tally.records is None:
                            return
                    at += 1
                    needed = self._first_needed(stretches, at)
                    if needed > at and stretches[needed].entrance != stretches[at].entrance:
                        break
                else:
                    list(contents)  # checks the last hash
        yield from self._unfinished_record()

    def _first_needed(self, stretches: list[Stretch], at: int) -> int:
        """A record starts where the one before it ends."""
        passed = self.passed
        while at < len(stretches) - 1 and (self._are_lines or not self._begun):
            records = stretches[at].tally.records
            if records is None or (passed := passed + records) >= self._first:
                break
            at += 1
        return at

    def _run_from(self, stretches: list[Stretch], start: int) -> list[Stretch]:
        """Those that are sure to hold all that is wanted."""
        known = itertools.accumulate(stretch.tally.records or 0 for stretch in stretches[start:])
        return stretches[start : start + 1 + bisect.bisect_left([*known], self._stop - self.passed)]

    def _pick(self, content: Content) -> Iterator[Content]:
        if not content.size or content.header is None:
            return
        if self._last is None:
            self._first_file = [mark for mark in content.marks if isinstance(mark, FilePart)]
        self._last = content
        codec, _ = segment_codec(content.header)
        self._are_lines = not has_own_records(codec)
        if self._are_lines and not (self.passed or is_text(content.data) or is_mostly_lines(content.data)):
            raise StreamdError("it is not text or reads, so it has no records to count")
        if mates.set_size(content):
            shares = [(file, data) for file, _, data in file_pieces([content]) if file and data]
            cuts = [
                (file, self._cut(file.mate, data, mates.all_record_ends(codec, data)))
                for file, data in shares
            ]
        else:
            data = self._begun + content.data
            ends = codec.record_ends(data)
            if data.startswith(BAM_MAGIC) and ends and not self.passed:
                yield Content(0, ends[0], data[: ends[0]], self._first_file, content.header)
                data, ends = data[ends[0] :], [end - ends[0] for end in ends[1:]]
            cuts = [(FilePart(0, b""), self._cut(0, data, ends))]
            self._begun = data[ends[-1] if ends else 0 :]
            if len(self._begun) > _LONGEST_RECORD:
                raise StreamdError(f"record {self.passed + 1} is longer than {_LONGEST_RECORD >> 20} MiB")
        if data := b"".join(part for _, part in cuts):
            starts = itertools.accumulate((len(part) for _, part in cuts), initial=0)
            files = [
                msgspec.structs.replace(file, at=at) for (file, _), at in zip(cuts, starts, strict=False)
            ]
            yield Content(0, len(data), data, [file for file in files if file.mate], content.header)

    def _cut(self, mate: int, data: bytes, ends: Sequence[int]) -> bytes:
        before = self._skipped + self._decoded.get(mate, 0)
        self._decoded[mate] = self._decoded.get(mate, 0) + len(ends)
        first, stop = (int(min(max(place - before, 0), len(ends))) for place in (self._first, self._stop))
        return data[ends[first - 1] if first else 0 : ends[stop - 1] if stop else 0]

    def _unfinished_record(self) -> Iterator[Content]:
        if self._begun and self._last and (data := self._cut(0, self._begun, [len(self._begun)])):
            yield Content(0, len(data), data, [], self._last.header)


def _taken(contents: Iterator[Content], size: int) -> Iterator[Content]:
    while size > 0 and (content := next(contents, None)) is not None:
        size -= content.size
        yield content
