"""Finds the installed codecs, and turns a user's choices into a codec with its options."""

import functools
from collections.abc import Mapping, Sequence
from importlib.metadata import entry_points
from typing import Any

import msgspec
import pluggy

from streamd.attachments import Attachments
from streamd.primed import Model, load_model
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


def name_options(codec: Codec[Any], values: Sequence[object]) -> dict[str, object]:
    """A header's option values, by name."""
    names = type(codec.preset("default")).__struct_fields__
    if len(values) > len(names):
        raise StreamdError(f"the archive has options that only a newer {codec.name} codec knows")
    return dict(zip(names, values, strict=False))


class Settings(msgspec.Struct, frozen=True):
    """How to compress. A model brings its codec and options. Else, without a name, the content chooses."""

    codec: str | None = None
    level: Level = "default"
    options: Mapping[str, object] = {}
    attachments: Attachments = Attachments()

    def __post_init__(self) -> None:
        if self.level not in LEVELS:
            raise StreamdError(f"no level named {self.level!r}; there are: {', '.join(LEVELS)}")
        if self.codec is not None or self.attachments.model is not None:
            codec, _ = self.resolve(b"")
            if self.attachments.reference is not None and not codec.takes_reference:
                raise StreamdError(f"the {codec.name} codec takes no reference")

    def resolve(self, head: bytes) -> tuple[Codec[Any], Options]:
        if self.attachments.model is not None:
            return self._resolve_model(load_model(self.attachments.model)[0])
        codec = codec_for(head) if self.codec is None else codec_named(self.codec)
        return codec, self._applied_to(codec, codec.preset_for(self.level, head[:HEAD_SIZE]))

    def _applied_to(self, codec: Codec[Any], options: Options) -> Options:
        return parse_options(codec, {**msgspec.structs.asdict(options), **self.options})

    def _resolve_model(self, model: Model) -> tuple[Codec[Any], Options]:
        codec = codec_named(model.codec)
        if self.codec not in (None, codec.name) or model.codec_version != codec.version:
            raise StreamdError(f"the model is for version {model.codec_version} of the {model.codec} codec")
        trained = parse_options(codec, model.options)
        options = self._applied_to(codec, trained)
        for name in self.options.keys() - Options.__struct_fields__:
            if getattr(options, name) != getattr(trained, name):
                raise StreamdError(f"the model was trained with {name}={getattr(trained, name)}")
        if (loss := codec.loss(options)) and not codec.loss(self._applied_to(codec, codec.preset("default"))):
            raise StreamdError(f"the model is lossy ({loss}); give the options that it was trained with")
        return codec, options
