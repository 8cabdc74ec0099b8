"""Measures options: on the first part of a sample for the search, and on the rest to confirm it."""

import math
import resource
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from streamd.codecs.primed import Coders, Model
from streamd.codecs.training import train
from streamd.sdk import HEAD_SIZE, LEVELS, Codec, Options, StreamdError

# The shares of the time allowed that one trial and one confirmation may take.
_TRIAL_SHARE, _CONFIRMATION_SHARE = 1 / 200, 1 / 16
_FIRST_PROBE = 64 << 10
_MOST_RUNS = 3


class Measure(NamedTuple):
    options: Options
    size: float
    """The payloads' bytes. It is infinite for a trial that was given up as far too slow."""
    speed: float
    """Bytes a second of CPU time, in the slower direction."""


class Trials:
    """With a `model`, every coder first learns its sample anew, which is not timed."""

    def __init__(self, codec: Codec[Any], sample: bytes, model: Model | None) -> None:
        self._codec, self._sample, self._model = codec, sample, model
        self.part_size = self.rest_size = 0
        self.tried: dict[Options, Measure] = {}
        self._part: list[bytes] = []
        self._rest: list[bytes] = []

    def split(self, start: Options, seconds: float, min_speed: float = math.inf) -> None:
        """Take as much of the sample as `seconds` allow."""
        size, trial_seconds = _FIRST_PROBE, seconds * _TRIAL_SHARE / 2
        while True:
            size = min(size, len(self._sample) // 2)
            speed = self._measure(start, self._chunks(start, 0, size)).speed
            if size / speed > trial_seconds / 2 or size == len(self._sample) // 2:
                break
            size *= 2
        affordable = max(int(min(speed, min_speed) * trial_seconds), 1)
        self.part_size = self._cut(0, min(affordable, len(self._sample) // 2))
        rest = int(affordable * _CONFIRMATION_SHARE / _TRIAL_SHARE)
        end = self._cut(self.part_size, self.part_size + rest)
        self.rest_size = end - self.part_size
        # A short first chunk tells early when a trial is hopeless.
        first = self._cut(0, max(self.part_size // 16, 1))
        self._part = self._chunks(start, 0, first) + self._chunks(start, first, self.part_size)
        self._rest = self._chunks(start, self.part_size, end)

    def on_part(self, options: Options, give_up_below: float = 0) -> Measure:
        if options not in self.tried:
            patience = self.part_size / give_up_below if give_up_below else math.inf
            self.tried[options] = self._measure(options, self._part, patience=patience)
        return self.tried[options]

    def sized(self, options: Options) -> Measure:
        """As `on_part`, but in one run, for when the speed does not matter."""
        if options not in self.tried:
            self.tried[options] = self._run(options, self._part, 0, math.inf)
        return self.tried[options]

    def on_rest(self, options: Options) -> Measure:
        """Codes the part and then the rest, as in use. The speed is that of both, and the size the rest's."""
        return self._measure(options, self._part + self._rest, uncounted=len(self._part))

    def presets(self) -> list[Options]:
        return [self._codec.preset_for(level, self._sample[:HEAD_SIZE]) for level in LEVELS]

    def model_for(self, options: Options) -> Model | None:
        if self._model is None:
            return None
        chunks = [lesson.chunk for lesson in self._model.lessons]
        return train(self._codec, options, chunks, self._model.reference)

    def _cut(self, start: int, limit: int) -> int:
        """At the end of a record, unless that gives up most of the span."""
        if limit >= len(self._sample):
            return len(self._sample)
        end = self._codec.boundary(self._sample[start:limit], limit - start)
        return start + end if 2 * end > limit - start else limit

    def _chunks(self, options: Options, start: int, end: int) -> list[bytes]:
        chunks = []
        while start < end:
            cut = end if end - start <= options.chunk_size else self._cut(start, start + options.chunk_size)
            chunks.append(self._sample[start:cut])
            start = cut
        return chunks

    def _measure(
        self, options: Options, chunks: Sequence[bytes], uncounted: int = 0, patience: float = math.inf
    ) -> Measure:
        """Fresh pages can cost the kernel more than the coding does, and differently each time.

        So a run in which the kernel took much of the time is repeated, and the fastest counts.
        """
        runs = []
        for _ in range(_MOST_RUNS):
            before = resource.getrusage(resource.RUSAGE_SELF)
            runs.append(self._run(options, chunks, uncounted, patience))
            after = resource.getrusage(resource.RUSAGE_SELF)
            is_steady = after.ru_stime - before.ru_stime <= (after.ru_utime - before.ru_utime) / 8
            if is_steady or (math.isclose(runs[-1].speed, runs[0].speed, rel_tol=0.1) and len(runs) > 1):
                break
        return max(runs, key=lambda run: run.speed)

    def _run(self, options: Options, chunks: Sequence[bytes], uncounted: int, patience: float) -> Measure:
        coders = Coders(self._codec, options, self.model_for(options))
        encoder, coded, seconds = coders.encoder(), [], 1e-9
        encoder.begin(0, 0)
        for count, chunk in enumerate(chunks, 1):
            began = time.process_time()
            coded.append(encoder.encode(chunk))
            if (seconds := seconds + time.process_time() - began) > patience:
                return Measure(options, math.inf, sum(map(len, chunks[:count])) / seconds)
        del encoder  # --max-memory is for one coder
        decoder, began = coders.decoder(), time.process_time()
        for chunk, each in zip(chunks, coded, strict=True):
            if decoder.decode(each.payload, len(chunk)) != (
                chunk if each.restored is None else each.restored
            ):
                raise StreamdError(
                    f"the {self._codec.name} codec does not decode its own output with {options}"
                )
        seconds = max(seconds, time.process_time() - began)
        return Measure(
            options, sum(len(each.payload) for each in coded[uncounted:]), sum(map(len, chunks)) / seconds
        )
