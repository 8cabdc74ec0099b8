"""The section for alerts, and for where they go."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import msgspec

from streamd.daemon.config.addresses import Address, parse_address
from streamd.daemon.config.machine import default_memory
from streamd.daemon.config.remote import Broker, Remote, read_token
from streamd.daemon.config.section import Section, Size

_MOST_DEFAULT_MEMORY = 192 << 20


class Webhook(Remote, frozen=True, kw_only=True):
    schemes = ("http", 80), ("https", 443)

    token_file: Path | None = None
    match: tuple[str, ...] = ("*",)

    def _check(self) -> None:
        if not self.url.startswith(("http://", "https://")) or not self.url.isprintable():
            raise ValueError("the url must start with http:// or https://")
        super()._check()
        if self.token_file:
            self._check_secret("token_file")

    @property
    def address(self) -> Address:
        url = urlsplit(self.url)
        return parse_address(f"{url.scheme}://{url.netloc}", *self.schemes[self.tls])

    @property
    def label(self) -> str:
        """For the log and the status, without the path, which is often a secret."""
        return f"{self.schemes[self.tls][0]}://{self.address}"

    @property
    def identity(self) -> str:
        return self.url

    def token(self) -> str | None:
        return read_token(self.token_file) if self.token_file else None

    def takes(self, name: str) -> bool:
        return any(fnmatchcase(name, glob) for glob in self.match)


class AlertTopic(Broker, frozen=True, kw_only=True):
    schemes = ("mqtt", 1883), ("mqtts", 8883)

    topic: Annotated[str, msgspec.Meta(max_length=1000)] = "streamd/alerts"
    match: tuple[str, ...] = ("*",)

    def _check(self) -> None:
        super()._check()
        if not self.topic or {"+", "#", "\0"} & set(self.topic):
            raise ValueError("`topic` must be one topic, with no + or #")

    @property
    def label(self) -> str:
        return f"{self.url} {self.topic}"

    identity = label

    def takes(self, name: str) -> bool:
        return any(fnmatchcase(name, glob) for glob in self.match)


class Alerts(Section, frozen=True):
    webhook: tuple[Webhook, ...] = ()
    mqtt: tuple[AlertTopic, ...] = ()
    memory: Size = msgspec.field(
        default_factory=lambda: Size(min(default_memory() // 2, _MOST_DEFAULT_MEMORY))
    )

    def _check(self) -> None:
        if len({target.identity for target in self.targets}) < len(self.targets):
            raise ValueError("two targets are the same; give one of them all the globs in `match`")

    @property
    def targets(self) -> list[Webhook | AlertTopic]:
        return [*self.webhook, *self.mqtt]

    def check_secrets(self) -> None:
        for target in self.targets:
            target.tls_context()
            target.token() if isinstance(target, Webhook) else target.password()
