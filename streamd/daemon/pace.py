"""Trades size for speed while the packer is behind."""

from streamd.daemon.config import Config
from streamd.daemon.health import log
from streamd.sdk import LEVELS, Level

_SAMPLE_SECONDS = 60
_GROWING_SAMPLES = 3


class Pace:
    """A step down ends a segment, so the way back up starts only once the backlog is nearly gone."""

    def __init__(self) -> None:
        self.steps = 0
        self._sampled_at = 0.0
        self._file_backlog = 0
        self._growing = 0

    def level(self, wanted: Level) -> Level:
        return LEVELS[max(LEVELS.index(wanted) - self.steps, 0)]

    def update(self, config: Config, in_journal: int, in_files: int, now: float) -> None:
        """Files can wait, so they count only once they have kept growing faster than they are packed."""
        limit = min(config.packer.backlog, config.limits.journal // 4)
        if in_files < limit // 8:
            self._growing = 0
        if now - self._sampled_at >= _SAMPLE_SECONDS:
            if self._growing < _GROWING_SAMPLES:
                self._growing = self._growing + 1 if in_files > self._file_backlog else 0
            self._sampled_at, self._file_backlog = now, in_files
        backlog = in_journal + (in_files if self._growing >= _GROWING_SAMPLES else 0)
        steps = (
            0 if backlog <= limit // 8 else max(self.steps, min(backlog // max(limit, 1), len(LEVELS) - 1))
        )
        if steps != self.steps:
            log.info("stepping down" if steps else "stepping up", levels_down=steps, backlog=backlog)
        self.steps = steps
