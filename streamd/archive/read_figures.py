"""Statistics of sequencing reads: gathered for each file as it is written, and summed up for users."""

import itertools
from collections.abc import Sequence

import msgspec
import zstandard

from streamd.archive.marks import Count, FileCursor, FilePart, Mark, Mate, Reads, differences
from streamd.sdk import Coded, DamagedError, ReadCounts
from streamd.untrusted_data import unframed, unpacked

_MAX_LENGTHS_SIZE = 1 << 20

_Owner = tuple[int | None, Mate]
"""A watched file's version, or which of a set of mates a file is."""


class ReadFigures(msgspec.Struct, omit_defaults=True):
    count: int
    bases: int
    n50: int
    mean_quality: float | None
    q30: float | None
    """The share of scores that are 30 or more."""
    partial: bool = False
    """Some of the content was not counted."""

    def __str__(self) -> str:
        text = f"{'at least ' * self.partial}{self.count:,} reads, {self.bases:,} bases, N50 {self.n50:,}"
        if self.q30 is None:
            return text
        return f"{text}, mean quality {self.mean_quality:.1f}, {self.q30:.1%} at Q30 or above"


class ReadCounter:
    """Adds up what the codec counts in each chunk, until the writer has a place for it."""

    def __init__(self) -> None:
        self._totals: dict[_Owner, tuple[int, ReadCounts]] = {}

    def add(self, coded: Coded, start: int, size: int, marks: Sequence[Mark]) -> None:
        """`marks` say which files the chunk at the stream offset `start` is made of."""
        if coded.count_reads is None:
            return
        owners: dict[int, _Owner] = {0: (None, 0)}
        owners |= {max(mark.at - start, 0): (None, mark.mate) for mark in marks if isinstance(mark, FilePart)}
        owners |= {mark.at - start: (mark.version, 0) for mark in marks if isinstance(mark, FileCursor)}
        for first, end in itertools.pairwise([*sorted(owners), size]):
            counted, counts = self._totals.get(owners[first], (0, ReadCounts()))
            counts = ReadCounts.sum_of([counts, coded.count_reads(first, end)])
            self._totals[owners[first]] = counted + end - first, counts

    def take_marks(self, at: int) -> list[Reads]:
        totals, self._totals = self._totals, {}
        return [_mark(at, *total, owner) for owner, total in totals.items() if total[1].lengths]


def _mark(at: int, size: int, counts: ReadCounts, owner: _Owner) -> Reads:
    lengths = sorted(counts.lengths)
    columns = differences(0, lengths), [counts.lengths[length] for length in lengths]
    packed = zstandard.compress(msgspec.msgpack.encode(columns))
    return Reads(at, size, packed, counts.bases, counts.scores, counts.score_sum, counts.high_scores, *owner)


def _counts(mark: Reads) -> ReadCounts:
    try:
        steps, reads = unpacked(unframed(mark.lengths, _MAX_LENGTHS_SIZE), tuple[list[Count], list[Count]])
        lengths = dict(zip(itertools.accumulate(steps), reads, strict=True))
    except ValueError as error:
        raise DamagedError(f"the counts of reads are damaged: {error}") from error
    return ReadCounts(lengths, mark.bases, mark.scores, mark.score_sum, mark.high_scores)


def merged(*marks: Reads | None) -> Reads | None:
    if len(found := [*filter(None, marks)]) < 2:
        return next(iter(found), None)
    counts, last = ReadCounts.sum_of(map(_counts, found)), found[-1]
    return _mark(last.at, sum(mark.size for mark in found), counts, (last.version, last.mate))


def figures_of(marks: Sequence[Reads | None], size: int) -> ReadFigures | None:
    """For content of `size` bytes, if any reads were counted in it."""
    if not (found := [*filter(None, marks)]):
        return None
    total = ReadCounts.sum_of(map(_counts, found))
    return ReadFigures(
        sum(total.lengths.values()),
        total.bases,
        _n50(total),
        round(total.score_sum / total.scores, 2) if total.scores else None,
        round(total.high_scores / total.scores, 4) if total.scores else None,
        sum(mark.size for mark in found) != size,
    )


def _n50(counts: ReadCounts) -> int:
    """Reads of this length or more hold half of the bases."""
    longest_first = sorted(counts.lengths.items(), reverse=True)
    held = [*itertools.accumulate(length * reads for length, reads in longest_first)]
    return next((row[0] for row, bases in zip(longest_first, held, strict=True) if 2 * bases >= held[-1]), 0)
