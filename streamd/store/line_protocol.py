"""InfluxDB's line protocol: what a point looks like, and how a stream's name tells the unit of its times.

The grammar is that of InfluxDB 1 and 2, in which any run of backslashes escapes the character after it.
"""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from streamd.store.names import escape

NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}

_UNIT_LABEL = "/precision="
_LATEST_NANOSECOND = (1 << 63) - 1
_LINES_A_MATCH = 1000  # a match holds the GIL

_NAME = rb"(?:[^ ,\\\n]++|\\++[^\n])++"
_KEY = rb"(?:[^ ,=\\\n]++|\\++[^\n])++"
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_NUMBER = rb"-?(?:\d++(?:[iu]|(?:\.\d*+)?(?:[eE][-+]?\d++)?)|\.\d++(?:[eE][-+]?\d++)?)"
_FIELD = rb"%s=(?:%s|%s|[tT]rue|TRUE|[fF]alse|FALSE|[tTfF])" % (_KEY, _NUMBER, _STRING)
_UNTIMED = rb"%s(?:,%s=%s)*+ ++%s(?:,%s)*+" % (_NAME, _KEY, _NAME, _FIELD, _FIELD)
_ANY_LINE = rb"(?:[^\n]*+\n|[^\n]++)"


def stream_of(bucket: str, unit: str) -> str:
    return escape(f"influx/{bucket}") + _UNIT_LABEL + unit


def precision_of(stream: str) -> str | None:
    """The unit of a stream's timestamps, if its name says that it holds line protocol."""
    _, label, unit = stream.rpartition(_UNIT_LABEL)
    return unit if label and unit in NANOSECONDS else None


def _valid_line(unit: str) -> bytes:
    """A point, a comment or an empty line. A time with too many digits was meant in a finer unit."""
    digits = len(str(_LATEST_NANOSECOND // NANOSECONDS[unit]))
    point = rb"%s(?: ++-?\d{1,%d})?" % (_UNTIMED, digits)
    return rb"(?!\Z)[ \t]*+(?:#[^\n]*+|(?:%s)?[ \t\r]*+)(?:\n|\Z)" % point


def split_points(data: bytes) -> list[bytes]:
    """Its lines, of which a point with a line feed in a string counts as one."""
    return re.findall(rb"%s|%s" % (_valid_line("ns"), _ANY_LINE), data, re.DOTALL)


class Run(NamedTuple):
    """Lines that follow each other."""

    start: int
    end: int
    is_valid: bool


@functools.cache
def _run_pattern(unit: str) -> re.Pattern[bytes]:
    line, some = _valid_line(unit), b"{1,%d}+" % _LINES_A_MATCH
    return re.compile(rb"((?:%s)%s)|(?:(?!%s)%s)%s" % (line, some, line, _ANY_LINE, some), re.DOTALL)


def runs_in(body: bytes, unit: str) -> Iterator[Run]:
    """They cover the whole body."""
    return (Run(*found.span(), found.start(1) >= 0) for found in _run_pattern(unit).finditer(body))
