"""Gives tables from different sources and times one schema, in which no value changes."""

import numpy as np
import pyarrow as pa

from streamd.export import arrays, local_time
from streamd.export.cells import check_width, is_beyond_float, settled
from streamd.export.report import Report
from streamd.export.request import ARRIVAL, Request
from streamd.export.rows import FIXED_COLUMNS, STREAM, TIME, UNPARSED

_UTC = pa.timestamp("us", "UTC")


class Columns:
    """It is shown all tables with `admit`, and only then knows the `schema`."""

    def __init__(self, request: Request, report: Report) -> None:
        self._request = request
        self._report = report
        self._kinds: dict[str, set[pa.DataType]] = {TIME: set(), STREAM: {pa.string()}, ARRIVAL: {_UTC}}
        self._examples: dict[str, tuple[str, str]] = {}  # a source and a cell that is no number
        self._too_large: set[str] = set()

    def admit(self, table: pa.Table) -> None:
        for name, column in zip(table.column_names, map(settled, table.columns), strict=True):
            kinds = self._kinds.setdefault(name, set())
            if (name in FIXED_COLUMNS and name != TIME) or column.null_count == len(column):
                continue
            is_number = column.type in (pa.int64(), pa.float64())
            is_large = column.type == pa.int64() and is_beyond_float(column)
            if name != TIME and (is_large or not (is_number or column.type in kinds)):
                self._examples[name] = table[STREAM][0].as_py(), str(column.drop_null()[0].as_py())
            self._too_large |= {name} if is_large else set()
            kinds.add(column.type)
        check_width(len(self._kinds))

    def schema(self) -> pa.Schema:
        self._report.check(self._request, self._kinds)
        asked = [name for name in self._request.columns or () if name in self._kinds]
        names = dict.fromkeys(
            [*FIXED_COLUMNS, *asked, *(name for name in self._kinds if name != UNPARSED), *self._kinds]
        )
        return pa.schema(
            [(name, self._kind(name)) for name in names], {"streamd.time": self._report.time_origins}
        )

    def _kind(self, name: str) -> pa.DataType:
        kinds = self._kinds[name]
        if name == TIME:
            unit = "ns" if any(kind.unit == "ns" for kind in kinds) else "us"
            return pa.timestamp(unit, None if kinds and not any(kind.tz for kind in kinds) else "UTC")
        if len(kinds) <= 1:
            return next(iter(kinds), pa.null())
        if kinds == {pa.int64(), pa.float64()} and name not in self._too_large:
            return pa.float64()
        source, cell = self._examples[name]
        self._report.kept_as_text(source, name, cell)
        return pa.string()


def as_hex(column: pa.ChunkedArray) -> pa.Array:
    cells = column.to_pylist()
    places = [at for at, cell in enumerate(cells) if cell is not None]
    return arrays.spread(
        arrays.from_texts([cells[at].hex() for at in places]), np.array(places, np.int64), len(cells)
    )


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    given, columns = dict(zip(table.column_names, table.columns, strict=True)), []
    for field in schema:
        if (column := given.get(field.name)) is not None:
            column = settled(column, as_text=field.type == pa.string())
        if column is None or column.null_count == len(column):
            column = pa.nulls(len(table), field.type)
        elif field.name == TIME and column.type.tz != field.type.tz:
            local = column.combine_chunks().cast(pa.timestamp("ns"))
            is_valid = arrays.to_mask(local.is_valid())
            column = arrays.from_numbers(
                local_time.to_utc(arrays.to_numbers(local) * is_valid), pa.timestamp("ns", "UTC"), is_valid
            )
        elif column.type == pa.binary() != field.type:
            column = as_hex(column)
        columns.append(column if column.type == field.type else column.cast(field.type))
    return pa.Table.from_arrays(columns, schema=schema)
