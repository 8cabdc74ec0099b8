"""Chooses a built-in codec by evidence.

A format that announces itself is trusted. Otherwise each plausible codec codes the same few pieces of a
sample at `fast`, and the smallest wins. Nothing is timed, so a sample gives the same choice everywhere.
"""

import bisect
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import zstandard

from streamd.codecs import discovery
from streamd.sdk import HEAD_SIZE, Codec, Level, MessageBatch, Options, StreamdError

SAMPLE_SIZE = 1 << 20
"""A choice looks no further. A shorter sample will do, but cannot see past a long odd start."""

_LEAST_EVIDENCE = 512
"""Fewer bytes tell nothing of those that will follow."""
_PIECES = 3
_LEAD_SIZE, _TYPICAL_SIZE = 2 << 10, 7 << 10
_LONGEST_LINE = 16 << 10
_CONTROL = re.compile(rb"[\x00-\x08]")

_CLEAR_REPEATS = 0.86
"""Above this, the whole may differ from its pieces by chance."""
_SPARSE = 0.1
"""Pieces that shrink to less than this mostly pay for the jumps between them."""
_NOISE = 0.9
"""No level gains on a sample of which Zstandard leaves more than this."""
_WORTH_OF_TENFOLD_SPEED = 0.01
_WORTH_OF_STAYING = 0.1
"""A change of codec throws away all that a model has learned."""


class Candidate(NamedTuple):
    codec: Codec[Any]
    head: bytes
    """What its options are fitted to."""
    head_offset: int = 0
    """Where that lies, counted from the start of the sample."""
    is_announced: bool = False

    def trial_options(self) -> Options | None:
        """None if the codec refuses the head."""
        try:
            options: Options = self.codec.fitted(self.codec.preset_for("fast", self.head), self.head)
        except StreamdError:
            return None
        return options


class _Span(NamedTuple):
    start: int
    end: int
    is_typical: bool


def built_in_codecs() -> list[Codec[Any]]:
    return [offer.value for (kind, _), offer in discovery.built_in().items() if kind == "codec"]


def choose_codec(sample: bytes, current: str | None = None, level: Level = "default") -> Codec[Any]:
    """The codec for content like `sample`. It is the one named `current` unless another is clearly better."""
    codecs = built_in_codecs()
    kept = next((Candidate(codec, sample[:HEAD_SIZE]) for codec in codecs if codec.name == current), None)
    return choose(sample, level, codecs, kept).codec


def choose(
    sample: bytes, level: Level, codecs: Sequence[Codec[Any]], current: Candidate | None = None
) -> Candidate:
    """One of `codecs`, or else `current` with the same head. If none is plausible, all are tried."""
    sample = sample[:SAMPLE_SIZE]
    # The current codec is the likeliest to find its format, which spares the others their search.
    candidates = plausible(
        sample, sorted(codecs, key=lambda codec: not current or codec is not current.codec)
    )
    first = candidates[0]
    if current is None or (first.is_announced and first.codec is not current.codec):
        return first if len(sample) < _LEAST_EVIDENCE else _smallest(sample, level, candidates, None)
    current = current._replace(is_announced=first.is_announced)
    if len(sample) < _LEAST_EVIDENCE:
        return current
    rivals = [each for each in candidates if not _codes_alike(each, current)]
    return _smallest(sample, level, [current, *rivals], current)


