"""Turns what arrives for one subject into what the detectors read: whole lines, or rows of doubles."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from streamd.sdk import HEAD_SIZE, Arrival, FieldValue
from streamd_sensor import containers, layouts
from streamd_sensor._sensor import ffi
from streamd_sensor.kernels import packed_titles
from streamd_sensor.options import LONGEST_RECORD, SampleType, sample_types
from streamd_sensor.sniffing import dialect_of

FieldReader = Callable[[bytes], Mapping[str, FieldValue] | None]

_LINES_TO_SNIFF = 8
_BYTES_TO_SNIFF = 8 << 10
_MOST_ARRIVALS_UNSNIFFED = 64
_LEAD_OF_FIELDS = 3
_JSON_OR_NUMBER = re.compile(rb'\s*(?:[\[{]\s*["\[{]|[-+]?[\d.]+ ?[^\d\s,;]{0,6}\r?\n\Z)')
# The text of a structured log, or a bracket that opens no JSON.
_LOG_LINE = re.compile(rb'"(?:msg|message|log)": ?"|^\[[^\]\n]*\] +[^\s,]', re.MULTILINE | re.IGNORECASE)
_INDENTED_JSON = re.compile(rb"[\[{]\r?\n")


class Syntax(NamedTuple):
    """See csrc/sensor/api.h."""

    channels: int = 0
    separator: str = ","
    line_protocol: bool = False
    has_keys: bool = True
    titles: tuple[str, ...] = ()


class Part(NamedTuple):
    data: bytes
    offset: int
    """Of its start, from that of its arrival."""
    unit: int
    """The arrival's bytes for each byte of a line or each row of samples, or 0 if it is one message."""


@functools.lru_cache(maxsize=1024)
def _in_c(syntax: Syntax, threshold: int) -> tuple[Any, Any]:
    """The second keeps the titles alive."""
    titles = ffi.from_buffer("uint8_t[]", packed_titles(list(syntax.titles)))
    channels, separator, *flags, _ = syntax
    return ffi.new("Syntax *", (channels, ord(separator), *flags, (titles, len(titles)), threshold)), titles


