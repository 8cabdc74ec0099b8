"""The daemon's settings. docs/config.md describes each key."""

import itertools
import os
import re
import ssl
import tomllib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, ClassVar

import msgspec

from streamd.attachments import Attachments
from streamd.daemon.addresses import Address, parse_address
from streamd.registry import Settings, source_named
from streamd.sdk import Level, Source, SourceOptions, StreamdError
from streamd.store.groups import group_of
from streamd.store.names import check_name, escape, is_under
from streamd.units import parse_seconds, parse_size

Count = Annotated[int, msgspec.Meta(ge=1)]

MIN_TOKEN_LENGTH = 16

_SUBJECT_FILTER = re.compile(r"(?:(?:[^\s.*>]+|\*)\.)*(?:[^\s.*>]+|\*|>)")
_MAX_PREFIX = 200
_MAX_BODY = 512 << 20
_GROUP_SEGMENT_SIZE = 1 << 20
_MAX_COMMIT_INTERVAL = 20  # senders and brokers try again after 30 s


class Size(int):
    """Written as a number of bytes, or as text such as "2GiB"."""


class Seconds(float):
    """Written as a number of seconds, or as text such as "10m"."""


class _Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    def __post_init__(self) -> None:
        try:
            self._check()
        except StreamdError as error:
            raise ValueError(str(error)) from error  # msgspec adds the place to a ValueError

    def _check(self) -> None:
        pass


def _check_prefix(name: str) -> None:
    if len(check_name(name).encode()) > _MAX_PREFIX or name.count("/") > 8:
        raise ValueError(f"`name` has more than {_MAX_PREFIX} bytes or 9 parts")


class Watch(_Section, frozen=True):
    path: Path
    name: str | None = None
    include: tuple[str, ...] = ("*.fastq", "*.fq", "*.fastq.gz", "*.fq.gz")
    exclude: tuple[str, ...] = ()
    poll: Seconds = Seconds(1)
    settle: Seconds = Seconds(10)
    delete: bool = False
    exact_gzip: bool = False
    delete_after: Seconds = Seconds(600)

    def _check(self) -> None:
        if self.name is not None:
            _check_prefix(self.name)
        elif not self.path.name:
            raise ValueError("a `path` with no last part needs a `name`")

    def check_folder(self) -> None:
        if not self.path.is_dir():
            raise StreamdError(f"the watched `path` {self.path} is not a folder")

    @property
    def top(self) -> str:
        """The folder that `restore` puts the tree in."""
        return self.name or self.path.name

    @property
    def prefix(self) -> str:
        return escape(self.top)


class _Endpoint(_Section, frozen=True):
    url: str
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    allow_insecure: bool = False

    def _check(self) -> None:
        if (self.tls_key or self.tls_client_ca) and not self.tls_cert:
            raise ValueError("`tls_key` and `tls_client_ca` need `tls_cert`")

    def tls_context(self) -> ssl.SSLContext | None:
        if self.tls_cert is None:
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        key = "`tls_cert` and `tls_key`"
        try:
            context.load_cert_chain(self.tls_cert, self.tls_key, password="")
            if self.tls_client_ca:
                key = "`tls_client_ca`"
                context.load_verify_locations(self.tls_client_ca)
                context.verify_mode = ssl.CERT_REQUIRED
        except OSError as error:
            raise StreamdError(f"cannot load {key} for {self.url}: {error.strerror}") from error
        return context


class Listen(_Endpoint, frozen=True):
    name: str = "socket"
    merge: bool = False
    idle_timeout: Seconds = Seconds(86400)

    def _check(self) -> None:
        super()._check()
        _check_prefix(self.name)
        if not (self.address.is_local or self.tls_client_ca or self.allow_insecure):
            raise ValueError(
                f"{self.url} is not a loopback address, so it needs `tls_cert` and `tls_client_ca`, "
                "or `allow_insecure = true`"
            )

    @property
    def address(self) -> Address:
        return parse_address(self.url, "tcp")


class Http(_Endpoint, frozen=True):
    hosts: tuple[str, ...] = ()

    def _check(self) -> None:
        super()._check()
        if not (self.address.is_local or self.tls_cert or self.allow_insecure):
            raise ValueError(
                f"{self.url} is not a loopback address, so it needs `tls_cert`, or `allow_insecure = true`"
            )

    @property
    def address(self) -> Address:
        return parse_address(self.url, "https" if self.tls_cert else "http")


