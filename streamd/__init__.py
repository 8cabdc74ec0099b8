"""Streaming compression with plugin codecs."""

from streamd.api import compress, decompress, open
from streamd.sdk import DamagedError, InputWarning, StreamdError

__all__ = ["DamagedError", "InputWarning", "StreamdError", "compress", "decompress", "open"]
