"""The text codec's sizes, of whole archives. codecs_bench.py gives its speeds."""

import argparse
import csv
import functools
import io
import os
import random
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean

import zstandard

import streamd
import text_stress
from report import print_table
from streamd.sdk import LEVELS, Level

SHAPES: dict[str, dict[str, object]] = {
    "Mixed": {},
    "Without the network": {"units": 0},
    "Network alone": {"model": "network", "fields": 0},
}
PEERS: dict[Level, tuple[str, ...]] = {
    "fast": ("xz -9e",),
    "default": ("zpaq -m5", "lpaq1 6"),
    "max": ("paq8px -8",),
}
MOST_AT_MAX = 1 << 20
STRESS_SIZES: dict[Level, int] = {"fast": 8_000_000, "default": 1_000_000, "max": 100_000}
DEEPZIP = {0.0: 180_194, 0.1: 764_884}  # by the share of flipped symbols

pool = ThreadPoolExecutor(os.cpu_count())


@functools.cache
def size(data: bytes, level: Level, shape: str = "Mixed") -> int:
    return len(streamd.compress(data, codec="text", level=level, options=SHAPES[shape], threads=1))


def files_for(level: Level, files: list[Path]) -> list[Path]:
    return [path for path in files if level != "max" or path.stat().st_size < MOST_AT_MAX]


def with_commas(numbers: Iterable[int]) -> list[str]:
    return [f"{number:,}" for number in numbers]


def network(files: list[Path]) -> None:
    for level in LEVELS[1:]:
        sizes = {
            path.name: pool.map(functools.partial(size, path.read_bytes(), level), SHAPES)
            for path in files_for(level, files)
        }
        print_table([f"Bytes at `{level}`", *SHAPES], ([name, *with_commas(sizes[name])] for name in sizes))


def against_peers(files: list[Path], published: Path | None) -> None:
    if published is None:
        return
    table = csv.DictReader(published.read_text().splitlines(), delimiter="\t")
    known = {(Path(row["file"]).name, row["peer"]): int(row["bytes"]) for row in table}
    rows = []
    for level, peers in PEERS.items():
        ratios = [
            size(path.read_bytes(), level, "Mixed") / min(known[path.name, peer] for peer in peers)
            for path in files_for(level, files)
            if all((path.name, peer) in known for peer in peers)
        ]
        if ratios:
            figures = f"{geometric_mean(ratios):.3f}", f"{max(ratios):.3f}"
            rows.append([f"`{level}`", " or ".join(peers), len(ratios), *figures])
    print_table(["Level", "Against the smaller of", "Files", "Geometric mean", "Worst file"], rows)


def flushed_size(lines: list[bytes], level: Level) -> int:
    archive = io.BytesIO()
    with streamd.open(archive, "wb", codec="text", level=level, threads=1) as writer:
        for line in lines:
            writer.write(line)
            writer.flush()
    if streamd.decompress(archive.getvalue()) != b"".join(lines):
        raise SystemExit("streamd changed a file")
    return archive.tell()


def flush_row(path: Path) -> list[str]:
    lines = path.read_bytes().splitlines(keepends=True)
    frame = zstandard.ZstdCompressor(level=3).compressobj()
    zstd = sum(len(frame.compress(line) + frame.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)) for line in lines)
    totals = [zstd, *(flushed_size(lines, level) for level in LEVELS[:2])]
    return [path.name, *(f"{total / len(lines):.1f}" for total in totals)]


def flushes(files: list[Path]) -> None:
    logs = [path for path in files if path.suffix == ".log"]
    print_table(["Bytes a line, flushed after each", "zstd -3", "`fast`", "`default`"], map(flush_row, logs))


def stress_row(title: str) -> list[str]:
    inputs = {level: text_stress.CASES[title](length) for level, length in STRESS_SIZES.items()}
    pairs = ((size(data, level), len(zstandard.compress(data, 3))) for level, data in inputs.items())
    return [title, *(" / ".join(with_commas(pair)) for pair in pairs)]


def stress() -> None:
    titles = [f"`{level}`, {length / 1e6:g} MB" for level, length in STRESS_SIZES.items()]
    print_table(["Bytes / those of zstd -3", *titles], pool.map(stress_row, text_stress.CASES))


def long_memory_row(flipped: float) -> list[str]:
    dice = random.Random(1)
    bits = [dice.getrandbits(1) for _ in range(30)]
    for _ in range(10_000_000 - len(bits)):
        bits.append(bits[-1] ^ bits[-30])
    data = bytes(b"01"[bit ^ (dice.random() < flipped)] for bit in bits)
    return [f"{flipped:.0%} flipped", *with_commas([size(data, "max"), DEEPZIP[flipped]])]


def long_memory() -> None:
    titles = ["10 million symbols of x[i] = x[i-1] xor x[i-30]", "`max`", "DeepZip"]
    print_table(titles, pool.map(long_memory_row, DEEPZIP))


def main() -> None:
    parts = {
        "network": lambda: network(files),
        "peers": lambda: against_peers(files, args.published),
        "flushes": lambda: flushes(files),
        "stress": stress,
        "long-memory": long_memory,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder of text files")
    parser.add_argument("--published", type=Path, help="a TSV of peers' sizes, for the part `peers`")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    files = sorted(args.folder.iterdir())
    for name in args.parts:
        parts[name]()


if __name__ == "__main__":
    main()
