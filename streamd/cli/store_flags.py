"""What the commands that read a store share."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click

from streamd.archive.limits import Limits
from streamd.cli.failures import printable, warn
from streamd.cli.flags import attachment_flags, limit_flags
from streamd.codecs.attachments import Attachments
from streamd.store.reader import StoreReader
from streamd.store.selection import EVERYTHING, Selection
from streamd.store.shortfalls import Shortfalls


class GivenStore(NamedTuple):
    path: Path
    limits: Limits
    attachments: Attachments

    @contextlib.contextmanager
    def open(self, times: Selection = EVERYTHING) -> Iterator[tuple[StoreReader, Shortfalls]]:
        """The command exits with 1 if anything has fallen short."""
        with StoreReader(self.path, self.limits, attachments=self.attachments) as store:
            shortfalls = Shortfalls(store, _say, warn, times)
            yield store, shortfalls
        if shortfalls.failures:
            raise click.exceptions.Exit(1)


def _say(message: str) -> None:
    click.echo(printable(f"streamd: {message}"), err=True)


def store_flags(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets them as its parameter `given`."""

    @click.option(
        "--store",
        required=True,
        type=click.Path(path_type=Path),
        metavar="DIR",
        help="A store, or an archive that was taken out of one.",
    )
    @attachment_flags
    @limit_flags
    @functools.wraps(command)
    def run(
        store: Path, reference: Path | None, model: Path | None, threads: int, max_memory: int, **others: Any
    ) -> None:
        command(given=GivenStore(store, Limits(threads, max_memory), Attachments(reference, model)), **others)

    return run
