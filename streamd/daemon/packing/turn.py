"""One turn of a stream: cut, encode, decode again, append and sync. It owns the live models."""

import contextlib
import copy
import functools
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec

from streamd.archive.limits import Limits
from streamd.archive.marks import Mark
from streamd.archive.messages import LossyMessagesError, write_marked_chunk
from streamd.archive.writer import Writer
from streamd.codecs.choice import choose_codec
from streamd.codecs.primed import load_model
from streamd.codecs.registry import Settings
from streamd.daemon.config import Config
from streamd.daemon.journal.feed import Choice, Cut, Cutter, Feed
from streamd.daemon.journal.stream import Stream
from streamd.daemon.monitoring.health import log
from streamd.daemon.packing.codec_events import Events, Noticed
from streamd.daemon.packing.faults import FALLBACK, CodecError, Faults, blaming_codec
from streamd.daemon.packing.level_governor import LevelGovernor
from streamd.daemon.packing.routes import Routes
from streamd.sdk import LEVELS, StreamdError
from streamd.store.groups import group_of

_MAX_MODELS = 256
# A chunk is verified while the next is encoded, so a turn of n chunks takes the time of n + 1.
_TURN_CHUNKS = 16
_MIN_CHUNK_SIZE = 64 << 10


class _Model:
    """A stream's encoder and its verifying decoder, and the records that they have made this turn."""

    def __init__(self, asked: Settings, used: Settings, head: bytes = b"") -> None:
        self.asked = asked
        self.used = used
        self.codec, self.options = used.resolve(head)
        self.records: list[bytes] = []
        self.noticed: list[Noticed] = []
        self.writer: Writer | None = None
        self.memory = 0
        self._attached = used.attachments.attach(self.codec, self.options)[0].codec
        primed = used.attachments.model
        self._learned = sum(len(lesson.chunk) for lesson in load_model(primed)[0].lessons) if primed else 0

    def memory_after(self, size: int) -> int:
        return 2 * self._attached.memory(self.options, self._learned + min(size, self.options.segment_size))


@dataclass
class _Turn:
    stream: Stream
    chosen: _Model | None = None
    model: _Model | None = None
    """Set by the first cut."""
    marks: list[Mark] = field(default_factory=list)
    size: int = 0
    seconds: float = 0
    """Spent waiting for the codec."""


