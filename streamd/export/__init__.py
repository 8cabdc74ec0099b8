"""Makes tables of what a store holds. `table.py` puts the parts together.

plan ──> gathering ──> delimited, json_lines, points ──> timing ──> columns ──> output
"""

import importlib.util

from streamd.sdk import StreamdError

FORMATS = ("parquet", "arrow", "csv")


def require_pyarrow() -> None:
    if importlib.util.find_spec("pyarrow") is None:
        raise StreamdError("tables need pyarrow: pip install 'streamd-compress[tables]'")
