"""The encoder and the decoder. The encoder keeps track of where in the input its chunks lie."""

import functools
from collections.abc import Sequence

from msgspec.structs import replace

from streamd.sdk import HEAD_SIZE, Coded, Decoder, Encoder, Lesson, MessageBatch, StreamdError
from streamd_sensor import bounds, escapes, messages, sample_messages
from streamd_sensor.kernels import Model, Place
from streamd_sensor.options import SensorOptions
from streamd_sensor.sniffing import dialect_of


class SensorEncoder(Encoder):
    def __init__(self, options: SensorOptions, version: int) -> None:
        self._options = options
        self._version = version
        self._is_lossy = options.is_lossy
        self._may_escape = escapes.are_allowed(options, version)
        self._row_size = sum(each.size for each in options.types)
        strips = self._row_size and messages.are_modelled(options, version)
        self._stripper = sample_messages.Stripper(self._row_size, options.start) if strips else None
        self._offset = 0
        self._may_be_midline = False
        self._titles: list[str] = []
        self._has_escaped = False
        self.model = self._new_model()

    def begin(self, offset: int, head_offset: int) -> None:
        self._offset = offset - head_offset if self._options.start else offset
        self._may_be_midline = offset > 0

    def learn(self, lessons: Sequence[Lesson]) -> None:
        kept = self._options, self._offset, self._may_be_midline
        if span := self._options.lesson_span:
            self._options = replace(self._options, start=span[0], end=span[1])
        self.begin(0, 0)
        # Another version of zstd may make other frames, so the lessons say which chunks escaped.
        for chunk, payload in lessons:
            place = self._advance(chunk)
            if self._may_escape and escapes.is_escape(payload):
                escapes.unescaped(payload, len(chunk))  # a decoder must be able to follow
                self._start_again()
            elif self.model.encode(chunk, place)[0] != payload:
                raise StreamdError("the model does not fit this codec and its options; train it again")
        self._options, self._offset, self._may_be_midline = kept

    def encode(self, chunk: bytes) -> Coded:
        if not (self._stripper and isinstance(chunk, MessageBatch) and chunk.ends):
            return self._encode(chunk, self._advance(chunk))
        # The stream's offsets count the line feeds, so they say nothing of where a row starts.
        header, samples, lead = self._stripper.strip(chunk)
        return Coded(header + self._encode(samples, Place(lead, len(samples))).payload if samples else header)

    def _encode(self, chunk: bytes, place: Place) -> Coded:
        if self._has_escaped and (frame := self._early_escape(chunk, place)):
            self._start_again()
            return Coded(frame)
        payload, restored = self.model.encode(chunk, place)
        frame = escapes.better_than(payload, chunk, self._options) if self._may_escape else None
        if self._stripper and sample_messages.has_mark(payload):  # by chance
            frame = escapes.escaped(chunk, self._options)
        self._has_escaped = frame is not None
        if frame:
            self._start_again()
        elif self._is_lossy:
            return Coded(payload, restored=restored, by_lines=not self._row_size)
        return Coded(frame or payload)

    def _start_again(self) -> None:
        self.model = self._new_model()
        self._may_be_midline |= self._is_lossy  # a new model does not know which column comes next

    def _early_escape(self, chunk: bytes, place: Place) -> bytes | None:
        """Saves the time of modelling a chunk whose start and end are both hopeless."""
        size = escapes.PROBE_SIZE
        if len(chunk) < 8 * size:
            return None
        last = len(chunk) - size
        last -= last % self._row_size if self._row_size else 0
        for probe in chunk[:size], chunk[last:]:
            if not escapes.wins(self._new_model().encode(probe, place)[0], probe):
                return None
        return escapes.escaped(chunk, self._options)

    def _new_model(self) -> Model:
        model = Model(self._options, self._version)
        model.list_columns(bounds.listed_keys(self._options))
        model.set_titles(self._titles)
        return model

    def _advance(self, chunk: bytes) -> Place:
        place = self._place_of_samples(len(chunk)) if self._row_size else self._place_of_text(chunk)
        self._offset += len(chunk)
        return place

    def _place_of_samples(self, size: int) -> Place:
        ahead, end = self._options.start - self._offset, self._options.end
        lead = ahead if ahead > 0 else ahead % self._row_size
        return Place(lead, max(end - self._offset, 0) if end else size, (lead - ahead) // self._row_size)

    def _place_of_text(self, chunk: bytes) -> Place:
        """Titles stay exact, and so does a line whose start this encoder has not seen."""
        if not self._offset and not self._may_be_midline:
            self._titles = dialect_of(chunk[:HEAD_SIZE]).titles[: self._options.state // 8]
            self.model.set_titles(self._titles)
        lead = max(self._options.start - self._offset, int(self._may_be_midline))
        self._may_be_midline = self._may_be_midline and b"\n" not in chunk
        return Place(lead)


class SensorDecoder(Decoder):
    def __init__(self, options: SensorOptions, version: int) -> None:
        self._new_model = functools.partial(Model, options, version)
        self._may_escape = escapes.are_allowed(options, version)
        self._adds_line_feeds = bool(options.dtype) and messages.are_modelled(options, version)
        self.model = self._new_model()

    def decode(self, payload: bytes, size: int) -> bytes:
        if self._adds_line_feeds and sample_messages.has_mark(payload):
            return sample_messages.restored(payload, size, self._decode)
        return self._decode(payload, size)

    def _decode(self, payload: bytes, size: int) -> bytes:
        if not (self._may_escape and escapes.is_escape(payload)):
            return self.model.decode(payload, size)
        self.model = self._new_model()
        return escapes.unescaped(payload, size)
