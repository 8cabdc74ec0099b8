"""What a codec for sequencing reads counts while it encodes them."""

from collections import Counter
from collections.abc import Mapping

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

    def __add__(self, other: "ReadCounts") -> "ReadCounts":
        lengths = Counter(self.lengths)
        lengths.update(other.lengths)
        return ReadCounts(
            lengths,
            self.bases + other.bases,
            self.scores + other.scores,
            self.score_sum + other.score_sum,
            self.high_scores + other.high_scores,
        )
