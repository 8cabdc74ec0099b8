"""Tells telemetry from other text by its first lines, and finds its separator and header."""

import functools
import re
from collections import Counter
from typing import NamedTuple

_SEPARATORS = (";", "\t", "|", ",", " ")
_LINES = 20
_PROBE_SIZE = 3000
_LONGEST_NUMBER = 64
_LONGEST_UNIT = 16
"""In a first message, a label up to this long is taken for a name or unit that will come back."""
_DIGIT = re.compile(r"\d")
_GAP = "' \xa0\u202f\udca0"
_GROUPED = rf"\d{{1,3}}(?:(?:[,{_GAP}]\d{{3}})+\.|(?:[.{_GAP}]\d{{3}})+,)\d+"
_DECIMAL = rf"[-+]?(?:{_GROUPED}|\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?(?: ?[^\d\s]{{1,4}})?"
_DAY_AND_MONTH = r"(?:\d{1,4}[-/ ])?(?:[A-Za-z]{3}[-/ ] ?){0,2}(?:\d\d?, )?"
_DATE = _DAY_AND_MONTH + r"\d[-\d/.:T ]{4,30}(?:Z|[-+][\d:]+| ?[A-Z]{2,4})?"
_NUMBER = re.compile(f"{_DECIMAL}|{_DATE}")
_JSON_VALUE = re.compile(r'"(?:[^"\\]|\\.)*"(?:\s*:)?|[^\s,:{}\[\]"]+')


class Dialect(NamedTuple):
    separator: str
    columns: int
    titles: list[str]
    """The header's, if there is one."""
    start: int
    """Where the rows start."""
    labels: int
    """About how many there are that differ."""
    is_json: bool
    fitness: float
    """The share of the rows' information that numbers seem to hold, or 0 if the lines are no rows."""


def _split(line: str, separator: str) -> list[str]:
    if line.startswith(("{", "[")):
        return [value.strip('"') for value in _JSON_VALUE.findall(line) if not value.endswith(":")]
    if separator == " ":
        cells = re.findall(r'(?:"[^"]*")+\S*|\S+', line)
    elif '"' in line:
        mark = re.escape(separator)
        cells = re.findall(rf'( *(?:"[^"]*")*[^{mark}]*){mark}', line + separator)
    else:
        cells = line.split(separator)
    return [cell.strip(' \r\t"\ufeff') for cell in cells]


def _is_number(cell: str) -> bool:
    return len(cell) <= _LONGEST_NUMBER and _NUMBER.fullmatch(cell) is not None


def _count_numbers(cells: list[str]) -> int:
    return sum(map(_is_number, cells))


def _count_words(cells: list[str]) -> int:
    return len({cell for cell in cells if cell and not _is_number(cell)})


def _last_lines(lines: list[str]) -> list[str]:
    """A few lines, past any titles. A long one counts by its start."""
    chosen: list[str] = []
    room = _PROBE_SIZE
    for line in reversed(lines[-_LINES:]):
        if line.strip() and room > 0:
            chosen.append(line[:_PROBE_SIZE])
            room -= len(line)
    return chosen


def _separator(lines: list[str]) -> str:
    """The one that leaves the fewest digits outside numbers. A comma may be a decimal mark."""

    def misfits(separator: str) -> int:
        cells = [cell for line in lines for cell in _split(line, separator)]
        return sum(len(cell) for cell in cells if _DIGIT.search(cell) and not _is_number(cell))

    common = [each for each in _SEPARATORS if 2 * sum(each in line.strip() for line in lines) > len(lines)]
    return min(common, key=misfits) if len(common) > 1 else [*common, ","][0]


