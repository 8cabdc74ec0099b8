"""The times that a user has asked for."""

import math
from datetime import UTC, date, datetime, time, timedelta

from streamd.store.selection import Selection
from streamd.units import parse_moment

Moment = datetime | date | str | None

EPOCH = datetime.fromtimestamp(0, UTC)
MICROSECOND = timedelta(microseconds=1)


def time_range(since: Moment, until: Moment) -> Selection:
    return Selection(since=_microseconds(since, -math.inf), until=_microseconds(until, math.inf))


def _microseconds(moment: Moment, default: float) -> float:
    if moment is None:
        return default
    if isinstance(moment, str):
        moment = parse_moment(moment)
    elif not isinstance(moment, datetime):
        moment = datetime.combine(moment, time())
    # By datetime's own method, since pandas refuses to place a time that has no zone.
    return (datetime.astimezone(datetime.combine(moment.date(), moment.timetz()), UTC) - EPOCH) // MICROSECOND
