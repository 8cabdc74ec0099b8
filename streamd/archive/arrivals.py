"""When a chunk's pieces arrived, whichever of the two marks for that it has."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from streamd.archive.marks import Arrivals, FileCursor, LabelledPiece, Mark, Messages

if TYPE_CHECKING:
    from streamd.archive.message_table import Table


@functools.lru_cache(maxsize=1)  # a reader asks for the same one several times
def table_of(mark: Messages) -> "Table":
    from streamd.archive.message_table import Table  # numpy is slow to import

    return Table(mark)


def pieces_in(marks: Iterable[Mark]) -> Iterator[LabelledPiece]:
    for mark in marks:
        if isinstance(mark, Arrivals | Messages):
            yield from (mark if isinstance(mark, Arrivals) else table_of(mark)).pieces()


def first_time(marks: Iterable[Mark], topics: Callable[[str], bool] | None = None) -> int | None:
    """When the first piece arrived, or the first message of those topics."""
    times = (time for _, _, time, topic, _ in pieces_in(marks) if not topics or (topic and topics(topic)))
    return next(times, None)


def inner_places(marks: list[Mark], start: int, end: int) -> list[int]:
    """The offsets between `start` and `end` that marks refer to, in order."""
    places = {mark.at for mark in marks} | {piece[1] for piece in pieces_in(marks)}
    places |= {mark.end for mark in marks if isinstance(mark, FileCursor)}
    return sorted(place for place in places if start < place < end)
