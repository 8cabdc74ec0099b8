"""Tells UTF-16 and binary data from other text, by the first bytes."""

import re

from streamd_text.options import Encoding

# Text has few control codes but those of layout, terminals and field separators. Noise has one in 15.
_CONTROL = re.compile("[\x00\x02-\x06\x10-\x1a\ufffd]")
_GAPS = '\n ",'
_ENOUGH = 8192


def _reads_as(head: bytes, encoding: str) -> bool:
    letters = head[:_ENOUGH].decode(encoding, "replace").removesuffix("\ufffd")  # which may be cut
    return len(_CONTROL.findall(letters)) < len(letters) / 100


def _looks_like(head: bytes, encoding: str) -> bool:
    """It has the byte order mark, or else gaps between words, which explain most bytes of their values."""
    letters = head.decode(encoding, "replace")
    gaps, gap_bytes = sum(map(letters.count, _GAPS)), sum(map(head.count, _GAPS.encode()))
    return letters.startswith("\ufeff") or gaps > max(len(letters) / 100, gap_bytes / 2)


def is_binary(head: bytes) -> bool:
    """It goes by the end, which is past any header."""
    end = head[-4096:]
    # Small numbers are padded with zeros, and negative ones with 0xFF.
    text = end.replace(b"\xff\xff", b"").translate(None, bytes(range(9)))
    return len(text) < 0.99 * len(end) and not utf16_of(head)


def utf16_of(head: bytes) -> Encoding:
    for encoding in ("utf-16-le", "utf-16-be"):
        if _looks_like(head[:_ENOUGH], encoding) and _reads_as(head, encoding):
            return encoding
    return ""
