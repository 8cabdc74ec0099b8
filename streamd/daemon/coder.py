"""One turn of a stream: cut, encode, decode again, append and sync. It owns the live models."""

import copy
import os
from collections.abc import Iterable
from typing import Any

from streamd.archive.limits import Limits
from streamd.archive.marks import FilePart
from streamd.archive.records import Position
from streamd.archive.writer import Writer
from streamd.daemon.config import Config
from streamd.daemon.faults import FALLBACK, CodecError, Faults, blaming_codec
from streamd.daemon.feed import Cut, Cutter, Feed
from streamd.daemon.health import log
from streamd.daemon.pace import Pace
from streamd.daemon.stream import Stream
from streamd.registry import Settings, codec_for
from streamd.sdk import LEVELS, Codec, Event, Options, StreamdError

_MAX_MODELS = 256
_MAX_REPORTED = 10_000


class _Model:
    """A stream's encoder and its verifying decoder, and the records that they have made this turn."""

    def __init__(self, asked: Settings, used: Settings, head: bytes = b"") -> None:
        self.asked = asked
        self.used = used
        self.codec, self.options = used.resolve(head)
        self.records: list[bytes] = []
        self.writer: Writer | None = None
        self.memory = 0

    def memory_after(self, size: int) -> int:
        return 2 * self.codec.memory(self.options, min(size, self.options.segment_size))


class Coder:
    """`pack` runs in the packer's thread."""

    def __init__(self, config: Config, faults: Faults, pace: Pace) -> None:
        self.config = config
        self._faults = faults
        self._pace = pace
        self._models: dict[Stream, _Model] = {}  # least recently used first
        self._memory = 0
        self._current: _Model | None = None
        self._codec_name = FALLBACK
        self._reported: set[tuple[str, bytes | None, str]] = set()
        self.evicted: list[Stream] = []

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
                encoded = self._encode(stream, feed, flush)
            except CodecError as error:
                self._undo(stream, feed)
                self._faults.strike(stream.name, self._codec_name, str(error))
                encoded = self._encode(stream, feed, flush)
            finally:
                self._faults.done()
                self._current = None
            if encoded is not None:
                stream.archive.append(*encoded)
                self._faults.passed(stream.name)
        except (OSError, CodecError):
            self._undo(stream, feed)
            raise

    def tidy(self, stream: Stream, feed: Feed) -> None:
        """Tidying decodes archives, so it is noted like any other work of a codec."""
        name = self.config.settings_for(stream.name).codec or stream.codec or FALLBACK
        self._faults.attempt(stream.name, name)
        try:
            feed.tidy(may_decode=self._faults.allows(stream.name, name))
        finally:
            self._faults.done()

    def _undo(self, stream: Stream, feed: Feed) -> None:
        self.drop(stream)
        self._current = None
        feed.rewind()

    def _encode(self, stream: Stream, feed: Feed, flush: bool) -> tuple[list[bytes], Position] | None:
        cuts = feed.take(Cutter(lambda head: self._choose(stream, head)), flush)
        if not cuts:
            return None
        model = self._current or self._models.get(stream)
        if model is None:  # marks alone
            model = _Model(Settings(FALLBACK), Settings(FALLBACK))
        with blaming_codec():
            if self._current is not None:
                self._admit(stream, model, sum(len(cut.data) for cut in cuts))
            position = self._write(stream, model, cuts)
        if stream.codec is None and model.asked.codec is None and model.codec.name != FALLBACK:
            stream.codec = model.codec.name
        records = model.records.copy()
        model.records.clear()
        return records, position

    def _write(self, stream: Stream, model: _Model, cuts: list[Cut]) -> Position:
        writer = model.writer = model.writer or Writer(
            model.records.append,
            model.used,
            Limits(self.config.packer.threads, max(self.config.packer.memory, model.memory_after(1 << 62))),
            lambda event, file: self._report(stream, event, file),
            copy.copy(stream.archive.position),
            verify=True,
        )
        try:
            for cut in cuts:
                for mark in cut.marks:
                    writer.mark(mark)
                if cut.data:
                    writer.write_chunk(cut.data)
            writer.checkpoint()
        except BaseException:
            writer.abort()
            raise
        return writer.position

    def _choose(self, stream: Stream, head: bytes) -> tuple[Codec[Any], Options]:
        route = self.config.settings_for(stream.name)
        asked = Settings(route.codec, self._pace.level(route.level), route.options)
        model = self._models.get(stream)
        if model is not None and model.asked == asked:
            name = model.codec.name
        else:
            model, name = None, route.codec or stream.codec or codec_for(head).name
        if not self._faults.allows(stream.name, name):
            name, asked = FALLBACK, Settings(FALLBACK, asked.level)
            model = kept if (kept := self._models.get(stream)) and kept.asked == asked else None
        self._codec_name = name
        if name != FALLBACK:
            self._faults.attempt(stream.name, name)
        with blaming_codec():
            self._current = model or self._fitting_model(stream, name, asked, head)
        return self._current.codec, self._current.options

    def _fitting_model(self, stream: Stream, name: str, asked: Settings, head: bytes) -> _Model:
        """At the level asked for, or the first below it that fits the memory budget."""
        for level in reversed(LEVELS[: LEVELS.index(asked.level) + 1]):
            model = _Model(asked, Settings(name, level, asked.options), head)
            if model.memory_after(model.options.segment_size) <= self.config.packer.memory:
                break
        else:
            if name != FALLBACK:
                raise StreamdError("it needs more than packer.memory")
        if level != asked.level and self._is_news(stream, None, "memory"):
            log.warning("level lowered to fit packer.memory", stream=stream.name, codec=name, used=level)
        return model

    def _admit(self, stream: Stream, model: _Model, size: int) -> None:
        self.drop(stream)
        model.memory = model.memory_after(size + (model.writer.segment_size if model.writer else 0))
        budget = self.config.packer.memory - model.memory
        while self._models and (self._memory > budget or len(self._models) >= _MAX_MODELS):
            self.evicted.append(oldest := next(iter(self._models)))
            self.drop(oldest)
        self._models[stream] = model
        self._memory += model.memory

    def _report(self, stream: Stream, event: Event, file: FilePart | None) -> None:
        if self._is_news(stream, file.name if file else None, event.kind):
            place = {"file": os.fsdecode(file.name)} if file else {}
            log.warning(
                "codec event",
                stream=stream.name,
                kind=event.kind,
                offset=event.offset,
                message=event.message,
                **place,
            )

    def _is_news(self, stream: Stream, file: bytes | None, kind: str) -> bool:
        key = stream.name, file, kind
        if key in self._reported:
            return False
        if len(self._reported) >= _MAX_REPORTED:
            self._reported.clear()
        self._reported.add(key)
        return True
