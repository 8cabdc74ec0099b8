"""Streaming compression with plugin codecs."""

from typing import TYPE_CHECKING

from streamd.api.functions import compress, decompress, open
from streamd.sdk import DamagedError, InputWarning, StreamdError

if TYPE_CHECKING:
    from streamd.api.store import Store

__all__ = ["DamagedError", "InputWarning", "Store", "StreamdError", "compress", "decompress", "open"]


def __getattr__(name: str) -> "type[Store]":
    """The store's reader is imported only by those who use it, which `streamd compress` does not."""
    if name != "Store":
        raise AttributeError(f"module 'streamd' has no attribute {name!r}")
    from streamd.api.store import Store

    return Store
