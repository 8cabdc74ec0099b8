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

# Repositories on GitHub, and their commits. The books are Project Gutenberg's, in the public domain.
BOOKS = {
    "GITenberg/A-Short-History-of-the-World_35461": "f2ea8e6bca83b40e7446f8478b292359d2f6e5d6",
    "GITenberg/Anne-of-Green-Gables_45": "c786c2ba31478032da91043e2df66a163702182b",
    "GITenberg/Five-Children-and-It_778": "402e5e4747cb41e1b10ff208d94d834dd4775fc2",
    "GITenberg/Great-Expectations_1400": "889db0e100928a957f469bf834c564d04065c8e6",
    "GITenberg/Middlemarch_145": "39add53d31f10ba5cecdcbe8c095f90b25fd4b3f",
    "GITenberg/Pride-and-Prejudice_1342": "81db45c9c48c592f0b77f01fc59e677ad0a5634e",
    "GITenberg/Sons-and-Lovers_217": "862c31a93f2c3005f7d92e9bd9103a8f444862ac",
    "GITenberg/The-Adventures-of-Sherlock-Holmes_1661": "7e5dd2703fbf503c004063e96ab7c61262375e5f",
    "GITenberg/The-Voyage-of-the-Beagle_944": "a26cbdcdc1449627d1594dac877ad11396167791",
    "GITenberg/The-Wind-in-the-Willows_289": "9032846214f647204585df2572cd19dd7fbc3c73",
}
LOGS = ("crowdsecurity/hub", "b03cb59b2131ebfc5300f5f14828e29967efd1a5")  # MIT

# Debian 12 packages. snapshot.debian.org keeps the versions that have left the archive.
VERSIONS = {
    "apache2-doc": "2.4.72-1~deb12u1",  # Apache-2.0
    "dict-jargon": "4.4.7-3.1",  # public domain
    "dict-wn": "1:3.0-37",  # WordNet 3.0 licence
    "golang-1.19-src": "1.19.8-2",  # BSD-3-Clause
    "libpython3.11-stdlib": "3.11.2-6+deb12u9",  # PSF-2.0
    "python3-botocore": "1.29.27+repack-1",  # Apache-2.0
    "python3-django": "3:3.2.25-0+deb12u7",  # BSD-3-Clause
    "python3.11-doc": "3.11.2-6+deb12u9",  # PSF-2.0
    "sqlite3-doc": "3.40.1-2+deb12u2",  # public domain
    "wayland-protocols": "1.31-1",  # MIT
}
# A package, which of its files, and how many bytes of them.
FILES = [
    ("dict-jargon", "usr/share/dictd/jargon.dict.dz", 1_000_000),
    ("dict-wn", "usr/share/dictd/wn.dict.dz", 700_000),
    ("golang-1.19-src", "usr/share/go-1.19/src/[b-n]*/*/*.go", 400_000),
    ("libpython3.11-stdlib", "usr/lib/python3.11/[a-r]*.py", 400_000),
    ("python3-botocore", "usr/lib/python3/dist-packages/botocore/data/[a-c]*/*/*.json", 200_000),
    ("python3.11-doc", "usr/share/doc/python3.11/html/_sources/*/*.txt", 400_000),
    ("sqlite3-doc", "usr/share/doc/sqlite3/*.html", 400_000),
    ("wayland-protocols", "usr/share/wayland-protocols/*/*/*.xml", 100_000),
]
MANUAL_LANGUAGES = ["de", "es", "fr", "ja", "ko", "zh-cn"]
MESSAGE_LANGUAGES = ["ar", "bg", "el", "pl", "pt_BR", "ru", "uk", "zh_Hans"]

PIECE = 50_000
TIME_FORMATS = [
    "%Y-%m-%dT%H:%M:%S.%fZ",
    "%Y-%m-%d %H:%M:%S,%f",
    "%b %d %H:%M:%S",
    "[%d/%b/%Y:%H:%M:%S +0000]",
    "%Y/%m/%d %H:%M:%S",
    "%m%d %H:%M:%S.%f",
]


