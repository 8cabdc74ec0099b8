"""Finds syslog messages in a TCP stream (RFC 6587), and the host in a message (RFC 5424 and RFC 3164)."""

import re

from streamd.sdk import StreamdError

MAX_MESSAGE = 1 << 20

_TRAILERS = (b"\n", b"\0")  # Python's SysLogHandler ends a message with NUL
_TRAILER = re.compile(rb"[\n\0]")
_COUNT = re.compile(rb"([1-9]\d{0,9}) ")
_COUNTED_START = re.compile(rb"[1-9]\d{0,9} <")
_PRIORITY = re.compile(rb"<\d{1,3}>")
_HOST = re.compile(
    rb"<\d{1,3}>(?:1 [-\d]\S{0,40}|[A-Z][a-z]{2} [ \d]?\d \d\d:\d\d:\d\d|\d{4}-\d\d-\d\dT\S{8,30})"
    rb" ([A-Za-z0-9][\w.:-]{0,254})(?<!:) "
)


def host_of(message: bytes) -> str | None:
    return found[1].decode() if (found := _HOST.match(message)) else None


class Hosts:
    """Names the host of each of a connection's messages.

    A sender that ends its messages with line feeds cuts a stack trace into lines that have no header.
    """

    def __init__(self, sender: str) -> None:
        self._sender = self._last = sender

    def of(self, message: bytes) -> str:
        self._last = host_of(message) or (self._sender if _PRIORITY.match(message) else self._last)
        return self._last


def without_trailer(message: bytes) -> bytes:
    """Many senders add one although the message has a length."""
    return message[:-1] if message.endswith(_TRAILERS) else message


class Frames:
    """One connection's messages. Its first bytes show whether each comes after its length."""

    def __init__(self) -> None:
        self._held = bytearray()
        self._searched = 0
        self._is_counted = self._has_begun = False

    def add(self, data: bytes) -> list[bytes]:
        """Returns the messages that it completes."""
        self._held += data
        if not self._has_begun:
            self._is_counted = bool(_COUNTED_START.match(self._held))
        messages = []
        while (message := self._take()) is not None:
            self._has_begun = True
            if message:
                messages.append(message)
        return messages

    def check_size(self) -> None:
        if len(self._held) > MAX_MESSAGE:
            raise StreamdError(f"a message is longer than {MAX_MESSAGE} bytes")

    def rest(self) -> tuple[bytes, bool]:
        """What is left when the connection ends, and whether its length shows that it is cut short."""
        count = self._count()
        return bytes(self._held[count.end() if count else 0 :]), count is not None

    def _count(self) -> re.Match[bytes] | None:
        return _COUNT.match(self._held) if self._is_counted else None

    def _take(self) -> bytes | None:
        held = self._held
        if count := self._count():
            start, end = count.end(), count.end() + int(count[1])
            if end > len(held):
                return None
        elif trailer := _TRAILER.search(held, self._searched):
            start, end = 0, trailer.end()
        else:
            self._searched = len(held)
            return None
        message, self._searched = bytes(held[start:end]), 0
        del held[:end]
        return without_trailer(message)
