"""The public text that the text codec's starting weights learn from. The benchmarks measure none of it."""

import datetime
import gzip
import html
import itertools
import random
import re
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

# Public-domain books, from Project Gutenberg's repositories under github.com/GITenberg.
BOOKS = [
    "A-Short-History-of-the-World_35461",
    "Anne-of-Green-Gables_45",
    "Five-Children-and-It_778",
    "Great-Expectations_1400",
    "Middlemarch_145",
    "Pride-and-Prejudice_1342",
    "Sons-and-Lovers_217",
    "The-Adventures-of-Sherlock-Holmes_1661",
    "The-Voyage-of-the-Beagle_944",
    "The-Wind-in-the-Willows_289",
]
HANDBOOK = "usr/share/doc/debian-handbook/html"
LANGUAGES = ["de-DE", "es-ES", "fr-FR", "ja-JP", "pt-BR", "ru-RU", "zh-CN"]
# A Debian 12 package, which of its files, and how many bytes of them.
PACKAGES = [
    ("dict-foldoc", "usr/share/dictd/foldoc.dict.dz", 1_200_000),  # GFDL
    ("dict-wn", "usr/share/dictd/wn.dict.dz", 500_000),  # WordNet 3.0 licence
    ("debian-handbook", f"{HANDBOOK}/en-US/*.html", 400_000),  # GPL-2+ or CC-BY-SA-3.0
    ("golang-1.19-src", "usr/share/go-1.19/src/[b-n]*/*/*.go", 400_000),  # BSD-3-Clause
    ("iso-codes", "usr/share/iso-codes/json/*.json", 150_000),  # LGPL-2.1+
    ("iso-codes", "usr/share/xml/iso-codes/*.xml", 100_000),
    ("libpython3.11-stdlib", "usr/lib/python3.11/[a-r]*.py", 400_000),  # PSF-2.0
    ("python3.11-doc", "usr/share/doc/python3.11/html/_sources/*/*.txt", 400_000),  # PSF-2.0
]
LOG_LINES = ("fail2ban/fail2ban", "fail2ban/tests/files/logs")  # GPL-2+

PIECE = 50_000
TIME_FORMATS = [
    "%Y-%m-%dT%H:%M:%S.%fZ",
    "%Y-%m-%d %H:%M:%S,%f",
    "%b %d %H:%M:%S",
    "[%d/%b/%Y:%H:%M:%S +0000]",
    "%Y/%m/%d %H:%M:%S",
    "%m%d %H:%M:%S.%f",
]


def repository(sources: Path, name: str) -> Path:
    folder = sources / name.split("/")[1]
    if not folder.exists():
        subprocess.run(["git", "clone", "--depth=1", f"https://github.com/{name}", folder], check=True)
    return folder


def package(sources: Path, name: str, pattern: str) -> bytes:
    if not (sources / name).exists():
        subprocess.run(["apt-get", "download", name], cwd=sources, check=True)
        subprocess.run(["dpkg-deb", "-x", next(sources.glob(f"{name}_*.deb")), sources / name], check=True)
    paths = sorted((sources / name).glob(pattern))
    return b"".join(gzip.decompress(p.read_bytes()) if p.suffix == ".dz" else p.read_bytes() for p in paths)


