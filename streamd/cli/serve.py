from pathlib import Path
from typing import Any

import click

from streamd.sdk import StreamdError

_PATH = click.Path(path_type=Path)


@click.command()
@click.option("--config", "config_path", type=_PATH, metavar="FILE", help="A TOML file. Flags add to it.")
@click.option("--store", type=_PATH, metavar="DIR", help="Where the archives and the journal go.")
@click.option("--watch", type=_PATH, metavar="DIR", multiple=True, help="Follow the FASTQ files under DIR.")
@click.option("--include", metavar="GLOB", multiple=True, help="Follow these files instead.")
@click.option("--exclude", metavar="GLOB", multiple=True, help="Pass over these files and folders.")
@click.option(
    "--listen", metavar="URL", multiple=True, help="Take raw bytes at tcp://HOST:PORT or unix://PATH."
)
@click.option(
    "--syslog", metavar="URL", multiple=True, help="Take syslog at udp://HOST:PORT or tcp://HOST:PORT."
)
@click.option("--http", metavar="HOST:PORT", multiple=True, help="Serve HTTP there, or at unix://PATH.")
def serve(
    config_path: Path | None,
    store: Path | None,
    watch: tuple[Path, ...],
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    listen: tuple[str, ...],
    syslog: tuple[str, ...],
    http: tuple[str, ...],
) -> None:
    """Compress streams as they arrive. SIGTERM drains and stops; SIGHUP reloads the config."""
    import anyio

    from streamd.daemon import config, server
    from streamd.daemon.monitoring import health

    if store is None and config_path is None:
        raise click.UsageError("give --store or --config")
    if (include or exclude) and not watch:
        raise click.UsageError("--include and --exclude go with --watch")
    globs = {"exclude": exclude} | ({"include": include} if include else {})
    flags: dict[str, Any] = {
        "watch": [{"path": str(path.absolute()), **globs} for path in watch],
        "listen": [{"url": url} for url in listen],
        "syslog": [{"url": url} for url in syslog],
        "http": [{"url": url} for url in http],
    }
    if store is not None:
        flags["store"] = str(store.absolute())
    health.configure_logging()
    try:
        anyio.run(server.serve, lambda: config.load(config_path, flags))
    except ExceptionGroup as group:
        expected, others = group.split((StreamdError, OSError))
        if others is not None:
            raise
        cause: Exception | None = expected
        while isinstance(cause, ExceptionGroup):
            cause = cause.exceptions[0]
        raise cause or group from None
