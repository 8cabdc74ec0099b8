"""Loads the installed plugins. A third party's that cannot be used is reported and skipped."""

import contextlib
import functools
import logging
import re
import sys
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal, NamedTuple

import pluggy

from streamd.sdk import API_VERSION, LEVELS, Codec, Options, Source, SourceOptions, StreamdError, hooks

Kind = Literal["codec", "command", "source"]

_OWN_DISTRIBUTION = "streamd-compress"


class Offer(NamedTuple):
    value: Any
    distribution: str | None
    """None for what is built in."""


def report(what: str, distribution: str | None, error: BaseException) -> None:
    cause = str(error) if isinstance(error, StreamdError) else f"{type(error).__name__}: {error}"
    logging.getLogger("streamd").warning(
        "streamd: warning: skipped the %s of %s: %s", what, distribution, " ".join(cause.split())
    )


def find(kind: Kind, name: str) -> Offer | None:
    """What is built in is found without importing a third party's code."""
    return built_in().get((kind, name)) or _installed().get((kind, name))


def find_all(kind: Kind) -> dict[str, Offer]:
    return {name: offer for (found, name), offer in sorted(_installed().items()) if found == kind}


@functools.cache
def built_in() -> dict[tuple[Kind, str], Offer]:
    offers: dict[tuple[Kind, str], Offer] = {}
    for entry in _entries():
        if _distribution(entry) is None:
            offers = _with_plugin(offers, entry)
    return offers


@functools.cache
def _installed() -> dict[tuple[Kind, str], Offer]:
    offers = built_in()
    for entry in _entries():
        if (distribution := _distribution(entry)) is not None:
            try:
                with contextlib.redirect_stdout(sys.stderr):  # standard output may carry an archive
                    offers = _with_plugin(offers, entry)
            except (Exception, SystemExit) as error:
                report(f"plugin {entry.name!r}", distribution, error)
    return offers


@functools.cache
def _entries() -> list[EntryPoint]:
    """In an order that is the same on every machine, since the first to claim a name keeps it."""
    return sorted(entry_points(group="streamd"), key=lambda entry: (_distribution(entry) or "", entry.name))


@functools.cache
def _normal_name(distribution: Any) -> str:
    return re.sub(r"[-_.]+", "-", distribution.name).lower()


def _distribution(entry: EntryPoint) -> str | None:
    name = _normal_name(entry.dist)
    return None if name == _OWN_DISTRIBUTION else name


def _with_plugin(earlier: dict[tuple[Kind, str], Offer], entry: EntryPoint) -> dict[tuple[Kind, str], Offer]:
    plugin = entry.load()
    if (wanted := getattr(plugin, "STREAMD_API", 1)) != API_VERSION:
        raise StreamdError(
            f"it is for version {wanted!r} of the plugin API, and this is version {API_VERSION}"
        )
    offers = dict(earlier)

    def offer(kind: Kind, name: str, value: object) -> None:
        if not isinstance(name, str):
            raise StreamdError(f"the name of its {kind} is not text")
        if (kind, name) in offers:
            owner = offers[kind, name].distribution or "streamd"
            raise StreamdError(f"{owner} already has a {kind} named {name!r}")
        offers[kind, name] = Offer(value, _distribution(entry))

    manager = pluggy.PluginManager("streamd")
    manager.add_hookspecs(hooks)
    manager.register(plugin)
    manager.check_pending()
    manager.hook.register_codecs(register=lambda codec: offer("codec", _checked(codec).name, codec))
    manager.hook.register_commands(register=functools.partial(offer, "command"))
    manager.hook.register_sources(register=lambda source: offer("source", _kind_of(source), source))
    if len(offers) == len(earlier) and _distribution(entry):
        raise StreamdError("it registers nothing; does each hook have @hookimpl?")
    return offers


def _checked(codec: object) -> Codec[Any]:
    if not isinstance(codec, Codec):
        raise StreamdError(f"{codec!r} is not an instance of Codec")
    if not (isinstance(codec.version, int) and isinstance(codec.summary, str)):
        raise StreamdError("its codec needs a whole number as `version` and text as `summary`")
    if not all(isinstance(codec.preset(level), Options) for level in LEVELS):
        raise StreamdError("its codec's presets are not Options")
    if not all(isinstance(earlier, Codec) for earlier in codec.earlier_versions()):
        raise StreamdError("its codec's `earlier_versions` are not instances of Codec")
    return codec


def _kind_of(source: object) -> str:
    if not (isinstance(source, Source) and issubclass(source.options, SourceOptions)):
        raise StreamdError(f"{source!r} is not an instance of Source with SourceOptions")
    return source.kind
