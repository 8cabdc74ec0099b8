"""Gives the pairs of reads in a store's watched files as one FASTQ, each read before its mate."""

import contextlib
import os
import re
from collections import defaultdict, deque
from collections.abc import Generator, Iterator
from typing import NamedTuple

from streamd.archive import mates
from streamd.archive.catalog import StoredFile
from streamd.archive.marks import FileCursor
from streamd.files import natural_order
from streamd.sdk import StreamdError
from streamd.store.contents import file_path, latest_versions
from streamd.store.cursor import StreamCursor
from streamd.store.query import Match, Query
from streamd.store.readings import repeated_versions
from streamd.store.selection import EVERYTHING
from streamd.store.shortfalls import Shortfalls

_FASTQ = re.compile(rb"\.f(ast)?q(\.(b?gz|bz2|xz|zst))?\Z", re.IGNORECASE)
_MATE = re.compile(rb"(?P<before>.*[._-])(?P<read>[RI]?[1-4])(?P<after>(_\d{3})?\.[^/]*)", re.I | re.S)
_NEAR = 64 << 20  # files that lie this close at both ends were stored side by side


class _File(NamedTuple):
    read: bytes
    path: str
    match: Match
    stored: StoredFile


def interleaved_pairs(query: Query, shortfalls: Shortfalls) -> Generator[bytes, None, None]:
    """Nothing is given unless each FASTQ file has a mate. Other files, and index reads, are left out."""
    shortfalls.of_query(query)
    for match in query.matches:
        shortfalls.of_files(match)
    for first, second in _pairs(query):
        one, other = first.stored, second.stored
        is_near = max(abs(one.first - other.first), abs(one.data_end - other.data_end)) <= _NEAR
        passes = [[first, second]] if first.match is second.match and is_near else [[first], [second]]
        with contextlib.ExitStack() as stack:
            contents = []
            for files in passes:
                match = files[0].match._replace(files=[file.stored for file in files], is_by_name=True)
                on_loss = shortfalls.while_reading(match)
                cursor = StreamCursor(query.store, match.stream, match.selection(EVERYTHING), on_loss)
                contents += _contents(stack.enter_context(contextlib.closing(cursor)), match.files)
            try:
                yield from mates.interleave_files(contents)
            except mates.NotMatesError as error:
                raise StreamdError(f"{first.path} and {second.path} cannot be interleaved: {error}") from None


def _pairs(query: Query) -> list[list[_File]]:
    sets: dict[bytes, list[_File]] = defaultdict(list)
    repeated = repeated_versions(query.matches)
    for match in query.matches:
        for file in latest_versions(match.files):
            path = file_path(match.stream, file.cursor)
            if _FASTQ.search(path) and file.cursor.version not in repeated:
                found = _MATE.fullmatch(bare := _FASTQ.sub(b".", path))
                name, read = (found["before"] + found["after"], found["read"]) if found else (bare, b"")
                sets[name].append(_File(read.upper(), os.fsdecode(path), match, file))
    if not sets:
        raise StreamdError("only watched FASTQ files can be interleaved, and none that is stored matches")
    pairs = []
    for name in sorted(sets, key=natural_order):
        files = [file for file in sets[name] if not file.read.startswith(b"I")] or sets[name]
        pairs.append(files := sorted(files, key=lambda file: file.read))
        if len(files) == 1:
            raise StreamdError(f"{files[0].path} has no mate among the stored files that match")
        if len(files) > 2 or files[0].read == files[1].read:
            names = ", ".join(file.path for file in files)
            raise StreamdError(f"{names} are not one pair; narrow the glob, as to '*_R[13]_*'")
    return pairs


def _contents(cursor: StreamCursor, files: list[StoredFile]) -> list[Iterator[bytes]]:
    """Each file's, from one pass through the stream."""
    spans, queues = cursor.spans(), {file.cursor.version: deque[bytes]() for file in files}

    def pieces(queue: deque[bytes]) -> Iterator[bytes]:
        while True:
            while queue:
                yield queue.popleft()
            if (span := next(spans, None)) is None:
                return
            for mark in span.content.marks:
                if isinstance(mark, FileCursor) and mark.version in queues and mark.at >= span.fresh:
                    queues[mark.version].append(span.content.piece(mark))

    return list(map(pieces, queues.values()))
