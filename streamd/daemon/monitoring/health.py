"""The log, the problems that keep data from being stored, and the losses."""

import logging
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, MutableMapping
from typing import Any

import msgspec
import structlog

from streamd.protocol import Watched
from streamd.store.journal_file import LossNote
from streamd.store.names import as_text, matches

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
        self.losses: dict[tuple[str, str], LossNote] = {}
        self.unsaved: deque[tuple[str, bytes | None]] = deque()
        """Changes to the losses, as the journal's cursors."""
        self.on_unsaved: Callable[[], object] = lambda: None
        self.watches: dict[str, Watched] = {}

    def report(self, problem: str, subject: str, cause: object) -> None:
        if (problem, subject) not in self.problems:
            log.error(problem, subject=subject, cause=str(cause))
        self.problems[problem, subject] = str(cause)

    def warn(self, problem: str, subject: str, cause: object) -> None:
        if (problem, subject) not in self.warnings:
            log.warning(problem, subject=subject, cause=str(cause))
        self.warnings[problem, subject] = str(cause)

    def lose(self, loss: str, subject: str, cause: object, *, lasts: bool = False, **details: object) -> None:
        """Data is gone, or may be. That is a problem until it is dismissed. Any thread may call."""
        log.error(loss, subject=subject, cause=str(cause), **details)
        note = LossNote(loss, as_text(subject), as_text(str(cause)), time.time(), lasts)
        self._change_loss(note, note)

    def has_lost(self, loss: str, subject: str) -> bool:
        return (loss, as_text(subject)) in self.losses

    def regain(self, loss: str, subject: str) -> None:
        """What seemed lost is whole after all."""
        if note := self.losses.get((loss, as_text(subject))):
            log.info("problem over", problem=loss, subject=subject)
            self._change_loss(note, None)

    def dismiss(self, glob: str) -> int:
        """Returns how many losses had a subject that matches."""
        notes = [note for note in self.standing_losses() if matches(note.subject, glob)]
        for note in notes:
            log.info("loss dismissed", loss=note.kind, subject=note.subject)
            self._change_loss(note, msgspec.structs.replace(note, is_dismissed=True) if note.lasts else None)
        return len(notes)

    def standing_losses(self) -> list[LossNote]:
        return [note for note in list(self.losses.values()) if not note.is_dismissed]

    def _change_loss(self, note: LossNote, changed: LossNote | None) -> None:
        if changed:
            self.losses[note.kind, note.subject] = changed
        else:
            self.losses.pop((note.kind, note.subject), None)
        self.unsaved.append((note.owner, msgspec.msgpack.encode(changed) if changed else None))
        self.on_unsaved()

    def clear(self, problem: str, subject: str) -> None:
        key = problem, subject
        if self.problems.pop(key, self.warnings.pop(key, None)) is not None:
            log.info("problem over", problem=problem, subject=subject)

    def clear_all(self, warning: str) -> None:
        for key in [key for key in self.warnings if key[0] == warning]:
            self.clear(*key)
