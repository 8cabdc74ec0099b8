"""BAM content, written from the SAM specification, with tags such as instruments and aligners give."""

import functools
import itertools
import random
import re
import struct
import zlib

import numpy as np

import fastq_samples

_FORMATS = {"c": "b", "C": "B", "s": "h", "S": "H", "i": "i", "I": "I", "f": "f", "d": "d"}
_COMPLEMENT = bytes.maketrans(b"ACGT", b"TGCA")
END_BLOCK = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")


def header(text=b"@HD\tVN:1.6\n@RG\tID:a\n", references=(b"chr1", b"chr2")):
    lengths = [
        struct.pack("<I", len(name) + 1) + name + b"\0" + struct.pack("<I", 1 << 28) for name in references
    ]
    return (
        b"BAM\1" + struct.pack("<I", len(text)) + text + struct.pack("<I", len(lengths)) + b"".join(lengths)
    )


def tag(name, kind, value):
    """`kind` is a type such as "Z" or "i", or for an array "B" and its type."""
    if kind in "ZHA":
        data = value + b"\0" * (kind != "A")
    elif kind[0] == "B":
        data = struct.pack(f"<I{len(value)}{_FORMATS[kind[1]]}", len(value), *value)
    else:
        data = struct.pack(f"<{_FORMATS[kind]}", value)
    return (name + kind).encode() + data


def record(
    name=b"r", bases=b"ACGT", scores=None, tags=(), *, flag=4, place=(-1, -1), cigar="", mate=(-1, -1, 0)
):
    operations = [int(size) << 4 | "MIDNSHP=X".index(kind) for size, kind in re.findall(r"(\d+)(\D)", cigar)]
    codes = [b"=ACMGRSVTWYHKDBN".index(letter) for letter in bases] + [0]
    bin_ = 4680 if place[1] < 0 else 4681 + (place[1] >> 14) & 0xFFFF
    body = b"".join(
        [
            struct.pack(
                "<iiBBHHHIiii", *place, len(name) + 1, 60, bin_, len(operations), flag, len(bases), *mate
            ),
            name + b"\0" + struct.pack(f"<{len(operations)}I", *operations),
            bytes(high << 4 | low for high, low in zip(codes[::2], codes[1::2], strict=False)),
            bytes([30] * len(bases)) if scores is None else scores,
            *tags,
        ]
    )
    return struct.pack("<I", len(body)) + body


def bgzf(content, level=6, strategy=zlib.Z_DEFAULT_STRATEGY, block_size=0xFF00):
    blocks = []
    for at in range(0, len(content), block_size):
        block, deflater = content[at : at + block_size], zlib.compressobj(level, wbits=-15, strategy=strategy)
        packed = deflater.compress(block) + deflater.flush()
        blocks += [
            END_BLOCK[:16],
            struct.pack("<H", len(packed) + 25),
            packed,
            struct.pack("<II", zlib.crc32(block), len(block)),
        ]
    return b"".join(blocks) + END_BLOCK


def _reads(fastq):
    for name, bases, scores in fastq_samples.records(fastq):
        yield name.split()[0], bases, bytes(score - 33 for score in scores)


def _group(head, bases, is_modified):
    """The text of one modification in MM, and its sites."""
    sites = [at for at, base in enumerate(bases) if base == head[0]]
    ranks = [rank for rank, at in enumerate(sites) if is_modified(at)]
    skips = (after - before - 1 for before, after in itertools.pairwise([-1, *ranks]))
    return head + b"".join(b",%d" % skip for skip in skips) + b";", [sites[rank] for rank in ranks]


