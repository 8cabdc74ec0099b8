"""The sensor codec, for signals and telemetry."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from streamd.sdk import Codec, Decoder, Encoder, FieldValue, Level, Lookout, hookimpl
from streamd_sensor import bounds, containers, fitting, kernels, layouts, sniffing
from streamd_sensor.coders import SensorDecoder, SensorEncoder
from streamd_sensor.options import (
    LONGEST_RECORD,
    PRESETS,
    VERSION,
    SensorOptions,
    memory_needed,
    working_memory_needed,
)

_WIDE_ROW = 200
_SUITABILITY = {"words": 0, "rows": 0.1, "readings": 0.6}
"""A trial decides for the last two. A stream that starts with too little for one goes to the highest."""


class Sensor(Codec[SensorOptions]):
    name = "sensor"
    version = VERSION
    summary = "Samples, WAV, NPY, and CSV or JSON telemetry: linear prediction and matched frames"
    speeds: ClassVar = {"fast": 200, "default": 30, "max": 10}
    prunable = ("references", "taps")
    # Raw samples can look like anything, and a table like text.
    chosen_by: ClassVar = {"dtype": 2, "channels": 0.95, "separator": 0.95, "error": 0.95}

    def preset(self, level: Level) -> SensorOptions:
        return PRESETS[level]

    def preset_for(self, level: Level, head: bytes) -> SensorOptions:
        return fitting.described(PRESETS[level], head)

    def fitted(self, options: SensorOptions, head: bytes) -> SensorOptions:
        return fitting.fitted(options, head)

    def refitted(self, options: SensorOptions, trained: SensorOptions, head: bytes) -> SensorOptions:
        return fitting.refitted(options, trained, head)

    def earlier_versions(self) -> Sequence[Codec[Any]]:
        return [FirstSensor()] if self.version > 1 else []

    def encoder(self, options: SensorOptions) -> Encoder:
        return SensorEncoder(options, self.version)

    def decoder(self, options: SensorOptions) -> Decoder:
        return SensorDecoder(options, self.version)

    def memory(self, options: SensorOptions, size: int) -> int:
        return memory_needed(options, size)

    def working_memory(self, options: SensorOptions) -> int:
        return working_memory_needed(options)

    def loss(self, options: SensorOptions) -> str | None:
        return bounds.described(options) if options.is_lossy else None

    def suitability(self, head: bytes) -> float:
        if fitting.is_binary_batch(head):
            return _SUITABILITY["readings"]
        if containers.samples_in(head):
            return 1
        if layouts.layout_of(head):
            return _SUITABILITY["rows"]
        if fitting.looks_binary(head) and not layouts.is_text(head):
            return 0
        return _SUITABILITY[sniffing.dialect_of(head).looks]

    def gain_over_fast(self, level: Level, head: bytes) -> float:
        """A trial sees only a few long rows, and so mostly what it costs to get to know their columns."""
        return 0.4 if layouts.is_text(head) and sniffing.dialect_of(head).columns >= _WIDE_ROW else 0

    def boundary(self, data: bytes | bytearray, limit: int) -> int:
        reach = min(len(data), limit)
        if fitting.looks_binary(data):
            return reach
        if (end := super().boundary(data, limit)) or reach < LONGEST_RECORD:
            return end
        return max(data.rfind(mark, reach - 1000, reach) for mark in b",;\t\r") + 1 or reach

    def message_fields(self, message: bytes) -> dict[str, FieldValue] | None:
        return kernels.message_fields(message)

    def lookout(self, memory: int) -> Lookout:
        from streamd_sensor.anomalies_lookout import SensorLookout  # only the daemon needs it

        return SensorLookout(memory, self.message_fields)

    def tunable(self, options: SensorOptions) -> Mapping[str, Sequence[object]]:
        shape: dict[str, Sequence[object]] = {
            "refit": (0, 16, 32, 64, 256),
            "references": (0, 1, 2, 3, 5),
            "taps": (0, 64, 128, 256, 512),
        }
        # The history decides which frames a bound lets go.
        return shape if options.is_lossy else shape | {"history": (0, 256, 1024, 4096, 16384)}


class FirstSensor(Sensor):
    version = 1


@hookimpl
def register_codecs(register: Callable[[Codec[Any]], None]) -> None:
    register(Sensor())


@hookimpl
def register_commands(register: Callable[[str, str], None]) -> None:
    register("anomalies", "streamd_sensor.anomalies_command:anomalies")
