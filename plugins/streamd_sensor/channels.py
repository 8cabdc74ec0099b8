"""A file's numbers as typed channels, for the commands that analyse them."""

import codecs
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamd.sdk import HEAD_SIZE, StreamdError
from streamd_sensor import containers, fitting, kernels
from streamd_sensor.odd_rows import Lines, sifted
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


def read_channels(
    data: bytes, options: Mapping[str, object] | None = None, warn: Callable[[str], object] = str
) -> list[Channel]:
    """One channel for each column, or for each column and device. `warn` is told what was left out."""
    data = _as_lines(data) if "dtype" not in (options or {}) else data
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
    return _of_samples(data, settled) if settled.dtype else _of_text(data, settled, warn)


def _as_lines(data: bytes) -> bytes:
    """The parser takes UTF-8, and JSON with a record in each line."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", "replace").encode()
    if not re.match(rb"(\xef\xbb\xbf)?\s*[\[{]", data):
        return data
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        return data  # it has lines already, or is no JSON
    lists = [
        each
        for each in (document.values() if isinstance(document, dict) else [document])
        if isinstance(each, list)
    ]
    records = max(lists, key=len, default=[])
    if isinstance(document, dict) and not (records and isinstance(records[0], dict | list)):
        records = [document]
    # A SenML record takes its name only inside an array.
    lines = (
        json.dumps(
            [each] if isinstance(each, dict) and "n" in each and "v" in each else each, ensure_ascii=False
        )
        for each in records
    )
    return "\n".join(lines).encode(errors="replace")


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


def sample_columns(data: bytes | memoryview, types: Sequence[SampleType]) -> NDArray[np.float64]:
    """Of the whole rows."""
    ends = np.cumsum([each.size for each in types])
    raw = np.frombuffer(data, np.uint8)
    raw = raw[: len(raw) - len(raw) % ends[-1]].reshape(-1, ends[-1])
    return np.stack(list(map(_values, np.split(raw, ends[:-1], axis=1), types)))


def _of_samples(data: bytes, options: SensorOptions) -> list[Channel]:
    columns = sample_columns(memoryview(data)[options.start : options.end or None], options.types)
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


def _of_text(data: bytes, options: SensorOptions, warn: Callable[[str], object]) -> list[Channel]:
    dialect, model = dialect_of(data[:HEAD_SIZE]), kernels.Model(options)
    model.set_titles(dialect.titles)
    line_end = b"\n" if b"\n" in data[:HEAD_SIZE] else b"\r"
    text = data[dialect.start :].removeprefix(codecs.BOM_UTF8).replace(line_end, b"\n") + b"\n"
    table = model.read_table(text)
    readings, first_row = np.frombuffer(table.readings, _READING), data.count(line_end, 0, dialect.start)
    if len(readings) and not dialect.has_keys:
        readings = sifted(readings, table, Lines(text, first_row, options.separator), warn)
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
                part["row"] + first_row,
                part["value"].copy(),
                _device(table.device_names[device], options) if device else None,
                table.roles[column] == kernels.ROLE_DATE,
            )
        )
    return channels


def _device(label: str, options: SensorOptions) -> str:
    """In line protocol, a line's first cell reaches to the first field's key."""
    return label.rpartition(" ")[0] or label if options.line_protocol else label
