"""The encoder and the decoder. The encoder keeps track of where in the input its chunks lie."""

from collections.abc import Sequence

from msgspec.structs import replace

from streamd.sdk import Coded, Decoder, Encoder, Lesson
from streamd_sensor.kernels import Model, Place
from streamd_sensor.options import SensorOptions, sample_type
from streamd_sensor.sniffing import HEAD_SIZE, dialect_of


class SensorEncoder(Encoder):
    def __init__(self, options: SensorOptions) -> None:
        self.model = Model(options)
        self._options = options
        self._is_lossy = options.is_lossy
        self._row_size = sample_type(options.dtype).size * options.channels if options.dtype else 0
        self._offset = 0
        self._may_be_midline = False

    def begin(self, offset: int, head_offset: int) -> None:
        self._offset = offset - head_offset if self._options.start else offset
        self._may_be_midline = offset > 0

    def learn(self, lessons: Sequence[Lesson]) -> None:
        kept = self._options, self._offset, self._may_be_midline
        if span := self._options.lesson_span:
            self._options = replace(self._options, start=span[0], end=span[1])
        self.begin(0, 0)
        super().learn(lessons)
        self._options, self._offset, self._may_be_midline = kept

    def encode(self, chunk: bytes) -> Coded:
        place = self._place_of_samples(len(chunk)) if self._row_size else self._place_of_text(chunk)
        self._offset += len(chunk)
        payload, restored, events = self.model.encode(chunk, place)
        if not self._is_lossy:
            return Coded(payload, events)
        return Coded(payload, events, restored, by_lines=not self._row_size)

    def _place_of_samples(self, size: int) -> Place:
        ahead, end = self._options.start - self._offset, self._options.end
        lead = ahead if ahead > 0 else ahead % self._row_size
        return Place(lead, max(end - self._offset, 0) if end else size, (lead - ahead) // self._row_size)

    def _place_of_text(self, chunk: bytes) -> Place:
        """Titles stay exact, and so does a line whose start this encoder has not seen."""
        if not self._offset and not self._may_be_midline:
            self.model.set_titles(dialect_of(chunk[:HEAD_SIZE]).titles[: self._options.state // 8])
        lead = max(self._options.start - self._offset, int(self._may_be_midline))
        self._may_be_midline = self._may_be_midline and b"\n" not in chunk
        return Place(lead)


class SensorDecoder(Decoder):
    def __init__(self, options: SensorOptions) -> None:
        self.model = Model(options)

    def decode(self, payload: bytes, size: int) -> bytes:
        return self.model.decode(payload, size)
