"""Finds the syntax of telemetry from its first lines: the separator, the header and the columns."""

import functools
import re
from typing import Literal, NamedTuple

Looks = Literal["words", "rows", "readings"]

_SEPARATORS = (";", "\t", "|", ",", " ")
_LINES = 20
_LONGEST_PREAMBLE = 400
_PROBE_SIZE = 3000
_LONGEST_NUMBER = 64
_DIGIT = re.compile(r"\d")
_GAP = "' \xa0\u202f\udca0"
_GROUPED = rf"\d{{1,3}}(?:(?:[,{_GAP}]\d{{3}})+\.|(?:[.{_GAP}]\d{{3}})+,)\d+"
_DECIMAL = rf"[-+(\u2212]?(?:{_GROUPED}|\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?(?: ?[^\d\s]{{1,4}})?"
_DAY_AND_MONTH = r"(?:\d{1,4}[-/ ])?(?:[A-Za-z]{3}[-/ ] ?){0,2}(?:\d\d?, )?"
_DATE = _DAY_AND_MONTH + r"\d[-\d/.:T ]{4,30}(?:(?<=:\d\d),\d{1,9})?(?:Z|[-+][\d:]+| ?[A-Z]{2,4})?"
_NUMBER = re.compile(f"{_DECIMAL}|{_DATE}")
_JSON_VALUE = re.compile(r'"(?:[^"\\]|\\.)*"(?:\s*:)?|[^\s,:{}\[\]"]+')
_NAME = r"(?:[^\s,=\\]|\\.)++"
_FIELD = rf'{_NAME}=(?:"(?:[^"\\]|\\.)*+"|[-+.\w]++)'
_LINE_PROTOCOL = re.compile(rf"{_NAME}(?:,{_NAME}={_NAME})*+ {_FIELD}(?:,{_FIELD})*+(?: \d+)?\s*")


class Dialect(NamedTuple):
    separator: str
    columns: int
    titles: list[str]
    """The header's, if there is one."""
    start: int
    """Where the rows start."""
    labels: int
    """About how many there are that differ."""
    has_keys: bool
    """It is JSON or line protocol, whose lines name their values."""
    is_line_protocol: bool
    looks: Looks


def split(line: str, separator: str) -> list[str]:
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
        cells = [cell for line in lines for cell in split(line, separator)]
        return sum(len(cell) for cell in cells if _DIGIT.search(cell) and not _is_number(cell))

    common = [each for each in _SEPARATORS if 2 * sum(each in line.strip() for line in lines) > len(lines)]
    return min(common, key=misfits) if len(common) > 1 else [*common, ","][0]


@functools.lru_cache(maxsize=2)
def dialect_of(head: bytes) -> Dialect:
    *lines, rest = head.decode(errors="surrogateescape").split("\n" if b"\n" in head else "\r")
    probe = _last_lines(lines) if lines else []
    is_cut = len(rest) > _PROBE_SIZE and (len(lines) < 2 or len(rest) > max(map(len, lines)))
    probe = [rest[:_PROBE_SIZE]] if is_cut or not probe else probe
    if 2 * sum(_LINE_PROTOCOL.fullmatch(line) is not None for line in probe) > len(probe):
        series = len({line.partition(" ")[0] for line in lines})
        return Dialect(",", max(line.count("=") for line in probe) + 1, [], 0, series, True, True, "readings")
    is_json = 2 * sum(line.lstrip("\ufeff").startswith(("{", "[")) for line in probe) >= len(probe)
    separator = "," if is_json else _separator(probe)
    rows = [split(line, separator) for line in probe]
    longest = max([*lines[-_LINES:], rest], key=len)
    columns = (
        1 << 16 if is_cut and len(rest) > 30_000 else max(map(len, rows)) * (len(longest) // _PROBE_SIZE + 1)
    )

    numeric = [row for row in rows if _count_numbers(row)]
    titles: list[str] = []
    start = 0
    if numeric and not is_json:
        titles, start = _header(lines, separator, numeric)
    elif lines and not is_json:  # a live stream's header may come alone
        titles, start = rows[0], len(head) - len(rest.encode(errors="surrogateescape"))
    kinds = {cell for row in numeric for cell in row if cell and not _is_number(cell)}
    labels = len(kinds) * len(lines) // len(rows) if len(kinds) >= len(rows) > 2 else len(kinds)
    looks: Looks = "rows" if is_cut and not numeric and separator != " " else _looks(numeric, separator)
    return Dialect(separator, columns, titles, start, labels, is_json, False, looks)


def _looks(rows: list[list[str]], separator: str) -> Looks:
    """Of the lines with numbers. Logs and prose have more words than those, and are not worth a trial."""
    cells = [cell for row in rows for cell in row if cell]
    share = _count_numbers(cells) / max(len(cells), 1)
    if share <= (0.6 if separator == " " else 0):
        return "words"
    has_phrases = any(cell.count(" ") > 1 and not _is_number(cell) for cell in cells)
    return "readings" if share > 0.2 and not has_phrases else "rows"


def records(lines: list[str], separator: str) -> list[str]:
    """The lines, joined where a quoted cell goes on for a few more."""
    quoted = rf'(?<![^{re.escape(separator)}\n])"(?:[^"\n]|"")*+(?:\n(?:[^"\n]|"")*+){{0,4}}"'
    return re.findall(rf"((?:{quoted}|.)*+)\n", "\n".join(lines) + "\n")


def _header(lines: list[str], separator: str, rows: list[list[str]]) -> tuple[list[str], int]:
    """The titles of the columns, and the size of all that is ahead of the first line like the `rows`."""
    row = max(rows, key=_count_numbers)
    usual, starts_with_word = _count_numbers(row[:64]), _count_words([each[0] for each in rows]) > 0
    titles: list[str] = []
    size, start, rows_seen = 0, None, 0
    for line in records(lines[:_LONGEST_PREAMBLE], separator):
        cells = split(line, separator)
        is_wide = len(cells) >= len(row) - 1 and any(cells[len(cells) // 2 :]) and any(map(str.isalnum, line))
        numbers = _count_numbers(cells[:64]) if is_wide else 0
        is_named = not starts_with_word and _count_words(cells[:1]) > 0
        if 2 * numbers >= (1 if titles else usual) and not is_named:
            start = size if start is None else start
        elif is_wide and start is None and (not titles or _count_words(cells) > _count_words(titles)):
            titles = cells
        elif is_wide and not numbers and not titles and _count_words(cells) >= max(len(row), 2):
            titles, start, rows_seen = cells, None, 0  # what looked like rows was a part of the preamble
        size += len(line.encode(errors="surrogateescape")) + 1
        rows_seen += start is not None
        if start is not None and (titles or rows_seen > _LINES or size - start > _PROBE_SIZE):
            break
    if start is None:
        return [], 0
    # R leaves out the title of its row names.
    return [""] * (len(row) - len(titles)) + titles if titles else [], start
