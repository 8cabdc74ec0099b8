"""Seeded simulated reads, for the demo, the tests and the benchmarks."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.uint8]
LETTERS = np.frombuffer(b"ACGT", np.uint8)
_BATCH = 10_000


def random_genome(size: int, seed: int = 0) -> Codes:
    return np.random.default_rng([seed, size]).integers(0, 4, size, np.uint8)


def read_genome(path: Path) -> Codes:
    """A file of bare bases."""
    letters = np.frombuffer(path.read_bytes().upper(), np.uint8)
    return np.searchsorted(LETTERS, letters[np.isin(letters, LETTERS)]).astype(np.uint8)


def _record(name: str, bases: Codes, scores: Codes) -> bytes:
    return b"@%s\n%s\n+\n%s\n" % (name.encode(), LETTERS[bases].tobytes(), (scores + 33).tobytes())


def short_pairs(genome: Codes, count: int, length: int = 150, seed: int = 0) -> Iterator[tuple[bytes, bytes]]:
    """Illumina-like pairs. Scores fall along a read, and give each base's chance of being wrong."""
    rng = np.random.default_rng(seed)
    steps = np.arange(length)
    for first in range(0, count, _BATCH):
        n = min(_BATCH, count - first)
        insert = np.clip(rng.normal(400, 50, n).astype(int), length, len(genome))
        start = rng.integers(0, len(genome) - insert + 1)
        ends = np.stack([genome[start[:, None] + steps], 3 - genome[(start + insert - 1)[:, None] - steps]])
        bases = np.where(rng.random((n, 1)) < 0.5, ends, ends[::-1])
        dip = rng.exponential(1, bases.shape) * rng.gamma(4, 1.4, (2, n, 1)) * (0.5 + steps / length)
        scores = np.clip(38 - dip, 2, 40).astype(np.uint8)
        wrong = rng.random(bases.shape) < 10 ** (scores / -10)
        bases = (bases + wrong * rng.integers(1, 4, bases.shape, np.uint8)) & 3
        for i, x in enumerate(rng.integers(1000, 30000, n)):
            tile, y = divmod((first + i) // 4, 29000)
            name = f"SIMULATED:1:FC{seed}:1:{1101 + tile}:{x}:{1000 + y}"
            yield (
                _record(f"{name} 1:N:0:ACGTAC", bases[0, i], scores[0, i]),
                _record(f"{name} 2:N:0:ACGTAC", bases[1, i], scores[1, i]),
            )


def short_reads(genome: Codes, count: int, length: int = 150, seed: int = 0) -> Iterator[bytes]:
    return (first for first, _ in short_pairs(genome, count, length, seed))


def long_reads(
    genome: Codes, count: int, length: int = 5000, errors: float = 0.03, seed: int = 0
) -> Iterator[bytes]:
    """Nanopore-like reads, with as many insertions and deletions as substitutions."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        size = min(int(rng.gamma(4, length / 4)) + 20, len(genome))
        start = rng.integers(0, len(genome) - size + 1)
        bases = genome[start : start + size]
        bases = 3 - bases[::-1] if rng.random() < 0.5 else bases
        bases = np.repeat(bases, rng.choice(3, size, p=[errors / 3, 1 - 2 * errors / 3, errors / 3]))
        bases = (bases + (rng.random(len(bases)) < errors / 3) * rng.integers(1, 4, len(bases), np.uint8)) & 3
        drift = np.convolve(rng.normal(0, 3, len(bases) + 7), np.ones(8), "valid")
        uuid = "-".join(rng.bytes(size).hex() for size in (4, 2, 2, 2, 6))
        minute, second = divmod(number // 3 % 3600, 60)
        name = (
            f"{uuid} runid=simulated read={number} ch={rng.integers(1, 513)} "
            f"start_time=2026-05-04T10:{minute:02}:{second:02}Z"
        )
        yield _record(name, bases, np.clip(22 + drift, 1, 50).astype(np.uint8))
