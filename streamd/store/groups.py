"""Streams that many topics share. Their names alone tell a reader where a topic can be."""

import re
import zlib
from typing import NamedTuple

from streamd.store.names import escape

# No topic's own stream has such a name, as `escape` leaves no bare percent sign before a letter.
_SHARED = re.compile(
    r"(?P<source>.+)/%(?:overflow|group/(?P<name>[^/]+)/(?P<shard>\d+)-of-(?P<shards>[1-9]\d*)"
    r"(?:-(?P<kind>multiline|binary))?)"
)


class Group(NamedTuple):
    source: str
    """The name that its topics are under."""
    name: str | None
    """None for the topics beyond the limit of streams."""
    shard: int = 0
    shards: int = 1
    kind: str = ""
    """Of its payloads, if they are not single lines of text."""

    def __str__(self) -> str:
        if self.name is None:
            return f"{self.source}/%overflow"
        return f"{self.source}/%group/{self.name}/{self.shard}-of-{self.shards}{self.kind and '-'}{self.kind}"

    def name_of(self, topic: str) -> str:
        """The name that the topic's own stream would have."""
        return escape(f"{self.source}/{topic}")

    def may_hold(self, name: str) -> bool:
        topic = name.removeprefix(escape(self.source) + "/")
        return topic != name and ("%" in topic or shard_of(topic, self.shards) == self.shard)


def shard_of(topic: str, shards: int) -> int:
    return zlib.crc32(topic.encode(errors="surrogateescape")) % shards


def group_of(stream: str) -> Group | None:
    if (match := _SHARED.fullmatch(stream)) is None:
        return None
    return Group(
        match["source"],
        match["name"],
        int(match["shard"] or 0),
        int(match["shards"] or 1),
        match["kind"] or "",
    )


def name_of(stream: str, topic: str | None) -> str:
    """A topic in a shared stream goes by the name that its own would have."""
    group = group_of(stream)
    return group.name_of(topic) if group and topic is not None else stream
