"""Cuts content into chunks and segments, has them coded, and frames the results in order."""

import functools
import itertools
import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from types import TracebackType
from typing import Any, NamedTuple, Self

import msgspec
import xxhash

from streamd.archive.arrivals import inner_places
from streamd.archive.content import Content
from streamd.archive.content_watch import ContentWatch
from streamd.archive.cutting import full_chunk
from streamd.archive.limits import Limits
from streamd.archive.marks import FileCursor, FilePart, LineCounts, Mark
from streamd.archive.read_figures import ReadCounter
from streamd.archive.records import Chunk, End, Hash, Header, Marks, OpenTally, Position, Record, frame
from streamd.archive.stretches import LEAST_STORED, Indexer
from streamd.codecs.choice import SAMPLE_SIZE
from streamd.codecs.registry import Settings, distribution_of, header_values
from streamd.sdk import (
    HEAD_SIZE,
    MAX_CHUNK,
    Codec,
    Coded,
    Decoder,
    Encoder,
    Event,
    Options,
    StreamdError,
    Tasks,
)

_TAR_MAGIC_OFFSET = 257
_HASH_INTERVAL = _TALLY_INTERVAL = 1 << 20
# So short an archive is decoded in a moment, and has no use for an index.
_UNTALLIED_START = 256 << 10

Review = Callable[[Coded], Coded]


class _Pending(NamedTuple):
    chunk: bytes
    given: bytes
    """What the codec got of it."""
    coded: Future[Coded]
    marks: list[Mark]
    files: list[FilePart]
    review: Review | None
    codec: Codec[Any]


class _Segment:
    def __init__(self, encoder: Encoder, verifier: Decoder | None) -> None:
        self.encoder = encoder
        self.verifier = verifier
        self.size = 0

    def schedule(self, tasks: Tasks, chunk: bytes) -> Future[Coded]:
        coded = self.encoder.schedule(tasks, chunk)
        if self.verifier is None:
            return coded
        # In its stages, as one task would fall behind the encoder's and then leave cores idle.
        started = tasks.run(_start_decoding, self.verifier, tasks, coded, len(chunk), on=self)
        decoded: Future[bytes] = Future()
        started.add_done_callback(functools.partial(_pass_on, decoded))
        return tasks.run(_verified, chunk, coded, decoded)


def _start_decoding(decoder: Decoder, tasks: Tasks, coded: Coded, size: int) -> Future[bytes]:
    return decoder.schedule(tasks, coded.payload, size)


def _pass_on(target: Future[bytes], done: Future[Any]) -> None:
    """Settle `target` as `done` is, or as the future that it holds will be."""
    if (error := done.exception()) is not None:
        target.set_exception(error)
    elif isinstance(result := done.result(), Future):
        result.add_done_callback(functools.partial(_pass_on, target))
    else:
        target.set_result(result)


def _content(chunk: bytes, coded: Coded) -> bytes:
    return chunk if coded.restored is None else coded.restored


def _verified(chunk: bytes, coded: Coded, decoded: bytes) -> Coded:
    if decoded != _content(chunk, coded):
        raise StreamdError("a chunk does not decode to the bytes that were encoded")
    return coded


def _line_counts(chunk: bytes, start: int, marks: list[Mark]) -> LineCounts:
    places = [place - start for place in inner_places(marks, start, start + len(chunk))]
    return LineCounts(start, [chunk.count(b"\n", *span) for span in itertools.pairwise([0, *places])])


