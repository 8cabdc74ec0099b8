"""What the commands that read a store share."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click

from streamd.archive.limits import Limits
from streamd.cli import interruption
from streamd.cli.failures import printable, warn
from streamd.cli.flags import attachment_flags, limit_flags
from streamd.codecs.attachments import Attachments
from streamd.store.reader import StoreReader
from streamd.store.selection import EVERYTHING, Selection
from streamd.store.shortfalls import Shortfalls
from streamd.store.store_files import storage_at


class GivenStore(NamedTuple):
    location: str
    limits: Limits
    attachments: Attachments

    @contextlib.contextmanager
    def open(self, times: Selection = EVERYTHING) -> Iterator[tuple[StoreReader, Shortfalls]]:
        """The command exits with 1 if anything has fallen short."""
        storage = storage_at(self.location)
        with (
            interruption.on_stop(storage.discard_copies),
            StoreReader(storage, self.limits, attachments=self.attachments) as store,
        ):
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
        metavar="DIR",
        help="A store, an archive that was taken out of one, or s3://BUCKET/PREFIX.",
    )
    @attachment_flags
    @limit_flags
    @functools.wraps(command)
    def run(
        store: str, reference: Path | None, model: Path | None, threads: int, max_memory: int, **others: Any
    ) -> None:
        command(given=GivenStore(store, Limits(threads, max_memory), Attachments(reference, model)), **others)

    return run
