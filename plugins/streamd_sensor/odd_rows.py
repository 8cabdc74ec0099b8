"""Finds the rows of a table that are no readings, such as totals, and the cells that could not be read."""

import functools
import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from streamd_sensor import kernels, sniffing
from streamd_sensor.kernels import Table

_MOST_COLUMNS_CHECKED = 64
_MOST_GAPS_CHECKED = 500


class Lines:
    """A table's rows, which are split only if one is asked for."""

    def __init__(self, text: bytes, first_row: int, separator: str) -> None:
        self._text, self._first_row, self._separator = text, first_row, separator

    @functools.cached_property
    def _rows(self) -> list[str]:
        return sniffing.records(self._text.decode(errors="replace").split("\n"), self._separator)

    def cells(self, row: int) -> list[str]:
        return sniffing.split(self._rows[row], self._separator) if row < len(self._rows) else []

    def place(self, row: int) -> str:
        return f"line {self._first_row + row + 1}"


def sifted(
    readings: NDArray[np.void], table: Table, lines: Lines, warn: Callable[[str], object]
) -> NDArray[np.void]:
    """The readings without those of summaries."""
    if len(summaries := _summaries(readings, table, lines)):
        start = next(filter(None, lines.cells(summaries[0])), "")
        warn(f"{lines.place(summaries[0])} ({start[:40]!r}){_more(len(summaries))} left out as no reading")
        readings = readings[~np.isin(readings["row"], summaries)]
    if unread := _unread_cells(readings, table, lines):
        row, column, cell = min(unread)
        where = f"{cell[:40]!r} in {lines.place(row)}, column {table.column_names[column]!r},"
        warn(f"{where}{_more(len(unread))} left out as no number")
    return readings


def _more(count: int) -> str:
    return f" and {count - 1} more are" if count > 1 else " is"


def _of_the_table(table: Table, is_wanted: NDArray[np.bool_]) -> list[int]:
    """A stray line of JSON has columns too."""
    return [column for column in np.flatnonzero(is_wanted).tolist() if table.column_keys[column].isdecimal()]


def _summaries(readings: NDArray[np.void], table: Table, lines: Lines) -> NDArray[np.int64]:
    """Rows with a word where nearly all have a time or an identifier, and last rows that lack it."""
    rows, counts = np.unique(readings["row"]), np.bincount(readings["column"])
    full = _of_the_table(table, counts >= 0.9 * len(rows))
    if not full:
        return rows[:0]
    column = max(full, key=lambda each: (table.roles[each] == kernels.ROLE_DATE, bool(table.roles[each])))
    filled = readings["row"][readings["column"] == column]
    at, last = int(table.column_keys[column]) - 1, filled.max()

    def is_summary(row: int) -> bool:
        cell = "".join(lines.cells(row)[at : at + 1])
        is_word = bool(re.match(r"[^\W\d]{2}", cell)) and cell.lower() not in (
            "na",
            "nan",
            "null",
            "none",
            "inf",
        )
        return (is_word or row > last) if table.roles[column] else (is_word and row > last and not at)

    return np.array([row for row in np.setdiff1d(rows, filled).tolist() if is_summary(row)], np.int64)


def _unread_cells(readings: NDArray[np.void], table: Table, lines: Lines) -> list[tuple[int, int, str]]:
    """Cells with digits that gave no number, in columns that are mostly measurements."""
    rows, counts = np.unique(readings["row"]), np.bincount(readings["column"])
    found = []
    for column in _of_the_table(table, (counts < len(rows)) & (4 * counts > len(rows)))[
        :_MOST_COLUMNS_CHECKED
    ]:
        if table.roles[column] or table.column_keys.count(table.column_keys[column]) > 1:
            continue  # runs of bare numbers share their column
        at = int(table.column_keys[column]) - 1
        gaps = np.setdiff1d(rows, readings["row"][readings["column"] == column])[:_MOST_GAPS_CHECKED].tolist()
        cells = ((row, "".join(lines.cells(row)[at : at + 1])) for row in gaps)
        found += [(row, column, cell) for row, cell in cells if re.search(r"\d", cell)]
    return found
