"""What a codec for sequencing reads counts while it encodes them."""

import operator
from collections import Counter
from collections.abc import Iterable, Mapping

import msgspec


class ReadCounts(msgspec.Struct, frozen=True):
    lengths: Mapping[int, int] = {}
    """How many reads have each length. Long ones may be rounded."""
    bases: int = 0
    scores: int = 0
    """How many of the bases have a Phred score."""
    score_sum: int = 0
    high_scores: int = 0
    """How many of the scores are 30 or more."""

    @classmethod
    def sum_of(cls, parts: Iterable["ReadCounts"]) -> "ReadCounts":
        lengths, sums = Counter[int](), [0] * 4
        for part in parts:
            lengths.update(part.lengths)
            sums = [*map(operator.add, sums, (part.bases, part.scores, part.score_sum, part.high_scores))]
        return cls(lengths, *sums)
