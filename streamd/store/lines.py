"""Finds the lines in what no broker sent, which arrives in pieces that are cut anywhere.

Stored bytes are never changed. A body that ends a line without a line feed is followed by an empty piece.
"""

import io
import re

import msgspec

from streamd.archive.content import Content
from streamd.archive.flawed_text import is_mostly_lines
from streamd.archive.marks import Arrivals, FileCursor
from streamd.sdk import MAX_CHUNK
from streamd.store.line_protocol import split_points

LINE_END = b""
"""The piece that says that a line ends here."""

_PROBE_SIZE = 1024
_CONTROLS = bytes([*range(0x09), *range(0x0E, 0x1B), *range(0x1C, 0x20)])
_TERMINAL_CONTROLS = b"\a\b"
_BLOCK_SIZES = (64 << 10, 100_000)
_BYTES_FOR_A_CONTROL = 256
_BYTES_FOR_A_FOREIGN_BYTE = 8
_MAX_PARTS_OF_FIRST_LINE = 3
_INDENTED_JSON = re.compile(rb"[{\[]\r?\n")


class TextEvidence:
    """Tells text from binary frames by all that it has seen, as one short frame may look like text.

    Text may have a stray control character, or some letters that are not UTF-8.
    """

    def __init__(self) -> None:
        self._balance = 0

    def note(self, data: bytes) -> None:
        probe = data[:_PROBE_SIZE]
        controls = len(probe) - len(probe.translate(None, _CONTROLS))
        if controls and len(probe) >= _BYTES_FOR_A_CONTROL:  # binary data of this size has other ones too
            controls -= sum(map(probe.count, _TERMINAL_CONTROLS))
        foreign = 0 if probe.isascii() else len(probe) - len(probe.decode(errors="ignore").encode())
        self._balance += len(probe) - _BYTES_FOR_A_CONTROL * controls - _BYTES_FOR_A_FOREIGN_BYTE * foreign

    @property
    def is_text(self) -> bool:
        return self._balance >= 0


def is_text(data: bytes) -> bool:
    (evidence := TextEvidence()).note(data)
    return evidence.is_text


def is_block(size: int) -> bool:
    """Whether so many bytes were likely cut from a file by size, and not at a line."""
    return any(size % block == 0 for block in _BLOCK_SIZES)


def as_whole_lines(body: bytes) -> list[bytes]:
    """The pieces to store for a body whose end is the end of a line."""
    return [body] if body.endswith(b"\n") else [body, LINE_END]


def with_line_ends(content: Content, start: int, stop: int) -> list[bytes]:
    """A chunk's data between two stream offsets, cut where a `LINE_END` is and nowhere else."""
    pieces = []
    for mark in content.marks:
        if isinstance(mark, Arrivals) and 0 in mark.sizes:
            for at, end, *_ in mark.pieces():
                if start < at == end <= stop:
                    pieces += [content.between(start, at), LINE_END]
                    start = at
    return [*pieces, rest] if (rest := content.between(start, stop)) else pieces


class LineFeeds:
    """Joins a stream's pieces for output, with a line feed for each `LINE_END`."""

    def __init__(self) -> None:
        self._evidence = TextEvidence()
        self._is_open = self._is_due = self._has_added = False

    def join(self, pieces: list[bytes]) -> bytes:
        self._evidence.note(b"".join([piece[:_PROBE_SIZE] for piece in pieces[:_PROBE_SIZE]]))
        if pieces and not self._is_due and all(pieces):
            self._is_open = not pieces[-1].endswith(b"\n")
            return b"".join(pieces)
        parts = []
        for piece in pieces:
            if piece == LINE_END:
                self._is_due = self._is_open
            else:
                parts += [self._line_feed(), piece] if self._is_due else [piece]
                self._is_open = not piece.endswith(b"\n")
        return b"".join(parts)

    def last(self, is_alone: bool) -> bytes:
        """What ends the output. A file that was sent in one body and is read alone stays as it was."""
        return self._line_feed() if self._is_due and (self._has_added or not is_alone) else b""

    def _line_feed(self) -> bytes:
        self._is_open = self._is_due = False
        self._has_added = True
        return b"\n" if self._evidence.is_text else b""


class FileSeams:
    """Puts a line feed between two watched files of text if the first lacks one at its end."""

    def __init__(self) -> None:
        self._unended: int | None = None

    def join(self, files: list[FileCursor], data: bytes) -> bytes:
        """`data` is from one chunk, and from these files. Half a line ends a chunk."""
        unended, self._unended = self._unended, None
        if not files:
            return data
        last = files[-1]
        may_lack_end = not (data.endswith(b"\n") or last.gzip == "bam" or is_block(last.size))
        if may_lack_end and is_text(data[-_PROBE_SIZE:]):
            self._unended = last.version
        return b"\n" + data if unended not in (None, files[0].version) and is_text(data) else data


class LineSplitter:
    """Makes records of pieces: a line of text, an indented JSON document, or a piece of binary data.

    A record has the time of its last piece. Where several pieces have come and no line feed, each is a
    record, as a sender that writes no line feeds means them to be.
    """

    def __init__(self, has_points: bool) -> None:
        self._has_points = has_points
        self._evidence = TextEvidence()
        self._has_lines = self._has_bare_pieces = False
        self._held: list[tuple[int, bytes]] = []
        self._held_size = 0

    def add(self, time: int, piece: bytes, *, is_of_file: bool = False) -> list[tuple[int, bytes]]:
        """Returns the records that it completes."""
        if piece == LINE_END:
            return self.flush()
        if not self._has_points:
            self._evidence.note(piece)
        # A request may be a binary frame with much text in it, so its stream must have had lines before.
        if not self._evidence.is_text and (is_of_file or self._has_lines) and is_mostly_lines(piece):
            self._evidence = TextEvidence()
        if not self._evidence.is_text or (not self._held and _is_indented_json(piece)):
            return [*self.flush(), (time, piece)]
        lines = split_points(piece) if self._has_points else io.BytesIO(piece).readlines()
        rest = b"" if piece.endswith(b"\n") else lines.pop()
        if lines:
            lines[0] = b"".join([*(part for _, part in self._held), lines[0]])
            self._held, self._held_size, self._has_lines = [], 0, True
        records = [(time, line) for line in lines]
        if rest:
            self._held.append((time, rest))
            self._held_size += len(rest)
        self._has_bare_pieces |= len(self._held) > _MAX_PARTS_OF_FIRST_LINE
        if self._held_size > MAX_CHUNK or (self._has_bare_pieces and not self._has_lines):
            records += self.flush()
        return records

    def flush(self) -> list[tuple[int, bytes]]:
        """Nothing will continue what is held."""
        held, self._held, self._held_size = self._held, [], 0
        return [(held[-1][0], b"".join(part for _, part in held))] if held and self._has_lines else held


def _is_indented_json(piece: bytes) -> bool:
    try:
        return bool(_INDENTED_JSON.match(piece) and msgspec.json.decode(piece, type=msgspec.Raw))
    except (msgspec.DecodeError, RecursionError):
        return False
