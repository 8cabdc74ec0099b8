"""Network addresses as the config writes them, and the sockets that listen on them."""

import contextlib
import errno
import ipaddress
import socket
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from streamd.sdk import StreamdError

_BACKLOG = 1024


class Address(NamedTuple):
    """A host and port, or the path of a Unix socket."""

    host: str = ""
    port: int = 0
    path: str = ""

    def __str__(self) -> str:
        if self.path:
            return f"unix://{self.path}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_local(self) -> bool:
        with contextlib.suppress(ValueError):
            return ipaddress.ip_address(self.host).is_loopback
        return bool(self.path) or self.host == "localhost"


def parse_address(text: str, scheme: str, default_port: int | None = None) -> Address:
    """`HOST:PORT`, with or without `scheme://`, or `unix://PATH`."""
    if text.startswith("unix://") and (path := text.removeprefix("unix://")):
        return Address(path=path)
    with contextlib.suppress(ValueError):
        url = urlsplit(text if "://" in text else f"{scheme}://{text}")
        port = default_port if url.port is None else url.port
        plain = url.path in ("", "/") and url.username is None
        if url.scheme == scheme and url.hostname and port is not None and plain:
            return Address(url.hostname, port)
    raise ValueError(f"the url must be {scheme}://HOST:PORT" + ("" if default_port else " or unix://PATH"))


def bound_address(listener: socket.socket) -> Address:
    name = listener.getsockname()
    return Address(path=name) if isinstance(name, str) else Address(name[0], name[1])


def listen_on(address: Address) -> socket.socket:
    try:
        if address.path:
            return _listen_on_path(Path(address.path))
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        listener = socket.create_server((address.host, address.port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise StreamdError(f"cannot listen on {address}: {error.strerror or error}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener


def stop_listening(listener: socket.socket) -> None:
    if path := bound_address(listener).path:
        Path(path).unlink(missing_ok=True)
    listener.close()


def _listen_on_path(path: Path) -> socket.socket:
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(path)) == errno.ECONNREFUSED:  # left by a daemon that was killed
                path.unlink()
    with contextlib.ExitStack() as on_failure:
        listener = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(path))
        path.chmod(0o600)
        listener.listen(_BACKLOG)
        on_failure.pop_all()
    return listener
