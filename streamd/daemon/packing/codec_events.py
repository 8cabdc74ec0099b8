"""Logs what codecs notice, without flooding the log."""

import bisect
import os
import time
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime

from streamd.archive.arrivals import pieces_in
from streamd.archive.marks import FilePart, Mark, Messages
from streamd.daemon.journal.stream import Stream
from streamd.daemon.monitoring.health import log
from streamd.protocol import Anomaly
from streamd.sdk import Event
from streamd.store.groups import group_of

Noticed = tuple[Event, FilePart | None]

_MAX_REMEMBERED = 10_000
_WINDOW_SECONDS = 60
_ANOMALIES_PER_STREAM = 10
_ANOMALIES_IN_ALL = 200


class Events:
    """Anomalies are logged up to a rate, and all are counted. Any other kind is logged once."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, bytes | None, str]] = set()
        self._logged: Counter[str] = Counter()
        self._window_end = 0.0

    def report(self, stream: Stream, noticed: Sequence[Noticed], marks: Sequence[Mark]) -> None:
        """For chunks that are archived, so that a turn which is done again counts once."""
        pieces = [
            (end, arrived / 1e6, topic, isinstance(mark, Messages) and mark.by_topic)
            for mark in (marks if noticed else ())
            for _, end, arrived, topic, _ in pieces_in([mark])
        ]
        for event, file in noticed:
            fields = {"stream": stream.name, "offset": event.offset, "message": event.message}
            if file:
                fields["file"] = os.fsdecode(file.name)
            if event.kind != "anomaly":
                if self.is_news(stream, file.name if file else None, event.kind):
                    log.warning("codec event", kind=event.kind, **fields)
                continue
            at = bisect.bisect_right(pieces, event.offset, key=lambda piece: piece[0])
            is_placed = at < len(pieces) and not file
            _, arrived, topic, by_topic = pieces[at] if is_placed else (0, time.time(), None, False)
            if not by_topic and group_of(stream.name):  # its codec took many sensors for one
                continue
            stream.meter.add_anomaly(
                Anomaly(arrived, f"{topic}: {event.message}" if topic else event.message)
            )
            if self._may_log(stream):
                fields |= {"topic": topic} if topic else {}
                shown = datetime.fromtimestamp(arrived, UTC).isoformat()
                log.warning("anomaly", arrived=shown, count=stream.meter.anomalies, **fields)

    def is_news(self, stream: Stream, file: bytes | None, kind: str) -> bool:
        key = stream.name, file, kind
        if key in self._seen:
            return False
        if len(self._seen) >= _MAX_REMEMBERED:
            self._seen.clear()
        self._seen.add(key)
        return True

    def _may_log(self, stream: Stream) -> bool:
        if (now := time.monotonic()) >= self._window_end:
            self._logged.clear()
            self._window_end = now + _WINDOW_SECONDS
        if self._logged[stream.name] >= _ANOMALIES_PER_STREAM or self._logged.total() >= _ANOMALIES_IN_ALL:
            return False
        self._logged[stream.name] += 1
        return True
