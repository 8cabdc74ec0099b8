"""How many shards a group has, if its route does not say."""

from collections import deque
from collections.abc import Iterable

from streamd.store.groups import group_of

_STEPS = (1, 10, 100)
# Reading one topic decodes its whole shard, while each shard costs its own chunks and syncs.
_SHARD_RATE = 25
_WINDOW_SECONDS = 10
_WINDOWS = 3


class ShardCount:
    """It only grows, also across restarts, so that a topic's streams follow each other in time."""

    def __init__(self, source: str, name: str, streams: Iterable[str]) -> None:
        groups = filter(None, map(group_of, streams))
        self.shards = max((group.shards for group in groups if group[:2] == (source, name)), default=1)
        self._rates = deque([0.0], _WINDOWS)  # the lowest counts, as a burst is no reason to grow
        self._since = self._count = 0

    def note(self, count: int, latest: int) -> bool:
        """Takes in a batch of messages and its last time. Returns whether there are more shards now."""
        self._count += count
        if 0 <= (seconds := (latest - self._since) / 1e6) < _WINDOW_SECONDS:
            return False
        self._rates.append(self._count / seconds)
        self._since, self._count, before = latest, 0, self.shards
        needed = next((step for step in _STEPS if min(self._rates) <= step * _SHARD_RATE), _STEPS[-1])
        self.shards = max(before, needed)
        return self.shards > before
