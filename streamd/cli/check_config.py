from pathlib import Path

import click

from streamd.cli.failures import printable


@click.command("check-config")
@click.argument("file", type=click.Path(path_type=Path))
def check_config(file: Path) -> None:
    """Check a config FILE and the folders and certificates that it names."""
    from streamd.daemon import config, server

    checked = config.load(file)
    server.check_extras(checked)
    for entry in checked.sources:
        if isinstance(entry, config.Watch):
            entry.check_folder()
        else:
            entry.tls_context()
        if isinstance(entry, config.Mqtt):
            entry.password()
    counts = {key: len(getattr(checked, key)) for key in ("watch", "listen", "http", "mqtt", "route")}
    click.echo(printable(f"{file}: ok ({', '.join(f'{count} {key}' for key, count in counts.items())})"))
