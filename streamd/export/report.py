"""What a user should know of a table: where its times are from, and what did not fit."""

from collections import defaultdict
from collections.abc import Collection

import pyarrow as pa

from streamd.export.request import ARRIVAL, Request
from streamd.sdk import StreamdError

_MAX_NAMED = 20
_SHOWN_SIZE = 100
_ORIGINS = {ARRIVAL: "the arrival", "": "empty, as no column of times was found"}


class Report:
    def __init__(self) -> None:
        self._sources: dict[str, dict[str, None]] = defaultdict(dict)  # by where their times are from
        self._titles: dict[str, None] = {}
        self._strays: dict[tuple[str, str], tuple[str, int]] = {}
        self._texts: dict[str, str] = {}

    def took(self, source: str, time_columns: list[str], titles: Collection[str]) -> None:
        self._sources[",".join(time_columns)][source.encode(errors="backslashreplace").decode()] = None
        self._titles.update(dict.fromkeys(titles))

    def unparsed(self, source: str, flaw: str, cells: pa.Array) -> None:
        first, count = self._strays.get((source, flaw), (cells[0].as_py() or "", 0))
        self._strays[source, flaw] = first, count + len(cells)

    def kept_as_text(self, source: str, column: str, cell: str) -> None:
        cause = f"{source} has {cell[:_SHOWN_SIZE]!r} in it"
        self._texts.setdefault(column, f"the column {column!r} is text, because {cause}")

    def unplaced(self, source: str) -> None:
        raise StreamdError(
            f"{source} has no column of times that was found, and no times of arrival; use --time"
        )

    def check(self, request: Request, columns: Collection[str]) -> None:
        """Refuses names that no row has, which are likely to be slips."""
        missing = [name for name in request.columns or () if name not in columns and name not in self._titles]
        if request.time not in (None, ARRIVAL) and request.time not in self._sources:
            missing.append(request.time or "")
        if missing and self._titles:
            known = ", ".join([*self._titles][: 2 * _MAX_NAMED]) + ", ..." * (
                len(self._titles) > 2 * _MAX_NAMED
            )
            raise StreamdError(f"there is no column {missing[0]!r}; the data has {known}")

    @property
    def time_origins(self) -> str:
        def described(column: str, sources: Collection[str]) -> str:
            origin = _ORIGINS.get(column, f"the column {column!r}")
            more = f" and {len(sources) - 1:,} more" * (len(sources) > 1)
            return f"{origin} for {next(iter(sources))}{more}" if len(self._sources) > 1 else origin

        origins = [described(*entry) for entry in self._sources.items()][:_MAX_NAMED]
        return "time is " + "; ".join(origins) if origins else "there are no rows"

    @property
    def warnings(self) -> list[str]:
        found = [*self._texts.values()]
        for (source, flaw), (first, count) in self._strays.items():
            more = f", as with {count - 1:,} more" * (count > 1)
            found.append(f"{source}: {first[:_SHOWN_SIZE]!r} {flaw}{more}; see the column 'unparsed'")
        more_count = len(found) - _MAX_NAMED
        return [*found[:_MAX_NAMED], f"{more_count:,} more such warnings"] if more_count > 0 else found
