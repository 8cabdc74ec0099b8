"""Reads what a query has found, one stream after the other, as `cat` does."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Generator, Iterator

from streamd.archive.catalog import StoredFile
from streamd.files import natural_order
from streamd.sdk import StreamdError
from streamd.store.contents import file_path, latest_versions
from streamd.store.cursor import StreamCursor
from streamd.store.query import Match, Query
from streamd.store.samples import sample_of
from streamd.store.selection import Selection
from streamd.store.shortfalls import Shortfalls

_PACKED = re.compile(rb"\.(b?gz|bz2|xz|zst)\Z", re.IGNORECASE)
_READS = re.compile(rb"\.(?:(fastq|fq)|bam)\Z", re.IGNORECASE)
_VERDICT = re.compile(rb"/(?:fastq|bam)_(pass|fail)/")


def readings(query: Query, times: Selection, shortfalls: Shortfalls) -> Generator[StreamCursor, None, None]:
    """Chosen files come in the order of their names. What is in no archive is named last."""
    copies = repeated_versions(query.matches)
    for match in query.matches:
        match = match._replace(files=[file for file in match.files if file.cursor.version not in copies])
        on_loss = shortfalls.while_reading(match)
        for part in _passes(match):
            with contextlib.closing(
                StreamCursor(query.store, part.stream, part.selection(times), on_loss)
            ) as cursor:
                yield cursor
        if not times.is_timed:
            shortfalls.of_files(match)
    shortfalls.of_query(query)


def _passes(match: Match) -> Iterator[Match]:
    """Files that follow each other in the stream as they do by name are read in one go."""
    run: list[StoredFile] = []
    chosen = latest_versions(match.files) if match.is_by_name else match.files
    goes_by_name = match.is_by_name or sample_of(match.stream)  # mates lie in pieces among each other
    for file in sorted(chosen, key=lambda file: natural_order(file.cursor.name)) if goes_by_name else ():
        if run and file.first < run[-1].data_end:
            yield match._replace(files=run)
            run = []
        run.append(file)
    if run or not match.is_by_name:
        yield match._replace(files=run) if run else match


def repeated_versions(matches: list[Match]) -> set[int]:
    """The versions that repeat another: as `gzip -k` leaves one, or as `restore` writes one into a watch."""
    alike: dict[tuple[bytes, bytes], list[tuple[bytes, StoredFile]]] = defaultdict(list)
    for match in matches:
        for file in latest_versions(match.files) if match.is_by_name else match.files:
            if file.is_whole and file.size:
                path = file_path(match.stream, file.cursor)
                alike[file.cursor.digest, _PACKED.sub(b"", path.rpartition(b"/")[2])].append((path, file))
    copies = set()
    for group in (group for group in alike.values() if len(group) > 1):
        kept: dict[bytes, list[tuple[bytes, StoredFile]]] = defaultdict(list)
        for path, file in sorted(group, key=lambda entry: len(entry[0])):
            parts = (plain := _PACKED.sub(b"", path)).split(b"/")
            is_repacked = any(other != path for other, _ in kept[plain])
            originals = (entry for at in range(1, len(parts)) for entry in kept[b"/".join(parts[at:])])
            if is_repacked or any(other.cursor.mtime_ns == file.cursor.mtime_ns for _, other in originals):
                copies.add(file.cursor.version)
            else:
                kept[plain].append((path, file))
    return copies


def refuse_mixed_reads(query: Query) -> None:
    """Reads that failed the quality filter, or a BAM among FASTQ, would spoil an analysis unnoticed."""
    paths = [file_path(match.stream, file.cursor) for match in query.matches for file in match.files]
    kinds: dict[str, bytes] = {}
    for path in [*paths, *(os.fsencode(name) for name, _ in query.waiting)]:
        reads, verdict = _READS.search(_PACKED.sub(b"", path)), _VERDICT.search(path)
        kind = "other files" if reads is None else "FASTQ" if reads[1] else "BAM"
        kinds.setdefault(f"failed {kind}" if reads and verdict and verdict[1] == b"fail" else kind, path)
    if len(kinds) > 1:
        examples = " and ".join(f"{kind} ({os.fsdecode(path)})" for kind, path in kinds.items())
        raise StreamdError(
            f"this would join {examples}; narrow the glob, as to '*/fastq_pass/*.fastq*', or give --mix"
        )
