"""Keeps turns short, and trades size for speed while the packer is behind."""

from streamd.daemon.config import Config
from streamd.daemon.monitoring.health import log
from streamd.sdk import LEVELS, Level

_SAMPLE_SECONDS = 60
_GROWING_SAMPLES = 3
_LAST_STEP = len(LEVELS)
_SLOW = 20e6
_TURN_SECONDS = 4
_FIRST_TURN = 1 << 20
_MIN_TURN = 256 << 10
_MAX_TURN = 64 << 20  # its payloads are held until it ends
_DRAIN_SECONDS_PER_STEP = 10


def lowered(level: Level, steps: int) -> Level:
    return LEVELS[max(LEVELS.index(level) - steps, 0)]


class LevelGovernor:
    """A step down ends a segment, so the way back up starts only once the backlog is nearly gone.

    Each step lowers the level, and the last one takes the work from codecs that are slow even so.
    """

    def __init__(self) -> None:
        self.steps = 0
        self._sampled_at = 0.0
        self._file_backlog = 0
        self._growing = 0
        self._recent: dict[tuple[str, Level], tuple[float, float]] = {}

    def is_too_slow(self, codec: str, steps: int) -> bool:
        return steps == _LAST_STEP and (self._speed(codec, LEVELS[0]) or _SLOW) < _SLOW

    def turn_size(self, codec: str, level: Level) -> int:
        """Others may be waiting for its thread, and the level cannot change during a turn."""
        speed = self._speed(codec, level)
        return _FIRST_TURN if speed is None else min(max(int(speed * _TURN_SECONDS), _MIN_TURN), _MAX_TURN)

    def measured(self, codec: str, level: Level, size: int, seconds: float) -> None:
        sizes, times = self._recent.get((codec, level), (0, 0))
        weight = 0.5 ** (seconds / _TURN_SECONDS)
        self._recent[codec, level] = sizes * weight + size, times * weight + seconds

    def _speed(self, codec: str, level: Level) -> float | None:
        sizes, times = self._recent.get((codec, level), (0, 0))
        return sizes / times if times else None

    def hurry(self, draining_for: float) -> None:
        self._step_to(min(int(draining_for / _DRAIN_SECONDS_PER_STEP), _LAST_STEP))

    def update(self, config: Config, in_journal: int, in_files: int, now: float) -> None:
        """Files can wait, so they count only once they have kept growing faster than they are packed."""
        limit = max(min(config.packer.backlog, config.limits.journal // 4), 1)
        if in_files < limit // 8:
            self._growing = 0
        if now - self._sampled_at >= _SAMPLE_SECONDS:
            if self._growing < _GROWING_SAMPLES:
                self._growing = self._growing + 1 if in_files > self._file_backlog else 0
            self._sampled_at, self._file_backlog = now, in_files
        backlog = in_journal + (in_files if self._growing >= _GROWING_SAMPLES else 0)
        # The last step costs the most, so it is left as soon as there is room again.
        held = min(self.steps, _LAST_STEP - 1) if backlog < 2 * limit else self.steps
        steps = 0 if backlog <= limit // 8 else max(held, min(backlog // limit, _LAST_STEP))
        self._step_to(steps, backlog=backlog)

    def _step_to(self, steps: int, **why: int) -> None:
        if steps != self.steps:
            log.info("stepping down" if steps > self.steps else "stepping up", steps=steps, **why)
        self.steps = steps
