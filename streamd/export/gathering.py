"""Sorts a stream's chunks into lines and binary messages, by the topic or the file that they are from."""

import codecs
import io
import itertools
import operator
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from streamd.archive.arrivals import first_time, table_of
from streamd.archive.content import Content
from streamd.archive.marks import FileCursor, messages_among
from streamd.export import arrays
from streamd.export.arrays import Numbers
from streamd.sdk import MAX_CHUNK, StreamdError
from streamd.store.contents import file_path
from streamd.store.groups import group_of
from streamd.store.query import Match
from streamd.store.selection import Piece, Selection

NO_ARRIVAL = -(1 << 62)

_BINARY = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f]")
_INDENTED_JSON = re.compile(rb"\s*[{\[]\s*\n")
_PROBE_SIZE = 4096
_BYTES_FOR_A_FLAW = 200


class Source(NamedTuple):
    """What has columns of its own."""

    name: str
    topic: str | None = None
    version: int | None = None
    """That of a watched file."""


class Lines(NamedTuple):
    texts: pa.Array
    """Each with its line feed."""
    arrivals: Numbers
    """In microseconds."""


class Pile:
    """What has come from one source and is not yet parsed."""

    def __init__(self, is_cut: bool) -> None:
        self._pieces: list[bytes] = []
        self._times: list[int] = []
        self._starts_in_line = is_cut
        self._has_lines = False
        self._binary: list[tuple[int, bytes]] = []
        self._is_at_start = not is_cut
        self._utf16: codecs.IncrementalDecoder | None = None

    @property
    def is_empty(self) -> bool:
        return not (self._pieces or self._binary)

    @property
    def ends_in_line(self) -> bool:
        return bool(self._pieces) and not self._pieces[-1].endswith(b"\n")

    def take_binary(self) -> list[tuple[int, bytes]]:
        messages, self._binary = self._binary, []
        return messages

    def add_text(self, time: int, piece: bytes) -> None:
        self._pieces.append(piece)
        self._times.append(time)

    def add_file_piece(self, time: int, piece: bytes) -> None:
        if self._is_at_start and _is_utf16(piece):
            self._utf16 = codecs.getincrementaldecoder("utf-16")("backslashreplace")
        self._is_at_start &= not piece
        self.add_text(time, on_one_line(self._utf16.decode(piece).encode() if self._utf16 else piece))

    def add_messages(self, times: list[int], messages: list[bytes]) -> None:
        """Each ends with a line feed that is not its own."""
        data = b"".join(messages)
        if data.count(b"\n") == len(messages) and _is_clean_text(data):
            self._pieces += messages
            self._times += times
            return
        for time, message in zip(times, messages, strict=True):
            if _is_clean_text(message):
                self.add_text(time, on_one_line(message))
            else:
                self._binary.append((time, message[:-1]))

    def add_pieces(self, times: list[int], pieces: list[bytes]) -> None:
        """They are cut anywhere, but an empty one ends a line."""
        data = b"".join(pieces)
        self._has_lines |= b"\n" in data or b"" in pieces
        if not (is_text(data) or (self._has_lines and len(data) < _BYTES_FOR_A_FLAW and b"\0" not in data)):
            self._binary += [entry for entry in zip(times, pieces, strict=True) if entry[1]]
        elif not self._has_lines and len(pieces) > 3:  # a sender that writes no line feeds
            self.add_messages(times, [piece + b"\n" for piece in pieces])
        else:
            if b"" in pieces or b"{\n" in data or b"[\n" in data or b"{\r" in data or b"[\r" in data:
                pieces = [on_one_line(piece) or b"\n" for piece in pieces]
            self._pieces += pieces
            self._times += times

    def take_lines(self, *, is_last: bool) -> Lines:
        """A line has the time of its last piece. One that is not whole waits for more, unless `is_last`."""
        pieces, times, self._pieces, self._times = self._pieces, self._times, [], []
        data = b"".join(pieces)
        if b"\n" not in data:
            data = data.replace(b"\r", b"\n")
        data += b"\n" * (is_last and not data.endswith(b"\n") and bool(data))
        bounds = np.append(0, np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1)
        if rest := data[bounds[-1] :]:
            if len(rest) > MAX_CHUNK:
                raise StreamdError(f"a line is longer than {MAX_CHUNK >> 20} MiB, so this is no table")
            self.add_text(times[-1], rest)
        if self._starts_in_line and len(bounds) > 1:
            bounds, self._starts_in_line = bounds[1:], False
        ends = np.cumsum(np.fromiter(map(len, pieces), np.int64, len(pieces)))
        owners = np.minimum(np.searchsorted(ends, bounds[1:]), len(pieces) - 1)
        return Lines(_as_text(arrays.from_bounds(data, bounds)), np.array(times, np.int64)[owners])


