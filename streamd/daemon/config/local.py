"""The sections for sources on this machine: folders, listeners and plugins."""

import contextlib
import ssl
from pathlib import Path
from typing import Any

import msgspec

from streamd.codecs.registry import source_named
from streamd.daemon.config.addresses import Address, parse_address
from streamd.daemon.config.section import Seconds, Section, check_prefix
from streamd.sdk import Source, SourceOptions, StreamdError
from streamd.store.names import escape


class Watch(Section, frozen=True):
    path: Path
    name: str | None = None
    include: tuple[str, ...] = ("*.fastq", "*.fq", "*.fastq.gz", "*.fq.gz", "*.bam")
    exclude: tuple[str, ...] = ()
    poll: Seconds = Seconds(1)
    settle: Seconds = Seconds(10)
    delete: bool = False
    exact_gzip: bool = False
    delete_after: Seconds = Seconds(600)

    def _check(self) -> None:
        if self.name is not None:
            check_prefix(self.name)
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


class _Endpoint(Section, frozen=True):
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


class _Socket(_Endpoint, frozen=True):
    """A listener whose senders have no token."""

    name: str = "socket"
    idle_timeout: Seconds = Seconds(86400)

    def _check(self) -> None:
        super()._check()
        check_prefix(self.name)
        if self.address.is_udp and self.tls_cert:
            raise ValueError("`tls_cert` needs a `url` with tcp://")
        if not (self.address.is_local or self.tls_client_ca or self.allow_insecure):
            tls = "" if self.address.is_udp else "`tls_cert` and `tls_client_ca`, or "
            raise ValueError(
                f"{self.url} is not a loopback address, so it needs {tls}`allow_insecure = true`"
            )

    @property
    def address(self) -> Address:
        return parse_address(self.url, "tcp")


class Listen(_Socket, frozen=True):
    merge: bool = False


class Syslog(_Socket, frozen=True):
    name: str = "syslog"

    @property
    def address(self) -> Address:
        with contextlib.suppress(ValueError):
            if (scheme := self.url.partition("://")[0]) in ("udp", "tcp"):
                return parse_address(self.url, scheme)
        raise ValueError("the url must be udp://HOST:PORT or tcp://HOST:PORT")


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


class Plugged(Section, frozen=True):
    kind: str
    name: str
    options: dict[str, Any] = msgspec.field(default_factory=dict)

    def _check(self) -> None:
        check_prefix(self.name)
        self.resolve()

    def resolve(self) -> tuple[Source[Any], SourceOptions]:
        source = source_named(self.kind)
        try:
            return source, msgspec.convert(self.options, source.options)
        except msgspec.ValidationError as error:
            raise StreamdError(f"bad `options` for a source of the kind {self.kind!r}: {error}") from error