def _read_secret(key: str, path: Path) -> str:
    try:
        return path.read_text("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise StreamdError(f"the `{key}` {path} is not UTF-8 text") from None


def _read_token(path: Path) -> str:
    token = _read_secret("token_file", path).strip()
    if len(token) < MIN_TOKEN_LENGTH or not (token.isascii() and token.isprintable()):
        raise StreamdError(
            f"the `token_file` {path} must be a line of {MIN_TOKEN_LENGTH} or more ASCII characters"
        )
    return token


class _Remote(_Section, frozen=True):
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
            context = ssl.create_default_context(cafile=self.tls_ca)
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


class _Broker(_Remote, frozen=True, kw_only=True):
    name: str
    username: str | None = None
    password_file: Path | None = None

    def _check(self) -> None:
        super()._check()
        _check_prefix(self.name)
        if self.password_file:
            self._check_secret("password_file")
            if not self.username:
                raise ValueError("`password_file` needs `username`")

    def password(self) -> str | None:
        return _read_secret("password_file", self.password_file) if self.password_file else None


class Mqtt(_Broker, frozen=True, kw_only=True):
    schemes = ("mqtt", 1883), ("mqtts", 8883)

    topics: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    name: str = "mqtt"
    client_id: Annotated[str, msgspec.Meta(min_length=1)] | None = None

    def _check(self) -> None:
        super()._check()
        for topic in self.topics:
            *levels, last = topic.split("/")
            bare = [level for level in levels if level != "+"] + [last] * (last not in "+#")
            if not topic or any(sign in level for level in bare for sign in "+#\0"):
                raise ValueError(f"{topic!r} in `topics` is not an MQTT topic filter")


def subjects_overlap(one: str, other: str) -> bool:
    for first, second in itertools.zip_longest(one.split("."), other.split(".")):
        if first and second and ">" in (first, second):
            return True
        if not (first and second) or (first != second and "*" not in (first, second)):
            return False
    return True


class Nats(_Broker, frozen=True, kw_only=True):
    schemes = ("nats", 4222), ("tls", 4222)

    stream: Annotated[str, msgspec.Meta(pattern=r"^[^\s.*>/\\]+$")]
    partitions: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    name: str = "nats"
    takeover_after: Seconds = Seconds(60)
    replay: bool = False

    def _check(self) -> None:
        super()._check()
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


class Plugged(_Section, frozen=True):
    kind: str
    name: str
    options: dict[str, Any] = {}

    def _check(self) -> None:
        _check_prefix(self.name)
        self.resolve()

    def resolve(self) -> tuple[Source[Any], SourceOptions]:
        source = source_named(self.kind)
        try:
            return source, msgspec.convert(self.options, source.options)
        except msgspec.ValidationError as error:
            raise StreamdError(f"bad `options` for a source of the kind {self.kind!r}: {error}") from error


class Forward(_Remote, frozen=True, kw_only=True):
    schemes = ("http", 80), ("https", 443)

    token_file: Path
    match: tuple[str, ...] = ("*",)
    interval: Seconds = Seconds(60)

    def _check(self) -> None:
        super()._check()
        self._check_secret("token_file")

    def token(self) -> str:
        return _read_token(self.token_file)

    def takes(self, stream: str) -> bool:
        return any(fnmatchcase(stream, glob) for glob in self.match)


class Receive(_Section, frozen=True):
    name: str
    token_file: Path

    def _check(self) -> None:
        _check_prefix(self.name)
        if "/" in self.name:
            raise ValueError("this `name` cannot have a slash")

    def token(self) -> str:
        return _read_token(self.token_file)


class Route(_Section, frozen=True):
    match: str
    codec: str | None = None
    level: Level = "default"
    options: dict[str, Any] = {}
    reference: Path | None = None
    model: Path | None = None
    group: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9_-]{1,64}\Z")] | None = None
    shards: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 1
    time_step: Seconds | None = None
    max_age: Seconds | None = None

    def _check(self) -> None:
        if self.shards > 1 and self.group is None:
            raise ValueError("`shards` needs `group`")
        if self.options and self.codec is None:
            raise ValueError("`options` needs `codec`")
        if self.group:  # a reader of a time range starts at a segment's start
            self.options.setdefault("segment_size", _GROUP_SEGMENT_SIZE)
        if self.reference and not (self.codec or self.model):
            raise ValueError("`reference` needs `codec`")
        for key, path in (("reference", self.reference), ("model", self.model)):
            if path and not (path.is_file() and os.access(path, os.R_OK)):
                raise ValueError(f"the `{key}` {path} is not a file that can be read")
        Settings(self.codec, self.level, self.options, Attachments(self.reference, self.model))


class Packing(_Section, frozen=True):
    flush_after: Seconds = Seconds(10)
    batch_size: Size = Size(128 << 20)
    max_wait: Seconds = Seconds(12 * 3600)
    close_size: Size = Size(1 << 30)
    close_age: Seconds = Seconds(24 * 3600)
    close_idle: Seconds = Seconds(2 * 3600)
    backlog: Size = Size(256 << 20)
    memory: Size = Size(3 << 30)
    threads: Annotated[int, msgspec.Meta(ge=0, le=1024)] = 0


class Bounds(_Section, frozen=True):
    journal: Size = Size(1 << 30)
    body: Size = Size(64 << 20)
    connections: Count = 512
    streams: Count = 50_000
    http_idle: Seconds = Seconds(30)
    commit_interval: Seconds = Seconds(0)

    def _check(self) -> None:
        if self.commit_interval > _MAX_COMMIT_INTERVAL:
            raise ValueError(f"`commit_interval` cannot be over {_MAX_COMMIT_INTERVAL}s")
        if self.body > _MAX_BODY:
            raise ValueError(f"`body` cannot be over {_MAX_BODY >> 20}MiB")


