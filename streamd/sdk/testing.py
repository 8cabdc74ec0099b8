"""The conformance kit: `check_codec` tries a codec against all that streamd relies on.

It is seeded, and needs no test framework.
"""

import contextlib
import inspect
import itertools
import os
import pickle
import random
import subprocess
import sys
import tracemalloc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from streamd.sdk.codec import (
    HEAD_SIZE,
    LEVELS,
    Codec,
    Coded,
    Decoder,
    Encoder,
    Lesson,
    Level,
    Options,
    Subset,
)
from streamd.sdk.errors import DamagedError, StreamdError
from streamd.sdk.tasks import Tasks

_CUT_AT_EVERY_BYTE = 160
_MOST_FLUSHES = 100
_MARRED_PAYLOADS = 12
_MEMORY_SLACK = 64 << 10

_ENCODE_ELSEWHERE = """
import pickle, sys
output, sys.stdout = sys.stdout.buffer, sys.stderr
codec, options, segments = pickle.load(sys.stdin.buffer)
pickle.dump([[coded.payload for coded in map(codec.encoder(options).encode, s)] for s in segments], output)
"""


class ConformanceError(AssertionError):
    """Its message starts with the name of the check that failed."""


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise AssertionError(fault)


@contextlib.contextmanager
def _noted(note: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(note)
        raise


def _cut(data: bytes, places: Iterable[int]) -> list[bytes]:
    return [data[start:end] for start, end in itertools.pairwise(sorted({0, *places, len(data)}))]


def _restored(chunk: bytes, coded: Coded) -> bytes:
    return chunk if coded.restored is None else coded.restored


class _Trial:
    def __init__(
        self,
        codec: Codec[Any],
        options: Options,
        samples: Sequence[bytes],
        is_close: Callable[[bytes, bytes], bool] | None,
    ) -> None:
        self.codec, self.options, self.samples, self.is_close = codec, options, samples, is_close
        self.random = random.Random(0)

    def pieces(self, data: bytes, count: int) -> list[bytes]:
        return _cut(data, (self.random.randrange(len(data)) for _ in range(count - 1)))

    def records(self, data: bytes, count: int) -> list[bytes]:
        return _cut(data, (self.codec.boundary(data, len(data) * n // count) for n in range(1, count)))

    def marred(self, data: bytes) -> bytes:
        """With a few bytes changed, dropped or added."""
        changed = bytearray(data)
        for _ in range(self.random.randint(1, 4)):
            at = self.random.randrange(len(changed) + 1)
            changed[at : at + self.random.randint(0, 1)] = self.random.randbytes(self.random.randint(0, 2))
        return bytes(changed) or b"\0"

    def foreign(self) -> list[bytes]:
        """What no codec expects, and every codec must take."""
        simple = [b"\0", b"\n", b"\xff", bytes(range(256)), bytes(5000), b"\xff" * 5000, b"\r\n" * 500]
        return [*simple, self.random.randbytes(5000), "größe;1,5\r\n大小;2\r\n".encode("utf-16")]

    def encoded(self, chunks: Sequence[bytes]) -> list[Coded]:
        return list(map(self.codec.encoder(self.options).encode, chunks))

    def payloads(self, chunks: Sequence[bytes]) -> list[bytes]:
        return [coded.payload for coded in self.encoded(chunks)]

    def lessons(self, data: bytes) -> list[Lesson]:
        chunks = self.records(data, 2)
        return list(map(Lesson, chunks, self.payloads(chunks)))

    def segment(self, chunks: Sequence[bytes], lessons: Sequence[Lesson] = ()) -> bytes:
        """Each payload is decoded before the next is made, as after a flush."""
        encoder, decoder = self.codec.encoder(self.options), self.codec.decoder(self.options)
        if lessons:
            encoder.learn(lessons)
            decoder.learn(lessons)
        encoder.begin(0, 0)
        restored = []
        for number, chunk in enumerate(chunks):
            with _noted(f"in chunk {number} of its segment, with {len(chunk)} bytes: {chunk[:80]!r}"):
                coded = encoder.encode(chunk)
                self.inspect(chunk, coded)
                restored.append(decoder.decode(coded.payload, len(chunk)))
                _require(isinstance(restored[-1], bytes), "a decoder returns something other than bytes")
                _require(restored[-1] == _restored(chunk, coded), "a chunk decodes to other bytes")
        return b"".join(restored)

    def inspect(self, chunk: bytes, coded: Coded) -> None:
        _require(isinstance(coded, Coded), "`encode` must return a `Coded`")
        _require(isinstance(coded.payload, bytes), "a payload is not bytes")
        restored = _restored(chunk, coded)
        _require(
            coded.restored is None or self.codec.loss(self.options), "`restored` is set without a `loss`"
        )
        if coded.by_lines:
            _require(restored.count(b"\n") == chunk.count(b"\n"), "`restored` has more or fewer lines")
        else:
            _require(len(restored) == len(chunk), "`restored` has another length, without `by_lines`")
        _require(
            all(0 <= event.offset <= len(chunk) for event in coded.events), "an event is outside its chunk"
        )
        costs = self.codec.costs(coded.payload).values()
        _require(
            min(costs, default=0) >= 0 and sum(costs) <= len(coded.payload), "`costs` exceed the payload"
        )

    def whole_sample(self, chunks: Sequence[bytes]) -> None:
        restored = self.segment(chunks)
        _require(not self.is_close or self.is_close(b"".join(chunks), restored), "more is lost than allowed")


def _signatures(trial: _Trial) -> None:
    """Some methods are called only for a rare flag, or in the daemon."""
    for base in (Codec, Encoder, Decoder):
        codec, options = trial.codec, trial.options
        given = codec if base is Codec else (codec.encoder if base is Encoder else codec.decoder)(options)
        for name, method in inspect.getmembers(base, inspect.isfunction):
            parameters = list(inspect.signature(method).parameters)[1:]
            if not name.startswith("_"):
                with _noted(f"streamd calls {type(given).__name__}.{name}({', '.join(parameters)})"):
                    inspect.signature(getattr(given, name)).bind(*parameters)


def _declarations(trial: _Trial) -> None:
    codec, options = trial.codec, trial.options
    _require(codec.name and codec.summary and codec.version >= 1, "it needs a name, a summary and a version")
    presets = [codec.preset_for(level, head) for level in LEVELS for head in (b"", *trial.samples)]
    _require(not any(map(codec.loss, presets)), "a preset is lossy, although loss must be asked for")
    for preset in (*presets, *map(codec.preset, LEVELS), options):
        stored = msgspec.msgpack.decode(msgspec.msgpack.encode(preset))
        _require(
            msgspec.convert(stored, type(codec.preset("default")), strict=False) == preset,
            "its options do not come back from a header",
        )
    versions = [earlier.version for earlier in codec.earlier_versions() if earlier.name == codec.name]
    _require(
        len(set(versions)) == len(codec.earlier_versions()) and max(versions, default=0) < codec.version,
        "each of `earlier_versions` needs the same name and its own, lower version",
    )
    for data in (b"", *trial.samples, *trial.foreign()):
        _require(0 <= codec.suitability(data) <= 1, "`suitability` is not from 0 to 1")
        with (
            _noted(f"only StreamdError may refuse the head {data[:80]!r}"),
            contextlib.suppress(StreamdError),
        ):
            codec.fitted(codec.preset_for("default", data[:HEAD_SIZE]), data[:HEAD_SIZE])
            codec.refitted(options, options, data[:HEAD_SIZE])


def _records(trial: _Trial) -> None:
    for data in (*trial.samples, *map(trial.marred, trial.samples), *trial.foreign()):
        ends = [0, *trial.codec.record_ends(data)]
        _require(
            ends == sorted(set(ends)) and ends[-1] <= len(data), "`record_ends` do not rise within the data"
        )
        for limit in (1, len(data), len(data) + 1, *(trial.random.randint(1, len(data)) for _ in range(8))):
            end = trial.codec.boundary(buffer := bytearray(data), limit)
            buffer.clear()  # as a writer does; it fails if the codec has kept a view
            _require(0 <= end <= min(limit, len(data)), "`boundary` is past its limit")


def _round_trips(trial: _Trial) -> None:
    for sample in trial.samples:
        trial.whole_sample([sample])
        trial.whole_sample(trial.records(sample, 3))
        head = sample[:4000]
        variants = [head.replace(b"\n", b"\r\n"), head.swapcase(), *(trial.marred(head) for _ in range(6))]
        trial.segment([*variants, *trial.foreign(), head])
    for data in trial.foreign():
        trial.segment([data])


def _cuts(trial: _Trial) -> None:
    for sample in trial.samples:
        head = sample[: 2 * _CUT_AT_EVERY_BYTE]
        trial.segment(
            [piece for at in range(_CUT_AT_EVERY_BYTE) for piece in _cut(head, [min(at, len(head))])]
        )
        trial.whole_sample(trial.pieces(sample, 12))
        for _ in range(4):  # a segment may start anywhere, too
            trial.segment([sample[trial.random.randrange(len(sample)) :][:4000]])


def _flushes(trial: _Trial) -> None:
    for sample in trial.samples:
        trial.whole_sample(_cut(sample, trial.codec.record_ends(sample)[:_MOST_FLUSHES]))
        trial.segment(_cut(sample[:_MOST_FLUSHES], range(min(len(sample), _MOST_FLUSHES))))


def _determinism(trial: _Trial) -> None:
    for sample in trial.samples:
        chunks = trial.records(sample, 3)
        expected = trial.payloads(chunks)
        encoder, other = trial.codec.encoder(trial.options), trial.codec.encoder(trial.options)
        for chunk, payload in zip(chunks, expected, strict=True):
            other.encode(trial.marred(chunk[:1000]))
            _require(encoder.encode(chunk).payload == payload, "two encoders differ, or share their state")


def _threads(trial: _Trial) -> None:
    for sample in trial.samples:
        chunks = trial.records(sample, 6)
        expected = trial.encoded(chunks)
        encoder, decoder = trial.codec.encoder(trial.options), trial.codec.decoder(trial.options)
        with contextlib.closing(Tasks(4)) as tasks:
            encoding = [encoder.schedule(tasks, chunk) for chunk in chunks]
            decoding = [
                decoder.schedule(tasks, coded.payload, len(chunk))
                for chunk, coded in zip(chunks, expected, strict=True)
            ]
            for chunk, coded, encoded, decoded in zip(chunks, expected, encoding, decoding, strict=True):
                _require(encoded.result().payload == coded.payload, "a payload depends on the threads")
                _require(decoded.result() == _restored(chunk, coded), "decoding depends on the threads")


def _other_process(trial: _Trial) -> None:
    segments = [trial.records(sample, 2) for sample in trial.samples]
    changed = {"PYTHONHASHSEED": "random", "STREAMD_CPU": "baseline", "PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run(
        [sys.executable, "-Pc", _ENCODE_ELSEWHERE],
        input=pickle.dumps((trial.codec, trial.options, segments)),
        capture_output=True,
        env=os.environ | changed,
    )
    _require(
        not result.returncode, f"it cannot be imported and run: {result.stderr.decode(errors='replace')}"
    )
    _require(
        pickle.loads(result.stdout) == [trial.payloads(chunks) for chunks in segments],
        "a payload depends on the process, its hash seed or the CPU path",
    )


def _priming(trial: _Trial) -> None:
    for sample in trial.samples:
        chunks, lessons = trial.records(sample, 2), trial.lessons(sample[: len(sample) // 2 + 1])
        trial.segment(chunks, lessons)
        try:
            refitted = trial.codec.refitted(trial.options, trial.options, sample[:HEAD_SIZE])
        except StreamdError:
            if sample is trial.samples[0]:  # which the options were fitted to
                raise
            continue
        if refitted != trial.options:
            with _noted("with the options that `refitted` gave"):
                _Trial(trial.codec, refitted, [sample], None).segment(chunks, lessons)


def _damaged_payloads(trial: _Trial) -> None:
    for sample in trial.samples:
        lessons = trial.lessons(sample[:8000])
        for number, lesson in enumerate(lessons):
            for payload, size in _damaged(trial, lesson.payload, len(lesson.chunk)):
                decoder = trial.codec.decoder(trial.options)
                for earlier in lessons[:number]:
                    decoder.decode(earlier.payload, len(earlier.chunk))
                with _noted(f"only DamagedError is allowed; size {size}, payload {payload[:80]!r}"):
                    with contextlib.suppress(DamagedError):
                        trial.codec.costs(payload)
                    with contextlib.suppress(DamagedError):
                        length = len(decoder.decode(payload, size))
                        _require(length <= 32 * size + 1024, "a decoder returns far more than its chunk held")


def _damaged(trial: _Trial, payload: bytes, size: int) -> list[tuple[bytes, int]]:
    payloads = [b"", payload[: len(payload) // 2], payload[:1] + b"\xff" * 64, trial.random.randbytes(64)]
    payloads += [trial.marred(payload[:8]) + payload[8:] for _ in range(_MARRED_PAYLOADS // 2)]
    payloads += [trial.marred(payload) for _ in range(_MARRED_PAYLOADS // 2)]
    return [(each, size) for each in payloads] + [(payload, each) for each in (1, size + 1, 3 * size)]


def _memory(trial: _Trial) -> None:
    """Only Python's and numpy's memory can be seen."""
    sample = max(trial.samples, key=len)
    lessons, declared = trial.lessons(sample), trial.codec.memory(trial.options, len(sample))
    _require(0 < declared <= trial.codec.memory(trial.options, 1 << 40), "`memory` must be above 0, and rise")
    _require(trial.codec.working_memory(trial.options) >= 0, "`working_memory` must be 0 or more")
    for make in (trial.codec.encoder, trial.codec.decoder):
        tracemalloc.start()
        try:
            (coder := make(trial.options)).learn(lessons)
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        _require(
            held <= declared + _MEMORY_SLACK, f"{type(coder).__name__} holds {held} bytes, not {declared}"
        )


def _tunable_options(trial: _Trial) -> None:
    codec, values = trial.codec, msgspec.structs.asdict(trial.options)
    tunable = codec.tunable(trial.options)
    _require(
        set(codec.prunable) <= values.keys() >= tunable.keys(), "`tunable` or `prunable` names no option"
    )
    chunks = [trial.samples[0][:2000]]
    for name, choices in tunable.items():
        for index, value in enumerate(choices):
            with _noted(f"with -O {name}={value}, as `tune` would print it"):
                varied = msgspec.convert(values | {name: str(value)}, type(trial.options), strict=False)
            _require(codec.loss(varied) == codec.loss(trial.options), f"{name}={value} changes what is lost")
            if index == 0 or (index == len(choices) - 1 and not isinstance(choices, Subset)):
                with _noted(f"with {name}={value}"):
                    _Trial(codec, varied, chunks, None).segment(chunks)


_CHECKS = {
    check.__name__[1:]: check
    for check in (
        *(_signatures, _declarations, _records, _round_trips, _cuts, _flushes, _determinism, _threads),
        *(_other_process, _priming, _damaged_payloads, _memory, _tunable_options),
    )
}
CHECKS = tuple(_CHECKS)


def check_codec(
    codec: Codec[Any],
    samples: Sequence[bytes],
    *,
    level: Level = "default",
    options: Mapping[str, object] | None = None,
    is_close: Callable[[bytes, bytes], bool] | None = None,
    checks: Iterable[str] = CHECKS,
) -> None:
    """Raise `ConformanceError` unless the codec passes `checks` on `samples`, of some kB each.

    The first sample chooses the preset. In a lossy mode, `is_close(sample, restored)` judges what was lost.
    """
    if not samples or not all(samples):
        raise ValueError("give at least one sample, and no empty one")
    head = samples[0][:HEAD_SIZE]
    preset = codec.preset_for(level, head)
    resolved = msgspec.convert(
        {**msgspec.structs.asdict(preset), **(options or {})}, type(preset), strict=False
    )
    resolved = codec.fitted(resolved, head)
    for name in checks:
        check = _CHECKS[name]
        try:
            check(_Trial(codec.with_options(resolved), resolved, samples, is_close))
        except Exception as error:
            cause = str(error) if isinstance(error, AssertionError) else repr(error)
            raise ConformanceError(
                "; ".join([f"{name}: {cause}", *getattr(error, "__notes__", ())])
            ) from error
