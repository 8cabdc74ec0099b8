"""Lines of JSON. Nested keys are joined by dots, and the items of a list count from 1."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from streamd.export import arrays
from streamd.export.cells import Parsed, check_width, from_rows, is_beyond_float, unique_name
from streamd.export.delimited import VALUE

_PROBE_LINES = 500
_MOST_OBJECTS = 500  # in a line for Arrow, which has no limit of its own on nesting
_LONGEST_LIST = 64  # a longer one stays JSON
_SENML_VALUES = ("v", "vs", "vb", "vd", "sv", "bv")


def read_json(texts: pa.Array) -> Parsed:
    """It leaves out the lines that are not valid."""
    if (columns := _regular_columns(texts)) is not None:
        return Parsed(np.arange(len(texts)), columns)
    lines, rows = list[int](), list[dict[str, Any]]()
    for number, text in enumerate(texts.to_pylist()):
        try:
            found = [*_rows_of(_decoded(text))]
        except (ValueError, RecursionError):
            continue
        lines += [number] * len(found)
        rows += found
    return from_rows(lines, rows)


def _decoded(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        document = json.loads(text)  # it takes the NaN that Python writes
        json.dumps(document, ensure_ascii=False).encode()  # and halves of characters, which this refuses
        return document


def _regular_columns(texts: pa.Array) -> dict[str, pa.Array] | None:
    """Arrow reads objects that have no lists, and whose keys keep their types, ten times as fast."""
    data = arrays.joined(texts)
    is_long = np.diff(arrays.bounds_of(texts)).max() > _MOST_OBJECTS
    if b"[" in data.to_pybytes() or (
        is_long and pc.max(pc.count_substring(texts, "{")).as_py() > _MOST_OBJECTS
    ):
        return None
    try:
        table = _read(arrays.joined(texts[:_PROBE_LINES]), None)
        if len(texts) > _PROBE_LINES:
            if table.num_columns > _PROBE_LINES / 2 + _read(arrays.joined(texts[:1]), None).num_columns:
                return None  # ever new keys
            order = table.column_names
            table = _read(data, _without_dates(table.schema, has_all_lines=False))
            table = table.select([*dict.fromkeys([*order, *table.column_names])])
        if "timestamp[" in str(pa.struct(table.schema)):
            table = _read(data, _without_dates(table.schema, has_all_lines=True))
    except pa.ArrowInvalid:
        return None
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    check_width(table.num_columns)
    if len(table) != len(texts) or not table.num_columns:
        return None
    columns: dict[str, pa.Array] = {}
    for name, column in zip(table.column_names, table.combine_chunks().columns, strict=True):
        if column.type == pa.float64() and is_beyond_float(column):
            return None
        columns[unique_name(name, columns)] = column.chunk(0)
    return columns


def _read(data: pa.Buffer, fields: list[pa.Field] | None) -> pa.Table:
    return pyarrow.json.read_json(
        pa.BufferReader(data),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        pyarrow.json.ParseOptions(explicit_schema=pa.schema(fields) if fields else None),
    )


def _without_dates(fields: Iterable[pa.Field], *, has_all_lines: bool) -> list[pa.Field]:
    """Arrow would drop their zones. What other lines may change is left for it to find again."""
    kept = []
    for field in fields:
        if pa.types.is_struct(field.type):
            kept.append(field.with_type(pa.struct(_without_dates(field.type, has_all_lines=has_all_lines))))
        elif pa.types.is_timestamp(field.type):
            kept.append(field.with_type(pa.string()))
        elif has_all_lines or field.type not in (pa.int64(), pa.null()):
            kept.append(field)
    return kept


def _flat(value: Any, name: str, row: dict[str, Any]) -> dict[str, Any]:
    if isinstance(value, list) and len(value) > _LONGEST_LIST:
        value = msgspec.json.encode(value).decode()
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value, 1):
            _flat(item, f"{name}.{key}" if name else str(key), row)
    else:
        name = name or VALUE
        row[unique_name(name, row) if name in row else name] = value
    return row


def _rows_of(document: Any) -> Iterator[dict[str, Any]]:
    """A list of objects is a row for each. SenML's is one row, with its names as columns."""
    records = document.get("e") if isinstance(document, dict) else document
    if not (records and isinstance(records, list) and all(isinstance(each, dict) for each in records)):
        yield _flat(document if isinstance(document, dict) else {VALUE: document}, "", {})
    elif all(isinstance(each.get("n"), str) and "t" not in each for each in records):
        others = (
            {key: item for key, item in document.items() if key != "e"} if records is not document else {}
        )
        row = _flat(others, "", {})
        for record in records:
            for key, item in record.items():
                if key != "n":
                    is_base = key.startswith("b") and key not in _SENML_VALUES
                    name = record["n"] if key in _SENML_VALUES else key if is_base else f"{record['n']}.{key}"
                    _flat(_number_in(item) if key == "v" else item, name, row)
        yield row
    else:
        yield from (_flat(each, "", {}) for each in (records if records is document else [document]))


def _number_in(value: Any) -> Any:
    """SenML's `v` is a number, which some senders put in quotes."""
    try:
        return msgspec.json.decode(value, type=int | float) if isinstance(value, str) else value
    except msgspec.DecodeError:
        return value