def pieces(text: bytes, dice: random.Random, most: int = 1 << 30) -> list[bytes]:
    every = [text[at : at + PIECE] for at in range(0, len(text) - PIECE + 1, PIECE)]
    return dice.sample(every, min(len(every), most // PIECE))


def book(sources: Path, name: str, dice: random.Random) -> Iterator[bytes]:
    text = (repository(sources, f"GITenberg/{name}") / f"{name.rpartition('_')[2]}.txt").read_bytes()
    for piece in pieces(text[2000:-20000].replace(b"\r", b""), dice):  # less the licence around it
        unwrapped = re.sub(rb"(?<=\S)\n(?=\S)", b" ", piece)
        yield dice.choice([piece, piece, piece.replace(b"\n", b"\r\n"), unwrapped])


def number_source(example: str, dice: random.Random) -> Callable[[], str]:
    """A field of a log statement: a constant, a counter, one of a few values, or noise."""
    is_hex = dice.random() < 0.06
    width = dice.choice([8, 16, 32]) if is_hex else len(example) + dice.choice([0, 0, 0, 1, 3, 8])

    def noise() -> str:
        if "." in example:
            return f"{example.rsplit('.', 2)[0]}.{dice.randrange(30)}.{dice.randrange(256)}"
        return f"{dice.getrandbits(4 * width):0{width}x}" if is_hex else str(dice.randrange(10**width))

    pool = [noise() for _ in range(dice.choice([3, 20, 200]))]
    count = itertools.accumulate(
        dice.choices(range(1, dice.choice([2, 5, 300])), k=10_000), initial=10**width // 7
    )

    def recent() -> str:
        if dice.random() < 0.3:
            pool.insert(0, noise())
        return pool[min(int(dice.paretovariate(1)), len(pool)) - 1]

    counter = [] if "." in example else [lambda: str(next(count))]
    return dice.choice([lambda: example, lambda: example, lambda: dice.choice(pool), recent, noise, *counter])


def simulated_log(lines: list[str], dice: random.Random) -> bytes:
    """A log of a few real statements, with made-up times and numbers."""
    first = dice.randrange(len(lines) - 30)
    number = re.compile(r"(\d+\.\d+\.\d+\.\d+|\d+)")
    chosen = lines[first : first + dice.choice([3, 10, 30])]
    statements = [number.split(re.sub(r"^.{0,24}\d:\d\d:\d\d\S*", "", line)) for line in chosen]
    fields = {part: number_source(part, dice) for parts in statements for part in parts[1::2]}
    layout = dice.choice(["{} {}\n", "{} INFO {}\n", "{} {}\r\n", '{{"time":"{}","message":"{}"}}\n'])
    time_format, pace = dice.choice(TIME_FORMATS), 10 ** dice.uniform(-2, 2)
    time = datetime.datetime(2010, 1, 1) + datetime.timedelta(days=dice.uniform(0, 6000))
    log, which = "", 0
    while len(log) < PIECE:
        time += datetime.timedelta(seconds=dice.expovariate(pace))
        which = dice.choice([which, which + 1, which + 1, int(dice.paretovariate(0.7))]) % len(statements)
        values = {part: fields[part]() for part in statements[which][1::2]}
        log += layout.format(time.strftime(time_format), "".join(values.get(p, p) for p in statements[which]))
    return log.encode()


def samples(sources: Path) -> tuple[list[bytes], list[bytes]]:
    """Pieces for the network, and others for the mixer, which must see the network on new text."""
    dice = random.Random(1)
    texts = [piece for name in BOOKS for piece in book(sources, name, dice)]
    for name, pattern, most in PACKAGES:
        texts += pieces(package(sources, name, pattern), dice, most)
    for language in LANGUAGES:
        pages = package(sources, "debian-handbook", f"{HANDBOOK}/{language}/*.html").decode()
        texts += pieces(
            re.sub(r"\s*\n\s*", "\n", html.unescape(re.sub("<[^>]*>", "", pages))).encode(), dice, 150_000
        )
    paths = sorted(
        path for path in (repository(sources, LOG_LINES[0]) / LOG_LINES[1]).iterdir() if path.is_file()
    )
    every_line = [line for path in paths for line in path.read_text("latin-1").splitlines()]
    lines = [line for line in every_line if len(line) > 40 and not line.startswith("#")]
    texts += ["\n".join(lines).encode(), *(simulated_log(lines, dice) for _ in range(6))]
    dice.shuffle(texts)
    for_mixer = texts[:30] + [simulated_log(lines, dice) for _ in range(24)]
    dice.shuffle(for_mixer)
    return texts[30:], for_mixer
