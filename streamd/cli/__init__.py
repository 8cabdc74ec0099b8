"""The `streamd` command. Each subcommand is a module here, imported only when it is used."""

import os
import pkgutil
import signal
import sys

import click

from streamd.cli.arguments import check_arguments
from streamd.cli.failures import describe
from streamd.codecs import registry
from streamd.sdk import StreamdError

_COMMANDS = ["compress", "decompress", "verify", "info", "recover", "codecs", "train", "tune"]
_COMMANDS += ["serve", "check-config", "status", "backup", "send", "ls", "cat", "export", "restore", "rm"]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*_COMMANDS, *registry.commands(own=_COMMANDS)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = cmd_name.replace("-", "_")
        command: click.Command | None = (
            pkgutil.resolve_name(f"streamd.cli.{name}:{name}")
            if cmd_name in _COMMANDS
            else registry.command_named(cmd_name)
        )
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if name and command and not ctx.resilient_parsing:
            check_arguments(command, name, rest, ctx)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # The reader has left, as `head` does: end quietly, as other filters do.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            ctx.exit(128 + signal.SIGPIPE)
        except (StreamdError, OSError, MemoryError) as error:
            click.echo(f"streamd: {describe(error)}", err=True)
            ctx.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="streamd-compress", prog_name="streamd")
def main() -> None:
    """Streaming compression with plugin codecs."""
    # Unwind instead of dying, so that no temporary file is left.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) == signal.SIG_DFL:  # not under nohup
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