class Writer:
    """Writes one archive to `sink`. Not for use by two threads at once.

    `on_event` gets each event of the codec and the file that it is in. Its offset counts in that file,
    or else in the stream. `position` is where to start: a stream offset other than 0, or the end of an
    unfinished archive, which goes on with a new segment. With `verify`, no chunk reaches the sink before
    it has been decoded again and compared.

    Unless the settings belong to one codec, `write` goes on with a better one when the content changes.
    """

    def __init__(
        self,
        sink: Callable[[bytes], object],
        settings: Settings,
        limits: Limits | None = None,
        on_event: Callable[[Event, FilePart | None], object] | None = None,
        position: Position | None = None,
        *,
        verify: bool = False,
    ) -> None:
        self.position = position or Position()
        """Just after the last record given to `sink`."""
        self._sink = sink
        self._settings = settings
        self._limits = limits or Limits()
        self._on_event = on_event
        self._verify = verify
        self._tasks = Tasks(self._limits.cores)
        self._choice: tuple[Codec[Any], Options] | None = None
        self._watch: ContentWatch | None = None
        self._flushed = bytearray()  # content that was cut before the watch had seen it
        self._first_change = math.inf  # where the first choice ended
        self._window = 0
        self._buffer = bytearray()
        self._buffer_offset = self.position.offset
        self._head_offset = self.position.offset
        self._reach = 0  # how far the search for the next chunk's end has looked in vain
        self._marks: deque[Mark] = deque()
        self._file: FilePart | None = None
        self._segment: _Segment | None = None
        self._segments = self.position.segments
        self._queue: deque[Record | _Pending] = deque()
        self._hash = xxhash.xxh3_64()
        self._unhashed = 0
        self._reads = ReadCounter()
        self._untallied: list[tuple[Content, Codec[Any], Coded, int]] = []
        self._indexer = None if position else Indexer()  # a store indexes its archives as it closes them
        if self.position.in_segment:
            self._queue.append(End(last=False))

    @property
    def offset(self) -> int:
        """The stream offset of the next byte written."""
        return self._buffer_offset + len(self._buffer)

    @property
    def segment_size(self) -> int:
        """How much content the current encoder has seen."""
        return self._segment.size if self._segment else 0

    @property
    def loss(self) -> str | None:
        """What the archive does not keep, if it is lossy."""
        return self._choice[0].loss(self._choice[1]) if self._choice else None

    def choose(self, sample: bytes) -> tuple[Codec[Any], Options]:
        """The codec and its options. If there are none yet, they are chosen for content that starts so."""
        if self._choice is None:
            sample = sample[:SAMPLE_SIZE]
            chosen, options = self._settings.choose(sample)
            self._choice, self._head_offset = (chosen.codec, options), self._head_offset + chosen.head_offset
            if sample.startswith(b"ustar", _TAR_MAGIC_OFFSET):
                self._first_change = 0
            # All of a BAM file is one format, however unlike its header, bases and tags look.
            is_bam = any(isinstance(mark, FilePart) and mark.gzip == "bam" for mark in self._marks)
            if self._settings.may_change_codec and not is_bam:
                self._watch = ContentWatch(self._settings.level, chosen, sample, self._buffer_offset)
        return self._choice

    def mark(self, mark: Mark) -> None:
        """Add a mark. Marks come in the order of their offsets, and before the content that they are on."""
        self._marks.append(mark)

    def write(self, data: bytes | bytearray | memoryview) -> None:
        view = memoryview(data).cast("B")
        step = 16 * HEAD_SIZE
        for at in range(0, len(view), step):
            self._buffer += view[at : at + step]
            if self._choice is not None or len(self._buffer) >= self._settings.sample_size:
                self._cut_full_chunks()

    def write_chunk(self, chunk: bytes, given: bytes | None = None, review: Review | None = None) -> None:
        """Write content that the caller has cut, as a chunk of its own.

        The codec gets `given` in its place, which its marks must explain. `review` may refuse what the codec
        has made, or move its events to their places in `chunk`.
        """
        self._cut_rest()
        self.choose(chunk)
        self._watch = None  # the caller cuts by this codec's records
        self._submit(chunk, given, review)

    def flush(self, *, whole_records: bool = False) -> None:
        """Give the sink all that is needed to read what was written, or its whole records."""
        self._cut_rest(whole_records)
        self._emit(window=0)

    def checkpoint(self) -> None:
        """Flush, with every mark so far and a hash. The writer may then be dropped, and holds no thread."""
        self._cut_rest()
        self._current_segment()
        self._queue_last_marks()
        self._emit(window=0)
        self._emit_hash()
        self._emit_tally(_TALLY_INTERVAL)
        self.run_on(Tasks(self._limits.cores))

    def run_on(self, tasks: Tasks) -> None:
        """While no chunk is under way: give the codec these threads, until the next checkpoint."""
        self._tasks.close()
        self._tasks = tasks

    def close(self) -> None:
        try:
            if self._buffer:
                self._cut_full_chunks(is_last=True)
            self._cut_rest()
            self._end_segment(last=True)
            self._emit(window=0)
        finally:
            self.abort()

    def abort(self) -> None:
        """Stop without an end record, so that the archive reads as cut short."""
        self._tasks.close()
        self._segment = None
        self._queue.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if kind is None:
            self.close()
        else:
            self.abort()

    def _chosen(self) -> tuple[Codec[Any], Options]:
        return self._choice or self.choose(bytes(self._buffer[: self._settings.sample_size]))

    def _cut_full_chunks(self, is_last: bool = False) -> None:
        """Of the content that the watch has seen, so that it makes no difference how much more is there."""
        self._chosen()
        while watch := self._watch:
            self._cut_chunks_within(watch.seen_until)
            size = min(self.offset - watch.seen_until, watch.stretch_size)
            if size < (HEAD_SIZE if is_last else watch.stretch_size):
                return
            self._review(watch, size)
        self._cut_chunks_within(self.offset)

    def _review(self, watch: ContentWatch, size: int) -> None:
        """Show the watch its next stretch, and begin a segment if that needs another codec."""
        content = self._flushed + self._buffer if self._flushed else self._buffer
        change = watch.review(content, self._buffer_offset - len(self._flushed), size)
        self._flushed = bytearray()
        if change is None:
            return
        if change > self._buffer_offset:
            self._cut(change - self._buffer_offset)
        if self._segment is not None:
            self._end_segment(last=False)
        self._choice = watch.chosen.codec, self._settings.options_for(watch.chosen)
        self._head_offset, self._reach = watch.chosen.head_offset, 0
        self._first_change = min(self._first_change, self._buffer_offset)

    def _cut_chunks_within(self, end: int) -> None:
        codec, options = self._chosen()
        end = min(end, self.offset)
        boundary = functools.partial(codec.boundary, self._buffer)
        while True:
            reach = self._reach or options.chunk_size
            size, self._reach = full_chunk(lambda limit: self._buffer_offset + limit < end, boundary, reach)
            if not size:
                return
            self._cut(size)

    def _cut_rest(self, whole_records: bool = False) -> None:
        if not self._buffer:
            return
        self._cut_full_chunks()
        self._cut_chunks_within(self.offset)
        size = len(self._buffer)
        if end := self._chosen()[0].boundary(self._buffer, size) if whole_records else size:
            self._cut(end)

    def _cut(self, size: int) -> None:
        with memoryview(self._buffer) as view:
            chunk = bytes(view[:size])
        del self._buffer[:size]
        if self._watch is not None:
            self._flushed += chunk[max(self._watch.seen_until - self._buffer_offset, 0) :]
        self._reach = 0
        self._submit(chunk)

    def _submit(self, chunk: bytes, given: bytes | None = None, review: Review | None = None) -> None:
        if not 0 < len(chunk) <= MAX_CHUNK:
            raise StreamdError(f"a chunk holds 1 to {MAX_CHUNK} bytes, not {len(chunk)}")
        if self._segment is not None and self._segment.size >= self._chosen()[1].segment_size:
            self._end_segment(last=False)
        segment = self._current_segment()
        self._buffer_offset += len(chunk)
        files = [self._file] if self._file else []
        marks = self._take_marks(before=self._buffer_offset)
        files += [mark for mark in marks if isinstance(mark, FilePart)]
        given = chunk if given is None else given
        coded = segment.schedule(self._tasks, given)
        self._queue.append(_Pending(chunk, given, coded, marks, files, review, self._chosen()[0]))
        segment.size += len(chunk)
        self._emit(self._window)

    def _current_segment(self) -> _Segment:
        """It is begun if need be."""
        if self._segment is not None:
            return self._segment
        codec, options = self._chosen()
        offset = self._buffer_offset
        coders, needs = self._settings.attachments.attach(codec, options)
        self._window = self._limits.window(coders.codec, options)
        self._queue.append(
            Header(
                codec.name,
                codec.version,
                header_values(codec, options),
                offset,
                self._segments,
                needs,
                self.loss,
                distribution_of(codec),
            )
        )
        self._segments += 1
        self._segment = _Segment(coders.encoder(), coders.decoder() if self._verify else None)
        self._segment.encoder.begin(offset, self._head_offset)
        # A segment stands alone, so it says again which file it starts in.
        if (file := self._file) is not None:
            self._marks.appendleft(msgspec.structs.replace(file, at=offset, offset=file.offset_of(offset)))
        return self._segment

    def _end_segment(self, last: bool) -> None:
        self._current_segment()
        if last:
            self._queue_last_marks()
        self._queue.append(End(last))
        self._segment = None

    def _take_marks(self, before: int) -> list[Mark]:
        due = []
        while self._marks and self._marks[0].at < before:
            due.append(mark := self._marks.popleft())
            if isinstance(mark, FilePart):
                self._file = mark
        return due

    def _queue_last_marks(self) -> None:
        self._emit(window=0)  # the last chunks' reads are not counted before that
        if marks := [*self._take_marks(before=self.offset + 1), *self._reads.take_marks(self.offset)]:
            self._queue.append(Marks(marks))

    def _emit(self, window: int) -> None:
        """Frame the records that are ready, and wait for more while over `window` bytes are under way."""
        while self._queue:
            item = self._queue[0]
            if isinstance(item, _Pending):
                if not item.coded.done() and self._buffer_offset - self.position.offset <= window:
                    return
                self._emit_chunk(item)
            else:
                if isinstance(item, End):
                    self._before_end(item)
                self._put(item)
            self._queue.popleft()

    def _put(self, record: Record) -> None:
        self._sink(frame(record, self.position))
        if isinstance(record, Marks) and any(isinstance(mark, FileCursor) for mark in record.marks):
            self._indexer = None  # its index would have to list them
        if self._indexer:
            self._indexer.add(record, self.position)

    def _before_end(self, end: End) -> None:
        if self._unhashed:
            self._emit_hash()
        if not end.last:
            self._emit_tally(least_size=0)
        elif self._indexer:
            stretches = self._indexer.finish(self.position.open_tally.tally)
            if len(stretches) > 1 and not any(stretch.arrivals for stretch in stretches):
                from streamd.archive.catalog import Catalog, index_of  # a small file needs none of it

                size = self.position.offset
                if index := index_of(Catalog(size, size, stretches=stretches, stored=self.position.byte)):
                    self._put(index)

    def _emit_tally(self, least_size: int) -> None:
        summed = self.position.open_tally
        if summed.tally and summed.tally.size >= least_size and summed.stored >= LEAST_STORED:
            self.position.open_tally = OpenTally(last_lines=summed.last_lines)
            self._put(summed.tally)

    def _tally(self, content: Content, codec: Codec[Any], coded: Coded, stored: int) -> None:
        self._untallied.append((content, codec, coded, stored))
        if self._indexer is None or content.end > _UNTALLIED_START:
            from streamd.archive.tallies import with_chunk

            for chunk in self._untallied:
                self.position.open_tally = with_chunk(self.position.open_tally, *chunk)
            self._untallied.clear()

    def _emit_hash(self) -> None:
        self._put(Hash(self._hash.digest()))
        self._hash.reset()
        self._unhashed = 0

    def _emit_chunk(self, pending: _Pending) -> None:
        chunk, coded, marks = pending.chunk, pending.coded.result(), pending.marks
        start = self.position.offset
        if coded.restored is not None and not self.loss:
            raise StreamdError("the codec changed a chunk, although its options are not lossy")
        coded = pending.review(coded) if pending.review else coded
        for event in coded.events:
            self._report(event, start + event.offset, pending.files)
        self._reads.add(coded, start, len(chunk), [*pending.files, *marks])
        if coded.by_lines and marks:
            marks = [_line_counts(chunk, start, marks), *marks]
        self._emit_tally(_TALLY_INTERVAL)
        first_byte = self.position.byte
        if marks:
            self._put(Marks(marks))
        self._put(Chunk(len(chunk), coded.payload))
        content = Content(start, len(chunk), _content(pending.given, coded), marks)
        self._tally(content, pending.codec, coded, self.position.byte - first_byte)
        self._hash.update(content.decoded)
        self._unhashed += len(chunk)
        if self._unhashed >= _HASH_INTERVAL:
            self._emit_hash()

    def _report(self, event: Event, at: int, files: list[FilePart]) -> None:
        # Content that was found in the middle of something else is not expected to be well formed.
        if self._on_event is not None and (event.kind != "malformed" or at < self._first_change):
            file = next((file for file in reversed(files) if file.at <= at), None)
            self._on_event(msgspec.structs.replace(event, offset=file.offset_of(at) if file else at), file)
