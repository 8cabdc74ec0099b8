"""Tells a codec where a broker's messages end, which the line feeds between binary ones cannot."""

import bisect
import itertools
from collections.abc import Sequence
from typing import Any, Self


class MessageBatch(bytes):
    """A chunk or a head that is made of messages. A line feed follows each, and is no part of it.

    A codec may take it for the plain bytes that it is. A decoder is told nothing of this.
    """

    ends: Sequence[int]
    """Where each whole message ends, after its line feed."""
    topics: Sequence[str]
    """The topic of each."""

    def __new__(cls, data: bytes, ends: Sequence[int] = (), topics: Sequence[str] = ()) -> Self:
        batch = super().__new__(cls, data)
        batch.ends, batch.topics = ends, topics
        return batch

    def __getitem__(self, key: Any) -> Any:
        """A slice that starts with a message is a batch too."""
        part = super().__getitem__(key)
        if not isinstance(key, slice) or key.step:
            return part
        start, stop, _ = key.indices(len(self))
        first, last = bisect.bisect_right(self.ends, start), bisect.bisect_right(self.ends, stop)
        if first >= last or start != (self.ends[first - 1] if first else 0):
            return part
        ends = [end - start for end in self.ends[first:last]] if start else self.ends[:last]
        return MessageBatch(part, ends, self.topics[first:last])

    def messages(self) -> list[bytes]:
        """The whole ones, without their line feeds."""
        data = bytes(self)
        return [data[start : end - 1] for start, end in itertools.pairwise([0, *self.ends])]
