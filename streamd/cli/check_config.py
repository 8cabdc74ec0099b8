from pathlib import Path

import click

from streamd.cli.failures import printable


@click.command("check-config")
@click.argument("file", type=click.Path(path_type=Path))
def check_config(file: Path) -> None:
    """Check a config FILE and the folders and certificates that it names."""
    from streamd.daemon import config
    from streamd.daemon.running_sources import check_extras

    checked = config.load(file)
    check_extras(checked)
    checked.check_secrets()
    for entry in checked.sources:
        if isinstance(entry, config.Watch):
            entry.check_folder()
        elif not isinstance(entry, config.Plugged):
            entry.tls_context()
        if isinstance(entry, config.Mqtt | config.Nats):
            entry.password()
    keys = "watch", "listen", "http", "mqtt", "nats", "source", "receive", "route"
    counts = {key: count for key in keys if (count := len(getattr(checked, key)))} or {"sources": 0}
    click.echo(printable(f"{file}: ok ({', '.join(f'{count} {key}' for key, count in counts.items())})"))
