"""Sizes and times as people write them."""

import re
from datetime import UTC, datetime, timedelta

_SIZE_UNITS = {"": 1, "b": 1}
for _power, _prefix in enumerate("kmgt", 1):
    _SIZE_UNITS |= {_prefix: 1024**_power, f"{_prefix}ib": 1024**_power, f"{_prefix}b": 1000**_power}
_TIME_UNITS = {"us": 1e-6, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_QUANTITY = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([a-z]*)\s*")


def parse_size(text: str) -> int:
    match = _QUANTITY.fullmatch(text.lower())
    if match is None or match[2] not in _SIZE_UNITS:
        raise ValueError(f"{text!r} is not a size such as 500MB or 2GiB")
    return round(float(match[1]) * _SIZE_UNITS[match[2]])


def parse_seconds(text: str) -> float:
    match = _QUANTITY.fullmatch(text.lower())
    if match is None or match[2] not in _TIME_UNITS:
        raise ValueError(f"{text!r} is not a time such as 500ms, 2s or 1h")
    return float(match[1]) * _TIME_UNITS[match[2]]


def parse_moment(text: str) -> datetime:
    """An ISO 8601 time, which is local unless it names a zone, or a time ago such as 2h."""
    try:
        if _QUANTITY.fullmatch(text.lower()) and not text.isdecimal():
            return datetime.now(UTC) - timedelta(seconds=parse_seconds(text))
        return datetime.fromisoformat(text).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text!r} is not a time such as 2026-05-04T10:00Z, or 2h for two hours ago"
        ) from None
