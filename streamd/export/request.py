"""What a table is to hold."""

import csv
import re
from typing import NamedTuple

from streamd.store.selection import EVERYTHING, Selection

ARRIVAL = "arrival"

_DAY_AND_MONTH = re.compile(r"%([dm])([-/])%[dm]\2%Y")


class Request(NamedTuple):
    pattern: str = "*"
    times: Selection = EVERYTHING
    columns: list[str] | None = None
    time: str | None = None
    """The column that has the readings' time, a date's and a clock's joined by a comma, or `ARRIVAL`."""
    time_format: str | None = None
    """As for `strptime`."""

    @property
    def arrivals(self) -> Selection:
        """When the wanted rows may have arrived."""
        return self.times if self.time == ARRIVAL else EVERYTHING

    @property
    def is_day_first(self) -> bool | None:
        """None unless all that `time_format` has to settle is the order of day and month."""
        found = _DAY_AND_MONTH.match(self.time_format or "")
        return found[1] == "d" if found else None

    @property
    def has_own_spelling(self) -> bool:
        """Whether times are spelled in a way that an index may not have seen."""
        return self.time_format is not None and self.is_day_first is None


def column_names(text: str) -> list[str]:
    """They are parted by commas, and one that has a comma is in quotes."""
    try:
        return [name.strip() for name in next(csv.reader([text]), []) if name.strip()]
    except csv.Error as error:
        raise ValueError(f"{text!r} is not a list of columns such as A,B") from error
