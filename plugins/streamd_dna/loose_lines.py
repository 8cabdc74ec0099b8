"""Lines that end in blanks or in a lone CR, which the parsers do not take.

The models get each line trimmed and with a line feed. What it really ended in is kept aside, and costs next
to nothing once compressed, since it is mostly the same in every record.
"""

import bisect
import io
import itertools
import operator
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from streamd.sdk import DamagedError

SHORTEST_MEAN_LINE = 4
"""Text with shorter lines is left as it is, since each line takes memory."""

_ENDING = b" \t\r\n"
_BETWEEN_ENDINGS = b"|"
_PROBE_SIZE = 16 << 10
_PADDED = re.compile(rb"\n[^@>;\s]\S*+[ \t]++\r?\n")  # a title's blanks are a part of its name


def _end_in_cr(text: bytes) -> bool:
    """Otherwise a lone CR is a stray, perhaps within a name."""
    return text.count(b"\r") > 2 * text.count(b"\n") + 1


def are_in(text: bytes) -> bool:
    """Goes by the two ends of the text."""
    ends = text[:_PROBE_SIZE], text[-_PROBE_SIZE:]
    return any(_end_in_cr(end) or _PADDED.search(b"\n" + end) for end in ends)


class Trimmed(NamedTuple):
    text: bytes
    endings: bytes
    """Nothing if `text` is the original."""

    def original_offsets(self, line_starts: Sequence[int]) -> list[int]:
        """Where places in `text` were. They rise, and each is at the start of a line."""
        removed = [0, *itertools.accumulate(len(each) - 1 for each in self.endings.split(_BETWEEN_ENDINGS))]
        counts = (self.text.count(b"\n", *span) for span in itertools.pairwise([0, *line_starts]))
        lines = itertools.accumulate(counts) if self.endings else itertools.repeat(0)
        return [start + removed[line] for start, line in zip(line_starts, lines, strict=False)]

    def offsets_in_text(self) -> Callable[[int], int]:
        """Gives for a place in the original where its line, or else the next, starts in `text`."""
        if not self.endings:
            return lambda offset: offset
        starts = [0, *(found.end() for found in re.finditer(b"\n", self.text)), len(self.text)]
        originals = self.original_offsets(starts)
        return lambda offset: starts[bisect.bisect_left(originals, offset)]


def trim(text: bytes) -> Trimmed:
    if max(text.count(b"\n"), text.count(b"\r")) > len(text) // SHORTEST_MEAN_LINE + 16:
        return Trimmed(text, b"")
    is_cr = _end_in_cr(text)
    lines = text.splitlines(keepends=True) if is_cr else io.BytesIO(text).readlines()
    unfinished = b"" if text[-1:] in (b"\r\n" if is_cr else b"\n") else lines.pop()
    bare = [line.rstrip(_ENDING) for line in lines]
    endings = _BETWEEN_ENDINGS.join(map(bytes.removeprefix, lines, bare))
    return Trimmed(b"\n".join([*bare, unfinished]), endings)


def trimmed_size(endings: bytes, size: int) -> int:
    """Of text that had `size` bytes."""
    count = endings.count(_BETWEEN_ENDINGS) + 1
    trimmed = size - len(endings) + 2 * count - 1 if endings else size
    if not 0 < trimmed <= size or count > 2 * (size // SHORTEST_MEAN_LINE + 16):
        raise DamagedError("a dna payload's line endings do not fit its chunk")
    return trimmed


def restore(text: bytes, endings: bytes) -> bytes:
    if not endings:
        return text
    if text.count(b"\n") != endings.count(_BETWEEN_ENDINGS) + 1:
        raise DamagedError("a dna payload has not one line ending for each line")
    return b"".join(map(operator.add, text.split(b"\n"), [*endings.split(_BETWEEN_ENDINGS), b""]))
