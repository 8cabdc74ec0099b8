"""Made-up text of several kinds, from a seed, and the text codec's payloads for it."""

import json
import random
import uuid

from msgspec.structs import replace

from streamd_text import Text
from streamd_text.options import PRESETS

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


def server_log(count, seed=1):
    """Interleaved sessions. Each has a port and a user, and later names the order that it began with."""
    dice, clock, lines = random.Random(seed), 0, []
    sessions = [(dice.randrange(1024, 65536), dice.choice(["ann", "bo", "cy"])) for _ in range(20)]
    orders = {}
    for _ in range(count):
        clock += dice.randrange(40)
        port, user = session = dice.choice(sessions)
        if session in orders:
            event = f"paid order {orders.pop(session)} in {dice.randrange(50, 300) / 1000:.3f} s"
        else:
            orders[session] = uuid.UUID(int=dice.getrandbits(128))
            event = f"opened order {orders[session]}"
        time = f"{clock // 3_600_000:02}:{clock // 60_000 % 60:02}:{clock % 60_000 / 1000:06.3f}"
        lines.append(f"2026-05-04 {time} INFO 10.0.0.7:{port} user={user} {event}\n")
    return "".join(lines).encode()


ODD_FIELDS = b"\n".join(
    [
        b"0 00 007 -0 -0.0 -007 x=-5 a-5 --5 - 0.5 .5 5. 1..2 1,5 1.50 0.000000000000000001 1e-9",
        b"999999999999999 1000000000000000 -999999999999999 99999999999999.99 18446744073709551616",
        b"23:59:59 24:00:00,001 00:00:60 1:2:3 12345:59 123456:59 1:02:03:04 10:30Z 10:30a 1:23.4.5",
        b"10.0.0.1 10.0.0.1. 1.2.3.4:80 -1.2.3 fe80::1 00:1b:44:11:3a:b7 0x7f3bd6b78238 DEADBEEF01",
        b"abcdefab-1234-4abc-8def-0123456789ab 12345678-1234-1234-1234-123456789012 deadbeef1x abc1-",
        b"\x1f \x1f\x1f1\x1f a\x1f\r\0\xff",
        *(piece * count for piece in (b"1", b"a1", b"1.", b"x", b"abcdef12-") for count in (64, 129, 255)),
        b"",
    ]
)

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


def payloads(chunks, level="default", **changes):
    """Also checks that they decode."""
    options = replace(PRESETS[level], **changes)
    encoder, decoder = Text().encoder(options), Text().decoder(options)
    coded = [encoder.encode(chunk).payload for chunk in chunks]
    assert [
        decoder.decode(payload, len(chunk)) for payload, chunk in zip(coded, chunks, strict=True)
    ] == chunks
    return coded