def plausible(sample: bytes, codecs: Sequence[Codec[Any]]) -> list[Candidate]:
    """The likeliest first, or only the one whose format announces itself."""
    head, suitability = sample[:HEAD_SIZE], {}
    for codec in codecs:
        suitability[codec] = codec.suitability(head)
        if suitability[codec] >= 1:
            return [Candidate(codec, head, is_announced=True)]
        # Its records may follow a preamble, or one whose start the sample lacks.
        if not suitability[codec] and (start := codec.boundary(sample, len(sample) // 2)):
            later = sample[start : start + HEAD_SIZE]
            suitability[codec] = codec.suitability(later)
            if suitability[codec] >= 1:
                return [Candidate(codec, later, start, is_announced=True)]
    ranked = sorted(filter(suitability.__getitem__, codecs), key=suitability.__getitem__, reverse=True)
    return [Candidate(codec, head) for codec in ranked or codecs]


def _codes_alike(one: Candidate, other: Candidate) -> bool:
    if one.codec is not other.codec:
        return False
    return one.head == other.head or one.trial_options() == other.trial_options()


def _smallest(
    sample: bytes, level: Level, candidates: list[Candidate], current: Candidate | None
) -> Candidate:
    if len(candidates) == 1:
        return candidates[0]
    spans = _spans(sample)
    # The pieces cannot show repeats from afar, but Zstandard is quick enough to look at all of the sample.
    whole, frame = len(zstandard.compress(sample, 1)), zstandard.ZstdCompressor(1).compressobj()
    pieces = [
        len(frame.compress(sample[span.start : span.end]) + frame.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK))
        for span in spans
    ]
    expected = _extrapolated(pieces, spans, len(sample))
    has_repeats = whole < _CLEAR_REPEATS * expected and expected > _SPARSE * len(sample)
    after_repeats = whole / expected if has_repeats else 1

    def cost(candidate: Candidate) -> float:
        codec = candidate.codec
        size = _size_at_fast(candidate, sample, spans) * (after_repeats if codec.finds_repeats else 1)
        if whole < _NOISE * len(sample):
            size *= 1 - codec.gain_over_fast(level, candidate.head)
        if candidate is current:  # on noise, it has learned nothing that is worth keeping
            size -= _WORTH_OF_STAYING * max(min(size, len(sample) - size), 0)
        return size * (1 - _WORTH_OF_TENFOLD_SPEED * math.log10(codec.speeds[level]))

    return min(candidates, key=cost)


def _size_at_fast(candidate: Candidate, sample: bytes, spans: list[_Span]) -> float:
    if (options := candidate.trial_options()) is None:
        return math.inf
    encoder, sizes, last_end, is_text = candidate.codec.encoder(options), [], -1, _is_text(sample)
    for start, end, _ in spans:
        if start != last_end and not is_text:  # so that it knows where in a row of samples it is
            encoder.begin(start, candidate.head_offset)
        sizes.append(len(encoder.encode(sample[start:end]).payload))
        last_end = end
    return _extrapolated(sizes, spans, len(sample))


def _extrapolated(sizes: list[int], spans: list[_Span], sample_size: int) -> float:
    """From the spans' sizes to that of the sample, if what lies between them is like the typical ones."""
    coded = sum(size for size, span in zip(sizes, spans, strict=True) if span.is_typical)
    rate = coded / sum(span.end - span.start for span in spans if span.is_typical)
    return sum(sizes) + rate * (sample_size - sum(span.end - span.start for span in spans))


def _is_text(sample: bytes) -> bool:
    """Only for where to cut it."""
    end = sample[-4096:]
    return not _CONTROL.search(end) and (end.isascii() or b"\n" in end)


def _spans(sample: bytes) -> list[_Span]:
    """The start, and pieces from all over the sample, in whole lines if it has them.

    The first part of a piece is not typical, since a model that has just jumped there is at its worst.
    """
    newline = b"\n" if b"\n" in sample else b"\r"
    # In binary data, a line feed is an accident that is not worth going far for.
    reach = _LONGEST_LINE if _is_text(sample) else 256

    ends = sample.ends if isinstance(sample, MessageBatch) else ()

    def line_end(at: int) -> int:
        if (next_end := bisect.bisect_right(ends, at)) < len(ends) and ends[next_end] - at < _LONGEST_LINE:
            return ends[next_end]
        return sample.find(newline, at, at + reach) + 1 or at

    def lines_end(start: int, size: int, lines: int) -> int:
        """After at least so many bytes and lines."""
        end = start
        for _ in range(lines):
            end = line_end(end)
        return min(max(line_end(start + size), min(end, start + 2 * _LONGEST_LINE)), len(sample))

    if len(sample) <= (_PIECES + 1) * (_LEAD_SIZE + _TYPICAL_SIZE):
        return [_Span(0, len(sample), True)]
    spans = [_Span(0, line_end(_LEAD_SIZE), False)]
    for piece in range(_PIECES):
        place = (2 * piece + 1) * (len(sample) - _LEAD_SIZE - _TYPICAL_SIZE) // (2 * _PIECES)
        start = line_end(place) if place > spans[-1].end else spans[-1].end
        middle = lines_end(start, _LEAD_SIZE, 2)
        if middle < (end := lines_end(middle, _TYPICAL_SIZE, 3)):
            spans += [_Span(start, middle, False), _Span(middle, end, True)]
    return spans if len(spans) > 1 else [_Span(0, len(sample), True)]
