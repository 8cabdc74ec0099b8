"""Messages as lines of JSON or CSV."""

import csv
import io
import re

import msgspec

from streamd.api.store import Record

CSV_HEADING = ",".join(Record._fields).encode() + b"\r\n"

# A spreadsheet would run these. A number may have a sign.
_FORMULA = re.compile(r"(?![-+](?:\d+[.,]?\d*|\.\d+)(?:[eE][-+]?\d+)?\s*\Z)[-+=@\t\r]")


def _stamp(record: Record) -> str:
    """Always with its fraction, as pandas wants one form in a column."""
    return record.time.isoformat(timespec="microseconds").replace("+00:00", "Z")


def json_lines(records: list[Record]) -> bytes:
    return msgspec.json.Encoder().encode_lines(map(_json_object, records))


def _json_object(record: Record) -> dict[str, object]:
    fields: dict[str, object] = {"time": _stamp(record), "stream": record.stream, "topic": record.topic}
    try:
        fields["payload"] = record.payload.decode()
    except UnicodeDecodeError:
        fields["payload_base64"] = record.payload
    return fields


def csv_lines(records: list[Record]) -> bytes:
    lines = io.StringIO()
    csv.writer(lines).writerows(
        (
            _stamp(record),
            _cell(record.stream),
            _cell(record.topic or ""),
            _cell(record.payload.decode(errors="backslashreplace")),
        )
        for record in records
    )
    return lines.getvalue().encode()


def _cell(text: str) -> str:
    return "'" + text if _FORMULA.match(text) else text
