"""One line on standard error for each thing that goes wrong."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self

import click

from streamd.cli import interruption
from streamd.sdk import StreamdError
from streamd.validation import in_plain_words

# Warnings that differ only in numbers and quotations are of one kind.
_PARTICULARS = re.compile(r"\d+|(?<!\w)'[^']*'")

_held_warnings: list[str] | None = None


def printable(text: str) -> str:
    """Names come from users' files, and must not act on a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return printable(error.strerror if error.filename is None else f"{error.filename}: {error.strerror}")
    return "out of memory" if isinstance(error, MemoryError) else printable(in_plain_words(str(error)))


def warn(message: str) -> None:
    if _held_warnings is None:
        click.echo(f"streamd: warning: {printable(message)}", err=True)
    else:
        _held_warnings.append(message)


class Outcome(NamedTuple):
    name: str
    result: Any
    failure: str | None
    warnings: list[str]


def attempt(name: str, action: Callable[[str], object], *, hold_warnings: bool = True) -> Outcome:
    global _held_warnings
    warnings: list[str] = []
    outer, _held_warnings = _held_warnings, warnings if hold_warnings else None
    try:
        return Outcome(name, action(name), None, warnings)
    except BrokenPipeError:
        raise
    except (StreamdError, OSError) as error:
        label, cause = printable("standard input" if name == "-" else name), describe(error)
        is_named = cause.startswith((f"{label}:", f"{label} "))
        return Outcome(name, None, cause if is_named else f"{label}: {cause}", warnings)
    finally:
        _held_warnings = outer


class Report(contextlib.ExitStack):
    """Prints each failure at once, and at the end each kind of warning once."""

    def __init__(self) -> None:
        super().__init__()
        self.failures = 0
        self._first: dict[str, str] = {}
        self._counts: Counter[str] = Counter()

    def __enter__(self) -> Self:
        self.callback(self._print_warnings)
        self.enter_context(interruption.on_stop(self._print_warnings))
        return self

    def add(self, outcome: Outcome) -> None:
        if outcome.failure:
            click.echo(f"streamd: {outcome.failure}", err=True)
            self.failures += 1
        for message in outcome.warnings:
            kind = _PARTICULARS.sub(
                "", message.removeprefix(str(Path(outcome.name))).removeprefix(outcome.name)
            )
            self._first.setdefault(kind, message)
            self._counts[kind] += 1

    def exit_if_failed(self) -> None:
        if self.failures:
            raise click.exceptions.Exit(1)

    def _print_warnings(self) -> None:
        for kind, message in self._first.items():
            more = self._counts[kind] - 1
            others = f" (likewise for {more:,} more file{'s' * (more > 1)})" if more else ""
            click.echo(f"streamd: warning: {printable(message)}{others}", err=True)


def for_each(names: Iterable[str], action: Callable[[str], object]) -> None:
    """Go on to the next file after a failure, and exit non-zero at the end."""
    names = list(names)
    with Report() as report:
        for name in names:
            report.add(attempt(name, action, hold_warnings=len(names) > 1))
    report.exit_if_failed()
