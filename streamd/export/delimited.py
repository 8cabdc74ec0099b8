"""CSV and its kin. A line with no separator is one cell, as a bare number or a state is."""

import csv
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streamd.export import arrays
from streamd.export.arrays import Numbers
from streamd.export.cells import Parsed, check_width, matching, unique_name

VALUE = "value"

_SEPARATORS = "\t;|,"
# As in csrc/sdk/survey.h, which finds the headers that an index has.
_NOT_WORDS = r'(^|[,;\t|])[ "+.-]*\d|=|:\d'
_STARTS_AS_NUMBER = re.compile(r"[ +.-]*\d")
_NUMBER_OR_DATE = re.compile(r"[ +.-]*\d+([-/.,: ]|$|[eE][-+]|T\d)")
_SPACED_ROW = re.compile(r" *(?:[-+.]*+\d[-+\d.:/eETZ]*+(?: ++|(?=[\r\n]))){2,}[\r\n]+")
# At the start of a log's line, or in the brackets of a web server's.
_LOG_TIME = (
    r"(?:^|^\[|^\S+ \S+ \S+ \[)(?P<time>(?:\d{4}-\d\d-\d\d[T ]|\d\d/[A-Z][a-z]{2}/\d{4}:)"
    r"\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z| UTC| GMT| ?[-+]\d\d:?\d\d)?)"
)
_TIME_TITLE = re.compile(r"time|date|epoch|zeit|datum|^ts?$", re.IGNORECASE)
_OPENS_CELL, _CLOSES_CELL = r'(^|[,;\t|])"([^"]|"")*$', r'^([^"]|"")*"[,;\t|\r\n]'
_QUOTED = re.compile(r'"[^"]*"')
_HEAD_LINES = 100
_MOST_UNIT_LINES = 3


class Dialect(NamedTuple):
    separator: str
    """A line feed for lines that are one cell, and a space for any run of spaces."""
    titles: list[str]
    header: str = ""

    @property
    def names_a_time(self) -> bool:
        """That tells a header from a row that happens to be all words."""
        return any(map(_TIME_TITLE.search, self.titles))


def with_whole_cells(texts: pa.Array) -> tuple[pa.Array, Numbers]:
    """Joins the lines of a quoted cell. Also returns the last line of each that results."""
    ends_row = np.ones(len(texts), bool)
    data = arrays.joined(texts).to_pybytes()
    if b'"' in data and not data.startswith(b"{"):
        odd = np.flatnonzero(arrays.to_numbers(pc.count_substring(texts, '"')) % 2)
        lines = texts.take(arrays.from_numbers(odd))
        are_pairs = matching(lines, _OPENS_CELL)[:-1] & matching(lines, _CLOSES_CELL)[1:]
        for at in np.flatnonzero(are_pairs & (np.diff(odd) < _HEAD_LINES)):
            ends_row[odd[at] : odd[at + 1]] = False
    if not ends_row.all():
        bounds = arrays.bounds_of(texts)
        texts = arrays.from_bounds(data, bounds[np.append(True, ends_row)] - bounds[0]).view(pa.string())
    return texts, np.flatnonzero(ends_row)


def _cells(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line.strip("\r\n")], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return [line]
    return [cell.strip() for cell in cells]


