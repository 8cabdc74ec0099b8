"""Checks that every command's arguments get, a plugin's too, before click reads them."""

import copy
import re
from typing import Any

import click

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


def check_arguments(command: click.Command, name: str, args: list[str], parent: click.Context) -> None:
    """click would keep only an option's last value, and take a URL for a folder with a colon in its name."""
    context = command.context_class(command, parent, name, **command.context_settings)
    gatherer = copy.copy(command)
    gatherer.params = [_repeatable(parameter) for parameter in command.params]
    try:
        given, rest, _ = gatherer.make_parser(context).parse_args(list(args))
    except click.UsageError:
        return  # click will say so itself
    for parameter in command.params:
        found = given.get(parameter.name or "")
        values = list(found) if isinstance(found, list | tuple) else [found]
        if complaint := _lost_value(parameter, values) or _url(parameter, values):
            raise click.BadParameter(complaint, context, parameter)
    if isinstance(command, click.Group) and rest and (inner := command.get_command(context, rest[0])):
        check_arguments(inner, rest[0], rest[1:], context)


def _repeatable(parameter: click.Parameter) -> click.Parameter:
    parameter = copy.copy(parameter)
    parameter.multiple = isinstance(parameter, click.Option)
    return parameter


def _lost_value(parameter: click.Parameter, values: list[Any]) -> str | None:
    if parameter.metavar == "KEY=VALUE":
        first: dict[str, str] = {}
        for pair in values:
            if isinstance(pair, str) and (earlier := first.setdefault(pair.partition("=")[0], pair)) != pair:
                return f"it sets one key twice: {earlier!r} and {pair!r}"
    if isinstance(parameter, click.Option) and not parameter.multiple:
        for value in values:
            if value != values[0]:
                return f"it takes one value, and was given {values[0]!r} and {value!r}"
    return None


def _url(parameter: click.Parameter, values: list[Any]) -> str | None:
    for value in values if isinstance(parameter.type, click.Path | click.File) else ():
        if isinstance(value, str) and _URL.match(value):
            return f"{value!r} is a URL, and this needs a local path"
    return None