class Input:
    """Content that has shown no readings is looked at again now and then, as it may start otherwise."""

    __slots__ = (
        "_arrivals", "_end", "_held", "_lead", "_read_fields", "_sniff_at", "_span", "_types",
        "c_syntax", "is_binary", "is_sniffed", "options", "threshold",
    )  # fmt: skip

    def __init__(self, options: Mapping[str, Any], threshold: int, read_fields: FieldReader) -> None:
        self.options = options
        self.threshold = threshold
        self.c_syntax: tuple[Any, Any] | None = None
        self.is_binary = self.is_sniffed = False
        self._read_fields = read_fields
        self._types: Sequence[SampleType] = ()
        self._span = 0, 0
        self._held = b""
        self._arrivals = self._sniff_at = self._lead = 0
        self._end: int | None = None

    def has_gap_before(self, arrival: Arrival) -> bool:
        return not arrival.are_messages and self._end not in (None, arrival.offset)

    def parts(self, arrival: Arrival, has_readings: bool) -> Sequence[Part]:
        self._arrivals += 1
        sniffs = not has_readings and self._arrivals > self._sniff_at
        if arrival.are_messages:
            if sniffs:
                self._sniff(arrival.pieces[-1], is_message=True)
            if self.c_syntax is None:
                return ()
            if self.is_binary or self._types:
                return list(self._of_binary(arrival.pieces))
            return [Part(b"".join(map(_on_one_line, arrival.pieces)), 0, 1)]
        if not (sniffs or self.c_syntax):
            return ()
        is_midline = self.has_gap_before(arrival) and arrival.offset > 0
        held = self._held if self._end == arrival.offset else b""
        self._end = arrival.offset + sum(map(len, arrival.pieces))
        # An empty piece ends a line.
        pieces = arrival.pieces if self._types else [_on_one_line(piece) or b"\n" for piece in arrival.pieces]
        data = b"".join([held, *pieces])
        if sniffs:
            head = data[:HEAD_SIZE]
            has_lines = len(head) >= _BYTES_TO_SNIFF or len(head.splitlines()) > _LINES_TO_SNIFF
            if not (has_lines or "dtype" in self.options):
                self._held = data
                return ()
            self._held = b""
            self._sniff(head, is_message=False)
            if self.c_syntax is None:
                return ()
        if self._types:
            part = self._whole_rows(data, arrival.offset - len(held))
        else:
            part = self._whole_lines(data, is_midline)
        return [part._replace(offset=part.offset - len(held))]

    def _sniff(self, head: bytes, *, is_message: bool) -> None:
        self._sniff_at = self._arrivals + min(self._arrivals - 1, _MOST_ARRIVALS_UNSNIFFED)
        self.is_sniffed = True
        given: dict[str, Any] = dict(self.options)
        if not is_message and (samples := containers.samples_in(head)):
            given = samples._asdict() | given
        syntax: Syntax | None = None
        if dtype := given.get("dtype"):
            self._types = sample_types(dtype, int(given.get("channels", 1)))
            self._span = int(given.get("start", 0)), int(given.get("end", 0))
            syntax = Syntax(len(self._types))
        elif is_message and _JSON_OR_NUMBER.match(head):
            syntax, self.is_binary = Syntax(), False
        elif is_message and self._read_fields(head[:-1]):
            syntax, self.is_binary = Syntax(), True
        elif layouts.is_text(head):
            syntax, self.is_binary = _syntax_of_text(head[:HEAD_SIZE], given), False
        self.c_syntax = _in_c(syntax, self.threshold) if syntax else None

    def _whole_rows(self, data: bytes, offset: int) -> Part:
        row_size, (first, last) = sum(each.size for each in self._types), self._span
        start = first - offset if offset < first else (first - offset) % row_size
        stop = max(min(len(data), last - offset) if last else len(data), start)
        stop -= (stop - start) % row_size
        self._held = data[stop:] if len(data) - stop < row_size else b""
        return Part(self._as_doubles(data[start:stop]), start, row_size)

    def _whole_lines(self, data: bytes, is_midline: bool) -> Part:
        if b"\n" not in data and b"\r" in data[:-1]:
            data = data.replace(b"\r", b"\n")
        start, stop = data.find(b"\n") + 1 if is_midline else 0, data.rfind(b"\n") + 1
        self._held = data[stop:]
        if len(self._held) > LONGEST_RECORD or (is_midline and not stop):
            self._held, self._end = b"", -1
        return Part(data[start:stop], start, 1)

    def _of_binary(self, pieces: Sequence[bytes]) -> Iterator[Part]:
        offset = 0
        for piece in pieces:
            if self._types:
                yield Part(self._as_doubles(piece[:-1]), offset, 0)
            elif fields := self._trusted_fields(piece[:-1]):
                plain = {name: value for name, value in fields.items() if not isinstance(value, bytes)}
                yield Part(msgspec.json.encode(plain) + b"\n", offset, 0)
            offset += len(piece)

    def _trusted_fields(self, message: bytes) -> Mapping[str, FieldValue] | None:
        """A short frame may be protobuf by chance, so messages with fields must first take a lead."""
        fields = self._read_fields(message)
        if self._lead < _LEAD_OF_FIELDS:
            self._lead = self._lead + 1 if fields else max(self._lead - 1, -_LEAD_OF_FIELDS)
        return fields if self._lead == _LEAD_OF_FIELDS else None

    def _as_doubles(self, data: bytes) -> bytes:
        from streamd_sensor.channels import sample_columns  # numpy is slow to import

        return sample_columns(data, self._types).T.tobytes()


def _on_one_line(piece: bytes) -> bytes:
    """A whole document of indented JSON, at the same length."""
    if _INDENTED_JSON.match(piece) and piece.rstrip().endswith((b"}", b"]")):
        return piece[:-1].replace(b"\n", b" ") + piece[-1:]
    return piece


def _syntax_of_text(head: bytes, given: Mapping[str, Any]) -> Syntax | None:
    """None for logs and prose, whose numbers are no readings."""
    dialect = dialect_of(head)
    if dialect.looks != "readings" and "separator" not in given:
        return None
    if dialect.has_keys and 2 * len(_LOG_LINE.findall(head)) > head.count(b"\n"):
        return None
    if dialect.has_keys:
        return Syntax(line_protocol=dialect.is_line_protocol)
    return Syntax(0, given.get("separator", dialect.separator), False, False, tuple(dialect.titles))