class Coder:
    """`pack` runs in the packer's thread."""

    def __init__(self, config: Config, routes: Routes, faults: Faults, pace: LevelGovernor) -> None:
        self.config = config
        self._routes = routes
        self._faults = faults
        self._pace = pace
        self._models: dict[Stream, _Model] = {}  # least recently used first
        self._memory = 0
        self._codec_name = FALLBACK
        self._events = Events()
        self._exact: set[str] = set()
        self.evicted: list[Stream] = []

    def reconfigure(self, config: Config) -> None:
        self.config, self._exact = config, set()

    def has_model(self, stream: Stream) -> bool:
        return stream in self._models

    @property
    def modelled(self) -> Iterable[Stream]:
        return self._models.keys()

    @property
    def has_spare_room(self) -> bool:
        """Half is kept for models to grow into, and for the large batches of streams without one."""
        return self._memory < self.config.packer.memory // 2 and len(self._models) < _MAX_MODELS // 2

    def drop(self, stream: Stream) -> None:
        """This ends the stream's segment. Its end record is written with whatever follows."""
        if (model := self._models.pop(stream, None)) is not None:
            self._memory -= model.memory

    def pack(self, stream: Stream, feed: Feed, flush: bool) -> None:
        """After an `OSError`, nothing has changed but that the stream has no model."""
        try:
            try:
                turn = self._encode(stream, feed, flush)
            except CodecError as error:
                self._undo(stream, feed)
                if isinstance(cause := error.__cause__, LossyMessagesError):
                    self._exact.add(stream.name)
                    log.warning(
                        "lossy route not applied", stream=stream.name, cause=str(cause), fallback=FALLBACK
                    )
                else:
                    self._faults.strike(stream.name, self._codec_name, str(error))
                turn = self._encode(stream, feed, flush)
            finally:
                self._faults.done()
            if (model := turn.model) and model.writer:
                before, after = stream.archive.position, model.writer.position
                stream.archive.append(model.records, after)
                self._faults.passed(stream.name)
                stream.meter.add_packed(after.offset - before.offset, after.byte - before.byte)
                self._events.report(stream, model.noticed, turn.marks)
                model.records.clear()
                model.noticed.clear()
        except (OSError, CodecError):
            self._undo(stream, feed)
            raise

    def tidy(self, stream: Stream, feed: Feed) -> None:
        """Tidying decodes archives, so it is noted like any other work of a codec."""
        name = self._routes.settings_for(stream.name).codec or stream.codec or FALLBACK
        self._faults.attempt(stream.name, name)
        try:
            feed.tidy(may_decode=self._faults.allows(stream.name, name))
        finally:
            self._faults.done()

    def _undo(self, stream: Stream, feed: Feed) -> None:
        self.drop(stream)
        feed.rewind()

    def _encode(self, stream: Stream, feed: Feed, flush: bool) -> _Turn:
        turn = _Turn(stream)
        try:
            cutter = Cutter(functools.partial(self._choose, turn), functools.partial(self._put, turn))
            feed.take(cutter, flush)
            if turn.model is not None:
                self._finish(turn, turn.model)
        except BaseException:
            if turn.model and turn.model.writer:
                turn.model.writer.abort()
            raise
        return turn

    def _put(self, turn: _Turn, cut: Cut) -> None:
        stream = turn.stream
        turn.model = turn.model or turn.chosen or self._models.get(stream)
        if turn.model is None:  # marks alone
            turn.model = _Model(Settings(FALLBACK), Settings(FALLBACK))
        turn.marks += cut.marks
        turn.size += len(cut.data)
        with self._coding(turn, turn.model) as writer:
            if turn.chosen is not None:
                self._admit(stream, turn.model, writer.segment_size + len(cut.data))
            write_marked_chunk(writer, cut.data, cut.marks)

    def _finish(self, turn: _Turn, model: _Model) -> None:
        with self._coding(turn, model) as writer:
            writer.checkpoint()
        if turn.size:
            self._pace.measured(model.codec.name, model.used.level, turn.size, turn.seconds)
        if turn.stream.codec is None and model.asked.codec is None and model.codec.name != FALLBACK:
            turn.stream.codec = model.codec.name

    @contextlib.contextmanager
    def _coding(self, turn: _Turn, model: _Model) -> Iterator[Writer]:
        started, rules = time.monotonic(), self.config.packer
        noticed = model.noticed  # a cycle through `model` would keep its memory after it is dropped
        with blaming_codec():
            needed = model.memory_after(1 << 62) + model.codec.working_memory(model.options)
            model.writer = model.writer or Writer(
                model.records.append,
                model.used,
                Limits(rules.threads, max(rules.memory, needed)),
                lambda event, file: noticed.append((event, file)),
                copy.copy(turn.stream.archive.position),
                verify=True,
            )
            yield model.writer
        turn.seconds += time.monotonic() - started

    def _choose(self, turn: _Turn, head: bytes) -> Choice:
        stream = turn.stream
        asked = self._routes.settings_for(stream.name)
        if (level := self._pace.level(asked.level)) != asked.level:  # a primed model knows one level only
            unprimed = msgspec.structs.replace(asked.attachments, model=None)
            asked = Settings(asked.codec, level, asked.options, unprimed)
        model = self._models.get(stream)
        if model is not None and model.asked == asked:
            name = model.codec.name
        else:
            model, name = None, asked.codec or stream.codec or choose_codec(head).name
        gives_way = asked.codec is None and self._pace.is_too_slow(name)
        if gives_way or stream.name in self._exact or not self._faults.allows(stream.name, name):
            name, asked = FALLBACK, Settings(FALLBACK, asked.level)
            model = kept if (kept := self._models.get(stream)) and kept.asked == asked else None
        self._codec_name = name
        if name != FALLBACK:
            self._faults.attempt(stream.name, name)
        with blaming_codec():
            if model is None and asked.options and not self._suits(stream, asked, head):
                return self._choose(turn, head)
            model = turn.chosen = model or self._fitting_model(stream, name, asked, head)
        size = self._pace.turn_size(name, model.used.level)
        # A codec with stages keeps threads busy by itself, and a group's topics are sorted within a chunk.
        chunks = 1 if model.codec.threads > 1 or group_of(stream.name) else _TURN_CHUNKS
        return Choice(model.codec, min(model.options.chunk_size, max(size // chunks, _MIN_CHUNK_SIZE)), size)

    def _suits(self, stream: Stream, asked: Settings, head: bytes) -> bool:
        """A codec that refuses a stream's content under the route's options is not at fault."""
        try:
            asked.resolve(head)
        except StreamdError as error:
            log.warning("route not applied", stream=stream.name, cause=str(error), fallback=FALLBACK)
            self._exact.add(stream.name)
            return False
        return True

    def _fitting_model(self, stream: Stream, name: str, asked: Settings, head: bytes) -> _Model:
        """At the level asked for, or the first below it that fits the memory budget."""
        for level in reversed(LEVELS[: LEVELS.index(asked.level) + 1]):
            model = _Model(asked, Settings(name, level, asked.options, asked.attachments), head)
            if model.memory_after(model.options.segment_size) <= self.config.packer.memory:
                break
        else:
            if name != FALLBACK:
                raise StreamdError("it needs more than packer.memory")
        if level != asked.level and self._events.is_news(stream, None, "memory"):
            log.warning("level lowered to fit packer.memory", stream=stream.name, codec=name, used=level)
        return model

    def _admit(self, stream: Stream, model: _Model, size: int) -> None:
        self.drop(stream)
        model.memory = model.memory_after(size)
        budget = self.config.packer.memory - model.memory
        while self._models and (self._memory > budget or len(self._models) >= _MAX_MODELS):
            self.evicted.append(oldest := next(iter(self._models)))
            self.drop(oldest)
        self._models[stream] = model
        self._memory += model.memory