def is_text(data: bytes) -> bool:
    """It may have a stray control character, or some letters that are not UTF-8."""
    probe = data[:_PROBE_SIZE]
    foreign = len(probe) - len(probe.decode(errors="ignore").encode())
    return len(_BINARY.findall(probe)) * _BYTES_FOR_A_FLAW + 8 * foreign <= len(probe)


def _is_utf16(start: bytes) -> bool:
    """Raw samples may start as its mark does, but are not mostly ASCII."""
    if not start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return False
    text = start[:_PROBE_SIZE].decode("utf-16", "ignore")
    return is_text(text.encode()) and 2 * len(text.encode("ascii", "ignore")) >= len(text)


def _is_clean_text(data: bytes) -> bool:
    codes = np.frombuffer(data, np.uint8) if len(data) > _PROBE_SIZE else None
    if codes is not None and np.count_nonzero(codes < 0x20) == data.count(b"\n") and data.isascii():
        return True
    return not _BINARY.search(data) and len(data.decode(errors="ignore").encode()) == len(data)


def on_one_line(piece: bytes) -> bytes:
    """If it is a whole JSON document that is indented."""
    if not _INDENTED_JSON.match(piece):
        return piece
    try:
        return msgspec.json.format(piece, indent=-1) + b"\n"
    except (msgspec.DecodeError, RecursionError):
        return piece


def _as_text(lines: pa.Array) -> pa.Array:
    try:
        return lines.cast(pa.string())
    except pa.ArrowInvalid:
        return arrays.from_texts([line.decode(errors="backslashreplace") for line in lines.to_pylist()])


class Piles:
    """One for each source in a run of a stream. `is_cut` says that the run starts inside a line."""

    def __init__(self, match: Match, *, is_cut: bool = False) -> None:
        self.by_source: dict[Source, Pile] = {}
        self.size = 0
        """What has been added since the caller last set it to 0."""
        self._match = match
        self._is_cut = is_cut
        self._group = group_of(match.stream)
        self._paths = {
            file.cursor.version: os.fsdecode(file_path(match.stream, file.cursor)) for file in match.files
        }
        self._begun = b""  # a message that goes on in the next chunk

    def add(self, content: Content, fresh: int, selection: Selection) -> None:
        self.size += content.size
        if self._match.contents:
            self._add_files(content, selection)
        elif (whole := _lines_of_one_topic(content, fresh)) is not None:
            if selection.topics is None or selection.topics(whole[0]):
                self.pile(self._source_of(whole[0])).add_messages(*whole[1:])
        elif pieces := selection.pieces(content, fresh):
            if self._begun:
                pieces[0] = (*pieces[0][:2], self._begun + pieces[0][2], pieces[0][3])
            self._begun = b"" if pieces[-1][3] or pieces[-1][0] is None else pieces.pop()[2]
            for topic, times, parts in _by_topic(pieces):
                pile = self.pile(self._source_of(topic))
                (pile.add_pieces if topic is None else pile.add_messages)(times, parts)

    def _source_of(self, topic: str | None) -> Source:
        return Source(
            self._group.name_of(topic) if self._group and topic is not None else self._match.stream, topic
        )

    def pile(self, source: Source) -> Pile:
        if source not in self.by_source:
            self.by_source[source] = Pile(self._is_cut and not self.by_source)
        return self.by_source[source]

    def _add_files(self, content: Content, selection: Selection) -> None:
        for at, mark in enumerate(content.marks):
            if not isinstance(mark, FileCursor):
                continue
            # Only the run's first piece goes on from what was skipped.
            self._is_cut &= mark.start > 0 and mark.version in self._paths
            if mark.version in (selection.versions or ()):
                source = Source(self._paths[mark.version], version=mark.version)
                time = first_time(itertools.islice(content.marks, at, None))
                if data := content.piece(mark):
                    self.pile(source).add_file_piece(mark.mtime_ns // 1000 if time is None else time, data)


def _lines_of_one_topic(content: Content, fresh: int) -> tuple[str, list[int], list[bytes]] | None:
    """The usual chunk of messages, which need not be cut out one by one."""
    mark = messages_among(content.marks)
    if mark is None or fresh > content.offset or len((table := table_of(mark)).topics) > 1:
        return None
    lines = io.BytesIO(content.data).readlines()
    return (table.topics[0], table.times.tolist(), lines) if len(lines) == len(table.times) else None


def _by_topic(
    pieces: list[Piece],
) -> Iterator[tuple[str | None, list[int], list[bytes]]]:
    groups: dict[str | None, list[Piece]] = defaultdict(list)
    for topic, run in itertools.groupby(pieces, operator.itemgetter(0)):
        groups[topic].extend(run)
    for topic, group in groups.items():
        yield topic, [piece[1] for piece in group], [piece[2] for piece in group]