class Expiring(_Section, frozen=True):
    max_size: Size | None = None
    unforwarded: bool = False


SourceConfig = Watch | Listen | Http | Mqtt | Nats | Plugged


class Config(_Section, frozen=True):
    store: Path
    watch: tuple[Watch, ...] = ()
    listen: tuple[Listen, ...] = ()
    http: tuple[Http, ...] = ()
    mqtt: tuple[Mqtt, ...] = ()
    nats: tuple[Nats, ...] = ()
    source: tuple[Plugged, ...] = ()
    forward: Forward | None = None
    receive: tuple[Receive, ...] = ()
    route: tuple[Route, ...] = ()
    packer: Packing = msgspec.field(default_factory=Packing)
    expiry: Expiring = msgspec.field(default_factory=Expiring)
    limits: Bounds = msgspec.field(default_factory=Bounds)

    def _check(self) -> None:
        for watch in self.watch:
            if watch.path.resolve().is_relative_to(self.store.resolve()):
                raise ValueError(f"the watched `path` {watch.path} is inside the store")
        for one, other in itertools.permutations(self.watch, 2):
            if one.path.resolve().is_relative_to(other.path.resolve()):
                raise ValueError(f"the watched `path` {one.path} is inside {other.path}")
        groups = [route.group for route in self.route if route.group]
        if len(set(groups)) < len(groups):
            raise ValueError("two routes have the same `group`")
        shared = {entry.name for entry in self.listen}  # only listeners may share their streams
        own = self._own_prefixes
        for prefix, second in itertools.product(own, [*own, *shared]):
            if (
                own.count(prefix) > 1
                or prefix in shared
                or (prefix != second and _are_nested(prefix, second))
            ):
                raise ValueError(f"two sources would write to the streams under {prefix!r}; set a `name`")
        if self.receive and not self.http:
            raise ValueError("`receive` needs an `http` listener")
        addresses = self.listening_on
        for address in addresses:
            if addresses.count(address) > 1 and (address.port or address.path):
                raise ValueError(f"two listeners have the `url` {address}")

    @property
    def sources(self) -> list[SourceConfig]:
        return [*self.watch, *self.listen, *self.http, *self.mqtt, *self.nats, *self.source]

    @property
    def listening_on(self) -> list[Address]:
        return [entry.address for entry in self.sources if isinstance(entry, Listen | Http)]

    @property
    def _own_prefixes(self) -> list[str]:
        named: list[Mqtt | Nats | Plugged | Receive] = [*self.mqtt, *self.nats, *self.source, *self.receive]
        return [watch.prefix for watch in self.watch] + [entry.name for entry in named]

    @property
    def prefixes(self) -> list[str]:
        """The streams under these names are not for HTTP clients to write."""
        return self._own_prefixes + [entry.name for entry in self.listen]

    def check_secrets(self) -> None:
        if self.forward:
            self.forward.token()
            self.forward.tls_context()
        if len({entry.token() for entry in self.receive}) < len(self.receive):
            raise StreamdError("each `receive` needs a token of its own")

    def route_for(self, stream: str) -> Route | None:
        if (group := group_of(stream)) and group.name:
            for route in self.route:
                if route.group == group.name:
                    return route
        return next((route for route in self.route if fnmatchcase(stream, route.match)), None)


def _are_nested(one: str, other: str) -> bool:
    return is_under(one, other) or is_under(other, one)


def load(path: Path | None, flags: Mapping[str, Any] | None = None) -> Config:
    """Read a config file. Lists in `flags` add to its lists, and other values replace its values."""
    folder = path.absolute().parent if path else Path.cwd()

    def convert(kind: type, value: object) -> object:
        if kind is Path:
            if not isinstance(value, str) or not value or "\0" in value:
                raise ValueError("expected a path")
            return _without_dots(folder / Path(value).expanduser())
        if isinstance(value, str):
            value = parse_size(value) if kind is Size else parse_seconds(value)
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 1e18:
            raise ValueError(f"expected a {'size' if kind is Size else 'time'} above 0")
        return kind(value)

    try:
        values = tomllib.loads(path.read_text("utf-8-sig")) if path else {}
        for key, value in (flags or {}).items():
            before = values.get(key, [])
            if not isinstance(value, list):
                values[key] = value
            elif isinstance(before, list):
                values[key] = before + value
        return msgspec.convert(values, Config, dec_hook=convert)
    except (ValueError, msgspec.ValidationError) as error:
        message = str(error).replace(" - at `$.", " - at `")
        raise StreamdError(f"{path}: {message}" if path else message) from error


def _without_dots(path: Path) -> Path:
    """A link keeps its own name, which the streams are named after."""
    return path.resolve() if path.name == ".." else path
