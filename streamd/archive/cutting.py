"""Where a chunk ends."""

from collections.abc import Callable

from streamd.sdk import MAX_CHUNK


def full_chunk(exceeds: Callable[[int], bool], boundary: Callable[[int], int], reach: int) -> tuple[int, int]:
    """The size of a chunk that more content follows, or else 0 and the `reach` to go on from.

    It ends with the last whole record within `reach`, which doubles for a longer record.
    """
    while exceeds(reach):
        if (size := boundary(reach)) or reach == MAX_CHUNK:
            return size or reach, 0
        reach = min(2 * reach, MAX_CHUNK)
    return 0, reach
