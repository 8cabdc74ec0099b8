"""How good the automatic choice of a codec is on each file in a folder, and what choosing costs.

    python bench/choice_bench.py FOLDER [--level LEVEL] [--time]

Files are cut to --size bytes. With --time, each is also repeated to --large bytes.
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


def share_of_choosing(data: bytes, large: int, level: Level) -> float:
    """Of a large input's CPU time. The difference of two long runs would drown it in noise."""
    spent, writer = 0.0, Writer(len, Settings(level=level))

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
        for _ in range(large // len(data) + 1):
            writer.write(data)
    return spent / (time.process_time() - began)


def compare_times(folder: Path, size: int, large: int, level: Level) -> None:
    print_table(["File", f"Added to {size / 1e6:g} MB", f"Share of {large / 1e6:g} MB"])
    for name, data in files_in(folder, large):
        added, share = added_seconds(data[:size], level), share_of_choosing(data, large, level)
        print_row(name, f"{added * 1000:.0f} ms", f"{share:.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--level", choices=LEVELS, default="default")
    parser.add_argument("--size", type=int, default=1_000_000)
    parser.add_argument("--large", type=int, default=100_000_000)
    parser.add_argument("--time", action="store_true")
    args = parser.parse_args()
    warnings.simplefilter("ignore", streamd.InputWarning)
    if args.time:
        compare_times(args.folder, args.size, args.large, args.level)
    else:
        compare_sizes(args.folder, args.size, args.level)


if __name__ == "__main__":
    main()
