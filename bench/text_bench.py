"""The text codec's figures that codecs_bench.py does not give. Sizes are of whole archives."""

import argparse
import functools
import io
import os
import random
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import zstandard

import streamd
from streamd.sdk import LEVELS, Level

SHAPES: dict[str, dict[str, object]] = {
    "Mixed": {},
    "Without the network": {"units": 0},
    "Network alone": {"model": "network"},
}
RETRAINING: dict[str, dict[str, object]] = {
    "Without retraining": {"replay": 0},
    "Network alone, without retraining": {"model": "network", "replay": 0},
}
DEEPZIP = {0.0: 180_194, 0.1: 764_884}  # by the share of flipped symbols


def size(data: bytes, level: Level, options: dict[str, object] | None = None) -> int:
    return len(streamd.compress(data, codec="text", level=level, options=options, threads=1))


def table(heading: list[str]) -> None:
    print("\n| " + " | ".join(heading) + " |\n" + "|---" * len(heading) + "|")


def row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in cells) + " |",
        flush=True,
    )


def shapes(files: list[Path], level: Level, options: dict[str, dict[str, object]]) -> None:
    table([f"Bytes at `{level}`", *options])
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for path in files:
            row(path.name, *pool.map(functools.partial(size, path.read_bytes(), level), options.values()))


def kanzi_size(path: Path) -> int | str:
    if not shutil.which("kanzi"):
        return "not installed"
    command = ["kanzi", "-c", "-l", "9", "-b", "16m", "-j", "1", "-v", "0", "-i", str(path), "-o", "stdout"]
    return len(subprocess.check_output(command))  # level 9 is TPAQX


def levels(files: list[Path]) -> None:
    table(["File", "Bytes", *(f"`{level}`" for level in LEVELS), "Kanzi TPAQX"])
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sizes = {path: pool.map(functools.partial(size, path.read_bytes()), LEVELS) for path in files}
        for path in files:
            row(path.name, path.stat().st_size, *sizes[path], kanzi_size(path))


def flushed_size(lines: list[bytes], level: Level) -> int:
    archive = io.BytesIO()
    with streamd.open(archive, "wb", codec="text", level=level, threads=1) as writer:
        for line in lines:
            writer.write(line)
            writer.flush()
    assert streamd.decompress(archive.getvalue()) == b"".join(lines)
    return archive.tell()


def flushes(files: list[Path]) -> None:
    table(["Bytes a line, flushed after each", "zstd -3", *LEVELS])
    for path in files:
        lines = path.read_bytes().splitlines(keepends=True)
        frame = zstandard.ZstdCompressor(level=3).compressobj()
        zstd = sum(
            len(frame.compress(line) + frame.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)) for line in lines
        )
        row(
            path.name,
            *(
                f"{total / len(lines):.1f}"
                for total in (zstd, *(flushed_size(lines, level) for level in LEVELS))
            ),
        )


def extremes() -> None:
    table(["Input", "Level", "Bytes", "Archive", "Encoding, ms"])
    inputs = {
        "Random bytes": random.Random(1).randbytes(10_000_000),
        "One letter": b"a" * 100_000_000,
        "A short file": Path(__file__).read_bytes()[:1000],
    }
    for name, data in inputs.items():
        for level in LEVELS:
            start = time.process_time()
            row(name, level, len(data), size(data, level), f"{1000 * (time.process_time() - start):.1f}")


def long_memory_source(flipped: float) -> bytes:
    dice = random.Random(1)
    bits = [dice.getrandbits(1) for _ in range(30)]
    for _ in range(10_000_000 - len(bits)):
        bits.append(bits[-1] ^ bits[-30])
    return bytes(b"01"[bit ^ (dice.random() < flipped)] for bit in bits)


def long_memory() -> None:
    table(["10 million symbols of x[i] = x[i-1] xor x[i-30]", "`max`", "DeepZip"])
    with ThreadPoolExecutor() as pool:
        sizes = pool.map(lambda flipped: size(long_memory_source(flipped), "max"), DEEPZIP)
        for (flipped, deepzip), ours in zip(DEEPZIP.items(), sizes, strict=True):
            row(f"{flipped:.0%} flipped", ours, deepzip)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the corpus's text folder")
    parser.add_argument(
        "parts",
        nargs="*",
        help="of network, flushes, extremes, levels, network-max and long-memory; the last 3 take minutes",
    )
    args = parser.parse_args()
    files = sorted(args.folder.iterdir())
    parts = {
        "network": lambda: shapes(files, "default", SHAPES),
        "flushes": lambda: flushes([path for path in files if path.suffix == ".log"]),
        "extremes": extremes,
        "levels": lambda: levels(files),
        "network-max": lambda: shapes(
            [path for path in files if path.stat().st_size < 1 << 20], "max", SHAPES | RETRAINING
        ),
        "long-memory": long_memory,
    }
    if unknown := set(args.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)}")
    for name in args.parts or list(parts)[:3]:
        parts[name]()


if __name__ == "__main__":
    main()
