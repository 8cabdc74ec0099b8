import os
import select
import ssl
from collections.abc import AsyncIterator
from http import HTTPStatus
from pathlib import Path
from urllib.parse import unquote

import anyio
import click

from streamd.cli.failures import printable
from streamd.cli.streams import STANDARD, Input, open_input
from streamd.client import BODY_SIZE, LONGEST_APPEND, Client, RefusedError
from streamd.codecs.registry import codec_for
from streamd.protocol import STREAMS_PATH
from streamd.sdk import HEAD_SIZE, StreamdError
from streamd.tls import accepting_plain_authorities
from streamd.units import parse_seconds

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.argument("url")
@click.argument("file", default=STANDARD)
@click.option("--append", is_flag=True, help="Add to what the stream has. A second run adds it again.")
@click.option("--token-file", type=_FILE, help="[default: the token in STREAMD_TOKEN]")
@click.option(
    "--unix-socket", type=click.Path(path_type=Path), help="Connect here instead of to the URL's host."
)
@click.option("--cacert", type=_FILE, help="Trust this certificate authority.")
@click.option("--cert", type=_FILE, help="Show this client certificate.")
@click.option("--key", type=_FILE, help="The client certificate's key.")
@click.option(
    "--patience",
    type=parse_seconds,
    default="5m",
    metavar="TIME",
    show_default=True,
    help="How long to wait for a daemon that is away or full.",
)
def send(
    url: str,
    file: str,
    append: bool,
    token_file: Path | None,
    unix_socket: Path | None,
    cacert: Path | None,
    cert: Path | None,
    key: Path | None,
    patience: float,
) -> None:
    """Send FILE or standard input to URL, such as http://127.0.0.1:8080/v1/streams/NAME.

    Run again with the same input, it goes on from where the stream ends.
    """
    base, _, name = url.partition(STREAMS_PATH)
    if not name or not base.startswith(("http://", "https://")):
        raise StreamdError(f"the URL must look like http://HOST:PORT{STREAMS_PATH}NAME")
    stream = unquote(name)
    token = token_file.read_text(errors="replace").strip() if token_file else os.environ.get("STREAMD_TOKEN")
    tls = None
    if base.startswith("https"):
        tls = accepting_plain_authorities(ssl.create_default_context(cafile=cacert))
        if cert:
            tls.load_cert_chain(cert, key)

    async def run(source: Input) -> str:
        async with Client(base, token=token, unix=unix_socket, tls=tls, patience=patience) as client:
            if not append:
                return f"{await client.send(stream, _pieces(source))} bytes"
            added, size = 0, None
            async for records, ends_line in _whole_records(_pieces(source)):
                added, size = added + len(records), await client.append(stream, records, ends_line=ends_line)
            if not added:
                size = await client.append(stream, b"")
            return f"{added} bytes more" if size is None else f"{size} bytes"

    try:
        with open_input(file) as source:
            click.echo(printable(f"{stream} has {anyio.run(run, source)}"))
    except RefusedError as error:
        if error.status != HTTPStatus.UNAUTHORIZED:
            raise
        raise StreamdError(f"{error}; give it with --token-file STORE/.streamd/token") from error


async def _whole_records(pieces: AsyncIterator[bytes]) -> AsyncIterator[tuple[bytes, bool]]:
    """Half a line or FASTQ record waits for its rest, as another sender's could come in between.

    With each comes whether it is the input's last line, which lacks a line feed.
    """
    held, head = bytearray(), b""
    async for piece in pieces:
        held += piece
        head += piece[: HEAD_SIZE - len(head)]
        end = held.rfind(b"\n", -len(piece)) + 1
        if b"\0" in head or len(held) > LONGEST_APPEND:
            end = len(held)
        elif end and head.startswith(b"@"):
            end = codec_for(head).boundary(held, end)
        if end:
            yield bytes(held[:end]), False
            del held[:end]
    if held:
        yield bytes(held), True


async def _pieces(source: Input) -> AsyncIterator[bytes]:
    """All that a pipe has ready goes in one request, and a slow pipe's bytes go at once."""
    while True:
        if not _is_ready(source):
            await anyio.wait_readable(source.descriptor)
        if not (piece := bytearray(source.read(BODY_SIZE))):
            return
        while len(piece) < BODY_SIZE and _is_ready(source) and (more := source.read(BODY_SIZE - len(piece))):
            piece += more
        yield bytes(piece)


def _is_ready(source: Input) -> bool:
    return bool(select.select([source.descriptor], [], [], 0.002)[0])
