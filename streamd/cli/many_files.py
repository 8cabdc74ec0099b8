"""`-r`: finds the files under folders, works on several at once, and sums up."""

import contextlib
import itertools
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import click

from streamd.archive.limits import Limits
from streamd.cli import interruption
from streamd.cli.failures import Outcome, Report, attempt, for_each, warn
from streamd.cli.streams import STANDARD, SUFFIX, is_temporary, progress_bar
from streamd.gzip.packings import packing_named
from streamd.sdk import StreamdError


class Sizes(NamedTuple):
    content: int
    stored: int


Action = Callable[[str, Limits], Sizes | None]
"""Returns None if an earlier run has done the work."""


def has_archive_name(name: str) -> bool:
    return Path(name).suffix.lower() == SUFFIX


def one_by_one(names: Iterable[str], action: Action, limits: Limits) -> None:
    def on_file(name: str) -> None:
        if name != STANDARD and Path(name).is_dir():
            raise StreamdError("it is a folder; use -r for the files in it")
        action(name, limits)

    interruption.stop_on_signals()
    for_each(names, on_file)


def _pass_over(name: str) -> None:
    warn(
        f"{name} is passed over: it is {'a symbolic link' if Path(name).is_symlink() else 'no regular file'}"
    )


def _family(name: str) -> tuple[str, bytes]:
    """The same for files that may have the same output, as x and x.gz have."""
    folder, base = os.path.split(name)
    stem = os.fsencode(base.lower().removesuffix(SUFFIX))
    while packing_named(stem):
        stem = stem.rpartition(b".")[0]
    return os.path.realpath(folder), stem


class Tree:
    """The files that are named, and those under the folders named that `wanted` picks."""

    def __init__(self, names: Iterable[str], wanted: Callable[[str], bool]) -> None:
        self.sizes: dict[str, int] = {}
        self._wanted = wanted
        self._places: set[str] = set()
        self._report = Report()
        self._passed_over = 0
        waiting = list(names)[::-1]
        if STANDARD in waiting:
            raise click.UsageError("-r needs a folder")
        while waiting:
            self._report.add(attempt(waiting.pop(), lambda name: waiting.extend(self._look_at(name))))

    def _look_at(self, name: str) -> list[str]:
        """Returns the folders in it. Only a link that the user has named is followed."""
        place, folders = os.path.realpath(name), []
        if not Path(name).is_dir():
            self._add(name, place)
            return []
        for entry in sorted(os.scandir(name), key=lambda entry: entry.name):
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            elif is_temporary(entry.name) or not (entry.is_dir() or self._wanted(entry.path)):
                continue
            elif entry.is_file(follow_symlinks=False):
                self._add(entry.path, f"{place}/{entry.name}")
            else:
                self._passed_over += 1
                self._report.add(attempt(entry.path, _pass_over))
        return folders[::-1]

    def _add(self, name: str, place: str) -> None:
        if place not in self._places:
            self._places.add(place)
            self.sizes[name] = 0
            with contextlib.suppress(OSError):  # opening it will report that
                self.sizes[name] = Path(name).stat().st_size

    def run(self, action: Action, limits: Limits, verb: str, *, in_order: bool, warm_up: bool) -> None:
        """With `warm_up`, one file is done first, so that all workers share what it has loaded."""
        interruption.stop_on_signals()
        done: list[Sizes] = []
        earlier = 0
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._report)
            outcomes = stack.enter_context(self._outcomes(action, limits, in_order, warm_up))
            advance = stack.enter_context(progress_bar(sum(self.sizes.values())))
            for outcome in outcomes:
                self._report.add(outcome)
                advance(self.sizes[outcome.name])
                done += [outcome.result] if outcome.result else []
                earlier += not (outcome.result or outcome.failure)
        content, stored = sum(sizes.content for sizes in done), sum(sizes.stored for sizes in done)
        counts = {"done before": earlier, "passed over": self._passed_over, "failed": self._report.failures}
        summary = f"{len(done):,} file{'s' * (len(done) != 1)} {verb}"
        summary += f": {content:,} bytes, stored in {stored:,}" if done else ""
        click.echo(
            summary + "".join(f"; {count:,} {what}" for what, count in counts.items() if count), err=True
        )
        self._report.exit_if_failed()

    @contextlib.contextmanager
    def _outcomes(
        self, action: Action, limits: Limits, in_order: bool, warm_up: bool
    ) -> Iterator[Iterator[Outcome]]:
        def here(names: Iterable[str]) -> Iterator[Outcome]:
            return (attempt(name, lambda name: action(name, limits)) for name in names)

        batches = self._batches()
        if in_order or limits.cores == 1 or len(batches) < 2 + warm_up:
            yield here(self.sizes)
            return
        from streamd.cli.workers import Workers

        first = list(here(batches.pop()[1])) if warm_up else []
        total = sum(size for size, _ in batches) or 1
        # A file gets its share of the cores, so that a large one does not run on alone with one.
        jobs = [(names, math.ceil(limits.cores * size / total) or 1) for size, names in batches]
        with Workers(action, limits, min(limits.cores, len(jobs))) as workers:
            yield itertools.chain(first, workers.outcomes(jobs))

    def _batches(self) -> list[tuple[int, list[str]]]:
        """Largest first. One worker does a whole family, so that it sees a clash of outputs."""
        alike = defaultdict(list)
        for name in self.sizes:
            alike[_family(name)].append(name)
        return sorted(
            ((sum(map(self.sizes.__getitem__, names)), names) for names in alike.values()), reverse=True
        )
