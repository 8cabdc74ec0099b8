"""Small FASTA inputs that several tests share."""

import itertools
import random

from fastq_samples import wrap


def record(bases, name=b"chr1", width=60):
    return b">%s\n%s\n" % (name, wrap(bases, width))


def random_bases(count, seed=0):
    return bytes(random.Random(seed).choices(b"ACGT", k=count))


def other_strand(bases):
    return bases[::-1].translate(bytes.maketrans(b"ACGT", b"TGCA"))


def genes(count):
    """About `count` bases of genes on both strands, with a biased use of codons."""
    rng = random.Random(0)
    codons = [bytes(codon) for codon in itertools.product(b"ACGT", repeat=3)]
    weights = [
        (codon not in (b"TAA", b"TAG", b"TGA")) * (1 + (codon[0] == 71)) * rng.random() ** 2
        for codon in codons
    ]
    made = [b"ATG" + b"".join(rng.choices(codons, weights, k=300)) + b"TAA" for _ in range(count // 1000)]
    return b"".join(
        rng.choice([gene, other_strand(gene)]) + random_bases(rng.randrange(200), i)
        for i, gene in enumerate(made)
    )


def mutated(bases, rate, indels=0.2):
    rng, result = random.Random(1), bytearray()
    for base in bases:
        if rng.random() >= rate:
            result.append(base)
        else:
            result.extend(rng.choices(b"ACGT", k=rng.choice([0, 2]) if rng.random() < indels else 1))
    return bytes(result)


BASES = random_bases(200)

VALID = {
    "wrapped": record(BASES) + record(BASES[:120], b"chr2 plasmid"),
    "one line a record": record(BASES, width=999) * 3,
    "uneven lines": b">a\nACGT\nAC\nACGTACGT\n\nA\n",
    "no final newline": record(BASES)[:-1],
    "CRLF": (record(BASES) * 2).replace(b"\n", b"\r\n"),
    "mixed line ends": b">a\r\nACGT\nACGT\r\nACGT\n",
    "blank lines": b"\n" + record(BASES) + b"\n\n" + record(BASES),
    "empty records": b">a\n>\n" + record(BASES) + b">last\n",
    "soft masking": record(BASES[:70] + BASES[70:130].lower() + BASES[130:]),
    "runs of N": record(b"N" * 500 + BASES + b"n" * 7),
    "IUPAC codes": record(BASES + b"RYKM" + BASES + b"swbdhv"),
    "gaps": record(b"-" * 100 + BASES + b"--.." + BASES),
    "an alignment": record(b"..." + BASES[:9] + b"--" + BASES[9:] + b"...") * 3 + record(b"-" * 9),
    "RNA": record(BASES.replace(b"T", b"U")),
    "@ in a title": record(BASES, b"a@b"),
    "bare": BASES,
    "bare lines": wrap(BASES.lower(), 50) + b"\n",
}


def random_residues(count, seed=0):
    return bytes(random.Random(seed).choices(b"ACDEFGHIKLMNPQRSTVWY", k=count))


def relative_protein(residues, rate):
    """One change in ten is an insertion or a deletion."""
    rng, others = random.Random(2), iter(random_residues(4 * len(residues), seed=-len(residues)))
    return b"".join(
        bytes(itertools.islice(others, rng.choice([0, 2] + [1] * 18)))
        if rng.random() < rate
        else bytes([residue])
        for residue in residues
    )


def proteins(count, first=0):
    return [random_residues(100 + 7 * (i % 50), i) for i in range(first, first + count)]


def proteome(sequences):
    return b"".join(record(each, b"P%05d a protein [a species]" % i) for i, each in enumerate(sequences))
