"""The named values in a binary message, for tables and for watching."""

import functools

from streamd.codecs.choice import built_in_codecs
from streamd.sdk import FieldValue

_codecs = functools.cache(built_in_codecs)


def fields_of(message: bytes) -> dict[str, FieldValue] | None:
    """None for text, and for a format that no built-in codec knows."""
    return next(filter(None, (codec.message_fields(message) for codec in _codecs())), None)
