"""Gathers a source's messages, and stores each batch of them in one commit."""

import functools

from streamd.daemon.health import log
from streamd.daemon.journal import Append, Cursor, TooManyStreamsError, WrongKindError
from streamd.daemon.sources import Context
from streamd.daemon.stream import Stream
from streamd.store.names import escape

_BATCH_MESSAGES = 2000
_BATCH_BYTES = 4 << 20


class Inbox:
    """The topics' streams are under `name`."""

    def __init__(self, context: Context, name: str) -> None:
        self._context = context
        self._name = name
        self._stream_name = functools.lru_cache(1 << 16)(lambda topic: escape(f"{name}/{topic}"))
        self._messages: list[tuple[str, bytes, int]] = []
        self._size = 0
        self._has_overflowed = False

    def __len__(self) -> int:
        return len(self._messages)

    @property
    def is_full(self) -> bool:
        return len(self._messages) >= _BATCH_MESSAGES or self._size >= _BATCH_BYTES

    def add(self, topic: str, payload: bytes, arrived: int) -> None:
        self._messages.append((topic, payload, arrived))
        self._size += len(payload)

    def clear(self) -> None:
        self._messages, self._size = [], 0

    async def store(self, cursor: Cursor | None = None) -> None:
        """Return once the messages are durable, and with them the source's `cursor`."""
        appends: dict[str, Append] = {}
        for topic, payload, arrived in self._messages:
            if (append := appends.get(topic)) is None:
                append = appends[topic] = Append(self._stream(topic), [], [], topic)
            append.pieces.append(payload + b"\n")
            append.times.append(arrived)
        self.clear()
        if batch := list(appends.values()):
            batch[-1].cursor = cursor
            await self._context.journal.append_when_possible(batch)

    def _stream(self, topic: str) -> Stream:
        """A message cannot be refused, so topics beyond the limit share a stream."""
        journal = self._context.journal
        try:
            return journal.stream(self._stream_name(topic))
        except (TooManyStreamsError, WrongKindError) as error:
            stream = journal.stream(f"{self._name}/%overflow", over_limit=True)
            if not self._has_overflowed:
                log.warning("topics share a stream", stream=stream.name, cause=str(error))
            self._has_overflowed = True
            return stream
