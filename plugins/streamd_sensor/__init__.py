"""The sensor codec, for signals and telemetry."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from streamd.sdk import Codec, Decoder, Encoder, Level, hookimpl
from streamd_sensor import containers, fitting, sniffing
from streamd_sensor.coders import SensorDecoder, SensorEncoder
from streamd_sensor.options import PRESETS, SensorOptions, memory_needed, named_bounds, working_memory_needed

_LEAST_FITNESS = 0.6


class Sensor(Codec[SensorOptions]):
    name = "sensor"
    version = 1
    summary = "Samples, WAV, NPY, and CSV or JSON telemetry: linear prediction and matched frames"
    prunable = ("references", "taps")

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
            return 0.9
        if fitting.looks_binary(head):
            return 0
        return 0.6 if sniffing.dialect_of(head).fitness >= _LEAST_FITNESS else 0

    def boundary(self, data: bytes | bytearray, limit: int) -> int:
        return min(len(data), limit) if fitting.looks_binary(data) else super().boundary(data, limit)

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
