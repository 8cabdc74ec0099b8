"""Logs what codecs notice, without flooding the log, and passes on what is for the alerts."""

import bisect
import os
import time
from collections.abc import Callable, Sequence

from streamd.archive.arrivals import pieces_in
from streamd.archive.marks import FilePart, Mark
from streamd.daemon.journal.feed import Cut
from streamd.daemon.journal.stream import Stream
from streamd.daemon.monitoring.health import log
from streamd.protocol import Alert
from streamd.sdk import Event
from streamd.store.names import as_text

Noticed = tuple[Event, FilePart | None]

_MAX_REMEMBERED = 10_000


class Events:
    """A plugin's anomaly becomes an alert. Any other kind is logged once."""

    def __init__(self) -> None:
        self.on_cut: Callable[[Stream, Cut], object] = lambda *_: None
        self.on_anomaly: Callable[[Stream, Alert], object] = lambda *_: None
        """Both are called in a turn's thread."""
        self._seen: set[tuple[str, bytes | None, str]] = set()

    def report(self, stream: Stream, noticed: Sequence[Noticed], marks: Sequence[Mark]) -> None:
        """For chunks that are archived, so that a turn which is done again counts once."""
        pieces = list(pieces_in(marks)) if noticed else []
        for event, file in noticed:
            if event.kind == "anomaly":
                alert = Alert(
                    "anomaly", time.time(), stream.name, as_text(event.message), offset=event.offset
                )
                at = bisect.bisect_right(pieces, event.offset, key=lambda piece: piece[1])
                if file:
                    alert.file = as_text(file.name)
                elif at < len(pieces):
                    _, _, arrived, topic, _ = pieces[at]
                    alert.time, alert.topic = arrived / 1e6, topic and as_text(topic)
                self.on_anomaly(stream, alert)
            elif self.is_news(stream, file.name if file else None, event.kind):
                fields = {"stream": stream.name, "offset": event.offset, "message": event.message}
                fields |= {"file": os.fsdecode(file.name)} if file else {}
                log.warning("codec event", kind=event.kind, **fields)

    def is_news(self, stream: Stream, file: bytes | None, kind: str) -> bool:
        key = stream.name, file, kind
        if key in self._seen:
            return False
        if len(self._seen) >= _MAX_REMEMBERED:
            self._seen.clear()
        self._seen.add(key)
        return True
