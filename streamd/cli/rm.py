import os
import socket
from pathlib import Path

import click
import msgspec

from streamd.cli.failures import printable, warn
from streamd.protocol import ERASE_SOCKET, status_socket_path
from streamd.sdk import StreamdError
from streamd.store import layout
from streamd.store.journal_file import JournalReader
from streamd.store.reader import StoreReader
from streamd.store.removal import Doomed, doomed_streams


@click.command()
@click.argument("pattern", metavar="GLOB")
@click.option("--store", required=True, type=click.Path(path_type=Path), metavar="DIR", help="A store.")
@click.option("-f", "--force", "-y", "--yes", is_flag=True, help="Do not ask.")
def rm(pattern: str, store: Path, force: bool) -> None:
    """Erase for good the samples and streams that match GLOB, with or without a running daemon.

    It lists them, and asks first. Files in a watched folder are not deleted.
    """
    if not pattern.rstrip("/"):
        raise click.UsageError("GLOB is empty; '*' stands for the whole store")
    if not layout.journal_path(store).is_file():
        raise StreamdError(f"there is no store with a journal at {store}")
    with StoreReader(store) as reader:
        doomed = doomed_streams(reader, pattern)
        for each in doomed:
            lines = [f"{each.stream} ({each.size:,} bytes)", *(f"  {name}" for name in each.members)]
            click.echo("\n".join(map(printable, lines)))
        if not force:
            _confirm(doomed)
            if not _members(doomed_streams(reader, pattern)) <= _members(doomed):
                raise StreamdError("more has arrived that matches, so nothing is erased; try again")
        has_files = any((row := reader.row(each.stream)) and row.watched for each in doomed)
        is_forwarded = reader.ask_journal(JournalReader.has_forwarded)
    names = [each.stream for each in doomed]
    if not _daemon_erases(store, names):
        _erase_alone(store, names)
    if has_files:
        warn("files in a watched folder are not deleted, and are left out for as long as they do not change")
    if is_forwarded:
        warn("a centre keeps what was forwarded to it, until that is erased there too")


def _members(doomed: list[Doomed]) -> set[str]:
    return {name for each in doomed for name in [each.stream, *each.members]}


def _confirm(doomed: list[Doomed]) -> None:
    if not os.isatty(0):
        raise StreamdError("nothing is erased, as there is no terminal to ask on; -f erases without asking")
    what = "this stream" if len(doomed) == 1 else f"these {len(doomed):,} streams"
    click.confirm(f"Erase {what} for good?", abort=True, err=True)


def _daemon_erases(store: Path, names: list[str]) -> bool:
    """Returns whether there is one."""
    with socket.socket(socket.AF_UNIX) as daemon:
        try:
            with status_socket_path(store, ERASE_SOCKET) as path:
                daemon.connect(path)
        except (FileNotFoundError, ConnectionRefusedError):
            return False
        daemon.sendall(msgspec.json.encode(names) + b"\n")
        with daemon.makefile("rb") as answer:
            failure = msgspec.json.decode(answer.read() or b'"the daemon has stopped meanwhile; try again"')
    if failure:
        raise StreamdError(failure)
    return True


def _erase_alone(store: Path, names: list[str]) -> None:
    import logging

    import anyio

    from streamd.daemon.monitoring.health import configure_logging
    from streamd.daemon.upkeep.erasure import erase_without_daemon

    configure_logging()
    logging.getLogger().setLevel(logging.WARNING)
    anyio.run(erase_without_daemon, store, names)
