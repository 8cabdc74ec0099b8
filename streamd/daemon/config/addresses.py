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
_DATAGRAM_BUFFER = 16 << 20  # the kernel grants up to net.core.rmem_max


class Address(NamedTuple):
    """A host and port, or the path of a Unix socket."""

    host: str = ""
    port: int = 0
    path: str = ""
    is_udp: bool = False

    def __str__(self) -> str:
        if self.path:
            return f"unix://{self.path}"
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'udp://' * self.is_udp}{host}:{self.port}"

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
            return Address(url.hostname, port, is_udp=scheme == "udp")
    raise ValueError(f"the url must be {scheme}://HOST:PORT" + ("" if default_port else " or unix://PATH"))


def bound_address(listener: socket.socket) -> Address:
    name, is_udp = listener.getsockname(), listener.type == socket.SOCK_DGRAM
    return Address(path=name) if isinstance(name, str) else Address(name[0], name[1], is_udp=is_udp)


def listen_on(address: Address) -> socket.socket:
    try:
        if address.path:
            return _listen_on_path(Path(address.path))
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        if address.is_udp:
            return _listen_for_datagrams(address, family)
        listener = socket.create_server((address.host, address.port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise StreamdError(f"cannot listen on {address}: {error.strerror or error}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener


def stop_listening(listener: socket.socket) -> None:
    if path := bound_address(listener).path:
        Path(path).unlink(missing_ok=True)
    listener.close()


def _listen_for_datagrams(address: Address, family: socket.AddressFamily) -> socket.socket:
    with contextlib.ExitStack() as on_failure:
        listener = on_failure.enter_context(socket.socket(family, socket.SOCK_DGRAM))
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _DATAGRAM_BUFFER)
        listener.bind((address.host, address.port))
        on_failure.pop_all()
    return listener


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
