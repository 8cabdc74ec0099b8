"""Finds the installed codecs, and turns a user's choices into a codec with its options."""

import functools
from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Any

import msgspec
import pluggy

from streamd.sdk import LEVELS, Codec, Level, Options, StreamdError, hooks

HEAD_SIZE = 64 << 10
"""How many leading bytes the choice of a codec looks at."""

_OWN_DISTRIBUTION = "streamd-compress"


@functools.cache
def _plugins(built_in: bool) -> pluggy.PluginManager:
    manager = pluggy.PluginManager("streamd")
    manager.add_hookspecs(hooks)
    for entry in entry_points(group="streamd"):
        if (entry.dist is not None and entry.dist.name == _OWN_DISTRIBUTION) == built_in:
            manager.register(entry.load())
    return manager


def commands() -> dict[str, str]:
    """Where to import each command that plugins add."""
    found: dict[str, str] = {}
    for built_in in (False, True):
        _plugins(built_in).hook.register_commands(register=found.__setitem__)
    return found


@functools.cache
def _load(built_in: bool) -> dict[str, Codec[Any]]:
    found: list[Codec[Any]] = []
    _plugins(built_in).hook.register_codecs(register=found.append)
    return {codec.name: codec for codec in found}


def codecs() -> dict[str, Codec[Any]]:
    return dict(sorted((_load(built_in=False) | _load(built_in=True)).items()))


def codec_named(name: str) -> Codec[Any]:
    codec = _load(built_in=True).get(name) or _load(built_in=False).get(name)
    if codec is None:
        raise StreamdError(f"no codec named {name!r} is installed; there are: {', '.join(codecs())}")
    return codec


def codec_for(head: bytes) -> Codec[Any]:
    """The built-in codec that best suits input which starts with `head`."""
    return max(_load(built_in=True).values(), key=lambda codec: codec.suitability(head[:HEAD_SIZE]))


def parse_options(codec: Codec[Any], values: Mapping[str, object]) -> Options:
    """Check a full set of option values. They may be text, as `-O` gives them."""
    kind: type[Options] = type(codec.preset("default"))
    try:
        return msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        raise StreamdError(f"bad option for the {codec.name} codec: {error}") from error


class Settings(msgspec.Struct, frozen=True):
    """How to compress. Without a codec's name, the content chooses one."""

    codec: str | None = None
    level: Level = "default"
    options: Mapping[str, object] = {}

    def __post_init__(self) -> None:
        if self.level not in LEVELS:
            raise StreamdError(f"no level named {self.level!r}; there are: {', '.join(LEVELS)}")
        if self.codec is not None:
            self.resolve(b"")

    def resolve(self, head: bytes) -> tuple[Codec[Any], Options]:
        codec = codec_for(head) if self.codec is None else codec_named(self.codec)
        preset = msgspec.structs.asdict(codec.preset_for(self.level, head[:HEAD_SIZE]))
        return codec, parse_options(codec, {**preset, **self.options})
