"""Makes tables of what a store holds. `table.py` puts the parts together.

In order: plan (what to decode), stream_rows and gathering (lines by source), rows (parsing, by way of
delimited, json_lines, points, cells and timing), columns (one schema) and output (the file).
"""

import importlib.util

from streamd.sdk import StreamdError

FORMATS = ("parquet", "arrow", "csv")


def require_pyarrow() -> None:
    if importlib.util.find_spec("pyarrow") is None:
        raise StreamdError("tables need the extra `tables`, or just: pip install pyarrow")
