"""The C kernels, as Python objects. Every call releases the GIL."""

import enum
from array import array
from collections.abc import Sequence
from typing import Any, Protocol

from streamd.sdk import Native, ReadCounts
from streamd_dna._dna import ffi, lib
from streamd_dna.options import CONTENTS, Content, DnaOptions, c_fields

native = Native("dna", ffi, lib.dna_kernels)

_FLAWS = {
    lib.FLAW_NO_TITLE: "it does not start with @",
    lib.FLAW_CUT_SHORT: "it is cut short",
    lib.FLAW_NO_PLUS: "it has no + line",
    lib.FLAW_BAD_BASE: "its sequence has a space or a control character",
    lib.FLAW_BAD_SCORE: "its qualities have a character outside ! to ~",
    lib.FLAW_SCORE_COUNT: "it has more or fewer qualities than bases",
    lib.FLAW_OTHER_TITLE: "its + line differs from its title",
    lib.FLAW_NO_RECORD: "they are cut short or damaged",
}


class Stream(enum.IntEnum):
    LAYOUT = lib.STREAM_LAYOUT
    NAMES = lib.STREAM_NAMES
    BASES = lib.STREAM_BASES
    OVERLAPS = lib.STREAM_OVERLAPS
    QUALITIES = lib.STREAM_QUALITIES
    ALIGNMENTS = lib.STREAM_ALIGNMENTS
    TAGS = lib.STREAM_TAGS


COMMON_STREAMS = tuple(Stream)[: Stream.ALIGNMENTS]
"""The others are there only for BAM, and for FASTQ with `title_tags`."""


def record_ends(text: bytes | memoryview, content: Content = "fastq") -> Sequence[int]:
    """BAM that has only the start of a record gives a single 0."""
    reads = Reads(content)
    return array("I", native.bytes_from(native.kernels.record_ends, reads.handle, native.span(text)))


def count_reads(rows: bytes, start: int, end: int) -> ReadCounts:
    totals = ffi.new("ReadTotals *")
    native.kernels.sum_rows(native.span(rows), start, end, totals)
    lengths, reads = (ffi.unpack(each + 0, totals.length_count) for each in (totals.lengths, totals.reads))
    by_length = dict(zip(lengths, reads, strict=True))
    return ReadCounts(by_length, totals.bases, totals.scores, totals.score_sum, totals.high_scores)


class Reads:
    """One chunk, taken apart."""

    def __init__(self, content: Content = "fastq", title_tags: bool = False) -> None:
        self.handle = native.create("Reads", native.kernels.new_reads, CONTENTS.index(content), title_tags)
        self._text = b""

    def parse(self, text: bytes) -> tuple[bytes, tuple[int, str] | None]:
        """Return what no stream codes, and the offset and fault of the first malformed record."""
        self._text = text  # the names stay there
        flaw = ffi.new("Flaw *")
        escaped = native.bytes_from(native.kernels.parse, self.handle, native.span(text), flaw)
        return escaped, (flaw.offset, _FLAWS[flaw.kind]) if flaw.kind else None

    def rows(self) -> bytes:
        """Just after `parse`: what `count_reads` needs of each read."""
        return native.bytes_from(native.kernels.read_rows, self.handle)

    def take_tags(self) -> None:
        """With `title_tags`, after `rows`: move the titles' long tags to their own stream."""
        native.check(native.kernels.take_tags(self.handle))

    def map_scores(self, text: bytes, table: bytes) -> bytes:
        """`text` with each score of its sound records replaced, as by `bytes.translate`."""
        return native.bytes_from(
            native.kernels.map_scores, self.handle, native.span(text), native.span(table)
        )

    def titles(self) -> bytes:
        return native.bytes_from(native.kernels.titles, self.handle)

    def set_titles(self, lines: bytes) -> None:
        native.check(native.kernels.set_titles(self.handle, native.span(lines)))

    def assemble(self, escaped: bytes) -> bytes:
        return native.bytes_from(native.kernels.assemble, self.handle, native.span(escaped))


class PackedReference(Protocol):
    handle: Any
    """A `Reference *`, whose memory lasts as long as this object."""


class TextModel:
    def __init__(self, table_bits: int) -> None:
        self._handle = native.create("TextModel", native.kernels.new_text_model, table_bits)

    def encode(self, text: bytes) -> bytes:
        return native.bytes_from(native.kernels.encode_text, self._handle, native.span(text))

    def decode(self, payload: bytes, size: int) -> bytes:
        return native.bytes_from(native.kernels.decode_text, self._handle, native.span(payload), size)


class Model:
    """Codes one stream of each chunk in a segment."""

    def __init__(self, stream: Stream, options: DnaOptions, reference: PackedReference | None = None) -> None:
        self._reference = reference  # the model points into it
        fields = ffi.new("DnaOptions *", c_fields(options))
        handle = reference.handle if reference else ffi.NULL
        self._handle = native.create("Model", native.kernels.new_model, stream, fields, handle)

    def encode(self, reads: Reads) -> bytes:
        return native.bytes_from(native.kernels.encode, self._handle, reads.handle)

    def decode(self, reads: Reads, payload: memoryview, size: int) -> None:
        native.check(native.kernels.decode(self._handle, reads.handle, native.span(payload), size))

    def chances(self, codes: bytes) -> bytearray:
        """Learn bases in order, and return the chance that each was given, as floats."""
        reads, chances = Reads("fasta"), bytearray(len(codes) * ffi.sizeof("float"))
        native.check(
            native.kernels.profile(
                self._handle, reads.handle, native.span(codes), ffi.from_buffer("float[]", chances)
            )
        )
        return chances

    def copy_qualities_to(self, others: Sequence["Model"]) -> None:
        for other in others:
            native.kernels.copy_qualities(other._handle, self._handle)