def repository(sources: Path, name: str, commit: str) -> Path:
    folder = sources / name.split("/")[1]
    if not folder.exists():
        subprocess.run(["git", "clone", f"https://github.com/{name}", folder], check=True)
    subprocess.run(["git", "-C", folder, "checkout", "--quiet", commit], check=True)
    return folder


def package(sources: Path, name: str, pattern: str) -> bytes:
    if not (sources / name).exists():
        subprocess.run(["apt-get", "download", f"{name}={VERSIONS[name]}"], cwd=sources, check=True)
        subprocess.run(["dpkg-deb", "-x", next(sources.glob(f"{name}_*.deb")), sources / name], check=True)
    paths = sorted(path for path in (sources / name).glob(pattern) if not path.is_symlink())
    return b"".join(gzip.decompress(p.read_bytes()) if p.suffix == ".dz" else p.read_bytes() for p in paths)


def pieces(text: bytes, dice: random.Random, most: int = 1 << 30) -> list[bytes]:
    every = [text[at : at + PIECE] for at in range(0, len(text) - PIECE + 1, PIECE)]
    return dice.sample(every, min(len(every), most // PIECE))


def book(sources: Path, name: str, dice: random.Random) -> Iterator[bytes]:
    text = (repository(sources, name, BOOKS[name]) / f"{name.rpartition('_')[2]}.txt").read_bytes()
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


def other_languages(sources: Path, dice: random.Random) -> Iterator[bytes]:
    """Apache's manual without its markup, and Django's messages."""
    for language in MANUAL_LANGUAGES:
        pages = package(sources, "apache2-doc", f"usr/share/doc/apache2-doc/manual/{language}/**/*.html")
        paragraphs = "\n".join(re.findall("<p>(.*?)</p>", pages.decode(errors="ignore"), re.DOTALL))
        text = re.sub(r"\s*\n\s*", "\n", html.unescape(re.sub("<[^>]*>", "", paragraphs)))
        yield from pieces(text.encode(), dice, 100_000)
        yield text[:5000].encode("utf-16")
    for language in MESSAGE_LANGUAGES:
        catalogues = package(sources, "python3-django", f"usr/**/locale/{language}/*/*.po").decode()
        messages = re.findall(r'^msgstr\S* ((?:".*"\n)+)', catalogues, re.MULTILINE)
        text = "".join(each.replace('"\n"', "").replace('"', "") for each in messages if "Id-V" not in each)
        yield text.encode()[:PIECE]
        yield text[:5000].encode("utf-16")


def log_lines(sources: Path) -> list[str]:
    """A few of each log, and no two that differ only in their numbers."""
    lines: dict[str, str] = {}
    for path in sorted(repository(sources, *LOGS).glob(".tests/*/*.log")):
        usual = [line for line in path.read_text("latin-1").splitlines() if 40 < len(line) < 400]
        lines |= {re.sub(r"\d+", "", line): line for line in usual[:12]}
    return list(lines.values())


def samples(sources: Path) -> tuple[list[bytes], list[bytes]]:
    """Pieces for the network, and others for the mixer, which must see the network on new text."""
    dice = random.Random(1)
    texts = [piece for name in BOOKS for piece in book(sources, name, dice)]
    for name, pattern, most in FILES:
        texts += pieces(package(sources, name, pattern), dice, most)
    texts += other_languages(sources, dice)
    lines = log_lines(sources)
    texts += [*pieces("\n".join(lines).encode(), dice), *(simulated_log(lines, dice) for _ in range(6))]
    dice.shuffle(texts)
    for_mixer = texts[:30] + [simulated_log(lines, dice) for _ in range(24)]
    dice.shuffle(for_mixer)
    return texts[30:], for_mixer
