"""The two targets of every codec: any bytes come back, and a decoder survives any payload."""

import contextlib
import pkgutil
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import codec_seeds
import message_seeds
import msgspec
from targets import Target

from streamd.codecs.registry import parse_options
from streamd.sdk import LEVELS, Codec, DamagedError, Lesson, Level, Options, StreamdError

# Time and memory rightly grow with these, so past them a limit would be no finding.
_MOST_CONTENT = 64 << 10
_MOST_MEMORY = 400 << 20


class Content(msgspec.Struct):
    level: Level
    options: dict[str, Any]
    """As a user would give them."""
    chunks: list[bytes]
    offset: Annotated[int, msgspec.Meta(ge=0, le=1 << 62)] = 0
    primed: bool = False
    with_reference: bool = False


class Payload(msgspec.Struct):
    size: Annotated[int, msgspec.Meta(ge=1)]
    data: bytes


class Segment(msgspec.Struct):
    options: dict[str, Any]
    """As a header would give them."""
    payloads: list[Payload]
    with_reference: bool


class _Subject:
    def __init__(self, scratch: Path, name: str) -> None:
        self.name = name
        plain = referring = pkgutil.resolve_name(f"streamd_{name}:{name.title()}")()
        if plain.takes_reference:
            (scratch / "reference.fa").write_bytes(codec_seeds.REFERENCE)
            referring, _ = plain.with_reference(scratch / "reference.fa")
        self.codecs: tuple[Codec[Any], Codec[Any]] = plain, referring

    def contents(self) -> Iterator[Content]:
        codec = self.codecs[0]
        seeds = [
            *getattr(codec_seeds, self.name)(),
            *(message_seeds.seeds() if self.name == "sensor" else ()),
        ]
        for number, seed in enumerate(seeds):
            cut = codec.boundary(seed.data, len(seed.data) // 2 + 1)
            chunks = [chunk for chunk in (seed.data[:cut], seed.data[cut:]) if chunk]
            level = seed.level or LEVELS[number % len(LEVELS)]
            preset = codec.preset_for(level, seed.data)
            # Only what a case holds can be mutated.
            options = {name: getattr(preset, name) for name in codec.tunable(preset)} | seed.options
            yield Content(level, options, chunks, with_reference=seed.with_reference)

    def options_for(self, case: Content) -> Options:
        codec, head = self.codecs[case.with_reference], message_seeds.batch_of(b"".join(case.chunks))
        preset = msgspec.structs.asdict(codec.preset_for(case.level, head))
        return codec.fitted(parse_options(codec, preset | case.options), head)

    def segments(self) -> Iterator[Segment]:
        for case in self.contents():
            options = self.options_for(case)
            encoder = self.codecs[case.with_reference].encoder(options)
            chunks = map(message_seeds.batch_of, case.chunks)
            payloads = [Payload(len(chunk), encoder.encode(chunk).payload) for chunk in chunks]
            yield Segment(msgspec.structs.asdict(options), payloads, case.with_reference)

    def round_trip(self, case: Content) -> None:
        codec, chunks = self.codecs[case.with_reference], [chunk for chunk in case.chunks if chunk]
        whole = b"".join(chunks)
        _check_records(codec, whole)
        try:
            options = self.options_for(case)
            if _is_too_much(codec, options, len(whole)):
                return
            encoder = codec.encoder(options)
        except StreamdError:
            return  # options that are refused
        decoder = codec.decoder(options)
        if case.primed and chunks:
            lessons = [Lesson(chunks[0], codec.encoder(options).encode(chunks.pop(0)).payload)]
            encoder.learn(lessons)
            decoder.learn(lessons)
        encoder.begin(case.offset, 0)
        for chunk in map(message_seeds.batch_of, chunks):
            coded = encoder.encode(chunk)
            restored = chunk if coded.restored is None else coded.restored
            assert restored == chunk or codec.loss(options)
            assert (
                restored.count(b"\n") == chunk.count(b"\n") if coded.by_lines else len(restored) == len(chunk)
            )
            assert decoder.decode(coded.payload, len(chunk)) == restored

    def decode(self, case: Segment) -> None:
        codec = self.codecs[case.with_reference]
        with contextlib.suppress(StreamdError):
            options = parse_options(codec, case.options)
            if _is_too_much(codec, options, sum(payload.size for payload in case.payloads)):
                return
            decoder = codec.decoder(options)
            for payload in case.payloads:
                with contextlib.suppress(DamagedError):
                    codec.costs(payload.data)
                assert len(decoder.decode(payload.data, payload.size)) <= 32 * payload.size + 1024


def _is_too_much(codec: Codec[Any], options: Options, size: int) -> bool:
    return size > _MOST_CONTENT or codec.memory(options, size) > _MOST_MEMORY


def _check_records(codec: Codec[Any], data: bytes) -> None:
    assert 0 <= codec.suitability(data) <= 1
    ends = [0, *codec.record_ends(data)]
    assert ends == sorted(set(ends)) and ends[-1] <= len(data)
    assert 0 <= codec.boundary(data, len(data) // 2 + 1) <= len(data) // 2 + 1
    codec.can_interleave(data)
    codec.message_fields(data.partition(message_seeds.BORDER)[0])


def parse(scratch: Path, name: str) -> Target:
    subject = _Subject(scratch, name)
    return Target(Content, subject.contents, subject.round_trip)


def decode(scratch: Path, name: str) -> Target:
    subject = _Subject(scratch, name)
    return Target(Segment, subject.segments, subject.decode)
