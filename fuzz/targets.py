"""What can be fuzzed. Nothing of streamd is imported until a target is made."""

import contextlib
import pkgutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

ROOT = Path(__file__).parents[1]
sys.path += [str(ROOT / folder) for folder in ("tests/support", "bench", "plugins/streamd-image/src")]


class Target(NamedTuple):
    kind: Any
    """The type of a case."""
    seeds: Callable[[], Iterable[Any]]
    check: Callable[[Any], None]
    """Whatever it raises is a finding."""

    def run(self, data: bytes) -> None:
        case = None
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            case = msgspec.msgpack.decode(data, type=self.kind)
        if case is not None:
            self.check(case)


class Entry(NamedTuple):
    maker: str
    args: tuple[str, ...] = ()
    native: str | None = None
    """The extension module to build with sanitizers."""

    def make(self, scratch: Path) -> Target:
        return pkgutil.resolve_name(self.maker)(scratch, *self.args)


_CODECS = {
    "dna": "streamd_dna._dna",
    "sensor": "streamd_sensor._sensor",
    "text": "streamd_text._text",
    "image": "streamd.sdk._sdk",
    "zstd": None,
}

TARGETS = {
    f"{codec}-{side}": Entry(f"codec_targets:{side}", (codec,), native)
    for codec, native in _CODECS.items()
    for side in ("parse", "decode")
} | {
    "container-sealed": Entry("archive_targets:sealed"),
    "container-raw": Entry("archive_targets:raw"),
    "model": Entry("archive_targets:model"),
    "gzip": Entry("gzip_targets:unpack", native="streamd.gzip._deflate"),
    "bam": Entry("gzip_targets:bam"),
    "line-protocol": Entry("collector_targets:line_protocol"),
    "syslog": Entry("collector_targets:syslog"),
    "lines": Entry("collector_targets:lines"),
    "table": Entry("table_targets:text", native="streamd.sdk._sdk"),
    "lookout": Entry("lookout_targets:lookout", native="streamd_sensor._sensor"),
    "forwarding": Entry("forwarding_targets:receive"),
}