@functools.lru_cache(maxsize=2)
def dialect_of(head: bytes) -> Dialect:
    *lines, rest = head.decode(errors="surrogateescape").split("\n" if b"\n" in head else "\r")
    probe = _last_lines(lines) if lines else []
    is_cut = len(rest) > _PROBE_SIZE and (len(lines) < 2 or len(rest) > max(map(len, lines)))
    probe = [rest[:_PROBE_SIZE]] if is_cut or not probe else probe
    is_json = 2 * sum(line.lstrip("\ufeff").startswith(("{", "[")) for line in probe) >= len(probe)
    separator = "," if is_json else _separator(probe)
    rows = [_split(line, separator) for line in probe]
    longest = max([*lines[-_LINES:], rest], key=len)
    columns = (
        1 << 16 if is_cut and len(rest) > 30_000 else max(map(len, rows)) * (len(longest) // _PROBE_SIZE + 1)
    )

    numeric = [row for row in rows if _count_numbers(row)]
    titles: list[str] = []
    start = 0
    if numeric and not is_json:
        titles, start = _header(lines, separator, max(numeric, key=_count_numbers))
    elif lines and not is_json:  # a live stream's header may come alone
        titles, start = rows[0], len(head) - len(rest.encode(errors="surrogateescape"))
    kinds = {cell for row in numeric for cell in row if cell and not _is_number(cell)}
    labels = len(kinds) * len(lines) // len(rows) if len(kinds) >= len(rows) > 2 else len(kinds)
    fitness = _share_of_numbers(numeric) if is_json or _is_table(rows, numeric, separator) else 0
    if is_cut and not lines and not is_json and separator != " " and len(set(rows[0])) > _PROBE_SIZE / 40:
        fitness = max(fitness, float(all(cell.count(" ") < 2 for cell in rows[0])))  # titles fill the head
    return Dialect(separator, columns, titles, start, labels, is_json, fitness)


def _is_table(rows: list[list[str]], numeric: list[list[str]], separator: str) -> bool:
    # Logs and prose have words between their numbers.
    if separator == " " and 3 * sum(map(_count_numbers, rows)) < 2 * sum(map(len, rows)):
        return False
    alike = max(Counter(map(len, numeric)).values(), default=0)
    return 2 * len(numeric) >= len(rows) and 4 * alike >= 3 * len(numeric)


def _stem_size(cells: tuple[str, ...]) -> int:
    """How many first letters they all share."""
    first, last = min(cells), max(cells)
    return next((at for at, letter in enumerate(first) if letter != last[at]), len(first))


def _share_of_numbers(rows: list[list[str]]) -> float:
    """A number is paid for every time, and a label that comes back only once, unless it is a phrase."""
    numbers = spelled = 0
    stems = [_stem_size(column) for column in zip(*rows, strict=False)] if len(rows) > 2 else []
    for (column, cell), count in Counter(cell for row in rows for cell in enumerate(row)).items():
        if _is_number(cell):
            numbers += min(len(cell), 8) + 2
        elif len(cell) <= _LONGEST_UNIT and " " not in cell and stems[column:] and stems[column] > 1:
            spelled += (count == 1) * (len(cell) - stems[column]) // 2  # a device's name
        elif cell.count(" ") > 1 or (count == 1 and (len(rows) > 2 or len(cell) > _LONGEST_UNIT)):
            spelled += len(cell) * (1 + 2 * cell.count(" "))
    return numbers / max(numbers + spelled, 1)


def _records(lines: list[str], separator: str) -> list[str]:
    """The lines, joined where a quoted cell goes on for a few more."""
    quoted = rf'(?<![^{re.escape(separator)}\n])"(?:[^"\n]|"")*+(?:\n(?:[^"\n]|"")*+){{0,4}}"'
    return re.findall(rf"((?:{quoted}|.)*+)\n", "\n".join(lines) + "\n")


def _header(lines: list[str], separator: str, row: list[str]) -> tuple[list[str], int]:
    """The titles of the columns, and the size of all that is ahead of the first line like `row`."""
    titles: list[str] = []
    size, usual = 0, _count_numbers(row[:64])
    for line in _records(lines[:200], separator):
        cells = _split(line, separator)
        is_wide = len(cells) >= len(row) - 1 and any(cells[len(cells) // 2 :]) and any(map(str.isalnum, line))
        has_title = (
            not titles
            and bool(cells)
            and _count_numbers(cells[:1]) < _count_numbers(row[:1])
            and bool(cells[0])
        )
        if is_wide and 2 * _count_numbers(cells[:64]) >= (1 if titles else usual) and not has_title:
            break
        if is_wide and (not titles or _count_words(cells) > _count_words(titles)):
            titles = cells
        size += len(line.encode(errors="surrogateescape")) + 1
    else:
        return [], 0
    # R leaves out the title of its row names.
    return [""] * (len(row) - len(titles)) + titles if titles else [], size
