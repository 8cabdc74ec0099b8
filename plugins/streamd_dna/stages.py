"""The order in which a chunk's streams are coded. Whatever does not depend on another runs beside it.

encode:  parse -> layout, alignments, overlaps;  overlaps -> bases, qualities
decode:  layout -> alignments, bases;  bases -> overlaps -> qualities;  all -> assemble
both:    alignments -> names;  alignments, qualities -> tags

Only BAM has alignments, and only that and FASTQ with `title_tags` have tags.
"""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

import msgspec

from streamd.sdk import (
    Coded,
    DamagedError,
    Event,
    Lesson,
    ReadCounts,
    StagedDecoder,
    StagedEncoder,
    StreamdError,
    Tasks,
)
from streamd_dna import kernels, loose_lines, payloads, quality_bins
from streamd_dna.kernels import COMMON_STREAMS, Model, Reads, Stream
from streamd_dna.loose_lines import Trimmed
from streamd_dna.options import QUALITY_COPIES, DnaOptions
from streamd_dna.reference import Reference
from streamd_dna.titles import TitleModel

T = TypeVar("T")

_SHOWN_TITLE_SIZE = 80


class _Stages:
    """A segment's models, and the scheduling of work on them."""

    def __init__(self, options: DnaOptions, reference: Reference | None) -> None:
        if options.relative and reference is None:
            raise StreamdError("the option `relative` needs a reference")
        if options.content == "protein" and reference is not None:
            raise StreamdError("a reference is for nucleotides, and this is protein")
        self._options = options
        self.streams = tuple(Stream) if options.has_tags else COMMON_STREAMS
        models = {stream: Model(stream, options, reference) for stream in self.streams}
        self._copies = deque([models[Stream.QUALITIES]])
        self._models: dict[Stream, Model | TitleModel] = {**models}
        if options.title_bits:
            self._models[Stream.NAMES] = TitleModel(options.title_bits)
        self._copied: Future[None] | None = None
        self._size = 0
        self._spare: deque[Reads] = deque(maxlen=4)  # fresh memory costs a page fault for every 4 kB

    def begin_chunk(self, tasks: Tasks, size: int) -> Reads:
        # Qualities take the longest. Once their model is trained, copies of it take the chunks in turn.
        splits = self._options.has_reads and self._size >= self._options.split_after
        if splits and self._copied is None:
            first = self._copies[0]
            others = [Model(Stream.QUALITIES, self._options) for _ in range(QUALITY_COPIES - 1)]
            self._copied = tasks.run(first.copy_qualities_to, others, on=first)
            self._copies += others
        self._copies.rotate()
        self._models[Stream.QUALITIES] = self._copies[0]
        self._size += size
        return self._spare.pop() if self._spare else Reads(self._options.content, self._options.title_tags)

    def run(
        self,
        tasks: Tasks,
        stream: Stream,
        code: Callable[[Model | TitleModel], T],
        *after: Future[Any] | None,
    ) -> Future[T]:
        model = self._models[stream]
        copied = self._copied if stream is Stream.QUALITIES else None
        return tasks.run(lambda *_: code(model), *after, copied, on=model)

    def end_chunk(self, reads: Reads, size: int) -> None:
        if size <= self._options.chunk_size:
            self._spare.append(reads)


class _Parsed(NamedTuple):
    escaped: bytes
    endings: bytes | None
    coded: Coded
    """All but its payload."""


