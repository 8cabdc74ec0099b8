"""Seeded inputs that no codec was tuned on, for the benchmarks of speed and memory."""

import functools
import itertools
import random
from collections.abc import Callable, Iterator

import simulate

PERIOD = 48 << 20
"""A longer input repeats itself, as making it would take longer than coding it."""


def _reads(dice: random.Random) -> Iterator[bytes]:
    return simulate.short_reads(simulate.random_genome(3_000_000, 41), 10**9, seed=dice.getrandbits(32))


def _readings(dice: random.Random) -> Iterator[bytes]:
    level, flow, pumped = 4.2, 310.0, 0
    for second in itertools.count(1_930_000_000, 2):
        level += dice.gauss(0, 0.004) + (4.2 - level) / 900
        flow += dice.gauss(0, 1.5) + (310 - flow) / 40
        pumped += int(flow) // 30
        yield b"%d,%.3f,%.1f,%d,%d\n" % (second, level, flow, pumped, flow > 318)


def _log(dice: random.Random) -> Iterator[bytes]:
    words = [bytes(dice.choices(b"aeioubdgklmnprst", k=dice.randint(3, 9))) for _ in range(3000)]
    statements = [
        b"INFO  parcel %s left the depot at %s on van %d",
        b"INFO  scanner read label %s for route %s in %d ms",
        b"WARN  no driver has taken %s, asking %s again (try %d)",
        b"DEBUG cache miss for customer=%s street=%s shard=%d",
        b"ERROR could not deliver to %s: the gate of %s is locked, code %d",
    ]
    time = 0
    while True:
        time += int(dice.expovariate(1 / 40))
        first, second = (words[int(len(words) * dice.random() ** 4)] for _ in range(2))
        statement = statements[int(len(statements) * dice.random() ** 2)]
        clock = b"%02d:%02d:%02d.%03d" % (
            time // 3_600_000 % 24,
            time // 60_000 % 60,
            *divmod(time % 60_000, 1000),
        )
        yield b"Mar 14 %s dispatch %s\n" % (clock, statement % (first, second, dice.getrandbits(7)))


_RECORDS: dict[str, Callable[[random.Random], Iterator[bytes]]] = {
    "FASTQ": _reads,
    "CSV": _readings,
    "log": _log,
}
KINDS = {"dna": "FASTQ", "sensor": "CSV", "text": "log", "zstd": "log"}
"""What each codec is given."""


def records(kind: str, seed: int = 0) -> Iterator[bytes]:
    return _RECORDS[kind](random.Random(seed))


@functools.cache
def _made(kind: str) -> tuple[bytearray, Iterator[bytes]]:
    return bytearray(), records(kind)


def content(codec: str, size: int) -> bytes:
    """Whole records, of about that size."""
    made, more = _made(kind := KINDS[codec])
    while len(made) < min(size + 1000, PERIOD):
        made += b"".join(itertools.islice(more, 1000))
    repeats, rest = divmod(size, len(made))
    end = made.find(b"\n@SIM" if kind == "FASTQ" else b"\n", rest) + 1
    return b"".join([*[made] * repeats, made[:end]])
