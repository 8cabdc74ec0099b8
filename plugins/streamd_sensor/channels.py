"""A file's numbers as typed channels, for the commands that analyse them."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamd.sdk import HEAD_SIZE, StreamdError
from streamd_sensor import containers, fitting, kernels
from streamd_sensor.options import MOST_STATE, PRESETS, SampleType, SensorOptions
from streamd_sensor.sniffing import dialect_of

Kind = Literal["measurement", "time", "identifier"]

_KINDS: tuple[Kind, ...] = ("measurement", "time", "identifier", "time")
_READING = np.dtype([("value", "f8"), ("row", "i8"), ("column", "u4"), ("device", "u4")])


class Channel(NamedTuple):
    name: str
    kind: Kind
    rows: NDArray[np.int64]
    """Each value's line or sample, from 0. Empty cells are left out."""
    values: NDArray[np.float64]
    """Dates are seconds since 1970."""
    device: str | None = None
    is_date: bool = False


def read_channels(data: bytes, options: Mapping[str, object] | None = None) -> list[Channel]:
    """One channel for each column, or for each column and device."""
    preset = fitting.described(PRESETS["fast"], data[:HEAD_SIZE])
    try:
        values = msgspec.structs.asdict(preset) | {"state": MOST_STATE, **(options or {})}
        given = msgspec.convert(values, SensorOptions, strict=False)
    except msgspec.ValidationError as error:
        raise StreamdError(f"bad option for the sensor codec: {error}") from error
    if not data:
        return []
    if not given.dtype:
        fitting.refuse_samples(data[:HEAD_SIZE])
    settled = fitting.fitted(given, data[:HEAD_SIZE])
    return _of_samples(data, settled) if settled.dtype else _of_text(data, settled)


def _values(raw: NDArray[np.uint8], sample_type: SampleType) -> NDArray[np.float64]:
    """`raw` has a row of bytes for each sample."""
    kind, size, big_endian = sample_type
    raw = raw[:, ::-1] if big_endian else raw
    samples: NDArray[Any]
    if size == 3:
        samples = np.pad(raw, ((0, 0), (1, 0))).view(f"<{kind}4") >> 8
    else:
        samples = np.ascontiguousarray(raw).view(f"<{kind}{size}")
    with np.errstate(invalid="ignore"):
        return samples[:, 0].astype(np.float64)


def _of_samples(data: bytes, options: SensorOptions) -> list[Channel]:
    ends = np.cumsum([each.size for each in options.types])
    raw = np.frombuffer(data, np.uint8)[options.start : options.end or None]
    raw = raw[: len(raw) - len(raw) % ends[-1]].reshape(-1, ends[-1])
    columns = np.stack(list(map(_values, np.split(raw, ends[:-1], axis=1), options.types)))
    if (
        (found := containers.samples_in(data[:HEAD_SIZE]))
        and columns.size
        and not columns.shape[1] % found.runs
    ):
        columns = columns.reshape(options.channels * found.runs, -1)
    rows = np.arange(columns.shape[1])
    return [
        Channel(f"channel {number}", "measurement", rows, column) for number, column in enumerate(columns, 1)
    ]


def _of_text(data: bytes, options: SensorOptions) -> list[Channel]:
    dialect, model = dialect_of(data[:HEAD_SIZE]), kernels.Model(options)
    model.set_titles(dialect.titles)
    line_end = b"\n" if b"\n" in data[:HEAD_SIZE] else b"\r"
    table = model.read_table(data[dialect.start :].replace(line_end, b"\n") + b"\n")
    readings = np.frombuffer(table.readings, _READING)
    readings = readings[np.lexsort((readings["row"], readings["device"], readings["column"]))]
    turns = (np.diff(readings["column"]) != 0) | (np.diff(readings["device"]) != 0)
    channels = []
    for part in np.split(readings, np.flatnonzero(turns) + 1) if len(readings) else []:
        column, device = part["column"][0], part["device"][0]
        name = table.column_names[column]
        channels.append(
            Channel(
                f"channel {name}" if name.isdigit() else name,
                _KINDS[table.roles[column]],
                part["row"] + data.count(line_end, 0, dialect.start),
                part["value"].copy(),
                table.device_names[device] if device else None,
                table.roles[column] == kernels.ROLE_DATE,
            )
        )
    return channels
