"""One turn of a stream: cut, encode, decode again, append and sync. It runs in a thread of its own."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import zstandard

from streamd.archive.cutting import full_chunk
from streamd.archive.marks import Mark
from streamd.archive.messages import LossyMessagesError, write_marked_chunk
from streamd.archive.writer import Writer
from streamd.codecs.choice import SAMPLE_SIZE
from streamd.codecs.registry import Settings
from streamd.daemon.journal.feed import FALLBACK, Cut, Feed, last_record_end
from streamd.daemon.journal.stream import Stream
from streamd.daemon.packing.codec_events import Events
from streamd.daemon.packing.cores import Cores
from streamd.daemon.packing.faults import CodecError, Faults, blaming_codec
from streamd.daemon.packing.level_governor import LevelGovernor
from streamd.daemon.packing.model import Model
from streamd.daemon.packing.model_cache import Lease, ModelCache
from streamd.daemon.packing.model_choice import ModelChooser
from streamd.daemon.packing.schedule import Job
from streamd.sdk import HEAD_SIZE, Tasks
from streamd.store.groups import group_of

# A chunk is verified while the next is encoded, so a turn of n chunks takes the time of n + 1.
_TURN_CHUNKS = 16
_MIN_CHUNK_SIZE = 64 << 10
# A change of codec starts a new model, which fewer bytes than these would not repay.
_LEAST_NEW_FILE = 1 << 10
_LEAST_GROWTH = 256 << 10
# Where the fallback's whole frame is this short, a better codec would lose its gain to its longer header.
_HEADER_SAVING = 48


class Shared(NamedTuple):
    """What all turns use."""

    chooser: ModelChooser
    cache: ModelCache[Stream, Model]
    cores: Cores
    governor: LevelGovernor
    faults: Faults
    events: Events
    check_disk: Callable[[Stream, int], object]
    """Raises an `OSError` if the stream's archive may not grow by so many bytes."""


def pack(shared: Shared, job: Job[Stream], feed: Feed, *, steps: int, threads: int) -> None:
    """After an error, nothing has changed but that the stream has no model."""
    turn = Turn(shared, job, feed, steps, threads)
    try:
        turn.run()
    except CodecError as error:
        if isinstance(cause := error.__cause__, LossyMessagesError):
            shared.chooser.refuse_route(job.stream, "lossy route not applied", cause)
        else:
            shared.faults.strike(job.stream.id, job.stream.name, turn.codec_name, str(error))
        Turn(shared, job._replace(may_evict=True), feed, steps, threads).run()