def long_tags(kind, bases, rng):
    """Each as its name, type and value. All depend on the bases around them, as real ones do."""
    codes = np.frombuffer(bases, np.uint8) >> 1 & 3
    context = codes * 4 + np.roll(codes, 1)

    def noisy(scale, spread, order=context):
        return (order * scale + rng.integers(0, spread, len(bases))).tolist()

    if kind == "modifications":
        groups = [
            _group(b"C+h?", bases, lambda at: bases[at + 1 : at + 2] == b"G"),
            _group(b"C+m?", bases, lambda at: bases[at + 1 : at + 2] == b"G"),
            _group(b"A+a.", bases, lambda at: bases[at - 1] == ord("G") and rng.random() < 0.97),
        ]
        chances = noisy(16, 4)
        return [
            ("MM", "Z", b"".join(text for text, _ in groups)),
            ("ML", "BC", [chances[site] for _, sites in groups for site in sites]),
        ]
    if kind == "moves":
        return [
            (
                "mv",
                "Bc",
                [5, *itertools.chain.from_iterable([1] + [0] * dwell for dwell in noisy(1, 2, context % 5))],
            )
        ]
    opposite = 2 ^ codes[::-1]
    return [
        ("fi", "BC", noisy(8, 4)),
        ("fp", "BC", noisy(4, 4)),
        ("ri", "BC", noisy(8, 4, opposite * 4 + np.roll(opposite, 1))),
    ]


LONG_TAGS = ("modifications", "moves", "kinetics")


@functools.cache
def unaligned(count=10, kinds=LONG_TAGS):
    """The records, and the same reads as FASTQ with the long tags in its titles."""
    rng, records, fastq = np.random.default_rng(1), [], []
    for name, bases, scores in _reads(fastq_samples.long_reads(count)):
        tags = [each for kind in kinds for each in long_tags(kind, bases, rng)]
        samples = 12 * len(bases) + int(rng.integers(500))
        short = [
            ("du", "f", samples / 5000),
            ("ns", "I", samples),
            ("MN", "i", len(bases)),
            ("RG", "Z", b"a"),
        ]
        records.append(record(name, bases, scores, itertools.starmap(tag, short + tags)))
        words = [
            f"{key}:Z:{value.decode()}" if kind == "Z" else f"{key}:B:{','.join(map(str, [kind[1], *value]))}"
            for key, kind, value in tags
        ]
        title = "\t".join([name.decode(), "RG:Z:a", *words]).encode()
        fastq.append(fastq_samples.record(title, bases, bytes(score + 33 for score in scores)))
    return b"".join(records), b"".join(fastq)


@functools.cache
def aligned(count=200):
    """Pairs in the order of their positions, with a secondary alignment now and then."""
    rng, placed = random.Random(1), []
    for first, second in zip(*map(_reads, fastq_samples.pair(count)), strict=True):
        start, gap = rng.randrange(20 * count), rng.randrange(300)
        span = gap + len(second[1])
        for (name, bases, scores), flag, at, mate in (
            (first, 99, start, (0, start + gap, span)),
            (second, 147, start + gap, (0, start, -span)),
            *[(first, 355, start + 500, (0, start + gap, 0))] * (rng.random() < 0.1),
        ):
            if flag & 16:
                bases, scores = bases.translate(_COMPLEMENT)[::-1], scores[::-1]
            size, edit = len(bases), rng.randrange(1, 40)
            cigar, differences, edits = rng.choice(
                [(f"{size}M", f"{size}", 0)] * 6
                + [
                    (f"{size}M", f"{edit}T{size - edit - 1}", 1),
                    (f"5S{edit}M2D{size - edit - 5}M", f"{edit}^AC0G{size - edit - 6}", 3),
                ]
            )
            tags = [
                tag("MD", "Z", differences.encode()),
                tag("NM", "C", edits),
                tag("OQ", "Z", bytes(35 + score for score in scores)),
            ]
            placed.append(
                (at, record(name, bases, scores, tags, flag=flag, place=(0, at), cigar=cigar, mate=mate))
            )
    return b"".join(data for _, data in sorted(placed))


def _with(*tags, bases=b"ACGCGTTACCGNACGTACGTCC", **fields):
    return record(b"odd", bases, None, itertools.starmap(tag, tags), **fields)


def _aligned_with(differences, cigar="10M2D12M"):
    return _with(("MD", "Z", differences), ("NM", "c", -1), flag=16, place=(1, 5), cigar=cigar)


