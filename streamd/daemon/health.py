"""The log, and the problems that keep data from being stored."""

import logging
import sys

import structlog

log = structlog.stdlib.get_logger("streamd")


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
    structlog.configure(
        [*stamps, formatter.wrap_for_formatter], logger_factory=structlog.stdlib.LoggerFactory()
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

    def clear(self, problem: str, subject: str) -> None:
        key = problem, subject
        if self.problems.pop(key, self.warnings.pop(key, None)) is not None:
            log.info("problem over", problem=problem, subject=subject)