class DnaEncoder(StagedEncoder):
    def __init__(self, options: DnaOptions, reference: Reference | None) -> None:
        self._stages = _Stages(options, reference)
        self._is_loose = options.loose_lines
        self._options = options
        self._bins = quality_bins.table(options.quality_bins) if options.quality_bins else None

    def _parse(self, reads: Reads, chunk: bytes) -> _Parsed:
        trimmed = loose_lines.trim(chunk) if self._is_loose else Trimmed(chunk, b"")
        text = reads.map_scores(trimmed.text, self._bins) if self._bins else trimmed.text
        escaped, flaw = reads.parse(text)
        rows = reads.rows() if self._options.has_reads else b""
        if self._options.title_tags:
            reads.take_tags()
        in_text = trimmed.offsets_in_text()

        def count_reads(start: int, end: int) -> ReadCounts:
            return kernels.count_reads(rows, in_text(start), in_text(end))

        coded = Coded(
            b"",
            [self._malformed(chunk, trimmed.original_offsets(flaw[:1])[0], flaw[1])] if flaw else [],
            loose_lines.restore(text, trimmed.endings) if self._bins else None,
            count_reads=count_reads if self._options.has_reads else None,
        )
        return _Parsed(escaped, trimmed.endings if self._is_loose else None, coded)

    def _malformed(self, chunk: bytes, offset: int, fault: str) -> Event:
        if self._options.content == "bam":
            return Event(
                "malformed", offset, f"the bytes here are no BAM record: {fault}; they are stored as they are"
            )
        title = chunk[offset : offset + _SHOWN_TITLE_SIZE].splitlines()[0].decode(errors="replace")
        return Event(
            "malformed", offset, f"the record {title!r} is not valid FASTQ: {fault}; it is stored as it is"
        )

    def schedule(self, tasks: Tasks, chunk: bytes) -> Future[Coded]:
        reads = self._stages.begin_chunk(tasks, len(chunk))

        def encode(stream: Stream, *after: Future[Any]) -> Future[bytes]:
            return self._stages.run(tasks, stream, lambda model: model.encode(reads), *after)

        def finish(parsed: _Parsed, *streams: bytes) -> Coded:
            self._stages.end_chunk(reads, len(chunk))
            payload = payloads.join(streams, parsed.escaped, parsed.endings)
            return msgspec.structs.replace(parsed.coded, payload=payload)

        parsed = tasks.run(self._parse, reads, chunk)
        overlaps = encode(Stream.OVERLAPS, parsed)
        qualities, bases = encode(Stream.QUALITIES, overlaps), encode(Stream.BASES, overlaps)
        more = [encode(Stream.ALIGNMENTS, parsed)] if self._options.has_tags else []
        layout, names = encode(Stream.LAYOUT, parsed), encode(Stream.NAMES, parsed, *more)
        more += [encode(Stream.TAGS, qualities, *more)] if more else []
        return tasks.run(finish, parsed, layout, names, bases, overlaps, qualities, *more)

    def learn(self, lessons: Sequence[Lesson]) -> None:
        """Another version of zstd may make another frame of the escaped bytes, which no model sees."""
        for chunk, payload in lessons:
            ours, theirs = (
                payloads.parts(each, len(chunk), self._is_loose)
                for each in (self.encode(chunk).payload, payload)
            )
            if ours != theirs:
                raise StreamdError("the model does not fit this codec and its options; train it again")


class DnaDecoder(StagedDecoder):
    def __init__(self, options: DnaOptions, reference: Reference | None) -> None:
        self._stages = _Stages(options, reference)
        self._is_loose = options.loose_lines

    def schedule(self, tasks: Tasks, payload: bytes, size: int) -> Future[bytes]:
        streams, escaped, endings = payloads.parts(payload, size, self._is_loose)
        if len(streams) != len(self._stages.streams):
            raise DamagedError("a dna payload does not have the streams that its options call for")
        text_size = loose_lines.trimmed_size(endings, size)
        reads = self._stages.begin_chunk(tasks, size)

        def decode(stream: Stream, *after: Future[None]) -> Future[None]:
            return self._stages.run(
                tasks, stream, lambda model: model.decode(reads, streams[stream], text_size), *after
            )

        def finish(*_: None) -> bytes:
            text = loose_lines.restore(reads.assemble(escaped), endings)
            self._stages.end_chunk(reads, size)
            return text

        layout = decode(Stream.LAYOUT)
        qualities = decode(Stream.QUALITIES, decode(Stream.OVERLAPS, decode(Stream.BASES, layout)))
        more = [decode(Stream.ALIGNMENTS, layout)] if Stream.TAGS in self._stages.streams else []
        names = decode(Stream.NAMES, layout, *more)
        return tasks.run(finish, names, decode(Stream.TAGS, qualities, *more) if more else qualities)
