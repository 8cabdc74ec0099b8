"""InfluxDB's line protocol. A point's measurement, tags, fields and timestamp each become a column."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamd.export import arrays
from streamd.export.arrays import Numbers
from streamd.export.cells import Parsed, check_width, from_rows, matching, unique_name
from streamd.store.line_protocol import runs_in, split_points

TIMESTAMP = "timestamp"

_KEY = r'[^ ,="\\\n]+'
_NUMBER = r"-?(\d{1,18}i|\d+\.?\d*([eE][-+]?\d+)?)"
_PLAIN_POINT = rf"^{_KEY}(,{_KEY}={_KEY})* {_KEY}={_NUMBER}(,{_KEY}={_NUMBER})*( -?\d+)?\r?\n$"
_NAME = r"(?:[^ ,\\]|\\+.)+"
_HEAD = re.compile(rf"\s*({_NAME})((?:,{_NAME})*) +")
_PAIR = re.compile(rf',?((?:[^ ,=\\]|\\+.)+)=("(?:[^"\\]|\\.)*"|{_NAME})', re.DOTALL)
_TAG = re.compile(rf",((?:[^ ,=\\]|\\+.)+)=({_NAME})")
_ESCAPE = re.compile(r"\\([ ,=])")


def is_point(text: str) -> bool:
    return "=" in text and all(run.is_valid for run in runs_in(text.encode(), "ns"))


def with_whole_points(texts: pa.Array) -> tuple[pa.Array, Numbers]:
    """Joins the lines of a point with line feeds in a string. Also returns the last line of each result."""
    data = arrays.joined(texts).to_pybytes()
    ends, bounds = np.cumsum([0, *map(len, split_points(data))]), arrays.bounds_of(texts)
    return arrays.from_bounds(data, ends).view(pa.string()), np.searchsorted(bounds - bounds[0], ends[1:]) - 1


def read_points(texts: pa.Array) -> Parsed:
    """It leaves out the lines that are not valid."""
    if len(texts) and matching(texts, _PLAIN_POINT).all() and (columns := _plain_columns(texts)):
        return Parsed(np.arange(len(texts)), columns)
    points = [(number, text) for number, text in enumerate(texts.to_pylist()) if is_point(text)]
    return from_rows([number for number, _ in points], [_row(text.rstrip()) for _, text in points])


def _row(point: str) -> dict[str, Any]:
    head = _HEAD.match(point)
    assert head is not None
    pairs: list[tuple[str, Any]] = [(key, _ESCAPE.sub(r"\1", tag)) for key, tag in _TAG.findall(head[2])]
    at = head.end()
    while field := _PAIR.match(point, at):
        pairs.append((field[1], _value(field[2])))
        at = field.end()
    row = {TIMESTAMP: point[at:].strip() or None, "measurement": _ESCAPE.sub(r"\1", head[1])}
    for key, value in pairs:
        name = _ESCAPE.sub(r"\1", key)
        row[unique_name(name, row) if name in row else name] = value
    return row


def _value(text: str) -> object:
    if text[0] == '"':
        return re.sub(r'\\(["\\])', r"\1", text[1:-1])
    if text[0] in "tTfF":
        return text[0] in "tT"
    return int(text[:-1]) if text[-1] in "iu" else float(text)


def _plain_columns(texts: pa.Array) -> dict[str, pa.Array] | None:
    """For points that have only numbers and nothing escaped. None if a key comes twice in one."""
    parts = pc.split_pattern(pc.utf8_rtrim(texts, "\r\n"), " ")
    starts, words = arrays.to_numbers(parts.offsets), parts.values
    has_time = np.diff(starts) == 3
    names, fields = (pc.split_pattern(words.take(arrays.from_numbers(starts[:-1] + n)), ",") for n in (0, 1))
    firsts = arrays.to_numbers(names.offsets)[:-1]
    columns = {
        TIMESTAMP: words.take(arrays.from_numbers(starts[:-1] + 2, valid=has_time)),
        "measurement": names.values.take(arrays.from_numbers(firsts)),
    }
    for lists in names, fields:
        rows, pairs = arrays.to_numbers(pc.list_parent_indices(lists)), lists.values
        if lists is names:
            rows, pairs = (
                np.delete(rows, firsts),
                pairs.take(arrays.from_numbers(np.delete(np.arange(len(rows)), firsts))),
            )
        for key, places, values in _by_key(pairs, rows):
            if (np.diff(places) == 0).any():
                return None
            if lists is fields:
                are_whole = arrays.to_mask(pc.ends_with(values, "i"))
                if are_whole.any() != are_whole.all():
                    return None
                values = (
                    pc.utf8_rtrim(values, "i").cast(pa.int64()) if are_whole[0] else values.cast(pa.float64())
                )
            columns[unique_name(key, columns)] = arrays.spread(values, places, len(texts))
    return columns


def _by_key(pairs: pa.Array, rows: Numbers) -> list[tuple[str, Numbers, pa.Array]]:
    halves = pc.split_pattern(pairs, "=").values
    keys = halves.take(arrays.from_numbers(np.arange(0, len(halves), 2))).dictionary_encode()
    check_width(len(keys.dictionary))
    codes = arrays.to_numbers(keys.indices).astype(np.uint16)
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return [
        (key, rows[group], halves.take(arrays.from_numbers(2 * group + 1)))
        for key, group in zip(keys.dictionary.to_pylist(), groups, strict=False)
    ]
