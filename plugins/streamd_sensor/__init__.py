"""The sensor codec, for signals and telemetry."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from msgspec.structs import replace

from streamd.sdk import Codec, Decoder, Encoder, Level, hookimpl
from streamd_sensor import containers, escapes, fitting, layouts, sniffing
from streamd_sensor.coders import SensorDecoder, SensorEncoder
from streamd_sensor.options import (
    LONGEST_RECORD,
    MOST_STATE,
    PRESETS,
    SensorOptions,
    memory_needed,
    named_bounds,
    working_memory_needed,
)

_LEAST_FITNESS = 0.6


class Sensor(Codec[SensorOptions]):
    name = "sensor"
    version = 1
    summary = "Samples, WAV, NPY, and CSV or JSON telemetry: linear prediction and matched frames"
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

    def encoder(self, options: SensorOptions) -> Encoder:
        return SensorEncoder(options)

    def decoder(self, options: SensorOptions) -> Decoder:
        return SensorDecoder(options)

    def memory(self, options: SensorOptions, size: int) -> int:
        return memory_needed(options, size)

    def working_memory(self, options: SensorOptions) -> int:
        return working_memory_needed(options)

    def loss(self, options: SensorOptions) -> str | None:
        if not options.is_lossy:
            return None
        what = "spectra" if options.similarity == "spectral" else "values"
        return f"{what} off by up to {max(named_bounds(options.error).values()):g}"

    def suitability(self, head: bytes) -> float:
        if containers.samples_in(head):
            return 1
        if layouts.layout_of(head):
            return 0.005
        if fitting.looks_binary(head):
            return 0
        dialect = sniffing.dialect_of(head)
        if dialect.fitness < _LEAST_FITNESS:
            return 0
        may_repeat = dialect.labels or dialect.is_json
        trial = replace(PRESETS["fast"], separator=dialect.separator, state=MOST_STATE)
        return 0 if may_repeat and escapes.is_repetitive(head, trial) else 0.6

    def boundary(self, data: bytes | bytearray, limit: int) -> int:
        reach = min(len(data), limit)
        if fitting.looks_binary(data):
            return reach
        if (end := super().boundary(data, limit)) or reach < LONGEST_RECORD:
            return end
        return max(data.rfind(mark, reach - 1000, reach) for mark in b",;\t\r") + 1 or reach

    def tunable(self, options: SensorOptions) -> Mapping[str, Sequence[object]]:
        shape: dict[str, Sequence[object]] = {
            "refit": (0, 16, 32, 64, 256),
            "references": (0, 1, 2, 3, 5),
            "taps": (0, 64, 128, 256, 512),
        }
        # The history decides which frames a bound lets go.
        return shape if options.is_lossy else shape | {"history": (0, 256, 1024, 4096, 16384)}


@hookimpl
def register_codecs(register: Callable[[Codec[Any]], None]) -> None:
    register(Sensor())


@hookimpl
def register_commands(register: Callable[[str, str], None]) -> None:
    register("anomalies", "streamd_sensor.anomalies_command:anomalies")
