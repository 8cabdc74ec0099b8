"""Which codec and level a turn uses: its route's, or its content's, as far as load and memory allow."""

import itertools

import msgspec

from streamd.codecs.choice import Candidate, built_in_codecs, choose
from streamd.codecs.registry import Settings
from streamd.daemon.config import Packing
from streamd.daemon.journal.feed import FALLBACK
from streamd.daemon.journal.stream import Stream
from streamd.daemon.monitoring.health import log
from streamd.daemon.packing.codec_events import Events
from streamd.daemon.packing.faults import Faults, blaming_codec
from streamd.daemon.packing.level_governor import LevelGovernor, lowered
from streamd.daemon.packing.model import Model
from streamd.daemon.packing.routes import Routes
from streamd.sdk import HEAD_SIZE, LEVELS, StreamdError

_TRIAL = "trial"  # stands for the codecs that a choice tries
_CHOICE_INTERVAL = 1 << 20
# A chunk's size, or None for the codec's own, and how much a model must have room to learn. With less room
# than these, a lower level does better.
_SIZES = (None, 16 << 20), (1 << 20, 4 << 20)
_LEAST_SIZES = 256 << 10, 256 << 10


class ModelChooser:
    def __init__(
        self, rules: Packing, routes: Routes, faults: Faults, governor: LevelGovernor, events: Events
    ) -> None:
        self._routes = routes
        self._faults = faults
        self._governor = governor
        self._events = events
        self.reconfigure(rules)

    def reconfigure(self, rules: Packing) -> None:
        self._rules = rules
        self._unfit: set[str] = set()

    def named_codec(self, stream: Stream) -> str | None:
        return self._routes.settings_for(stream.name).codec

    def better_codec(self, stream: Stream, live: Model | None, sample: bytes) -> str | None:
        """If the content wants a new model, its codec. That is the same one for samples of another layout."""
        if not self._faults.allows(stream.id, _TRIAL):
            return None
        codecs, level = built_in_codecs(), self._routes.settings_for(stream.name).level
        head = live.head if live and live.codec.name == stream.codec else sample[:HEAD_SIZE]
        current = next((Candidate(codec, head) for codec in codecs if codec.name == stream.codec), None)
        self._faults.attempt(stream.id, _TRIAL)
        with blaming_codec():
            chosen = choose(sample, level, codecs, current)
        stream.next_choice_at = stream.archived + min(stream.archived // 4, _CHOICE_INTERVAL)
        return (
            None if current and chosen.codec is current.codec and chosen.head is head else chosen.codec.name
        )

    def needs_refitting(self, live: Model, sample: bytes, *, is_new: bool) -> bool:
        """Whether a file is in another of the formats of a route's codec, as BAM is after FASTQ."""
        head = sample[:HEAD_SIZE]
        with blaming_codec():
            if live.codec.suitability(head) < 1:
                return False
            try:
                if live.used.resolve(head)[1] == live.options:
                    return False
            except StreamdError:  # the route's options would harm it
                return is_new
            # The middle of a file says less of its format than the start does, so a trial decides.
            current = Candidate(live.codec, live.head)
            return is_new or choose(sample, "fast", [live.codec], current).head is not live.head

    def refuse_route(self, stream: Stream, event: str, cause: Exception) -> None:
        """A codec that cannot apply the route's options to a stream's content is not at fault."""
        log.warning(event, stream=stream.name, cause=str(cause), fallback=FALLBACK)
        self._unfit.add(stream.name)

    def choose(self, stream: Stream, name: str, live: Model | None, head: bytes, steps: int) -> Model:
        """The stream's `live` model if that will do, and else a new one. `steps` lower its level."""
        asked = self._routes.settings_for(stream.name)
        if (level := lowered(asked.level, steps)) != asked.level:  # a primed model knows one level only
            unprimed = msgspec.structs.replace(asked.attachments, model=None)
            asked = Settings(asked.codec, level, asked.options, unprimed)
        gives_way = asked.codec is None and self._governor.is_too_slow(name, steps)
        if gives_way or stream.name in self._unfit or not self._faults.allows(stream.id, name):
            name, asked = FALLBACK, Settings(FALLBACK, asked.level)
        self._faults.attempt(stream.id, name)
        with blaming_codec():
            if live and (live.codec.name, live.asked) == (name, asked) and self._fits(live, live.seen):
                return live
            if asked.options:
                try:
                    asked.resolve(head)
                except StreamdError as error:
                    self.refuse_route(stream, "route not applied", error)
                    return self.choose(stream, name, live, head, steps)
            return self._fitting_model(stream, name, asked, head)

    def _fits(self, model: Model, seen: int) -> bool:
        return model.memory(seen, model.options.chunk_size) <= self._rules.memory

    def _fitting_model(self, stream: Stream, name: str, asked: Settings, head: bytes) -> Model:
        """At the level asked for, in smaller chunks and segments if need be, or else at a lower one."""
        levels = reversed(LEVELS[: LEVELS.index(asked.level) + 1])
        for level, (chunk_size, segment_size) in [
            *itertools.product(levels, _SIZES),
            (LEVELS[0], _LEAST_SIZES),
        ]:
            options = {"chunk_size": chunk_size, **asked.options} if chunk_size else asked.options
            model = Model(asked, Settings(name, level, options, asked.attachments), head)
            if self._fits(model, segment_size):
                break
        else:
            if name != FALLBACK:
                raise StreamdError("it needs more than packer.memory")
        if level != asked.level and self._events.is_news(stream, None, "memory"):
            log.warning("level lowered to fit packer.memory", stream=stream.name, codec=name, used=level)
        return model