class Turn:
    """It is its feed's `Cutter`. The first bytes that it sees choose its model."""

    def __init__(self, shared: Shared, job: Job[Stream], feed: Feed, steps: int, threads: int) -> None:
        self.codec_name = FALLBACK
        self.chunk_size = HEAD_SIZE
        self._shared = shared
        self._job = job
        self._stream = job.stream
        self._feed = feed
        self._steps = steps
        self._threads = threads
        self._lease: Lease[Model] | None = None
        self._is_chosen = self._has_begun = self._is_new_content = False
        self._most = self._cut_size = self._put_size = 0
        self._sample: Callable[[int], bytes] | None = None
        self._marks: list[Mark] = []
        self._seconds = 0.0
        """Spent waiting for the codec."""

    def run(self) -> None:
        shared, stream = self._shared, self._stream
        try:
            shared.check_disk(stream, 0)
            with shared.cores.working():
                self._feed.take(self, self._job.flush)
                if self._has_begun:
                    with self._coding() as writer:
                        writer.checkpoint()
            shared.faults.done(stream.id)
            if self._has_begun:
                self._append()
        except BaseException:
            if self._lease and (unfinished := self._lease.model.writer):
                unfinished.abort()
            shared.faults.done(stream.id)
            shared.cache.drop(stream)
            self._feed.rewind()
            raise
        if self._lease and self._is_chosen:
            shared.cache.give_back(stream, self._model.memory(self._model.seen))
        elif self._lease:
            shared.cache.drop(stream)

    @property
    def _model(self) -> Model:
        assert self._lease is not None
        return self._lease.model

    @property
    def has_room(self) -> bool:
        return not self._cut_size or self._cut_size + self.chunk_size // 2 < self._most

    def suits(self, buffer: bytearray, fill: Callable[[int], object], *, is_new: bool) -> bool:
        chooser, stream = self._shared.chooser, self._stream
        fill(SAMPLE_SIZE)
        if not self._most:
            self._is_new_content = is_new
            return True
        if chooser.named_codec(stream):
            return not self._needs_refitting(self._model, buffer, is_new=is_new)
        is_worth_a_model = len(buffer) >= (_LEAST_NEW_FILE if is_new else _LEAST_GROWTH)
        if not is_worth_a_model or self._model.asked.codec:  # the fallback stands in for all
            return True
        better = chooser.better_codec(stream, self._model, bytes(buffer[:SAMPLE_SIZE]))
        self._shared.faults.attempt(stream.id, self.codec_name)
        return better is None

    def _needs_refitting(self, live: Model, buffer: bytearray, *, is_new: bool) -> bool:
        if not is_new and len(buffer) < _LEAST_GROWTH:
            return False
        return self._shared.chooser.needs_refitting(live, bytes(buffer[:SAMPLE_SIZE]), is_new=is_new)

    def choose_by(self, sample: Callable[[int], bytes]) -> None:
        self._sample = sample

    def choose(self, buffer: bytearray, fill: Callable[[int], object]) -> None:
        fill(HEAD_SIZE)
        if buffer and not self._most:
            self._choose(buffer, fill)

    def next_size(
        self, buffer: bytearray, fill: Callable[[int], object], is_last: Callable[[], bool], *, shared: bool
    ) -> int:
        self.choose(buffer, fill)
        if not buffer:
            return 0
        codec = self._model.codec

        def exceeds(limit: int) -> bool:
            fill(limit)
            return len(buffer) > limit

        def boundary(limit: int) -> int:
            with blaming_codec():
                end = last_record_end(codec, buffer, limit) if shared else codec.boundary(buffer, limit)
                if not 0 <= end <= limit:
                    raise ValueError(f"it put a record's end at {end} of {limit} bytes")
            return end

        size, _ = full_chunk(exceeds, boundary, self.chunk_size)
        size = size or (len(buffer) if is_last() else boundary(len(buffer)))
        self._cut_size += size
        return size

    def _choose(self, buffer: bytearray, fill: Callable[[int], object]) -> None:
        shared, stream = self._shared, self._stream
        name, live = shared.chooser.named_codec(stream), shared.cache.find(stream)
        is_due = (
            stream.codec is None or stream.archived >= stream.next_choice_at or len(buffer) >= _LEAST_GROWTH
        )
        if name is None and (is_due or self._is_new_content):
            fill(SAMPLE_SIZE)
            sample = self._sample(SAMPLE_SIZE) if self._sample else bytes(buffer[:SAMPLE_SIZE])
            if better := shared.chooser.better_codec(stream, live, sample):
                stream.codec, live = better, None
        elif name and live and stream.watched:
            live = None if self._needs_refitting(live, buffer, is_new=self._is_new_content) else live
        is_all = self._job.flush and not (live or stream.watched) and len(buffer) <= HEAD_SIZE
        is_slight = is_all and len(zstandard.compress(buffer)) <= _HEADER_SAVING
        self.codec_name = name or (FALLBACK if is_slight else stream.codec or FALLBACK)
        head = self._sample(HEAD_SIZE) if self._sample and not live else bytes(buffer[:HEAD_SIZE])
        model = shared.chooser.choose(stream, self.codec_name, live, head, self._steps)
        self.codec_name = model.codec.name
        self._most = shared.governor.turn_size(model.codec.name, model.used.level)
        # A codec with stages keeps threads busy by itself, and a group's topics are sorted within a chunk.
        is_whole = self._threads == 1 or model.codec.threads > 1 or group_of(stream.name)
        self.chunk_size = min(
            model.options.chunk_size, max(self._most // (1 if is_whole else _TURN_CHUNKS), _MIN_CHUNK_SIZE)
        )
        size = min(
            self._memory_after(model, min(self._feed.backlog.size, self._most)), shared.cache.rules.memory
        )
        self._lease = shared.cache.lease(stream, model, size, may_evict=self._job.may_evict)
        self._is_chosen = True

    def _memory_after(self, model: Model, more: int) -> int:
        under_way = self._put_size + more if self._threads > 1 else min(more, self.chunk_size)
        with blaming_codec():
            return model.memory(model.seen + more, under_way) + sum(map(len, model.records))

    def put(self, cut: Cut) -> None:
        cache = self._shared.cache
        if self._lease is None:  # marks alone, which any codec's segment can hold
            self._is_chosen = (live := cache.find(self._stream)) is not None
            model = live or Model(Settings(FALLBACK), Settings(FALLBACK))
            self._lease = cache.lease(self._stream, model, 0, may_evict=True)
        if not cache.resize(self._lease, self._memory_after(self._model, len(cut.data))):
            self._most = 1  # other turns hold the rest of the memory, or the model has outgrown it
        self._shared.events.on_cut(self._stream, cut)
        self._marks += cut.marks
        self._put_size += len(cut.data)
        self._cut_size = max(self._cut_size, self._put_size)
        with self._coding() as writer:
            write_marked_chunk(writer, cut.data, cut.marks)

    @contextlib.contextmanager
    def _coding(self) -> Iterator[Writer]:
        started, cores = time.monotonic(), self._shared.cores
        with cores.waiting(), blaming_codec():
            writer = self._model.writer_at(self._stream.archive.position)
            if not self._has_begun:
                writer.run_on(Tasks(self._threads, cores.working))
            self._has_begun = True
            yield writer
        self._seconds += time.monotonic() - started

    def _append(self) -> None:
        shared, stream, model = self._shared, self._stream, self._model
        before, after = stream.archive.position, model.writer_at(stream.archive.position).position
        shared.check_disk(stream, after.byte - before.byte)
        stream.archive.append(model.records, after)
        shared.faults.passed(stream.id, model.codec.name)
        stream.meter.add_packed(after.offset - before.offset, after.byte - before.byte)
        shared.events.report(stream, model.noticed, self._marks)
        model.records.clear()
        model.noticed.clear()
        if self._put_size:
            shared.governor.measured(model.codec.name, model.used.level, self._put_size, self._seconds)
