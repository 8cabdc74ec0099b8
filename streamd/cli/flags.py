"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from streamd.archive.limits import DEFAULT_MAX_MEMORY
from streamd.archive.marks import MATES
from streamd.sdk import LEVELS
from streamd.units import parse_size

F = TypeVar("F", bound=Callable[..., Any])

INPUT = click.Path(readable=False)
"""A file's name or -. One that cannot be read fails by itself, and the command goes on to the next."""


def _together(*options: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _key_values(_context: object, _parameter: object, pairs: tuple[str, ...]) -> dict[str, str]:
    if bad := [pair for pair in pairs if "=" not in pair]:
        raise click.BadParameter(f"{bad[0]!r} is not KEY=VALUE")
    return dict(pair.split("=", 1) for pair in pairs)


def output_flags(command: F) -> F:
    return _together(
        click.option("-o", "--output", type=click.Path(path_type=Path), help="Write to this file."),
        click.option("-c", "--stdout", is_flag=True, help="Write to standard output."),
        click.option("-f", "--force", is_flag=True, help="Overwrite existing files."),
    )(command)


def _few_enough(_context: object, _parameter: object, mates: tuple[object, ...]) -> tuple[object, ...]:
    if len(mates) >= len(MATES):
        raise click.BadParameter(f"a set has at most {len(MATES)} files")
    return mates


def mate_flag(kind: click.Path, metavar: str, purpose: str) -> Callable[[F], F]:
    text = f"{purpose} Repeat it for a third and a fourth file."
    return click.option("--mate", type=kind, metavar=metavar, multiple=True, callback=_few_enough, help=text)


def mate_outputs_flag(command: F) -> F:
    return mate_flag(click.Path(path_type=Path), "OUT2", "Write a set's second file here.")(command)


def recursive_flag(command: F) -> F:
    return click.option(
        "-r", "--recursive", is_flag=True, help="Do the files under folders, several at once."
    )(command)


def removal_flags(command: F) -> F:
    return _together(
        click.option("--rm", "remove", is_flag=True, help="Delete each input once its output is checked."),
        click.option("-k", "--keep", is_flag=True, help="Keep the inputs, as is the default."),
    )(command)


def codec_flags(command: F) -> F:
    return _together(
        click.option("--codec", help="Use this codec instead of choosing one by the content."),
        click.option("--level", type=click.Choice(LEVELS), default="default", show_default=True),
        click.option(
            "-O",
            "options",
            metavar="KEY=VALUE",
            multiple=True,
            callback=_key_values,
            help="Set a codec option.",
        ),
    )(command)


_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def reference_flag(command: F) -> F:
    return click.option("--reference", type=_FILE, help="A FASTA file that the sequences resemble.")(command)


def attachment_flags(command: F) -> F:
    return reference_flag(click.option("--model", type=_FILE, help="A model from `streamd train`.")(command))


def limit_flags(command: F) -> F:
    return _together(
        click.option("-T", "--threads", type=click.IntRange(0, 1024), default=0, help="[default: all cores]"),
        click.option(
            "--max-memory",
            type=parse_size,
            metavar="SIZE",
            default=f"{DEFAULT_MAX_MEMORY >> 30}GiB",
            show_default=True,
            help="Refuse work that needs more.",
        ),
    )(command)
