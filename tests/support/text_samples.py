"""Made-up text of several kinds, from a seed."""

import json
import random

SENTENCES = """\
The ferry left before the rain came, and nobody on the quay had thought to bring a coat.
"We could walk round by the bridge," said the older of the two, "if you are not in a hurry."
She was in a hurry, but she did not like to say so, and they went on together under the trees.
It was nearly dark when they reached the house, where a lamp had been put in every window.
"""


def words(count, letters="etaoinshrdlcumwfgyp", seed=1):
    """Prose of invented words, some far more common than others."""
    dice = random.Random(seed)
    vocabulary = ["".join(dice.choices(letters, k=dice.randint(2, 8))) for _ in range(500)]
    chosen = dice.choices(vocabulary, [1 / rank for rank in range(1, 501)], k=count)
    return "".join(word + dice.choice("        ,\n") for word in chosen)


def log_lines(count, seed=1):
    dice = random.Random(seed)
    hosts = [f"10.0.{dice.randrange(9)}.{dice.randrange(256)}" for _ in range(12)]
    statements = [
        "INFO session opened for {}",
        "WARN slow reply from {}, retrying",
        "INFO {} closed the connection",
    ]
    return [
        f"2026-05-04 10:{n // 60 % 60:02}:{n % 60:02} #{9000 + 7 * n} "
        f"{dice.choice(statements).format(dice.choice(hosts))}\n".encode()
        for n in range(count)
    ]


def log(count, seed=1):
    return b"".join(log_lines(count, seed))


def json_lines(count):
    dice = random.Random(1)
    events = ({"id": n, "user": f"u{dice.randrange(40)}", "ok": dice.random() < 0.9} for n in range(count))
    return "".join(json.dumps(event) + "\n" for event in events).encode()


CYRILLIC = words(3000, "оеаинтсрвлкмдпуя")
KINDS = {
    "log": log(400),
    "log with CRLF": log(400).replace(b"\n", b"\r\n"),
    "log with colours": log(400).replace(b"WARN", b"\x1b[33mWARN\x1b[0m"),
    "log with control codes between fields": log(400).replace(b" ", b"\x01"),
    "JSON": json_lines(500),
    "prose": words(3000).encode(),
    "UTF-8": CYRILLIC.encode(),
    "UTF-8 with a BOM": CYRILLIC.encode("utf-8-sig"),
    "KOI8-R": CYRILLIC.encode("koi8-r"),
    "UTF-16": words(3000).encode("utf-16"),
    "Shift JIS": words(3000, "のにはをたがでてとしれさ日本語").encode("shift-jis"),
}


def mixed(size):
    """Some of every kind, with a long repeat and some noise."""
    pieces = [text[: size // len(KINDS)] for text in KINDS.values()]
    return b"".join([*pieces, b"ab" * 700, random.Random(1).randbytes(200), SENTENCES.encode()])
