"""The marks whose times and sizes are range coded. `message_columns.py` has their tables."""

import msgspec

from streamd.archive.marks import Count, Messages, Time


class CodedMessages(Messages, frozen=True, tag=9):
    """It has taken the place of `Messages`, whose own form of table is only read."""


class CodedArrivals(msgspec.Struct, frozen=True, array_like=True, tag=10):
    """How a record stores `Arrivals` of many pieces with no topic. Only the framing sees it."""

    at: Count
    earliest: Time
    table: bytes
    unfinished: bool = False
