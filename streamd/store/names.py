"""Stream names, which are also paths in the store."""

import hashlib
import os
import re
from fnmatch import fnmatchcase
from urllib.parse import unquote_to_bytes

from streamd.sdk import StreamdError

MAX_NAME = 1000
MAX_PART = 255
MAX_DEPTH = 32

# A leading dot is kept for the store's own folder, and these endings for archives.
_RESERVED = re.compile(r"^\.|\.(?=(?:smd|part)\Z)", re.IGNORECASE)


def check_name(name: str) -> str:
    parts = name.split("/")
    if not name.isprintable():
        problem = "has a character that cannot be printed"
    elif len(name.encode()) > MAX_NAME or len(parts) > MAX_DEPTH:
        problem = f"has more than {MAX_NAME} bytes or {MAX_DEPTH} parts"
    elif not all(0 < len(part.encode()) <= MAX_PART for part in parts):
        problem = f"has a part that is empty or longer than {MAX_PART} bytes"
    elif any(_RESERVED.search(part) for part in parts):
        problem = "has a part that starts with a dot or ends in .smd or .part"
    else:
        return name
    raise StreamdError(f"the stream name {name[:80]!r} {problem}")


def escape(text: str) -> str:
    """A valid name for any topic or path. Different texts give different names."""
    parts = [_escape_part(part) for part in text.split("/")]
    name = "/".join(parts)
    if len(parts) <= MAX_DEPTH and len(name.encode()) <= MAX_NAME:
        return name
    return f"{parts[0]}/{_shortened(text)}"


def unescape(name: str) -> bytes:
    """The path that a folder's stream is named after, unless that was too long."""
    return unquote_to_bytes(name)


def is_under(name: str, prefix: str) -> bool:
    return name == prefix or name.startswith(prefix + "/")


def matches(name: str, glob: str) -> bool:
    """A glob also matches all that lies under its matches, and `*` matches `/`."""
    glob = glob.rstrip("/")
    return is_under(name, glob) or fnmatchcase(name, glob) or fnmatchcase(name, glob + "/*")


def as_text(name: str | bytes) -> str:
    """A file's name may not be UTF-8, which JSON and SQLite's text must be."""
    return os.fsdecode(name).encode(errors="backslashreplace").decode()


def _escape_part(part: str) -> str:
    escaped = "".join(char if char.isprintable() and char != "%" else _percent(char) for char in part)
    escaped = _RESERVED.sub("%2E", escaped) or "%"
    return escaped if len(escaped.encode()) <= MAX_PART else _shortened(part)


def _percent(char: str) -> str:
    return "".join(f"%{byte:02X}" for byte in char.encode(errors="surrogateescape"))


def _shortened(text: str) -> str:
    return "%long-" + hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:32]
