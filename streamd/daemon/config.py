"""The daemon's settings. docs/daemon.md describes each key."""

import itertools
import os
import ssl
import tomllib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

import msgspec

from streamd.attachments import Attachments
from streamd.daemon.addresses import Address, parse_address
from streamd.registry import Settings
from streamd.sdk import Level, StreamdError
from streamd.store.groups import group_of
from streamd.store.names import check_name, escape, is_under
from streamd.units import parse_seconds, parse_size

Count = Annotated[int, msgspec.Meta(ge=1)]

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


class Mqtt(_Section, frozen=True):
    url: str
    topics: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    name: str = "mqtt"
    client_id: Annotated[str, msgspec.Meta(min_length=1)] | None = None
    username: str | None = None
    password_file: Path | None = None
    tls_ca: Path | None = None
    allow_insecure: bool = False

    def _check(self) -> None:
        _check_prefix(self.name)
        if self.address.path:
            raise ValueError("the url must be mqtt://HOST:PORT")
        if (self.password_file and not self.username) or (self.tls_ca and not self.tls):
            raise ValueError("`password_file` needs `username`, and `tls_ca` needs an mqtts:// url")
        if self.password_file and not (self.tls or self.address.is_local or self.allow_insecure):
            raise ValueError("`password_file` needs an mqtts:// url, or `allow_insecure = true`")
        for topic in self.topics:
            *levels, last = topic.split("/")
            bare = [level for level in levels if level != "+"] + [last] * (last not in "+#")
            if not topic or any(sign in level for level in bare for sign in "+#\0"):
                raise ValueError(f"{topic!r} in `topics` is not an MQTT topic filter")

    def password(self) -> str | None:
        try:
            return self.password_file.read_text("utf-8").rstrip("\r\n") if self.password_file else None
        except UnicodeDecodeError:
            raise StreamdError(f"the `password_file` {self.password_file} is not UTF-8 text") from None

    def tls_context(self) -> ssl.SSLContext | None:
        try:
            return ssl.create_default_context(cafile=self.tls_ca) if self.tls else None
        except OSError as error:
            raise StreamdError(f"cannot load `tls_ca` for {self.url}: {error.strerror}") from error

    @property
    def tls(self) -> bool:
        return self.url.startswith("mqtts://")

    @property
    def address(self) -> Address:
        return parse_address(self.url, *(("mqtts", 8883) if self.tls else ("mqtt", 1883)))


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


SourceConfig = Watch | Listen | Http | Mqtt


class Config(_Section, frozen=True):
    store: Path
    watch: tuple[Watch, ...] = ()
    listen: tuple[Listen, ...] = ()
    http: tuple[Http, ...] = ()
    mqtt: tuple[Mqtt, ...] = ()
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
        # Listeners may share a name. A folder or a broker session needs its own.
        own = [watch.prefix for watch in self.watch] + [broker.name for broker in self.mqtt]
        for prefix, second in itertools.permutations([*own, *{entry.name for entry in self.listen}], 2):
            if is_under(prefix, second) and (prefix in own or second in own):
                raise ValueError(f"two sources would write to the streams under {prefix!r}; set a `name`")
        addresses = [entry.address for entry in self.sources if isinstance(entry, Listen | Http)]
        for address in addresses:
            if addresses.count(address) > 1 and (address.port or address.path):
                raise ValueError(f"two listeners have the `url` {address}")

    @property
    def sources(self) -> list[SourceConfig]:
        return [*self.watch, *self.listen, *self.http, *self.mqtt]

    def route_for(self, stream: str) -> Route | None:
        if (group := group_of(stream)) and group.name:
            for route in self.route:
                if route.group == group.name:
                    return route
        return next((route for route in self.route if fnmatchcase(stream, route.match)), None)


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
