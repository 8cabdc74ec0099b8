"""The sections for brokers and for other daemons."""

import itertools
import re
import ssl
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, ClassVar

import msgspec

from streamd.daemon.config.addresses import Address, parse_address
from streamd.daemon.config.section import Seconds, Section, check_prefix
from streamd.sdk import StreamdError
from streamd.store.samples import folder_of
from streamd.tls import accepting_plain_authorities

_MIN_TOKEN_LENGTH = 16
_MAX_TOPIC_SIZE = 65535
_TOPIC_FILTER = re.compile(r"(?:(?:[^/+#\0]*|\+)/)*(?:[^/+#\0]*|[+#])")
_SUBJECT_FILTER = re.compile(r"(?:(?:[^\s.*>]+|\*)\.)*(?:[^\s.*>]+|\*|>)")


def _read_secret(key: str, path: Path) -> str:
    try:
        return path.read_text("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise StreamdError(f"the `{key}` {path} is not UTF-8 text") from None


def read_token(path: Path) -> str:
    token = _read_secret("token_file", path).strip()
    if len(token) < _MIN_TOKEN_LENGTH or not (token.isascii() and token.isprintable()):
        raise StreamdError(
            f"the `token_file` {path} must be a line of {_MIN_TOKEN_LENGTH} or more ASCII characters"
        )
    return token


class Remote(Section, frozen=True):
    """A server that the daemon connects to."""

    schemes: ClassVar[tuple[tuple[str, int], tuple[str, int]]]
    """Without TLS and with it, each with its usual port."""

    url: str
    tls_ca: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    allow_insecure: bool = False

    def _check(self) -> None:
        if any(address.path for address in self.addresses):
            raise ValueError(f"the url must be {self.schemes[0][0]}://HOST:PORT")
        if (self.tls_ca or self.tls_cert) and not self.tls:
            raise ValueError(f"`tls_ca` and `tls_cert` need a url with {self.schemes[1][0]}://")
        if self.tls_key and not self.tls_cert:
            raise ValueError("`tls_key` needs `tls_cert`")

    def _check_secret(self, key: str) -> None:
        if not (self.tls or self.allow_insecure or all(address.is_local for address in self.addresses)):
            raise ValueError(f"`{key}` needs a url with {self.schemes[1][0]}://, or `allow_insecure = true`")

    def tls_context(self) -> ssl.SSLContext | None:
        if not self.tls:
            return None
        key = "`tls_ca`"
        try:
            context = accepting_plain_authorities(ssl.create_default_context(cafile=self.tls_ca))
            if self.tls_cert:
                key = "`tls_cert` and `tls_key`"
                context.load_cert_chain(self.tls_cert, self.tls_key, password="")
        except OSError as error:
            raise StreamdError(f"cannot load {key} for {self.url}: {error.strerror}") from error
        return context

    @property
    def tls(self) -> bool:
        return self.url.startswith(f"{self.schemes[1][0]}://")

    @property
    def addresses(self) -> list[Address]:
        return [self.address]

    @property
    def address(self) -> Address:
        return parse_address(self.url, *self.schemes[self.tls])


class Broker(Remote, frozen=True, kw_only=True):
    username: str | None = None
    password_file: Path | None = None

    def _check(self) -> None:
        super()._check()
        if self.password_file:
            self._check_secret("password_file")
            if not self.username:
                raise ValueError("`password_file` needs `username`")

    def password(self) -> str | None:
        return _read_secret("password_file", self.password_file) if self.password_file else None


class Mqtt(Broker, frozen=True, kw_only=True):
    schemes = ("mqtt", 1883), ("mqtts", 8883)

    topics: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    name: str = "mqtt"
    client_id: Annotated[str, msgspec.Meta(min_length=1)] | None = None

    def _check(self) -> None:
        super()._check()
        check_prefix(self.name)
        for topic in self.topics:
            if not (0 < len(topic.encode()) <= _MAX_TOPIC_SIZE and _TOPIC_FILTER.fullmatch(topic)):
                raise ValueError(f"{topic[:200]!r} in `topics` is not an MQTT topic filter")


def subjects_overlap(one: str, other: str) -> bool:
    for first, second in itertools.zip_longest(one.split("."), other.split(".")):
        if first and second and ">" in (first, second):
            return True
        if not (first and second) or (first != second and "*" not in (first, second)):
            return False
    return True


class Nats(Broker, frozen=True, kw_only=True):
    schemes = ("nats", 4222), ("tls", 4222)

    stream: Annotated[str, msgspec.Meta(pattern=r"^[^\s.*>/\\]+\Z")]
    partitions: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    name: str = "nats"
    takeover_after: Seconds = Seconds(60)
    replay: bool = False

    def _check(self) -> None:
        super()._check()
        check_prefix(self.name)
        for subjects in self.partitions:
            if not _SUBJECT_FILTER.fullmatch(subjects):
                raise ValueError(f"{subjects!r} in `partitions` is not a NATS subject filter")
        for one, other in itertools.combinations(self.partitions, 2):
            if subjects_overlap(one, other):
                raise ValueError(f"{one!r} and {other!r} in `partitions` overlap")

    @property
    def addresses(self) -> list[Address]:
        return [parse_address(url.strip(), *self.schemes[self.tls]) for url in self.url.split(",")]

    @property
    def servers(self) -> list[str]:
        return [f"{self.schemes[self.tls][0]}://{address}" for address in self.addresses]


class Forward(Remote, frozen=True, kw_only=True):
    schemes = ("http", 80), ("https", 443)

    token_file: Path
    match: tuple[str, ...] = ("*",)
    interval: Seconds = Seconds(60)

    def _check(self) -> None:
        super()._check()
        self._check_secret("token_file")

    def token(self) -> str:
        return read_token(self.token_file)

    def takes(self, stream: str) -> bool:
        return any(fnmatchcase(folder_of(stream), glob) for glob in self.match)


class Receive(Section, frozen=True):
    name: str
    token_file: Path

    def _check(self) -> None:
        check_prefix(self.name)
        if "/" in self.name:
            raise ValueError("this `name` cannot have a slash")

    def token(self) -> str:
        return read_token(self.token_file)
