"""Small FASTQ inputs that several tests share."""

import functools

import simulate


@functools.cache
def genome(size=20_000):
    return simulate.random_genome(size)


@functools.cache
def short_reads(count=2000, genome_size=20_000):
    return b"".join(simulate.short_reads(genome(genome_size), count))


@functools.cache
def long_reads(count=40, errors=0.03):
    return b"".join(simulate.long_reads(genome(), count, errors=errors))


@functools.cache
def pair(count=2000, genome_size=20_000):
    return tuple(
        b"".join(reads) for reads in zip(*simulate.short_pairs(genome(genome_size), count), strict=True)
    )


def record(name=b"r", bases=b"ACGT", scores=None, plus=b""):
    return b"@%s\n%s\n+%s\n%s\n" % (name, bases, plus, b"I" * len(bases) if scores is None else scores)


def records(text):
    """The name, bases and scores of each four-line record."""
    lines = text.splitlines()
    return [
        (name[1:], bases, scores)
        for name, bases, scores in zip(lines[::4], lines[1::4], lines[3::4], strict=True)
    ]


def named(*names):
    return b"".join(record(name) for name in names)


def _patterned(rng, i):
    x, y = (1000 + int(9.04 * rng.randrange(1024)) for _ in "xy")
    barcode = rng.choice([b"ACGTACGT"] * 30 + [b"ACGTNCGT", b""])
    return b"A00123:45:HXXXXDSXY:2:%d:%d:%d 1:N:0:%s" % (1101 + i // 2000, x, y, barcode)


NAME_FORMS = {
    "patterned flow cell": _patterned,
    "counter": lambda rng, i: b"SRR1234567.%d %d length=4" % (i + 1, i + 1),
    "counter past eight digits": lambda rng, i: b"r%d" % (99_999_000 + i),
    "padded": lambda rng, i: b"V300012345L1C001R%03d%07d/1" % divmod(i, 999),
    "padded unevenly": lambda rng, i: b"r:%0*d" % (rng.randrange(4), rng.randrange(30)),
    "numbers of any size": lambda rng, i: b"%d_%d" % (rng.getrandbits(rng.randrange(27)), i % 2 * 99_999_999),
    "long literals": lambda rng, i: b"x." * 90 + b"%d" % rng.randrange(99) + b"-y" * 30,
    "many columns": lambda rng, i: b":".join(b"%d" % rng.randrange(9) for _ in range(11 + i // 500)),
    "ever new words": lambda rng, i: b"%d umi=%s" % (i, bytes(rng.choices(b"ACGT", k=12))),
    "now and then another form": lambda rng, i: b"r %d" % i if i % 700 else b"",
}
"""Each gives the name of a read, by its number."""


def wrap(line, width):
    return b"\n".join(line[at : at + width] for at in range(0, len(line), width))


ALL_SCORES = bytes(range(33, 127))

VALID = {
    "empty file": b"",
    "one read": record(),
    "zero-length reads": record(bases=b"") + record() + record(bases=b"") * 2,
    "only zero-length reads": record(bases=b"") * 3,
    "no final newline": (record() * 2)[:-1],
    "zero-length read without a final newline": record(bases=b"")[:-1],
    "a file without a final newline, then another": record()[:-1] + record(),
    "CRLF": (record() * 3).replace(b"\n", b"\r\n"),
    "CRLF without a final newline": (record() * 3).replace(b"\n", b"\r\n")[:-2],
    "mixed line ends": b"@r\r\nACGT\n+\r\nIIII\n@r\nACGT\r\n+\nIIII\r\n",
    "byte order mark": b"\xef\xbb\xbf" + record() * 2,
    "blank lines": b"\n" + record() + b"\n \r\n" + record() + b"\n\n",
    "N with any quality": record(bases=b"N" * 94, scores=ALL_SCORES),
    "all 94 quality levels": record(bases=b"AC" * 47, scores=ALL_SCORES) * 3,
    "dots as no-calls": record(bases=b"AC..GT.") * 2,
    "IUPAC codes": record(bases=b"ACGTRYKMSWBDHVNrykmswbdhvn-*"),
    "lower and mixed case": record(bases=b"acgtacgt") + record(bases=b"aCgTAcGt"),
    "U beside T": record(bases=b"ACGUACGU") + record(bases=b"uUtTuaU"),
    "name on the + line": record(b"r 1", plus=b"r 1") * 2,
    "first word on the + line": record(b"r 1", plus=b"r") * 2,
    "repeated ID": named(b"0a1b2c3d-12ab parent=0a1b2c3d-12ab", b"ffff0000-abcd parent=abcd-ffff0000"),
    "@ inside a name": named(b"@a@b", b"a@", b"@"),
    "@ and + leading a quality line": record(scores=b"@III")
    + record(scores=b"+III")
    + record(scores=b"@@@@"),
    "empty names": named(b"", b"a", b"", b" "),
    "leading zeros": named(b"r007", b"r008", b"r9", b"r0010", b"r0", b"r00", b"r100", b"r099", b"r0" * 40),
    "decimals": named(b"q=0.60", b"q=0.6", b"q=0.06", b"q=10.600", b"q=-1e-05"),
    "20-digit numbers": named(
        b"18446744073709551615", b"18446744073709551616", b"99999999999999999999", b"9" * 90
    ),
    "tabs": named(b"a\tqs:f:12.5\tMM:Z:C+m?,1,2", b"b\tqs:f:9\t\t", b"\t" * 50),
    "lists": named(b"ML,1,22,0,9999,10000,007,,3,", b"a,1,2,3,4,5,6,7,8,9;b" * 3, b",", b"1,2,3"),
    "changing field count": named(b"a:1:2:3", b"a:1", b"a:1:2:3:4:5 x", b"1", b"a," * 200, b"w " * 100),
    "hex and text that swap": named(b"0a1b-1234", b"1234-abcd", b"ABCD-12g4", b"f" * 200, b"x" * 200),
    "names that are not UTF-8": named("größe 样品".encode(), b"\xff\x00\x01\r x"),
    "Phred+64": record(bases=b"ACGTA" * 8, scores=bytes(range(65, 105))),
    "wrapped lines": record(bases=wrap(b"ACGT" * 40, 60), scores=wrap(b"@+I!" * 40, 60)) * 2,
    "unevenly wrapped lines": record(bases=b"AC\nGTA\n\nC", scores=b"I\n@III\n+")
    + record(b"s", b"ACGT", b"II\nII"),
    "wrapped CRLF": record(bases=b"AC\nGT", scores=b"II\nII").replace(b"\n", b"\r\n"),
}

# Each with a word of the warning that it gets.
MALFORMED = {
    "title": (b"Run 7, lane 2\n", "does not start with @"),
    "other text on the + line": (record(b"bad", plus=b"other"), "differs from its title"),
    "no + line": (b"@bad\nACGT\nIIII\n", "no + line"),
    "space in the bases": (record(b"bad", b"AC GT"), "sequence has a space"),
    "control character in the qualities": (record(b"bad", scores=b"II\x1bI"), "outside ! to ~"),
    "too many qualities": (record(b"bad", scores=b"IIIII"), "more or fewer"),
    "too few qualities": (record(b"bad", scores=b"III"), "more or fewer"),
}
