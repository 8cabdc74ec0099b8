"""Recognises a log in spite of what logs pick up: a hole of zeros, some junk, or a progress bar."""

import re

_PROBE_SIZE = 64 << 10
_MIN_LINES = 4
_HOLE = re.compile(rb"\0{16,}")
_CONTROL = re.compile(rb"[\0-\x06\x0e-\x1a\x1c-\x1f]")


def is_mostly_lines(data: bytes) -> bool:
    probe = _HOLE.sub(b"", data.lstrip(b"\0")[:_PROBE_SIZE])
    clean = [len(line) + 1 for line in probe.split(b"\n")[:-1] if line and not _CONTROL.search(line)]
    return len(clean) >= _MIN_LINES and 2 * sum(clean) > len(probe)