def dialect_of_header(line: str, row: str | None = None) -> Dialect | None:
    """If the line can be a header, and the row has as many cells, or one more, as when R numbers its rows."""
    for separator in filter(_QUOTED.sub("", line).__contains__, _SEPARATORS):
        titles = _cells(line.lstrip("\ufeff").removeprefix("#"), separator)
        named = [title for title in titles if title]
        is_varied = (
            len(set(named)) > max(len(titles) // 2, 1) or len(named) == len(set(named)) == len(titles) - 1 > 0
        )
        extra = 0 if row is None else len(_cells(row, separator)) - len(titles)
        if is_varied and extra in (0, 1):
            return Dialect(separator, titles, line)
    return None


def _first_header(lines: list[str], is_message: bool) -> tuple[int, Dialect] | None:
    """Titles, units and notes may lie above the first row. The header has words where that has numbers."""

    def numbers_in(line: str, separator: str) -> list[bool]:
        return [bool(_STARTS_AS_NUMBER.match(cell)) for cell in _cells(line, separator)]

    # A row from further down shows how many cells there are.
    row = lines[-1]
    for at, line in enumerate(lines[:-1]):
        if dialect := dialect_of_header(line, row):
            ours, theirs = (numbers_in(each, dialect.separator) for each in (line, row))
            below = None if re.search(_NOT_WORDS, lines[at + 1]) else dialect_of_header(lines[at + 1], row)
            if any(ours) and below and below.names_a_time and not dialect.names_a_time:
                continue  # a title, as with a logger's serial number
            is_all_words = not any(ours) and not is_message
            if (
                is_all_words
                or (theirs[0] and not ours[0] and any(dialect.titles[0]))
                or (any(theirs) and not any(ours))
            ):
                return at, dialect
            if any(ours) and ours == theirs:
                return None
    are_numbers = [bool(_STARTS_AS_NUMBER.match(line)) for line in lines]
    is_one_column = not any(separator in line for line in lines for separator in _SEPARATORS)
    if is_one_column and not is_message and len(lines) > 1 and not are_numbers[0] and all(are_numbers[1:]):
        return 0, Dialect("\n", [lines[0].strip('"\r\n ')], lines[0])
    return None


def _spaced(lines: list[str], is_message: bool) -> tuple[int, Dialect] | None:
    """Numbers, dates and clocks with spaces between them, and the line of their header or -1."""
    rows = [at for at, line in enumerate(lines) if _SPACED_ROW.fullmatch(line)]
    if not rows or len(rows) < max(0.8 * (len(lines) - rows[0]), rows[0]):
        return None
    cells, above = lines[rows[0]].split(), rows[0] - 1
    titles = lines[above].lstrip("#%").split() if above >= 0 and not is_message else []
    # A date and its clock are one value, and so is 1 200 under one title.
    if len(titles) == 1 or (not titles and len(cells) == 2 and ":" in cells[1]):
        return None
    if len(titles) == len(cells) - 1 and ":" in cells[1]:  # one title for the date and the clock
        titles.insert(1, titles[0])
    if len(titles) == len(cells):
        return above, Dialect(" ", titles, lines[above])
    return -1, Dialect(" ", [""] * len(cells))


def _headerless(lines: list[str]) -> Dialect:
    for separator in _SEPARATORS:
        counts = sorted(_QUOTED.sub("", line).count(separator) for line in lines)
        if (usual := counts[len(counts) // 2]) and counts.count(usual) >= 0.8 * len(counts):
            return Dialect(separator, [""] * (usual + 1))
    return Dialect("\n", [VALUE])


class DelimitedReader:
    """For one source, whose header holds until the next."""

    def __init__(self, is_message: bool) -> None:
        self.dialect: Dialect | None = None
        self._is_message = is_message

    def begin(self, texts: pa.Array) -> int:
        """Learns the columns from the source's first lines. Returns how many of them lie above the rows."""
        lines = texts[:_HEAD_LINES].to_pylist()
        if spaced := _spaced(lines, self._is_message):
            at, self.dialect = spaced
            return at + 1
        # The last line may be a summary or be cut.
        found = _first_header(lines, self._is_message) or (
            len(lines) > 2 and _first_header(lines[:-1], self._is_message)
        )
        at, self.dialect = found or (-1, _headerless(lines))
        return at + 1 + (_count_units(lines[at + 1 :], self.dialect) if found else 0)

    def read(self, texts: pa.Array) -> Iterator[Parsed | int]:
        """Gives rows, and the numbers of lines that are no rows on purpose."""
        start, self.dialect = 0, self.dialect or _headerless(texts[:_HEAD_LINES].to_pylist())
        for at, dialect in [*self._headers(texts), (len(texts), None)]:
            assert self.dialect is not None
            if at > start:
                yield from _rows(texts[start:at], start, self.dialect)
            start, self.dialect = at + 1, dialect or self.dialect
            if dialect:
                yield at

    def _headers(self, texts: pa.Array) -> Iterator[tuple[int, Dialect]]:
        """Those that change the columns."""
        firsts = np.frombuffer(texts.buffers()[2], np.uint8)[arrays.bounds_of(texts)[:-1]]
        places = np.flatnonzero((firsts < ord("0")) | (firsts > ord("9")))
        lines = texts.take(arrays.from_numbers(places))
        words = places[matching(lines, "[,;\t|]") & ~matching(lines, _NOT_WORDS)].tolist()
        current = self.dialect or Dialect("", [])
        for _, group in itertools.groupby(enumerate(words), lambda pair: pair[1] - pair[0]):
            run = [at for _, at in group]
            if len(run) > _HEAD_LINES:
                continue
            # At the end of what has come so far, there is no row to judge by.
            row = texts[run[-1] + 1].as_py() if run[-1] + 1 < len(texts) else None
            for at in run:
                if (line := texts[at].as_py()) == current.header:
                    break
                dialect = dialect_of_header(line, row)
                if dialect and (dialect.names_a_time or any(set(dialect.titles) & set(current.titles))):
                    yield at, (current := dialect)
                    break


def _count_units(lines: list[str], dialect: Dialect) -> int:
    """The lines under a header that are all words, where a row starts with a number or a date."""
    if not _NUMBER_OR_DATE.match([*_cells(lines[-1], dialect.separator), ""][0]):
        return 0
    are_words = [bool(re.search("[,;\t|]", line)) and not re.search(_NOT_WORDS, line) for line in lines]
    count = [*are_words, False].index(False)
    return count if count <= _MOST_UNIT_LINES and not any(are_words[count:]) else min(count, 1)


def _rows(texts: pa.Array, first: int, dialect: Dialect) -> Iterator[Parsed | int]:
    numbers = np.arange(first, first + len(texts))
    if dialect.header:
        is_repeat = arrays.to_mask(pc.starts_with(texts, dialect.header.lstrip("\ufeff")))
        if is_repeat.any():
            yield from numbers[is_repeat].tolist()
            texts, numbers = texts.filter(arrays.from_mask(~is_repeat)), numbers[~is_repeat]
    if not len(texts):
        return
    if dialect.separator == " ":
        trimmed = pc.replace_substring_regex(pc.utf8_ltrim(texts, " "), r" +(\r?\n)", r"\1")
        texts, dialect = pc.replace_substring_regex(trimmed, " +", "\t"), dialect._replace(separator="\t")
    if dialect.separator not in _SEPARATORS:
        cells = {dialect.titles[0]: pc.utf8_rtrim(texts, "\r\n")}
        if matching(texts[:_HEAD_LINES], _LOG_TIME).any():
            cells[unique_name("timestamp", cells)] = pc.extract_regex(texts, _LOG_TIME).flatten()[0]
        yield Parsed(numbers, cells, is_typed=False)
        return
    titles = dialect.titles
    if (columns := _split(texts, dialect.separator, len(titles))) is None:
        quoted = rf'(^|[{dialect.separator}])"([^"]|"")*"'
        bare = pc.replace_substring_regex(texts, quoted, r"\1")
        counts = arrays.to_numbers(pc.count_substring(bare, dialect.separator)) + 1
        if dialect.header and np.count_nonzero(counts == len(titles) + 1) > len(counts) / 2:
            has_trailing_separator = matching(texts[:1], rf"[{dialect.separator}]\s*$").all()
            titles = [*titles, ""] if has_trailing_separator else ["row", *titles]
        fits = (counts == len(titles)) & ~matching(bare, rf'(^|[{dialect.separator}])"|\r[^\n]')
        numbers = numbers[fits]
        columns = _split(texts.filter(arrays.from_mask(fits)), dialect.separator, len(titles))
    if columns:
        named: dict[str, pa.Array] = {}
        for place, (title, column) in enumerate(zip(titles, columns, strict=True), 1):
            if title or not dialect.header or column.null_count < len(column):
                named[unique_name(title or f"column{place}", named)] = column
        if f"{dialect.separator} " in dialect.header:
            named = {name: pc.utf8_ltrim(column, " ") for name, column in named.items()}
        has_commas = (
            dialect.separator == ";"
            and matching(texts[:_HEAD_LINES], r'(^|;)[" -]*[\d.]+,\d+"?(;|\s*$)').any()
        )
        yield Parsed(numbers, named, is_typed=False, comma_is_point=bool(has_commas))


def _split(texts: pa.Array, separator: str, count: int) -> list[pa.Array] | None:
    """None unless each line is a row of so many cells."""
    check_width(count)
    names, data = [*map(str, range(count))], arrays.joined(texts)
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    return (
        [column.chunk(0) for column in table.combine_chunks().columns] if len(table) == len(texts) else None
    )
