"""No value that the user gives is dropped, or taken for what it is not."""

import click
import pytest

from streamd.cli import main
from streamd.cli.arguments import check_arguments

CONTEXT = click.Context(main)
COMMANDS = {name: main.get_command(CONTEXT, name) for name in main.list_commands(CONTEXT)}


def options(wanted):
    return [
        (name, option.opts[0])
        for name, command in COMMANDS.items()
        for option in command.params
        if isinstance(option, click.Option) and wanted(option)
    ]


@pytest.mark.parametrize(("name", "flag"), options(lambda option: not (option.multiple or option.is_flag)))
def test_no_option_takes_two_values(name, flag):
    check_arguments(COMMANDS[name], name, [flag, "1", flag, "1"], CONTEXT)
    with pytest.raises(click.BadParameter, match="one value"):
        check_arguments(COMMANDS[name], name, [flag, "1", flag, "2"], CONTEXT)


@pytest.mark.parametrize(("name", "flag"), options(lambda option: isinstance(option.type, click.Path)))
def test_no_path_is_a_url(name, flag):
    check_arguments(COMMANDS[name], name, [flag, "./s3://b/x"], CONTEXT)
    with pytest.raises(click.BadParameter, match="is a URL"):
        check_arguments(COMMANDS[name], name, [flag, "s3://b/x"], CONTEXT)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("compress a -o b --output=c", "'b' and 'c'"),
        ("compress a -fox --output y", "'x' and 'y'"),
        ("compress a -O effort=1 -Oeffort=2", "one key twice"),
        ("anomalies a -O dtype=int8 -O dtype=int16", "one key twice"),
        ("compress a -o s3://b/x", "is a URL"),
        ("decompress https://b/x.smd", "is a URL"),
        ("restore --store . -o gs://b/x", "is a URL"),
    ],
)
def test_the_command_is_refused_before_it_does_anything(cli, tmp_path, args, cause):
    for name in "abc":
        (tmp_path / name).write_text(name)
    assert cause in cli(*args.split(), code=2).stderr.decode()
    assert len(list(tmp_path.iterdir())) == 3


def test_a_plugins_subcommands_are_checked_too():
    inner = click.Command("inner", params=[click.Option(["--sort/--no-sort"])])
    with pytest.raises(click.BadParameter, match="one value"):
        check_arguments(click.Group("outer", [inner]), "outer", ["inner", "--sort", "--no-sort"], CONTEXT)
