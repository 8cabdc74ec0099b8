"""How the command's time and memory grow with its input, and what the inputs that hurt cost."""

import argparse
import filecmp
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import hard_sequences
import sensor_stress
import text_stress
import workloads
from harness import STREAMD
from interfaces_bench import Trial
from report import print_row, print_table, rounded

GROWING = [
    ("dna", "fast", 480),
    ("dna", "default", 48),
    ("sensor", "default", 48),
    ("text", "fast", 48),
    ("text", "default", 10),
    ("zstd", "default", 480),
]
ALWAYS_SHOWN = re.compile("one base|^satellite|identical|columns")

# A child's peak memory starts at its parent's, so the parent is a new, small process.
LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
sys.exit(bool(status))
"""

Case = tuple[str, Callable[[int], bytes], Mapping[str, object]]


class Cost(NamedTuple):
    seconds: float
    cpu: float
    memory: float


def cost_of(*arguments: object) -> Cost:
    command = [sys.executable, "-S", "-c", LAUNCHER, STREAMD, *map(str, arguments)]
    if (done := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
        sys.exit(done.stderr)
    return Cost(*map(float, done.stdout.split()))


def round_trip(
    folder: Path, data: bytes, codec: str, level: str = "default", threads: int = 1, **options: object
) -> tuple[Cost, Cost]:
    source, archive, copy = folder / "input", folder / "input.smd", folder / "copy"
    source.write_bytes(data)
    flags = ["--codec", codec, "--level", level, *(f"-O{key}={value}" for key, value in options.items())]
    writing = cost_of("compress", source, "-fo", archive, "-T", threads, *flags)
    reading = cost_of("decompress", archive, "-fo", copy, "-T", threads)
    assert filecmp.cmp(source, copy, shallow=False), "other bytes came back"
    return writing, reading


def start(folder: Path) -> None:
    print_table(["`compress` of 1 kB", "ms, median of 9", "MB", "Imports numpy"])
    inputs = {kind: workloads.content(codec, 1000) for codec, kind in workloads.KINDS.items()}
    for kind, data in (inputs | {"noise": text_stress.random_bytes(1000)}).items():
        (folder / "input").write_bytes(data)
        arguments = ["compress", "-f", folder / "input"]
        costs = [cost_of(*arguments) for _ in range(9)]
        command = [sys.executable, "-X", "importtime", STREAMD, *arguments]
        imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
        seconds, _, memory = map(statistics.median, zip(*costs, strict=True))
        print_row(kind, rounded(seconds * 1000), round(memory), "yes" if "numpy" in imports else "no")


def growth(folder: Path) -> None:
    """Times are CPU less the start. For memory, segments are shrunk so that the small input fills two."""
    titles = ["MB", "Time to write", "Time to read", "MB to write", "MB to read"]
    print_table(["Ten times the input", *titles])
    for codec, level, megabytes in GROWING:
        size = megabytes * 10**6
        tiny, small, large = (workloads.content(codec, part) for part in (1000, size // 10, size))
        times = zip(*(round_trip(folder, data, codec, level) for data in (tiny, small, large)), strict=True)
        shrunk = {"segment_size": size // 20, "chunk_size": min(size // 80, 1 << 20)}
        peaks = zip(
            *(round_trip(folder, data, codec, level, **shrunk) for data in (small, large)), strict=True
        )
        print_row(
            f"{codec} {level}",
            f"{megabytes / 10:g} to {megabytes}",
            *(f"{(ten.cpu - none.cpu) / (one.cpu - none.cpu):.1f} times" for none, one, ten in times),
            *(f"{one.memory:.0f} to {ten.memory:.0f}" for one, ten in peaks),
        )


def threads(folder: Path) -> None:
    print_table(["FASTQ on one thread, and on two", "MB", "Writing, MB/s", "StreamCursor, MB/s"])
    for level, megabytes in (("fast", 480), ("default", 144)):
        data = workloads.content("dna", megabytes * 10**6)
        pairs = zip(*(round_trip(folder, data, "dna", level, count) for count in (1, 2)), strict=True)
        speeds = ([megabytes / cost.seconds for cost in pair] for pair in pairs)
        print_row(level, megabytes, *(f"{rounded(a)}, {rounded(b)} ({b / a:.2f} times)" for a, b in speeds))


def tree(folder: Path) -> None:
    commands = {"compress": "-r", "verify": "-r", "decompress": "-rf"}
    print_table(["`-r` on 1,000 files of 100 kB", *(f"{name}: seconds, cores busy" for name in commands)])
    for codec in ("dna", "sensor", "text"):
        (files := folder / codec).mkdir()
        records = workloads.records(kind := workloads.KINDS[codec])
        for number in range(1000):
            data = bytearray()
            while len(data) < 100_000:
                data += next(records)
            (files / str(number)).write_bytes(data)
        costs = [cost_of(name, flags, files) for name, flags in commands.items()]
        print_row(kind, *(f"{rounded(cost.seconds)}, {cost.cpu / cost.seconds:.2f}" for cost in costs))


def _families() -> Iterator[tuple[str, int, list[Case]]]:
    """The first case of each is ordinary data."""
    for makers in (hard_sequences.READS, hard_sequences.GENOMES, hard_sequences.PROTEINS):
        yield "dna", 4, [(make.__name__.replace("_", " "), make, {}) for make in makers]
    yield "sensor", 4, [(title, *case) for title, case in sensor_stress.CASES.items()]
    yield "text", 1, [(title.lower(), make, {}) for title, make in text_stress.CASES.items()]


def hurtful(folder: Path) -> None:
    """All are run. Shown are the ordinary input, the best-known traps, the slowest and the largest."""
    print_table(["Input, at `default`", "MB", "CPU s to write", "CPU s to read", "Peak MB"])
    for codec, megabytes, cases in _families():
        rows = []
        for title, make, options in cases:
            writing, reading = round_trip(folder, make(megabytes * 10**6), codec, **options)
            rows.append((title, writing.cpu, reading.cpu, max(writing.memory, reading.memory)))
        named = [row for row in rows if ALWAYS_SHOWN.search(row[0])]
        slowest = max(rows, key=lambda row: row[1] + row[2])
        for title, *costs in dict.fromkeys([rows[0], *named, slowest, max(rows, key=lambda row: row[3])]):
            print_row(f"{codec}: {title}", megabytes, *map(rounded, costs))


def line(folder: Path) -> None:
    ways = ["command", "socket", "watcher"]
    print_table(["Seconds to write a line of 100 MB, at `fast`", "codec", *ways])
    for codec in workloads.KINDS:
        data = (
            hard_sequences.one_read(10**8)
            if codec == "dna"
            else workloads.content(codec, 10**8).replace(b"\n", b",")
        )
        with tempfile.TemporaryDirectory(dir=folder) as place:
            (trial := Trial(Path(place), codec, "fast", data)).through(set(ways))
        print_row(codec, *(rounded(trial.writing[way]) for way in ["codec", *ways]))


PARTS = {part.__name__: part for part in (start, growth, threads, tree, hurtful, line)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=[*PARTS], choices=PARTS)
    parser.add_argument("--dir", help="a folder on the disk to use")
    args = parser.parse_args()
    for name in args.parts:
        with tempfile.TemporaryDirectory(dir=args.dir) as folder:
            PARTS[name](Path(folder))


if __name__ == "__main__":
    main()
