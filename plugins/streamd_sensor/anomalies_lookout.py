"""Runs the anomaly detector on readings as they arrive. csrc/sensor/anomaly/lookout.h does the work."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

from streamd.sdk import LITTLE_ROOM, NO_ROOM, Arrival, Coverage, Finding, Lookout, Subject
from streamd_sensor._sensor import ffi, lib
from streamd_sensor.anomalies_input import FieldReader, Input, Part
from streamd_sensor.kernels import native
from streamd_sensor.options import PRESETS, VERSION

_MEASURES = {
    lib.MEASURE_READING: ("reading", "{value}; usually {low} to {high}"),
    lib.MEASURE_MEAN: ("mean", "the mean of {length} readings is {value}; usually {low} to {high}"),
    lib.MEASURE_CHANGE: (
        "change",
        "readings differ by {value} from one to the next; usually {low} to {high}",
    ),
    lib.MEASURE_PATTERN: (
        "pattern",
        "a new pattern in {length} readings, at {value}; usually {low} to {high}",
    ),
    lib.MEASURE_MISSING: ("missing", "no number in the last {length} readings"),
}
_NOTHING = [Part(b"", 0, 0)]
_FLOAT_DIGITS = 6


class _Subject(Subject):
    def __init__(self, read_fields: FieldReader, usual_pause: float) -> None:
        self.c = ffi.new("Subject *", {"usual_pause": usual_pause})
        self.input = Input({}, PRESETS["default"].anomaly_bits, read_fields)
        self.may_fall_silent = True
        self._read_fields = read_fields

    def configure(self, options: Mapping[str, Any], silent_after: float | None) -> None:
        self.may_fall_silent, self.c.silent_after = silent_after is not None, silent_after or 0
        if options != self.input.options:
            threshold = int(options.get("anomaly_bits", PRESETS["default"].anomaly_bits))
            self.input = Input(options, threshold, self._read_fields)

    @property
    def usual_pause(self) -> float:
        return float(self.c.usual_pause)

    @property
    def coverage(self) -> Coverage:
        counts = self.c.coverage
        if not self.input.threshold:
            return Coverage(0, 0, "turned off")
        if self.c.refused:
            return Coverage(counts.channels, counts.learning, NO_ROOM)
        if not counts.channels:
            return Coverage(0, 0, "no readings" if self.input.is_sniffed else "too little so far")
        return Coverage(counts.channels, counts.learning, LITTLE_ROOM if counts.brief else None)


class SensorLookout(Lookout):
    def __init__(self, memory: int, read_fields: FieldReader) -> None:
        self._kernels = native.kernels.lookout
        self._read_fields = read_fields
        made = ffi.new("Lookout **")
        native.check(self._kernels.create(made, memory, VERSION))
        self._handle = ffi.gc(made[0], self._kernels.release)

    def subject(self, usual_pause: float = 0) -> Subject:
        return _Subject(self._read_fields, usual_pause)

    def forget(self, subject: Subject) -> None:
        self._kernels.forget(self._handle, cast(_Subject, subject).c)

    def look(self, arrivals: Sequence[Arrival]) -> list[tuple[int, Finding]]:
        """With one call for all, as each call must win the GIL back from the event loop."""
        c_arrivals, parts, syntaxes = [], [], []
        fed: set[Input] = set()  # their channels do not show yet
        for index, arrival in enumerate(arrivals):
            subject = cast(_Subject, arrival.subject)
            c, source, own, follows_gap = subject.c, subject.input, cast(Sequence[Part], ()), False
            has_readings = source.c_syntax is not None and (c.coverage.channels > 0 or source in fed)
            if arrival.pieces and source.threshold:
                follows_gap = source.has_gap_before(arrival)
                if own := source.parts(arrival, has_readings):
                    fed.add(source)
            c.is_awaited = subject.may_fall_silent and bool(
                c.silent_after
                or (source.threshold and (arrival.are_messages or has_readings or c.usual_pause))
            )
            syntaxes.append(syntax := source.c_syntax)  # it must outlive the call
            for part in own or _NOTHING:
                c_arrivals.append(
                    (c, syntax[0] if syntax else ffi.NULL, len(part.data), arrival.time, follows_gap)
                )
                parts.append((index, part))
        data = native.span(b"".join([part.data for _, part in parts]))
        findings = []
        for found in self._call(self._kernels.look, c_arrivals, len(c_arrivals), data):
            index, part = parts[found.index]
            findings.append((index, _finding(found, part.offset + part.unit * found.place)))
        return findings

    def find_silent(self, subjects: Sequence[Subject], now: float) -> list[tuple[int, Finding]]:
        pointers = [subject.c for subject in cast(Sequence[_Subject], subjects)]
        findings = self._call(self._kernels.find_silent, pointers, len(pointers), now)
        return [(found.index, _finding(found, 0, pointers[found.index].silent_after)) for found in findings]

    def _call(self, kernel: Any, *args: object) -> list[Any]:
        findings = native.bytes_from(kernel, self._handle, *args)
        size = ffi.sizeof("Finding")
        return [
            ffi.from_buffer("Finding *", findings[at : at + size]) for at in range(0, len(findings), size)
        ]


def _finding(found: Any, offset: int, silent_after: float = 0) -> Finding:
    device = ffi.string(found.device).decode(errors="replace") or None
    opening = f"{device}: " if device else ""
    if found.kind != lib.FOUND_ANOMALY:
        seconds, longest = round(found.value, 1), round(found.high, 1)
        if found.kind == lib.FOUND_RESUMED:
            return Finding("resumed", f"{opening}heard again after {seconds:.12g} s", device, None, seconds)
        why = ", which is over silent_after" if silent_after else f"; usually for at most {longest:.12g} s"
        message = f"{opening}silent for {seconds:.12g} s{why}"
        return Finding("silent", message, device, None, seconds, (0, silent_after or longest), "seconds")
    name = ffi.string(found.channel).decode(errors="replace")
    channel = f"channel {name}" if name.isdigit() else name
    value, low, high = _rounded([found.value, found.low, found.high])
    measure, wording = _MEASURES[found.measure]
    shown = {"value": f"{value:.12g}", "low": f"{low:.12g}", "high": f"{high:.12g}", "length": found.length}
    if found.is_counter:
        measure, wording = f"{measure} of steps", f"by its steps, {wording}"
    message = f"{opening}{channel}: {wording.format(**shown)}"
    return Finding("anomaly", message, device, channel, value, (low, high), measure, offset)


def _rounded(numbers: list[float]) -> list[float]:
    """The detector keeps floats, which count from a point near the usual range."""
    value, low, high = numbers

    def rounded(number: float) -> float:
        reach = max(high - low, abs(number - low), abs(number - high)) or abs(number) or 1
        return round(number, _FLOAT_DIGITS - math.ceil(math.log10(reach)))

    return [rounded(value), rounded(low), rounded(high)]
