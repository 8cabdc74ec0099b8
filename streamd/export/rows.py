"""Turns one source's lines and messages into the rows that are wanted, with typed columns."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamd.export import arrays, cells, local_time
from streamd.export.arrays import Mask, Numbers
from streamd.export.cells import Parsed, matching, unique_name
from streamd.export.delimited import DelimitedReader, with_whole_cells
from streamd.export.gathering import NO_ARRIVAL, Lines, Source, is_text
from streamd.export.report import Report
from streamd.export.request import ARRIVAL, Request
from streamd.export.timing import TimeReader, Times
from streamd.sdk import StreamdError
from streamd.store.line_protocol import NANOSECONDS, precision_of

TIME, STREAM, UNPARSED = "time", "stream", "unparsed"
FIXED_COLUMNS = (TIME, STREAM, ARRIVAL)

_BLANK = "^[\ufeff\\s,;]*$"
# A point whose last field goes on in the next line.
_OPEN_STRING = r'^(\\.|[^ ",{\[])+(,[^ =]+=.*)? (\\.|[^ =])+=(.*=)?"([^"\\]|\\.)*\\?\n$'
_JSON = '^\\s*(\\{\\s*["}]|\\[\\s*[-\\d{\\["][^\\]]*.*\\]\\s*$)'


class RowReader:
    """`head` gives the source's first lines, if reading starts after them."""

    def __init__(
        self,
        source: Source,
        request: Request,
        report: Report,
        head: Callable[[], Lines | None],
        proven_order: Callable[[], int],
    ) -> None:
        self.delimited = DelimitedReader(is_message=source.topic is not None)
        self._source = source
        self._request = request
        self._report = report
        self._head = head
        self._times = TimeReader(source.name, request, proven_order)
        self._unit = NANOSECONDS.get(precision_of(source.name) or "")
        self._has_points = self._unit is not None

    def of_messages(self, messages: list[tuple[int, bytes]]) -> pa.Table:
        from streamd.codecs.message_fields import fields_of

        found = [fields_of(payload) for _, payload in messages]
        if 2 * found.count(None) > len(found):  # the others have a known form only by chance
            found = [None] * len(found)
        rows = [fields or {"payload": payload} for fields, (_, payload) in zip(found, messages, strict=True)]
        parsed = cells.from_rows([*range(len(rows))], rows)
        return self._table(parsed, np.array([time for time, _ in messages], np.int64))

    def of_lines(self, lines: Lines) -> Iterator[pa.Table]:
        """Rows of one format keep their order."""
        if "\0" in lines.texts[0].as_py() and not is_text(arrays.joined(lines.texts[:9]).to_pybytes()):
            raise StreamdError(f"{self._source.name} is not text in UTF-8 or UTF-16, so it has no rows")
        texts, last_lines = self._with_whole_rows(_without_mark(lines.texts))
        lines, is_open = Lines(texts, lines.arrivals[last_lines]), np.ones(len(texts), bool)
        for part in self._parts(texts, is_open):
            is_open[part.lines] = False
            if len(part.lines):
                yield self._table(part, lines.arrivals)
        if len(strays := np.flatnonzero(is_open)):
            column = pc.utf8_rtrim(texts.take(arrays.from_numbers(strays)), "\r\n")
            self._report.unparsed(self._source.name, "fits no row", column)
            yield self._table(Parsed(strays, {}), lines.arrivals, unparsed=column)

    def _with_whole_rows(self, texts: pa.Array) -> tuple[pa.Array, Numbers]:
        may_have_strings = self.delimited.dialect is None and b'="' in arrays.joined(texts).to_pybytes()
        if not (may_have_strings and matching(texts, _OPEN_STRING).any()):
            return with_whole_cells(texts)
        from streamd.export.points import with_whole_points

        return with_whole_points(texts)

    def _parts(self, texts: pa.Array, is_open: Mask) -> Iterator[Parsed]:
        """Clears `is_open` for lines that are no rows on purpose."""
        is_json, is_other, _ = _kinds(texts)
        is_open &= is_json | is_other
        if is_json.any():
            from streamd.export.json_lines import read_json

            yield _placed(read_json(_chosen(texts, is_json)), is_json)
        if not is_other.any():
            return
        others = _chosen(texts, is_other)
        if self.delimited.dialect is None and (self._has_points or "=" in others[0].as_py()):
            from streamd.export.points import is_point, read_points

            if self._has_points or is_point(others[0].as_py()):
                self._has_points = True
                is_other &= ~(is_comment := arrays.to_mask(pc.starts_with(texts, "#")))
                is_open &= ~is_comment
                yield _placed(read_points(_chosen(texts, is_other)), is_other)
                return
        if self.delimited.dialect is None:
            above = self._begin_table(texts, others)
            is_other[above] = False
            is_open[above] = matching(
                texts.take(arrays.from_numbers(above)), r"^\s*\d"
            )  # it may be a reading
            others = _chosen(texts, is_other)
        places = np.flatnonzero(is_other)
        for part in self.delimited.read(others) if len(others) else ():
            if isinstance(part, Parsed):
                yield part._replace(lines=places[part.lines])
            else:
                is_open[places[part]] = False

    def _begin_table(self, texts: pa.Array, rows: pa.Array) -> Numbers:
        """Learns the columns from the source's start. Returns the lines of `texts` above its rows."""
        are_bare_messages = self._source.topic is not None and not matching(rows[:1], "[,;\t|]").any()
        head = None if are_bare_messages else self._head()
        first_lines = _without_mark(head.texts) if head and len(head.texts) else texts
        _, is_row, is_note = _kinds(first_lines)
        is_note[is_row.argmax() :] = False  # a header may be written as a comment
        places = np.flatnonzero(is_row | is_note)
        count = self.delimited.begin(_chosen(first_lines, is_row | is_note)) if len(places) else 0
        return places[: count if first_lines is texts else 0]

    def _table(self, parsed: Parsed, arrivals: Numbers, unparsed: pa.Array | None = None) -> pa.Table:
        columns, arrivals = dict(parsed.columns), arrivals[parsed.lines]
        own = self._times.read(columns, self._unit) if columns else None
        if columns:
            fallback = [ARRIVAL] if (arrivals != NO_ARRIVAL).any() else []
            self._report.took(self._source.name, self._times.names if own else fallback, columns)
        if own and len(strays := np.flatnonzero(~own.is_read & ~own.is_missing)):
            cell = columns[self._times.names[0]].take(arrays.from_numbers(strays)).cast(pa.string())
            self._report.unparsed(self._source.name, "is no time, so its row has none", cell)
            unparsed = arrays.spread(cell, strays, len(arrivals))
        for name in self._times.names if own else ():
            del columns[name]
        time, is_wanted = self._timed(own, arrivals, bool(parsed.columns))
        if not parsed.columns and unparsed is not None:
            time = pa.nulls(len(time))
        everything = is_wanted.all()
        wanted = arrays.from_mask(is_wanted)
        count = int(is_wanted.sum())
        table = {
            TIME: time.filter(wanted),
            STREAM: pa.repeat(arrays.from_texts([self._source.name])[0], count),
            ARRIVAL: _timestamps(arrivals, "us", "UTC", arrivals != NO_ARRIVAL).filter(wanted),
        }
        taken = {*FIXED_COLUMNS, UNPARSED}
        for title, column in columns.items():
            name = unique_name(title, {*taken, *columns}) if title in taken else title
            if self._request.columns is None or name in self._request.columns:
                table[name] = self._typed(name, column if everything else column.filter(wanted), parsed)
        if unparsed is not None and (unparsed := unparsed.filter(wanted)).null_count < count:
            table[UNPARSED] = unparsed
        return pa.Table.from_arrays([*table.values()], [*table])

    def _typed(self, name: str, column: pa.Array, parsed: Parsed) -> pa.Array:
        if not parsed.is_typed:
            values = cells.typed(column, comma_is_point=parsed.comma_is_point)
            if values.type != pa.string():
                return cells.with_spelling(values, column)
        if column.type == pa.string() and (cell := cells.stray_cell(column)) is not None:
            self._report.kept_as_text(self._source.name, name, cell)
        return column

    def _timed(self, own: Times | None, arrivals: Numbers, has_cells: bool) -> tuple[pa.Array, Mask]:
        """The column of times, and which rows are wanted. A row without a time is placed by its arrival."""
        has_arrival = arrivals != NO_ARRIVAL
        times, is_local = np.where(has_arrival, arrivals, 0) * 1000, False
        is_known = is_placed = has_arrival
        if own is not None:
            values, is_local = own.values, bool(own.is_local.any() and (own.is_local == own.is_read).all())
            if is_local and not own.is_read.all():
                times = local_time.to_local(times)
            elif not is_local and own.is_local.any():
                values = np.where(own.is_local, local_time.to_utc(values), values)
            times = np.where(own.is_read, values, times)
            is_known, is_placed = own.is_read | (own.is_missing & has_arrival), own.is_read | has_arrival
        is_wanted = np.ones(len(times), bool)
        if self._request.times.is_timed:
            since, until = local_time.bounds(self._request.times, local=is_local)
            is_wanted = is_placed & (since <= times) & (times < until)
            if own is None and has_cells and not is_placed.all():
                self._report.unplaced(self._source.name)
        if not is_known.any():
            return pa.nulls(len(times)), is_wanted
        zone = None if is_local else "UTC"
        if (times[is_known & is_wanted] % 1000).any():
            return _timestamps(times, "ns", zone, is_known), is_wanted
        return _timestamps(times // 1000, "us", zone, is_known), is_wanted


def _timestamps(values: Numbers, unit: str, zone: str | None, valid: Mask) -> pa.Array:
    return arrays.from_numbers(values, pa.timestamp(unit, zone), None if valid.all() else valid)


def _without_mark(texts: pa.Array) -> pa.Array:
    has_mark = pc.any(pc.starts_with(texts, "\ufeff")).as_py()
    return pc.utf8_ltrim(texts, "\ufeff") if has_mark else texts


def _kinds(texts: pa.Array) -> tuple[Mask, Mask, Mask]:
    """Which lines are JSON, which are other rows, and which are comments. The rest are blank."""
    bounds, codes = arrays.bounds_of(texts), np.frombuffer(texts.buffers()[2], np.uint8)
    firsts = codes[bounds[:-1]]
    is_json, is_comment = firsts == ord("{"), np.zeros(len(texts), bool)
    is_other = ~is_json
    doubtful = np.flatnonzero(np.isin(firsts, np.frombuffer(b"[ \t\r\n,;#", np.uint8)))
    if len(doubtful):
        lines = texts.take(arrays.from_numbers(doubtful))
        is_json[doubtful] = matching(lines, _JSON)
        is_comment[doubtful] = matching(lines, r"^#[#\s]")  # as #ff0000 is not
        is_other[doubtful] = ~(is_json[doubtful] | is_comment[doubtful] | matching(lines, _BLANK))
    return is_json, is_other, is_comment


def _chosen(texts: pa.Array, mask: Mask) -> pa.Array:
    return texts if mask.all() else texts.filter(arrays.from_mask(mask))


def _placed(parsed: Parsed, mask: Mask) -> Parsed:
    return parsed._replace(lines=np.flatnonzero(mask)[parsed.lines])
