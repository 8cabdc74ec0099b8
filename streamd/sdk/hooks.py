"""The hooks that a plugin implements. Plugins are found through the `streamd` entry-point group."""

from collections.abc import Callable
from typing import Any

import pluggy

from streamd.sdk.codec import Codec
from streamd.sdk.source import Source

API_VERSION = 1
"""A plugin's module names the version that it was written for in `STREAMD_API`."""

hookspec = pluggy.HookspecMarker("streamd")
hookimpl = pluggy.HookimplMarker("streamd")


@hookspec
def register_codecs(register: Callable[[Codec[Any]], None]) -> None:
    """Call `register` once for each codec."""


@hookspec
def register_commands(register: Callable[[str, str], None]) -> None:
    """Call `register(name, "module:attribute")` for each click command. It is imported when it is used."""


@hookspec
def register_sources(register: Callable[[Source[Any]], None]) -> None:
    """Call `register` once for each kind of source that the daemon's config may name."""
