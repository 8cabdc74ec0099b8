"""Seeded inputs that hurt the text codec's matches and tables. Each function gives `size` bytes."""

import base64
import random
from collections.abc import Callable

_WORDS = [
    random.Random(n).randbytes(1 + n % 5).hex().translate(str.maketrans("0123456789", "tionsrhlum"))
    for n in range(5000)
]


def _repeated(piece: bytes, size: int) -> bytes:
    return (piece * (size // len(piece) + 1))[:size]


def _joined(make: Callable[[random.Random], str], size: int) -> bytes:
    dice, text = random.Random(1), bytearray()
    while len(text) < size:
        text += make(dice).encode()
    return bytes(text[:size])


def _words(dice: random.Random, count: int) -> str:
    return " ".join(_WORDS[int(len(_WORDS) ** dice.random()) - 1] for _ in range(count))


def ordinary(size: int) -> bytes:
    """Lines of words, to compare the others with."""
    return _joined(lambda dice: _words(dice, 12) + "\n", size)


def one_byte(size: int) -> bytes:
    return b"a" * size


def line_feeds(size: int) -> bytes:
    return b"\n" * size


def short_period(size: int) -> bytes:
    return _repeated(b"abcabd ", size)


def long_period(size: int) -> bytes:
    """Eight times the same, with no repeats within it."""
    return _repeated(base64_lines(size // 8 + 1), size)


def identical_lines(size: int) -> bytes:
    return _repeated(b"2024-05-01 12:00:00 WARN pool-7 connection refused by 10.0.3.17:5432\n", size)


def one_line(size: int) -> bytes:
    return _joined(lambda dice: _words(dice, 12) + " ", size)


def columns(size: int) -> bytes:
    """10,000 in a line, each with a number of its own that changes a little."""
    return _joined(
        lambda dice: ",".join(str(n * n % 9973 + dice.getrandbits(1)) for n in range(10_000)) + "\n", size
    )


def random_bytes(size: int) -> bytes:
    return random.Random(1).randbytes(size)


def base64_lines(size: int) -> bytes:
    return base64.encodebytes(random_bytes(size))[:size]


def hex_digits(size: int) -> bytes:
    return random_bytes(size // 2 + 1).hex().encode()[:size]


CASES: dict[str, Callable[[int], bytes]] = {
    "Ordinary words": ordinary,
    "One byte": one_byte,
    "Only line feeds": line_feeds,
    "A short period": short_period,
    "A long period": long_period,
    "Identical lines": identical_lines,
    "One line": one_line,
    "10,000 columns": columns,
    "Random bytes": random_bytes,
    "Base64": base64_lines,
    "Hex digits": hex_digits,
}
