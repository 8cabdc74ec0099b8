"""The latest alerts. They are kept in the journal, and logged without flooding the log."""

import bisect
import time
from collections import Counter, deque
from datetime import UTC, datetime

import anyio
import msgspec

from streamd.daemon.journal.journal import Cursor, Journal, now_in_microseconds
from streamd.daemon.monitoring.health import log
from streamd.protocol import Alert

KEPT = 20_000

_OWNER = "alert/"
_WINDOW_SECONDS = 60
_LOGGED_PER_STREAM = 10
_LOGGED_IN_ALL = 200


class AlertHistory:
    """Lives on the event loop."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.alerts = deque(sorted(journal.notes(_OWNER, Alert).values(), key=lambda alert: alert.id))
        self.counts: Counter[str] = Counter()
        """By kind, since the start."""
        self.has_grown = anyio.Event()
        self.dropped_id = 0
        """That of the last alert that has made room for a newer one."""
        self._logged: Counter[str] = Counter()
        self._window_end = 0.0

    @property
    def last_id(self) -> int:
        return self.alerts[-1].id if self.alerts else 0

    def add(self, alert: Alert, **logged: object) -> None:
        alert.id = max(now_in_microseconds(), self.last_id + 1)  # so that none is used again after a crash
        self.alerts.append(alert)
        self.counts[alert.kind] += 1
        self._journal.note_cursor(Cursor(f"{_OWNER}{alert.id}", msgspec.msgpack.encode(alert)))
        if len(self.alerts) > KEPT:
            self.dropped_id = self.alerts.popleft().id
            self._journal.forget_cursor(f"{_OWNER}{self.dropped_id}")
        self.has_grown.set()
        self.has_grown = anyio.Event()
        if self._may_log(alert.stream):
            fields = msgspec.structs.asdict(alert) | logged | {"kind": None, "time": None}
            fields["arrived"] = datetime.fromtimestamp(alert.time, UTC).isoformat()
            write = log.info if alert.kind == "resumed" else log.warning
            write(alert.kind, **{name: value for name, value in fields.items() if value is not None})

    def after(self, number: int, most: int) -> list[Alert]:
        start = bisect.bisect_right(self.alerts, number, key=lambda alert: alert.id)
        return [self.alerts[at] for at in range(start, min(start + most, len(self.alerts)))]

    def _may_log(self, stream: str) -> bool:
        if (now := time.monotonic()) >= self._window_end:
            self._logged.clear()
            self._window_end = now + _WINDOW_SECONDS
        if self._logged[stream] >= _LOGGED_PER_STREAM or self._logged.total() >= _LOGGED_IN_ALL:
            return False
        self._logged[stream] += 1
        return True
