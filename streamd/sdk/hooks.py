"""The hooks that a plugin implements. Plugins are found through the `streamd` entry-point group."""

from collections.abc import Callable
from typing import Any

import pluggy

from streamd.sdk.codec import Codec

hookspec = pluggy.HookspecMarker("streamd")
hookimpl = pluggy.HookimplMarker("streamd")


@hookspec
def register_codecs(register: Callable[[Codec[Any]], None]) -> None:
    """Call `register` once for each codec."""


@hookspec
def register_commands(register: Callable[[str, str], None]) -> None:
    """Call `register(name, "module:attribute")` for each click command. It is imported when it is used."""
