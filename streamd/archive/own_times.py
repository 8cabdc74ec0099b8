"""The times that text itself has, as opposed to when it arrived. csrc/sdk/times.h has the spellings."""

import enum
from typing import Any, NamedTuple

from streamd.sdk import Native
from streamd.sdk._sdk import ffi, lib

_native = Native("sdk", ffi, lib.sdk_kernels)


class Trait(enum.IntEnum):
    """The bits that describe a time. A date such as 1/2/2024 is valid in both orders."""

    READ = lib.TIME_READ
    IN_UTC = lib.TIME_IN_UTC
    WHOLE_DAY = lib.TIME_WHOLE_DAY
    DAY_FIRST = lib.TIME_DAY_FIRST
    MONTH_FIRST = lib.TIME_MONTH_FIRST


class Survey(NamedTuple):
    lines: int
    local: tuple[int, int] | None
    """The lowest and the highest second since 1970 of the times that name no zone, taken as if in UTC."""
    utc: tuple[int, int] | None
    proven_order: int
    """The traits of the dates that are valid in one order only."""
    header: bytes
    """The last line of titles that has a row under it."""
    is_prose: bool
    """It has so many lines of mere words that only the lines were counted."""


def survey(text: bytes | memoryview) -> Survey:
    found = ffi.new("Survey *")
    _native.kernels.survey(_native.span(text), found)
    local, utc = ((low, high) if low <= high else None for low, high in (found.local, found.utc))
    header = _native.bytes_of(found.header)
    return Survey(found.lines, local, utc, found.proven_order, header, bool(found.is_prose))


def read_times(cells: Any, bounds: Any, times: Any, swapped: Any, traits: Any) -> None:
    """Fills the last three arrays for the cells between 32-bit `bounds`. `swapped` has the month first."""
    _native.kernels.read_times(
        _native.span(cells),
        ffi.from_buffer("int32_t[]", bounds),
        len(traits),
        ffi.from_buffer("int64_t[]", times),
        ffi.from_buffer("int64_t[]", swapped),
        ffi.from_buffer("uint8_t[]", traits),
    )
