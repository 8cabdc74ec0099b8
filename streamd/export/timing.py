"""Finds the column that has the readings' own time, and reads it."""

import functools
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamd.archive import own_times
from streamd.archive.own_times import Trait
from streamd.export import arrays
from streamd.export.arrays import Mask, Numbers
from streamd.export.cells import matching
from streamd.export.request import ARRIVAL, Request
from streamd.sdk import StreamdError

_NAMES = re.compile(r"[_@]?(timestamp|time|date[ _/-]?time|date|ts|t|bt|epoch|unix[ _]?time)", re.IGNORECASE)
_HINTS = re.compile(
    r"time|date|epoch|stamp|zeit|datum|utc|_at$|[a-z]At$|seen$|(^|[_.])ts($|_)", re.IGNORECASE
)
_CLOCK = r"^\s*\d{1,2}:\d\d"
_SHORT_DATE = r"^\s*\d{1,2}[-/.](\d{1,2}|[A-Za-z]{3})[-/.]\d\d($|[ T,])"
_PROBE_SIZE = 32
_BOTH_ORDERS = Trait.DAY_FIRST | Trait.MONTH_FIRST
_EPOCH = datetime(1970, 1, 1)


class Times(NamedTuple):
    values: Numbers
    """Nanoseconds since 1970."""
    is_read: Mask
    is_local: Mask
    is_missing: Mask
    """Its cell is empty, where the others that are not read hold something else."""


def _as_text(column: pa.Array) -> pa.Array:
    return column.cast(pa.string()) if column.type != pa.binary() else pa.nulls(len(column), pa.string())


def _read(texts: pa.Array) -> tuple[Numbers, Numbers, np.ndarray]:
    times, swapped = np.zeros((2, len(texts)), np.int64)
    traits = np.zeros(len(texts), np.uint8)
    own_times.read_times(texts.buffers()[2] or b"", arrays.bounds_of(texts), times, swapped, traits)
    return times, swapped, traits


def _probe(column: pa.Array) -> pa.Array:
    return _as_text((column.drop_null() if column.null_count else column)[:_PROBE_SIZE])


def _rank(name: str, place: int) -> int:
    """The lowest is the likeliest."""
    if _NAMES.fullmatch(name):
        return 0
    return 1 if _NAMES.fullmatch(name.rpartition(".")[2]) else 2 if _HINTS.search(name) else 3 + (place > 0)


def _find(columns: dict[str, pa.Array], request: Request) -> list[str]:
    """A column of times, or one of dates and one of clocks, or none."""
    ranks = {name: _rank(name, place) for place, name in enumerate(columns)}
    for place, name in sorted(enumerate(columns), key=lambda pair: ranks[pair[1]]):
        if ranks[name] > 3 and columns[name].type != pa.string():
            continue
        probe = _probe(columns[name])
        traits, is_count = _read(probe)[2], matching(probe, r"^[\d.eE+ ]*$") & ~matching(probe, r"\..*\.")
        is_day = (traits & Trait.WHOLE_DAY).any()
        is_short = 2 * matching(probe, _SHORT_DATE).sum() > len(probe)
        if ranks[name] <= 3 and request.has_own_spelling and _spelled(probe, request).is_read.any():
            return [name]
        if 2 * np.count_nonzero(traits) < max(len(probe), 1) and not (is_short and ranks[name] <= 2):
            continue
        # A count may be a meter's, and a date that of a device's firmware.
        if is_count.any() and (
            (ranks[name] > 2 and name != "column1") or (is_day and "date" not in name.lower())
        ):
            continue
        if is_day or (is_short and not matching(probe, ":").any()):
            texts = (other for other in columns if other != name and columns[other].type == pa.string())
            clocks = [other for other in texts if matching(_probe(columns[other])[:1], _CLOCK).any()]
            if clocks:
                return [name, min(clocks, key=ranks.__getitem__)]
            if ranks[name] > 1 and place:
                continue
        return [name]
    return []


