"""Notices where a stream's content changes, and then chooses its codec again.

A trial costs as much as coding megabytes at a fast level. So each stretch of the stream is only profiled, by
the kinds of bytes in a few places. A trial follows if that is unlike all that the codec was chosen for.
"""

import operator
from collections import deque

from streamd.codecs import choice
from streamd.codecs.choice import SAMPLE_SIZE, Candidate
from streamd.sdk import HEAD_SIZE, Level

_KINDS = (b"\0", b"0123456789", b" ", b",.;\t\r\n", bytes(range(65, 91)), bytes(range(97, 123)))
_OTHER_ASCII, _NOT_ASCII = len(_KINDS), len(_KINDS) + 1
# A kind is a bit, since bits are counted far faster than bytes.
_KIND_OF = bytes(
    1 << next((kind for kind, members in enumerate(_KINDS) if byte in members), _OTHER_ASCII + (byte > 127))
    for byte in range(256)
)
_PLACES, _PLACE_SIZE = 16, 128
_MASKS = [int.from_bytes(bytes([1 << kind]) * 2 * _PLACES * _PLACE_SIZE) for kind in range(_NOT_ASCII + 1)]
_CHANGE = 0.15
"""The share of bytes that must be of another kind."""

_SHORTEST_STRETCH = 16 << 10
_BLOCK_SIZE = 32 << 10
_PROMPT_TRIALS = 2
_VERY_FAST = 200
"""At so many MB a second, even a profile is a noticeable cost, and every other stretch must do."""
_MOST_RECORD_LINES = 64

Profile = list[float]


def _profile(content: bytes | bytearray, start: int, end: int) -> Profile:
    step = max((end - start) // _PLACES, _PLACE_SIZE)
    places = [content[at : min(at + _PLACE_SIZE, end)] for at in range(start, end, step)]
    kinds = b"".join(places).translate(_KIND_OF)
    bits, count = int.from_bytes(kinds), max(len(kinds), 1)
    return [(bits & mask).bit_count() / count for mask in _MASKS]


def _distance(one: Profile, other: Profile) -> float:
    return sum(map(abs, map(operator.sub, one, other))) / 2


class ContentWatch:
    """Follows a stream stretch by stretch. All offsets count in the stream, `chosen.head_offset` too."""

    def __init__(self, level: Level, chosen: Candidate, sample: bytes, offset: int) -> None:
        self._level = level
        self._known: deque[Profile] = deque(maxlen=8)
        self._vain_trials = self._next_look = 0
        self._adopt(chosen, sample, offset)
        # A format is trusted from its first bytes, but what follows them may be something else.
        seen = chosen.head_offset + len(chosen.head) if chosen.is_announced else len(sample)
        self.seen_until = offset + seen
        # A choice that was made on a first few bytes is tried again on ever more.
        self._is_early = not chosen.is_announced and 4 * seen < SAMPLE_SIZE
        self.stretch_size = max(4 * seen, _SHORTEST_STRETCH) if self._is_early else SAMPLE_SIZE

    def review(self, content: bytes | bytearray, offset: int, size: int) -> int | None:
        """Look at the next `size` bytes. Returns where a newly `chosen` codec is to take over, if one is.

        `content` starts at `offset`, which is the end of a record or the start of those bytes.
        """
        start, end = self.seen_until - offset, self.seen_until - offset + size
        self.seen_until += size
        if self._is_early:
            self._is_early = 4 * size < SAMPLE_SIZE
            self.stretch_size = min(4 * size, SAMPLE_SIZE)
        elif self.seen_until <= self._next_look:
            return None
        elif self._strangeness(_profile(content, start, end)) <= _CHANGE:
            if self.chosen.codec.speeds[self._level] >= _VERY_FAST:
                self._next_look = self.seen_until + SAMPLE_SIZE
            return None
        else:
            start = self._change_before(content, end)
        first = self._sample_start(content, start, end)
        sample = bytes(content[first : min(end, first + SAMPLE_SIZE)])
        return offset + first if self._changes_for(sample, offset + first) else None

    def _strangeness(self, profile: Profile) -> float:
        return min(_distance(profile, known) for known in self._known)

    def _change_before(self, content: bytes | bytearray, end: int) -> int:
        """A place just past where the content gets more like its last part than like what is known."""
        last = max(end - HEAD_SIZE, 0)
        if self._strangeness(newest := _profile(content, last, end)) <= _CHANGE:  # it has changed back
            return max(end - SAMPLE_SIZE, 0)
        best, best_gain, gain = last, 0.0, 0.0
        for start in range(last - _BLOCK_SIZE, max(end - 2 * SAMPLE_SIZE, -1), -_BLOCK_SIZE):
            block = _profile(content, start, start + _BLOCK_SIZE)
            gain += self._strangeness(block) - _distance(block, newest)
            if gain > best_gain:
                best, best_gain = start + _BLOCK_SIZE, gain
        return best

    def _sample_start(self, content: bytes | bytearray, place: int, end: int) -> int:
        """The start of the record that `place` is in, if that has the codec's format, or else of a line."""
        codec = self.chosen.codec
        record = codec.boundary(content, place) if place else 0
        has_few_lines = content.count(b"\n", record, place) <= _MOST_RECORD_LINES
        is_binary = content.find(0, record, place) >= 0  # and then its line feeds are accidents
        is_one_record = record < place and (has_few_lines or is_binary)
        if is_one_record and codec.suitability(bytes(content[record : min(record + HEAD_SIZE, end)])) >= 1:
            return record
        return content.find(b"\n", max(place - 1, 0), min(place + 4096, end - 1)) + 1 or place

    def _changes_for(self, sample: bytes, offset: int) -> bool:
        current = self.chosen._replace(head_offset=self.chosen.head_offset - offset)
        best = choice.choose(sample, self._level, choice.built_in_codecs(), current)
        stays = best.codec is current.codec and best.head is current.head
        if not stays:
            self._known.clear()
        self._vain_trials = self._vain_trials + 1 if stays else 0
        # After many trials in vain, the next waits ever longer, but for at most two seconds of coding.
        doublings = 2 * min(self._vain_trials - _PROMPT_TRIALS, 8)
        wait = min(SAMPLE_SIZE << doublings, best.codec.speeds[self._level] * 2e6) if doublings > 0 else 0
        self._next_look = self.seen_until + int(wait)
        self._adopt(best, sample, offset)
        return not stays

    def _adopt(self, chosen: Candidate, sample: bytes, offset: int) -> None:
        self.chosen = chosen._replace(head_offset=offset + chosen.head_offset)
        vouched = chosen.head if chosen.is_announced else sample
        self._known.append(_profile(vouched, 0, len(vouched)))
