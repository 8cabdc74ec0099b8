"""What a service manager is told, and the sockets that it hands over: sd_notify(3) and sd_listen_fds(3)."""

import os
import socket

import anyio

from streamd.daemon.config.addresses import Address, bound_address
from streamd.daemon.monitoring.health import log

_FIRST_DESCRIPTOR = 3


def notify(*assignments: str) -> None:
    if path := os.environ.get("NOTIFY_SOCKET"):
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
                manager.settimeout(5)  # its queue can be full for a moment while the machine boots
                manager.sendto("\n".join(assignments).encode(), "\0" + path[1:] if path[0] == "@" else path)
        except OSError as error:
            log.warning("cannot notify the service manager", cause=str(error))


async def feed_watchdog() -> None:
    """From the event loop, which is what acks need. A full disk or a slow codec is no reason to restart."""
    is_ours = os.environ.get("WATCHDOG_PID") in (None, str(os.getpid()))
    if is_ours and (microseconds := int(os.environ.get("WATCHDOG_USEC", 0))):
        while True:
            notify("WATCHDOG=1")
            await anyio.sleep(microseconds / 3e6)


def passed_sockets() -> dict[Address, socket.socket]:
    count = int(os.environ.get("LISTEN_FDS", 0)) if os.environ.get("LISTEN_PID") == str(os.getpid()) else 0
    listeners = [socket.socket(fileno=_FIRST_DESCRIPTOR + number) for number in range(count)]
    for listener in listeners:
        listener.set_inheritable(False)
    return {bound_address(listener): listener for listener in listeners}
