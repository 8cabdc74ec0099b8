"""One line on standard error for each thing that goes wrong."""

from collections.abc import Callable, Iterable

import click

from streamd.sdk import StreamdError


def printable(text: str) -> str:
    """Names come from users' files, and must not act on a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return printable(error.strerror if error.filename is None else f"{error.filename}: {error.strerror}")
    return "out of memory" if isinstance(error, MemoryError) else printable(str(error))


def warn(message: str) -> None:
    click.echo(f"streamd: warning: {printable(message)}", err=True)


def for_each(names: Iterable[str], action: Callable[[str], object]) -> None:
    """Go on to the next file after a failure, and exit non-zero at the end."""
    failed = False
    for name in names:
        try:
            action(name)
        except BrokenPipeError:
            raise
        except (StreamdError, OSError) as error:
            label, cause = printable("standard input" if name == "-" else name), describe(error)
            click.echo(
                f"streamd: {cause}" if cause.startswith(f"{label}:") else f"streamd: {label}: {cause}",
                err=True,
            )
            failed = True
    if failed:
        raise click.exceptions.Exit(1)
