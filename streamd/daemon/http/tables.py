"""A stream's readings as a table, for a GET that has a selection."""

import contextlib
import re
import tempfile
from collections.abc import Generator
from pathlib import Path
from urllib.parse import quote

from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException

from streamd.archive.limits import Limits
from streamd.export import FORMATS, require_pyarrow
from streamd.export.request import Request, column_names
from streamd.sdk import DamagedError, StreamdError
from streamd.store.bucket import UnreachableError
from streamd.store.query import NoMatchError
from streamd.store.reader import StoreReader
from streamd.store.shortfalls import Shortfalls
from streamd.store.time_range import time_range

PARAMETERS = {"format", "since", "until", "columns", "time", "time_format"}
MEDIA_TYPES = {
    "csv": "text/csv; charset=utf-8",
    "parquet": "application/vnd.apache.parquet",
    "arrow": "application/vnd.apache.arrow.file",
}

_STATUSES = {NoMatchError: 404, DamagedError: 410, UnreachableError: 503}
_PIECE_SIZE = 1 << 20
_LONGEST_HEADER = 2000


def _refuse(message: str) -> None:
    raise DamagedError(message)


def _header_text(text: str) -> str:
    return quote(text, safe=" ',;:/=()", errors="backslashreplace")[:_LONGEST_HEADER]


def _moment(text: str | None) -> str | None:
    """In a URL, the + before a zone stands for a space."""
    return text and re.sub(r"(:\d\d(?:\.\d+)?) (\d\d(?::?\d\d)?)$", r"\1+\2", text)


def table_pieces(
    store: Path, limits: Limits, name: str, given: QueryParams, headers: dict[str, str]
) -> Generator[bytes, None, None]:
    """All of the table is made before its first piece, by when `headers` has what there is to say of it."""
    try:
        if unknown := given.keys() - PARAMETERS:
            raise ValueError(f"there is no parameter {min(unknown)!r}")
        if (form := given.get("format", "csv")) not in FORMATS:
            raise ValueError(f"`format` is one of {', '.join(FORMATS)}")
        if repeated := [key for key in given if len(given.getlist(key)) > 1]:
            raise ValueError(f"`{repeated[0]}` is given twice; several columns are written as A,B")
        times = time_range(_moment(given.get("since")), _moment(given.get("until")))
        columns = column_names(given["columns"]) if "columns" in given else None
        request = Request(name, times, columns, given.get("time"), given.get("time_format"))
    except ValueError as error:
        raise HTTPException(400, str(error)) from error
    try:
        require_pyarrow()
    except StreamdError as error:
        raise HTTPException(501, str(error)) from error
    from streamd.export.table import Export

    expired = list[str]()
    with tempfile.TemporaryFile() as file:
        try:
            job = Export(request)
            with StoreReader(store, limits) as reader:
                shortfalls = Shortfalls(reader, _refuse, expired.append, request.arrivals)
                with contextlib.closing(job.of_store(reader, shortfalls)) as parts:
                    job.write(parts, file, form)
        except StreamdError as error:
            status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 422)
            raise HTTPException(status, str(error)) from error
        headers["Content-Type"] = MEDIA_TYPES[form]
        headers["Content-Length"] = str(file.tell())
        headers["Streamd-Time"] = _header_text(job.report.time_origins)
        if warnings := [*expired, *job.report.warnings]:
            headers["Streamd-Warnings"] = _header_text("; ".join(warnings))
        file.seek(0)
        yield from iter(lambda: file.read(_PIECE_SIZE), b"")
