"""The daemon's settings. docs/config.md describes each key."""

import itertools
import math
import os
import tomllib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

import msgspec

from streamd.codecs.attachments import Attachments
from streamd.codecs.registry import Settings
from streamd.daemon.config.addresses import Address
from streamd.daemon.config.alerts import Alerts
from streamd.daemon.config.local import Http, Listen, Plugged, Syslog, Watch
from streamd.daemon.config.machine import default_memory, default_threads
from streamd.daemon.config.offload import Offload
from streamd.daemon.config.remote import Forward, Mqtt, Nats, Receive
from streamd.daemon.config.section import Count, Seconds, Section, Size
from streamd.sdk import Level, StreamdError
from streamd.store.groups import Group, group_of
from streamd.store.names import is_under
from streamd.store.samples import folder_of
from streamd.units import parse_seconds, parse_size
from streamd.validation import in_plain_words

__all__ = [
    "Bounds",
    "Config",
    "Forward",
    "Http",
    "Listen",
    "Listening",
    "Mqtt",
    "Nats",
    "Plugged",
    "Route",
    "SourceConfig",
    "Syslog",
    "Watch",
    "load",
]

_MAX_BODY = 512 << 20
_GROUP_SEGMENT_SIZE = 1 << 20
_MAX_COMMIT_INTERVAL = 20  # senders and brokers try again after 30 s


class Route(Section, frozen=True):
    match: str
    codec: str | None = None
    level: Level = "default"
    options: dict[str, Any] = msgspec.field(default_factory=dict)
    reference: Path | None = None
    model: Path | None = None
    group: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9_-]{1,64}\Z")] | None = None
    shards: Annotated[int, msgspec.Meta(ge=1, le=1024)] | None = None
    time_step: Seconds | None = None
    max_age: Seconds | None = None
    silent_after: Seconds | None = None

    def _check(self) -> None:
        if self.shards and self.group is None:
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


class Packing(Section, frozen=True):
    flush_after: Seconds | None = None
    batch_size: Size = Size(128 << 20)
    max_wait: Seconds = Seconds(12 * 3600)
    close_size: Size = Size(1 << 30)
    close_age: Seconds = Seconds(24 * 3600)
    close_idle: Seconds | None = None
    backlog: Size = Size(256 << 20)
    memory: Size = msgspec.field(default_factory=lambda: Size(default_memory()))
    threads: Annotated[int, msgspec.Meta(ge=0, le=1024)] = 0

    def _check(self) -> None:
        msgspec.structs.force_setattr(self, "threads", self.threads or default_threads())


class Bounds(Section, frozen=True):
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


class Expiring(Section, frozen=True):
    max_size: Size | None = None
    unforwarded: bool = False


Listening = Listen | Syslog | Http
SourceConfig = Watch | Listening | Mqtt | Nats | Plugged


class Config(Section, frozen=True):
    store: Path
    watch: tuple[Watch, ...] = ()
    listen: tuple[Listen, ...] = ()
    syslog: tuple[Syslog, ...] = ()
    http: tuple[Http, ...] = ()
    mqtt: tuple[Mqtt, ...] = ()
    nats: tuple[Nats, ...] = ()
    source: tuple[Plugged, ...] = ()
    forward: Forward | None = None
    receive: tuple[Receive, ...] = ()
    route: tuple[Route, ...] = ()
    packer: Packing = msgspec.field(default_factory=Packing)
    expiry: Expiring = msgspec.field(default_factory=Expiring)
    offload: Offload | None = None
    alerts: Alerts = msgspec.field(default_factory=Alerts)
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
        self._check_forwarded_groups()
        if self.offload and (self.offload.max_size or 0) >= (self.expiry.max_size or math.inf):
            raise ValueError("`expiry.max_size` counts the bucket too, and must be over `offload.max_size`")
        shared = self._shared_prefixes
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

    def _check_forwarded_groups(self) -> None:
        """A glob for grouped topics would match none of their streams."""
        for route in self.route:
            shards = (Group(name, route.group, 0, route.shards or 1) for name in self.prefixes)
            if not (self.forward and route.group) or any(map(self.forward.takes, map(str, shards))):
                continue
            if self.forward.takes(route.match) or any(
                fnmatchcase(glob, route.match) for glob in self.forward.match
            ):
                raise ValueError(
                    f'`forward` can take only a whole group; add "*/%group/{route.group}/*" to its `match`'
                )

    @property
    def sources(self) -> list[SourceConfig]:
        return [*self.watch, *self.listen, *self.syslog, *self.http, *self.mqtt, *self.nats, *self.source]

    @property
    def listening_on(self) -> list[Address]:
        return [entry.address for entry in self.sources if isinstance(entry, Listening)]

    @property
    def _own_prefixes(self) -> list[str]:
        named: list[Mqtt | Nats | Plugged | Receive] = [*self.mqtt, *self.nats, *self.source, *self.receive]
        return [watch.prefix for watch in self.watch] + [entry.name for entry in named]

    @property
    def _shared_prefixes(self) -> list[str]:
        """Only listeners may share their streams."""
        return [entry.name for entry in self.sources if isinstance(entry, Listen | Syslog)]

    @property
    def prefixes(self) -> list[str]:
        """The streams under these names are not for HTTP clients to write."""
        return self._own_prefixes + self._shared_prefixes

    def check_secrets(self) -> None:
        self.alerts.check_secrets()
        if self.forward:
            self.forward.token()
            self.forward.tls_context()
        if len({entry.token() for entry in self.receive}) < len(self.receive):
            raise StreamdError("each `receive` needs a token of its own")

    def route_for(self, stream: str) -> Route | None:
        if group := group_of(stream):  # a glob that fits its name need not fit its topics
            return next((route for route in self.route if group.name and route.group == group.name), None)
        return next((route for route in self.route if fnmatchcase(folder_of(stream), route.match)), None)


def _are_nested(one: str, other: str) -> bool:
    return is_under(one, other) or is_under(other, one)


def load(path: Path | None, flags: Mapping[str, Any] | None = None) -> Config:
    """Read a config file. Lists in `flags` add to its lists, and other values replace its values."""
    folder = path.absolute().parent if path else Path.cwd()

    def convert(kind: type, value: object) -> object:
        if kind is Path:
            if not isinstance(value, str) or not value or "\0" in value:
                raise ValueError("expected a path")
            if "://" in value:
                raise ValueError("expected a path on this machine, and not a URL")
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
        message = in_plain_words(str(error)).replace(" - at `$.", " - at `")
        raise StreamdError(f"{path}: {message}" if path else message) from error


def _without_dots(path: Path) -> Path:
    """A link keeps its own name, which the streams are named after."""
    return path.resolve() if path.name == ".." else path
