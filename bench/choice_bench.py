"""How good the automatic choice of a codec is on each file in a folder, and what choosing costs.

    python bench/choice_bench.py FOLDER [--level LEVEL] [--time]

Files are cut to --size bytes. With --time, each is also repeated as one input that takes --seconds.
"""

import argparse
import io
import lzma
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import streamd
from report import print_row, print_table
from streamd.archive.content_watch import ContentWatch
from streamd.archive.reader import read_records
from streamd.archive.records import Header
from streamd.archive.writer import Writer
from streamd.codecs import choice
from streamd.codecs.registry import Settings
from streamd.sdk import LEVELS, Level

_ALLOWED_EXCESS = 0.1
_MOST_REPEATED = 16 << 20

# A new process, so that what choosing imports and loads is counted. It prints seconds of CPU time.
_ONE_RUN = """
import sys, time, warnings, streamd
warnings.simplefilter("ignore")
data, compress = sys.stdin.buffer.read(), streamd.compress
began = time.process_time()
compress(data, codec=sys.argv[1] or None, level=sys.argv[2], threads=1)
print(time.process_time() - began)
"""


def files_in(folder: Path, size: int) -> Iterator[tuple[str, bytes]]:
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        with path.open("rb") as file:
            if data := file.read(size):
                yield str(path.relative_to(folder)), data


def codecs_of(archive: bytes) -> list[str]:
    headers = [each for each in read_records(io.BytesIO(archive).read) if isinstance(each, Header)]
    return list(dict.fromkeys(header.codec for header in headers))


def compare_sizes(folder: Path, size: int, level: Level) -> None:
    print_table(["File", "Bytes", "Chosen", "Size", "Best", "Over the best", "Against `xz -6`"])
    count = near_best = within_xz = 0
    for name, data in files_in(folder, size):
        archive = streamd.compress(data, level=level)
        sizes = {
            codec.name: len(streamd.compress(data, codec=codec.name, level=level))
            for codec in choice.built_in_codecs()
        }
        best = min(sizes, key=sizes.__getitem__)
        excess, against_xz = len(archive) / sizes[best] - 1, len(archive) / len(lzma.compress(data)) - 1
        count += 1
        near_best += excess <= _ALLOWED_EXCESS
        within_xz += against_xz <= 0
        chosen = ", ".join(codecs_of(archive))
        print_row(
            name, f"{len(data):,}", chosen, f"{len(archive):,}", best, f"{excess:+.1%}", f"{against_xz:+.1%}"
        )
    print(
        f"\nOf {count} files, {near_best} are within 10% of the best, and {within_xz} no larger than by xz."
    )


def added_seconds(data: bytes, level: Level) -> float:
    """To a run in a new process, against one that is told the codec."""

    def run(codec: str) -> float:
        command = [sys.executable, "-P", "-c", _ONE_RUN, codec, level]
        return float(subprocess.run(command, input=data, capture_output=True, check=True).stdout)

    told = choice.choose_codec(data, level=level).name
    automatic, named = zip(*((run(""), run(told)) for _ in range(5)), strict=True)
    return min(automatic) - min(named)


def share_of_choosing(data: bytes, seconds: float, level: Level) -> tuple[int, float]:
    """A large input's size, and the share of its CPU time. Two long runs would differ by more in noise."""
    spent, writer = 0.0, Writer(len, Settings(level=level))
    choice.built_in_codecs()  # they are loaded for a named codec too

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: object) -> Any:
            nonlocal spent
            began = time.process_time()
            result = function(*args)
            spent += time.process_time() - began
            return result

        return call

    began = time.process_time()
    with (
        mock.patch.object(Settings, "choose", timed(Settings.choose)),
        mock.patch.object(ContentWatch, "review", timed(ContentWatch.review)),
        writer,
    ):
        while time.process_time() - began < seconds:
            writer.write(data)
    return writer.offset, spent / (time.process_time() - began)


def compare_times(folder: Path, size: int, seconds: float, level: Level) -> None:
    print_table(["File", f"Added to {size / 1e6:g} MB", "Large input", "Share of its time"])
    for name, data in files_in(folder, _MOST_REPEATED):
        added = added_seconds(data[:size], level)
        large, share = share_of_choosing(data, seconds, level)
        print_row(name, f"{added * 1000:.0f} ms", f"{large / 1e6:,.0f} MB", f"{share:.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--level", choices=LEVELS, default="default")
    parser.add_argument("--size", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--time", action="store_true")
    args = parser.parse_args()
    warnings.simplefilter("ignore", streamd.InputWarning)
    if args.time:
        compare_times(args.folder, args.size, args.seconds, args.level)
    else:
        compare_sizes(args.folder, args.size, args.level)


if __name__ == "__main__":
    main()
