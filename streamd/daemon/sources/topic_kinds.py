"""Keeps a group's binary topics apart, and those of several lines, as each kind wants its own codec."""

import re
from collections.abc import Sequence

import msgspec

from streamd.daemon.journal.journal import Cursor, Journal

_KINDS = ("", "multiline", "binary")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


def kind_of(payload: bytes) -> str:
    is_binary = _CONTROL.search(payload) or not (payload.isascii() or _is_utf8(payload))
    return "binary" if is_binary else "multiline" if b"\n" in payload else ""


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data


class TopicKinds:
    """A topic only moves on to a later kind, also across restarts, so that its streams follow each other."""

    def __init__(self, journal: Journal, source: str) -> None:
        self._journal = journal
        self._owner = f"kind/{source.encode().hex()}/"
        self._kinds: dict[str, str] | None = None

    def of(self, topic: str) -> str:
        if self._kinds is None:
            self._kinds = self._journal.notes(self._owner, str)
        return self._kinds.get(topic, "")

    def note(self, messages: Sequence[tuple[str, bytes, int]]) -> bool:
        """Takes in a batch of one stream. Returns whether a topic has moved."""
        if not kind_of(b" ".join([payload for _, payload, _ in messages])):
            return False
        has_moved = False
        for topic, payload, _ in messages:
            if (before := self.of(topic)) != _KINDS[-1] and _KINDS.index(
                kind := kind_of(payload)
            ) > _KINDS.index(before):
                assert self._kinds is not None
                self._kinds[topic], has_moved = kind, True
                self._journal.note_cursor(Cursor(self._owner + topic, msgspec.msgpack.encode(kind)))
        return has_moved
