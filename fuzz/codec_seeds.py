"""Where each codec's fuzzing starts: small inputs, with small tables so that a case takes little time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import bam_samples
import fasta_samples
import fastq_samples
import sensor_samples
import simulate
import text_samples
from streamd.sdk import LEVELS, Level

_GENOME = bytes(b"ACGT"[code] for code in fastq_samples.genome(600))
REFERENCE = fasta_samples.record(_GENOME)


class Seed(NamedTuple):
    data: bytes
    options: dict[str, Any]
    level: Level | None = None
    """If none is given, the seeds take the levels in turn."""
    with_reference: bool = False


def dna() -> Iterator[Seed]:
    small = {"contig_bits": 12, "history_bits": 12, "quality_bits": 6, "expert_seed": 6, "orders": "2,6"}
    small |= {"frames": "2", "split_after": 2000, "wide_from": 8, "columns_from": 2}
    for data in (*fastq_samples.VALID.values(), *fasta_samples.VALID.values()):
        yield Seed(data, small)
    for data, _ in fastq_samples.MALFORMED.values():
        yield Seed(fastq_samples.record() + data + fastq_samples.record(), small)
    bases, [protein] = _GENOME, fasta_samples.proteins(1)
    reads = fastq_samples.short_reads(12, 600)
    first, second = fastq_samples.pair(6, 600)
    pairs = b"".join(map(b"".join, simulate.short_pairs(fastq_samples.genome(600), 6)))
    long = b"".join(simulate.long_reads(fastq_samples.genome(600), 4, errors=0.08))
    repeats = fasta_samples.record(bases + fasta_samples.other_strand(fasta_samples.mutated(bases, 0.05)))
    proteome = fasta_samples.proteome([protein, fasta_samples.relative_protein(protein, 0.1)] * 2)
    # Each half, which is a chunk, is then a set of three or four files.
    for count in (3, 4):
        names = [[b"r%d/%d" % (number, mate + 1) for number in range(16)] for mate in range(count)]
        yield Seed(b"".join(fastq_samples.named(*each) for each in names) * 2, small)
    for level in LEVELS:
        yield Seed(proteome, small | {"title_bits": 16}, level)
        for data in (reads, first + second, pairs, long, repeats):
            yield Seed(data, small, level)
            yield Seed(data, small, level, with_reference=True)
    odd = [*bam_samples.ODD_RECORDS.values(), *bam_samples.UNSOUND_RECORDS.values()]
    for records in (bam_samples.aligned(4), *(b"".join(odd[start::6]) for start in range(6))):
        yield Seed(bam_samples.header() + records, small)
    yield Seed(fastq_samples.named(*bam_samples.ODD_TITLES), small)


def sensor() -> Iterator[Seed]:
    samples = sensor_samples
    walk = samples.walk(150, 2, 30)
    inputs: list[tuple[bytes, dict[str, Any]]] = [
        (samples.table(20), {}),
        (samples.table(20, ";", "\r\n", lambda cell: cell.replace(".", ",")), {}),
        (samples.json_lines(samples.fleet(20, 4)), {}),
        (samples.mixed_text(5).replace(b"\0", b""), {}),
        (samples.line_protocol(20), {}),
        (samples.wav(walk, 3), {}),
        (samples.npy(walk.astype("<f4")), {}),
        (samples.beats(900).tobytes(), {"dtype": "int16", "channels": 1}),
        (samples.states(100, [3, 9]).astype(">i8").tobytes(), {"dtype": "int64be", "channels": 2}),
        (samples.table(20, date="%Y%m%dT%H%M%S"), {}),
        ((samples.walk(600, 1, 2).round() * 0.00137 + 1.1).tobytes(), {"dtype": "float64"}),
        (samples.states(600, [5]).astype("<u4").tobytes(), {"dtype": "uint32"}),
        (samples.walk(300, 2).astype("<f2").tobytes(), {"dtype": "float16", "channels": 2}),
        (b"".join(b"%d,%d.5\n" % (row % 5, row % 5 * 90 + row // 40) for row in range(300)), {}),
    ]
    for data, options in inputs:
        for level in LEVELS:
            yield Seed(data, options, level)
        yield Seed(data, options | {"error": 0.5, "credit": 0}, "default")
    yield Seed(b"Logger 7".ljust(33) + walk.astype(">i2").tobytes(), {}, "fast")
    yield Seed(b"gap".join([walk.tobytes()] * 3), {"dtype": "float64", "realign": True}, "fast")
    yield Seed(samples.npy(samples.packets(40)), {}, "fast")
    yield Seed(walk.astype("<i2").tobytes(), {"dtype": "u1,f2,>i3,f8", "error": "2:0.5,3:9"}, "default")
    yield Seed(samples.walk(2100, 1, 9).round().tobytes(), {"dtype": "float64"}, "fast")
    spectral = {"dtype": "int16", "error": 4.0, "similarity": "spectral"}
    yield Seed(samples.beats(900).tobytes(), spectral, "default")


def text() -> Iterator[Seed]:
    small = {"table_bits": 16, "weights": ""}
    network = small | {"units": 32, "taps": 32, "replay": 1, "contexts": 6}
    for data in text_samples.KINDS.values():
        yield Seed(data[:600], small, "fast")
        yield Seed(data[:300], small | {"units": 0}, "default")
        yield Seed(data[:900], small | {"fields": 1000}, "fast")
    yield Seed(text_samples.ODD_FIELDS * 2, small | {"fields": 1000}, "fast")
    yield Seed(text_samples.server_log(30), small | {"fields": 1000}, "fast")
    yield Seed(text_samples.server_log(8), small | {"fields": 1000, "units": 0}, "default")
    lines = text_samples.log(6)
    yield Seed(lines, network, "max")
    yield Seed(lines, network | {"model": "network"}, "default")
    yield Seed(lines, {"table_bits": 16}, "default")
    yield Seed(text_samples.mixed(4500), network | {"every": 1}, "default")
    yield Seed(lines * 9, small | {"units": 0}, "default")


def image() -> Iterator[Seed]:
    dice = np.random.default_rng(0)
    for magic, planes, dtype in ((b"P5", 1, "u1"), (b"P6", 3, "u1"), (b"P5", 1, ">u2")):
        frame = dice.integers(0, 9, (8, 9, planes)).cumsum(1).astype(dtype).tobytes()
        header = b"%s\n# camera\n9 8\n%d\n" % (magic, np.iinfo(dtype).max)
        for error in (0, 2):
            yield Seed((header + frame) * 2, {"error": error})


def zstd() -> Iterator[Seed]:
    for data in text_samples.KINDS.values():
        yield Seed(data[:1000], {"window_bits": 12})
