"""Seeded inputs that hurt the sensor codec, and two ordinary ones. Each function gives `size` bytes."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np


def _joined(parts: Iterable[str], size: int) -> bytes:
    text = bytearray()
    for part in parts:
        text += part.encode()
        if len(text) >= size:
            break
    return bytes(text[:size])


def _walk(channels: int) -> Iterator[list[int]]:
    """Endless rows of channels that wander, each around its own level."""
    random = np.random.default_rng(0)
    last = random.integers(1000, 9000, channels)
    while True:
        rows = last + random.integers(-9, 10, (100_000 // channels, channels)).cumsum(0)
        last = rows[-1]
        yield from rows.tolist()


def _values() -> Iterator[float]:
    return (value / 100 for (value,) in _walk(1))


def _table(columns: int) -> Iterator[str]:
    yield "time," + ",".join(f"c{column}" for column in range(columns)) + "\n"
    for time, row in enumerate(_walk(columns), 1_900_000_000):
        yield f"{time}," + ",".join(f"{value / 100:.2f}" for value in row) + "\n"


def _samples(channels: int, size: int) -> bytes:
    steps = np.random.default_rng(0).integers(-9, 10, (size // (2 * channels) + 1, channels), np.int16)
    return steps.cumsum(0, np.int16).tobytes()[:size]


def ordinary_csv(size: int) -> bytes:
    return _joined(_table(7), size)


def ordinary_samples(size: int) -> bytes:
    return _samples(8, size)


def wide_csv(size: int) -> bytes:
    return _joined(_table(10_000), size)


def wide_json(size: int) -> bytes:
    rows = (",".join(f'"k{key}":{value}' for key, value in enumerate(row)) for row in _walk(10_000))
    return _joined((f"{{{row}}}\n" for row in rows), size)


def wide_samples(size: int) -> bytes:
    return _samples(10_000, size)


def long_line(size: int) -> bytes:
    return _joined((f"{value:.2f}," for value in _values()), size)


def deep_json(size: int) -> bytes:
    return _joined(('{"a":' * 500 + f"{value:.2f}" + "}" * 500 + "\n" for value in _values()), size)


def fresh_keys(size: int) -> bytes:
    keys = (row * 0x9E3779B97F4A7C15 % (1 << 48) for row in itertools.count(1))
    return _joined(
        (f'{{"{key:x}":{value:.2f}}}\n' for key, value in zip(keys, _values(), strict=False)), size
    )


def many_devices(size: int) -> bytes:
    """100,000 of them, which report in turn."""
    lines = (
        f"{time},unit-{device * 7919 % 1_000_003:06},{value / 100:.2f}\n"
        for time, row in enumerate(_walk(100_000), 1_900_000_000)
        for device, value in enumerate(row)
    )
    return _joined(lines, size)


def constant_csv(size: int) -> bytes:
    return _joined(itertools.repeat("21.50,1013.2,0,on\n" * 1000), size)


def constant_samples(size: int) -> bytes:
    return b"\x07" * size


def noise(size: int) -> bytes:
    return np.random.default_rng(0).bytes(size)


def nans_and_denormals(size: int) -> bytes:
    random, count = np.random.default_rng(0), size // 8 + 1
    values = random.integers(-1000, 1000, count) * 5e-324
    values[random.random(count) < 0.3] = np.nan
    return values.tobytes()[:size]


def table_then_prose(size: int) -> bytes:
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("etaoinshrdlu"), length)) for length in random.integers(2, 9, 5000)]
    lines = (" ".join(words[rank % 5000] for rank in random.zipf(1.2, 12)) + ".\n" for _ in itertools.count())
    table = ordinary_csv(min(size // 4, 100_000))
    return table + _joined(lines, size - len(table))


CASES: dict[str, tuple[Callable[[int], bytes], dict[str, object]]] = {
    "ordinary CSV": (ordinary_csv, {}),
    "ordinary samples": (ordinary_samples, {"dtype": "int16", "channels": 8}),
    "10,000 CSV columns": (wide_csv, {}),
    "10,000 JSON keys": (wide_json, {}),
    "10,000 channels": (wide_samples, {"dtype": "int16", "channels": 10_000}),
    "one line": (long_line, {}),
    "JSON 500 deep": (deep_json, {}),
    "keys that never repeat": (fresh_keys, {}),
    "100,000 devices": (many_devices, {}),
    "constant CSV": (constant_csv, {}),
    "constant samples": (constant_samples, {"dtype": "int16"}),
    "noise as integers": (noise, {"dtype": "int16"}),
    "noise as floats": (noise, {"dtype": "float32"}),
    "noise as text": (noise, {}),
    "NaNs and denormals": (nans_and_denormals, {"dtype": "float64"}),
    "table, then prose": (table_then_prose, {}),
}
"""Each generator, and the options of the sensor codec for it."""
