"""Gives a column the narrowest type that holds all of its cells. Text holds anything."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamd.export import arrays
from streamd.export.arrays import Numbers
from streamd.sdk import StreamdError

MAX_COLUMNS = 20_000
EXACT_IN_FLOAT = 1 << 53

_NUMBER = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"
_THOUSANDS = r"^\s*-?[1-9]\d{0,2}([.,' \x{a0}]\d{3})+([.,]\d+)?\s*$"
_IP_ADDRESS = r"^\d+(\.\d+){3}$"
_NO_VALUE = r"(?i)^(#?n/?a|null|none)$"
_PROBE_SIZE = 32


class Parsed(NamedTuple):
    """Rows, in the order of their lines."""

    lines: Numbers
    """The line that each came from."""
    columns: dict[str, pa.Array]
    is_typed: bool = True
    """If not, its text may yet turn out to be numbers."""
    comma_is_point: bool = False


def unique_name(name: str, taken: Any) -> str:
    return next(
        each for each in (name, *(f"{name}_{n}" for n in range(2, len(taken) + 3))) if each not in taken
    )


def check_width(count: int) -> None:
    if count > MAX_COLUMNS:
        raise StreamdError(
            f"the table would have over {MAX_COLUMNS:,} columns; export fewer streams at a time"
        )


def matching(texts: pa.Array, pattern: str) -> arrays.Mask:
    return arrays.to_mask(pc.match_substring_regex(texts, pattern))


def is_beyond_float(numbers: pa.Array) -> bool:
    ends = pc.min_max(numbers).as_py().values()
    return any(end is not None and EXACT_IN_FLOAT <= abs(end) < float("inf") for end in ends)


def typed(texts: pa.Array, *, comma_is_point: bool = False) -> pa.Array:
    if texts.null_count == len(texts):
        return pa.nulls(len(texts))
    if (
        comma_is_point
        and (has_point := matching(texts, r"\.")).any()
        and (has_point == matching(texts, _THOUSANDS)).all()
    ):
        return texts
    if (numbers := _numbers(texts)) is not None:
        return numbers
    trimmed = pc.utf8_trim_whitespace(texts)
    is_there = (np.diff(arrays.bounds_of(trimmed)) > 0) & ~matching(trimmed, _NO_VALUE)
    if not is_there.any():
        return pa.nulls(len(texts))
    trimmed = arrays.spread(trimmed.filter(arrays.from_mask(is_there)), np.flatnonzero(is_there), len(texts))
    if matching(trimmed, "(?i)^(true|false)$").sum() == is_there.sum():
        return trimmed.cast(pa.bool_())
    # 1,234 alone may be a thousand and more.
    has_comma = matching(trimmed, ",")
    comma_is_point |= bool((has_comma & ~matching(trimmed, r"^-?[1-9]\d{0,2},\d{3}$")).any())
    if comma_is_point and has_comma.any() and not matching(trimmed, r"\.").any():
        trimmed = pc.replace_substring(trimmed, ",", ".")
    return texts if (numbers := _numbers(trimmed)) is None else numbers


def with_spelling(values: pa.Array, texts: pa.Array) -> pa.Array:
    """Other rows may yet make the column text, in which 1.10 must not become 1.1."""
    return pa.StructArray.from_arrays([values, texts], ["value", "spelling"])


def settled(column: pa.ChunkedArray, *, as_text: bool = False) -> pa.ChunkedArray:
    """One of the two halves of `with_spelling`. Any other column stays as it is."""
    return column.flatten()[int(as_text)] if pa.types.is_struct(column.type) else column


def _numbers(texts: pa.Array) -> pa.Array | None:
    for kind in pa.int64(), pa.float64():
        try:
            texts[:_PROBE_SIZE].cast(kind)  # a failing cast goes through all its cells
            numbers = texts.cast(kind)
        except pa.ArrowInvalid:
            continue
        if kind == pa.int64():
            has_zero = arrays.to_mask(pc.starts_with(texts, "0")) & (np.diff(arrays.bounds_of(texts)) > 1)
            return None if has_zero.any() else numbers  # such as 007, which is a name
        is_infinite = arrays.to_mask(pc.is_inf(numbers))
        if is_infinite.any() and (is_infinite & matching(texts, r"\d")).any():
            return None  # such as 12E345, which is a name in hex
        return None if is_beyond_float(numbers) and matching(texts, r"^[-+]?\d{16,}$").any() else numbers
    return None


def stray_cell(texts: pa.Array) -> str | None:
    """The first that is no number, in text that is mostly numbers."""
    step = max(len(texts) // _PROBE_SIZE, 1)
    probe = texts.take(arrays.from_numbers(np.arange(0, len(texts), step))).drop_null()
    is_number = matching(probe, f"{_NUMBER}|{_THOUSANDS}|^-?\\d+,\\d+$") & ~matching(probe, _IP_ADDRESS)
    if 2 * is_number.sum() < max(len(probe), 1):
        return None
    is_word = matching(texts, ".") & ~matching(texts, _NUMBER)
    is_odd = is_word & ~matching(texts, _NO_VALUE)
    for is_stray in is_odd & ~matching(texts, r"^-?\d+,\d+$"), is_odd, is_word, matching(texts, _THOUSANDS):
        if is_stray.any():
            return str(texts[int(is_stray.argmax())].as_py())
    return None


def from_rows(lines: list[int], rows: list[dict[str, Any]]) -> Parsed:
    cells: dict[str, tuple[list[int], list[Any]]] = {}
    for number, row in enumerate(rows):
        for name, value in row.items():
            places, values = cells.get(name) or cells.setdefault(name, ([], []))
            if value is not None:
                places.append(number)
                values.append(value)
        check_width(len(cells))
    columns = {
        name: arrays.spread(_from_values(values), np.array(places, np.int64), len(rows))
        for name, (places, values) in cells.items()
    }
    return Parsed(np.array(lines, np.int64), columns)


def _from_values(values: list[Any]) -> pa.Array:
    kinds = set(map(type, values))
    largest = max((abs(value) for value in values if type(value) is int), default=0) if int in kinds else 0
    if kinds == {bool}:
        return arrays.from_mask(np.array(values))
    if kinds == {int} and largest < 1 << 63:
        return arrays.from_numbers(np.array(values))
    if kinds and kinds <= {int, float} and largest <= EXACT_IN_FLOAT:
        return arrays.from_numbers(np.array(values, np.float64).view(np.int64), pa.float64())
    if kinds == {bytes}:
        return arrays.from_bounds(b"".join(values), np.cumsum([0, *map(len, values)]))
    spell: dict[type, Callable[[Any], str]] = {bytes: bytes.hex, bool: lambda flag: str(flag).lower()}
    return arrays.from_texts([spell.get(type(each), str)(each) for each in values]) if values else pa.nulls(0)
