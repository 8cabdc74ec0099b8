"""The log, and the problems that keep data from being stored."""

import logging
import sys
from collections import Counter
from collections.abc import MutableMapping
from typing import Any

import structlog

log = structlog.stdlib.get_logger("streamd")

EVENT_COUNTS: Counter[str] = Counter()


def _count(_: object, _level: str, event: MutableMapping[str, Any]) -> MutableMapping[str, Any]:
    EVENT_COUNTS[event["event"]] += 1
    return event


def configure_logging() -> None:
    """Through `logging`, which carries on when the log's own disk is full."""
    stamps: list[structlog.typing.Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper("iso"),
        structlog.processors.format_exc_info,
    ]
    formatter = structlog.stdlib.ProcessorFormatter
    renderer: structlog.typing.Processor = (
        structlog.dev.ConsoleRenderer(repr_native_str=True)
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )
    handler = logging.StreamHandler()
    handler.setFormatter(formatter(processor=renderer, foreign_pre_chain=stamps))
    logging.basicConfig(handlers=[handler], level=logging.INFO, force=True)
    logging.getLogger("httpx").setLevel(logging.WARNING)  # it would log each request
    structlog.configure(
        [_count, *stamps, formatter.wrap_for_formatter], logger_factory=structlog.stdlib.LoggerFactory()
    )


class Health:
    """A problem is logged once when it starts, and once when it is over."""

    def __init__(self) -> None:
        self.problems: dict[tuple[str, str], str] = {}
        self.warnings: dict[tuple[str, str], str] = {}
        """Problems in spite of which data is being stored."""

    def report(self, problem: str, subject: str, cause: object) -> None:
        if (problem, subject) not in self.problems:
            log.error(problem, subject=subject, cause=str(cause))
        self.problems[problem, subject] = str(cause)

    def warn(self, problem: str, subject: str, cause: object) -> None:
        if (problem, subject) not in self.warnings:
            log.warning(problem, subject=subject, cause=str(cause))
        self.warnings[problem, subject] = str(cause)

    def lose(self, loss: str, subject: str, cause: object, **details: object) -> None:
        """Data is gone, or may be."""
        log.error(loss, subject=subject, cause=str(cause), **details)

    def clear(self, problem: str, subject: str) -> None:
        key = problem, subject
        if self.problems.pop(key, self.warnings.pop(key, None)) is not None:
            log.info("problem over", problem=problem, subject=subject)

    def clear_all(self, warning: str) -> None:
        for key in [key for key in self.warnings if key[0] == warning]:
            self.clear(*key)
