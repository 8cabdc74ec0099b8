"""Writes tables as one file. They wait in another, since the last may add a column or widen a type."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from streamd.export import arrays
from streamd.export.cells import matching
from streamd.export.columns import Columns, as_hex, conformed

_HELD_SIZE = 16 << 20
_GROUP_CELLS = 4 << 20
_GROUP_SIZE = 16 << 20
_SIGNED_NUMBER = r"^[-+](\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?\s*$"


def write(
    tables: Iterable[pa.Table], columns: Columns, file: IO[bytes], form: str, folder: Path | None
) -> None:
    """The temporary file lies in `folder`."""
    held, sizes, held_size = list[pa.Table](), list[int](), 0
    with contextlib.ExitStack() as stack:
        spill: IO[bytes] | None = None
        for table in tables:
            columns.admit(table)
            if (held_size := held_size + table.nbytes) <= _HELD_SIZE:
                held.append(table)
                continue
            spill = spill or stack.enter_context(tempfile.TemporaryFile(dir=folder))
            options = pa.ipc.IpcWriteOptions(compression="lz4")
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema, options=options) as stream:
                stream.write_table(table)
            sizes.append(spill.write(sink.getvalue()))

        def again() -> Iterator[pa.Table]:
            yield from held
            if spill:
                spill.seek(0)
                yield from (pa.ipc.open_stream(spill.read(size)).read_all() for size in sizes)

        schema = columns.schema()
        prepare = _for_spreadsheets if form == "csv" else lambda table: table
        with _writer(file, form, prepare(pa.Table.from_batches([], schema)).schema) as writer:
            for group in _groups(again(), schema):
                writer.write_table(prepare(group))


def _writer(file: IO[bytes], form: str, schema: pa.Schema) -> Any:
    if form == "parquet":
        from pyarrow import parquet

        return parquet.ParquetWriter(file, schema, compression="zstd")
    if form == "csv":
        from pyarrow import csv

        return csv.CSVWriter(file, schema)
    return pa.ipc.new_file(file, schema)


def _groups(tables: Iterable[pa.Table], schema: pa.Schema) -> Iterator[pa.Table]:
    """Large enough to be read fast, and small enough for memory with all their empty cells."""
    most, group, rows, size = max(_GROUP_CELLS // len(schema), 1), list[pa.Table](), 0, 0
    for table in tables:
        for at in range(0, len(table), most):
            group.append(part := conformed(table.slice(at, most), schema))
            rows, size = rows + len(part), size + part.nbytes
            if rows >= most or size >= _GROUP_SIZE:
                yield pa.concat_tables(group)
                group, rows, size = [], 0, 0
    if group:
        yield pa.concat_tables(group)


def _for_spreadsheets(table: pa.Table) -> pa.Table:
    columns = [as_hex(column) if column.type == pa.binary() else column for column in table.columns]
    columns = [
        _defused(column) if column.type == pa.string() and len(column) else column for column in columns
    ]
    return pa.Table.from_arrays(columns, _defused(arrays.from_texts(table.column_names)).to_pylist())


def _defused(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """A spreadsheet would run text that starts as a formula does. A number may have a sign."""
    texts = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    if not (is_formula := matching(texts, r"^[-+=@\t\r]")).any():
        return texts
    is_formula &= ~matching(texts, _SIGNED_NUMBER)
    return pc.if_else(arrays.from_mask(is_formula), pc.utf8_replace_slice(texts, 0, 0, "'"), texts)