ODD_RECORDS = {
    "no bases": record(bases=b"", cigar="5M", flag=256, place=(0, 7)),
    "no scores": record(bases=b"ACGTA", scores=b"\xff" * 5),
    "one score": record(bases=b"ACG" * 200, scores=bytes(600)),
    "every letter": record(bases=b"=ACMGRSVTWYHKDBN=", flag=16) + record(bases=b"=ACMGRSVTWYHKDBN"),
    "longest name": record(b"n" * 254),
    "extremes": record(
        flag=0xFFFF, place=(2**31 - 1, 2**31 - 1), cigar="268435455N1=1X1P2I9H", mate=(2**31 - 1, 0, -(2**31))
    ),
    "every type": _with(
        *(
            ("X" + kind, kind, value)
            for kind, value in zip(
                "cCsSiIfd", (-128, 255, -32768, 65535, -(2**31), 2**32 - 1, -1.5, 1e300), strict=True
            )
        ),
        *(("Y" + kind, "B" + kind, values) for kind in "cCsSiIf" for values in ([], [1, 2, 127], [9, 0] * 9)),
        ("XA", "A", b"!"),
        ("XH", "H", b"1AE3"),
        ("XZ", "Z", b""),
        ("YZ", "Z", "a b,1,2,\té".encode()),
        ("XC", "i", 1),
        ("Yi", "Bi", [-1, -(2**31)]),
    ),
    **{
        f"MM {text}": _with(("ML", "BC", [7] * chances), ("MM", "Z", text.encode()), ("MM", "Z", b"C+m,0;"))
        for text, chances in [
            ("", 0),
            ("C+m;", 0),
            ("C+mh,0,1;", 4),
            ("C+76792?,1;N+n,21;", 2),
            ("C+m,0,1;", 3),
            ("C+m,99;", 1),
            ("C+m,01;", 1),
            ("C+m,0", 1),
            ("C+m,-1;", 1),
            (";", 0),
            ("U-b,0,0;G+o,0;", 3),
            ("C+abcde,0;", 5),
            ("A+a,0;" * 9, 9),
            ("C+123456789,0;", 1),
        ]
    },
    **{
        f"moves {values[:5]}": _with(("mv", "Bc", values))
        for values in ([], [5], [5, 0, 1], [5, 1, 2], [6, 1, *[0] * 255, 1, *[0] * 700, 1], [5, *[1] * 40])
    },
    "kinetics": _with(
        ("ip", "BC", range(234, 256)),
        ("pw", "BC", [1]),
        ("fi", "BS", [300] * 22),
        ("rp", "BC", range(22)),
        ("rn", "Z", b"x"),
    ),
    "many strings for each base": _with(
        *((f"Q{n}", "Z", bytes(range(1 + 25 * n, 23 + 25 * n))) for n in range(10)), flag=16
    ),
    **{
        f"MD {text}": _aligned_with(text.encode())
        for text in ("10^AC12", "0A8c0^NN0T11", "10^A12", "10^AC13", "010^AC12", "22", "", "10^AC", "4^AC18")
    },
    "MD past the bases": _aligned_with(b"30A0^T0^G9", "31M1D1D9M5N"),
}

UNSOUND_RECORDS = {
    "score above 93": record(scores=bytes([94] * 4)),
    "some scores missing": record(scores=b"\xff\1\1\1"),
    "letter in the padding": record(bases=b"A").replace(b"r\0\x10", b"r\0\x11"),
    "unknown type": record(tags=[b"XX?1"]),
    "unended string": record(tags=[b"XXZabc"]),
    "array past the end": record(tags=[b"XXBi\xff\xff\xff\xff"]),
}

ODD_TITLES = [
    b"r\t" + words
    for words in (
        b"ML:B:C",
        b"MM:Z:\tML:B:C,1\t",
        b"ML:B:C,256",
        b"ML:B:C,01",
        b"ML:B:C,",
        b"xx:B:c,-0",
        b"xx:B:c,-128,127\t\tyy:B:f,1.5",
        b"xx:B:I,4294967295\tyy:B:i,-2147483648",
        b"xx:B:I,42949672950",
        b"MM:Z:C+m,0;\0",
        b"MM:Z:C+m,0; ML:B:C,3",
        b"\t:B:C,1",
    )
]