def _spelled(texts: pa.Array, request: Request) -> Times:
    @functools.cache
    def read(text: str | None) -> tuple[int, bool, bool]:
        try:
            moment = datetime.strptime((text or "").strip(), request.time_format or "")
        except ValueError:
            return 0, False, False
        since = moment - (_EPOCH.replace(tzinfo=UTC) if moment.tzinfo else _EPOCH)
        return (
            (since // timedelta(microseconds=1) * 1000, True, not moment.tzinfo)
            if 1700 < moment.year < 2250
            else (0, False, False)
        )

    found = np.array([*map(read, texts.to_pylist())], np.int64).reshape(-1, 3)
    return Times(found[:, 0], found[:, 1] > 0, found[:, 2] > 0, arrays.to_mask(texts.is_null()))


class TimeReader:
    """For one source. `proven_order` looks through all of its stream for dates that show their order."""

    def __init__(self, source: str, request: Request, proven_order: Callable[[], int]) -> None:
        self.names: list[str] = []
        """The columns that it has last read."""
        self._source = source
        self._request = request
        self._proven_order = proven_order
        self._order = {None: 0, True: Trait.DAY_FIRST, False: Trait.MONTH_FIRST}[request.is_day_first]

    def read(self, columns: dict[str, pa.Array], unit: int | None = None) -> Times | None:
        """None if the rows have no time of their own. `unit` is the nanoseconds of a count, if known."""
        wanted = self._request.time
        if wanted == ARRIVAL:
            return None
        names = ([wanted] if wanted in columns else wanted.split(",")) if wanted else self.names
        if not (wanted or (names and all(name in columns for name in names))):
            names = [next(iter(columns))] if unit else _find(columns, self._request)
        if not names or any(name not in columns for name in names):
            return None
        self.names, parts = names, [_as_text(columns[name]) for name in names]
        texts = (
            parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*parts, arrays.from_texts([" "])[0])
        )
        is_missing = arrays.to_mask(texts.is_null())
        if unit and not wanted:
            counts = [int(text or 0) * unit for text in texts.to_pylist()]
            is_read = np.array([abs(count) < 1 << 63 for count in counts]) & ~is_missing
            values = np.array([count if abs(count) < 1 << 63 else 0 for count in counts], np.int64)
            return Times(values, is_read, np.zeros(len(texts), bool), is_missing)
        if self._request.has_own_spelling:
            return _spelled(texts, self._request)
        times, swapped, traits = _read(texts)
        is_read = traits > 0
        if not is_read.any() and len(short := texts.filter(arrays.from_mask(matching(texts, _SHORT_DATE)))):
            raise self._ambiguous(short[0].as_py(), "has a year of two digits", "%d/%m/%y %H:%M")
        if (orders := traits & _BOTH_ORDERS).any():
            order = self._settled_order(texts, orders, times != swapped)
            is_read &= (orders == 0) | (orders & order > 0)
            times = swapped if order == Trait.MONTH_FIRST else times
        return Times(times, is_read, is_read & (traits & Trait.IN_UTC == 0), is_missing)

    def _settled_order(self, texts: pa.Array, orders: np.ndarray, differs: Mask) -> int:
        order: int = self._order
        if self._request.is_day_first is None:
            order |= int(np.bitwise_or.reduce(orders[orders != _BOTH_ORDERS]))
        if differs.any() and (order := order or self._proven_order()) in (0, _BOTH_ORDERS):
            raise self._ambiguous(
                texts[int(differs.argmax())].as_py(), "may have the day or the month first", "%d/%m/%Y"
            )
        self._order = order
        return order or _BOTH_ORDERS

    def _ambiguous(self, cell: str, flaw: str, example: str) -> StreamdError:
        return StreamdError(
            f"{self._source}: the date {cell!r} in the column {self.names[0]!r} {flaw}; "
            f"say how it is spelled, as with --time-format '{example}'"
        )
