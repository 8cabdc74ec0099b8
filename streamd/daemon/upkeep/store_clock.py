"""Tells an archive's age by the time that the daemon has seen pass.

A gateway with no battery may start with its clock a year ahead, and a long stop looks just the same. So the
store keeps the spans of the clock that it believes, and neither a jump nor a stop of over an hour is in one.
"""

import contextlib
import time
from pathlib import Path

import msgspec

from streamd import files
from streamd.store import layout

_MAX_JUMP = 3600
_SAVE_SECONDS = 600
_MAX_SPANS = 1000


class StoreClock:
    """Made before the journal is opened, whose time stands in for a store that has no spans yet."""

    def __init__(self, store: Path) -> None:
        self._path = store / layout.OWN_FOLDER / "clock"
        try:
            self._spans = msgspec.json.decode(self._path.read_bytes(), type=list[tuple[float, float]])
        except (OSError, msgspec.DecodeError):
            self._spans = []
        if not self._spans:
            written = [
                path.stat().st_mtime for path in self._path.parent.glob("journal.db*") if path.stat().st_size
            ]
            self._spans = [(0, max(written, default=time.time()))]
        self._ticked_at, self._save_at = time.monotonic(), 0.0
        self.tick()

    def tick(self, saves: bool = False) -> None:
        now, ticked_at, (start, end) = time.time(), time.monotonic(), self._spans[-1]
        if abs(now - end - (ticked_at - self._ticked_at)) <= _MAX_JUMP:
            self._spans[-1] = start, max(now, start)
        else:
            self._spans, saves = [*self._spans[1 - _MAX_SPANS :], (now, now)], True
        self._ticked_at = ticked_at
        if saves or ticked_at >= self._save_at:
            self._save_at = ticked_at + _SAVE_SECONDS
            with (
                contextlib.suppress(OSError),
                files.whole_file(self._path, overwrite=True, mode=0o600, sync=True) as file,
            ):
                file.write(msgspec.json.encode(self._spans))

    def age(self, moment: float) -> float:
        """The time believed since the clock last read `moment`."""
        spans = self._spans
        within = next(
            (at for at in reversed(range(len(spans))) if spans[at][0] <= moment <= spans[at][1] + _MAX_JUMP),
            None,
        )
        if within is None:
            return sum(end - start for start, end in spans if start > moment)
        return max(spans[within][1] - moment, 0) + sum(end - start for start, end in spans[within + 1 :])
