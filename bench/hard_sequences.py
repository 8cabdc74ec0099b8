"""Seeded FASTQ and FASTA that hurt copy models and parsers. Each function returns about `size` bytes."""

from collections.abc import Callable

import numpy as np

import simulate
from simulate import LETTERS, Codes

_RESIDUES = np.frombuffer(b"ACDEFGHIKLMNPQRSTVWY", np.uint8)
_READ = 150
_RECORD = 2 * _READ + 16


def _rng() -> np.random.Generator:
    return np.random.default_rng(7)


def _text(text: bytes, rows: int) -> Codes:
    return np.tile(np.frombuffer(text, np.uint8), (rows, 1))


def _counters(rows: int) -> Codes:
    return (np.arange(rows)[:, None] // 10 ** np.arange(8, -1, -1) % 10 + ord("0")).astype(np.uint8)


def _fastq(letters: Codes) -> bytes:
    """A read for each row."""
    rows = len(letters)
    scores = np.frombuffer(b"FFFFFFFFFFFFF::,", np.uint8)[_rng().integers(0, 16, letters.shape, np.uint8)]
    parts = _text(b"@r", rows), _counters(rows), _text(b"\n", rows), letters, _text(b"\n+\n", rows), scores
    return np.hstack([*parts, _text(b"\n", rows)]).tobytes()


def _fasta(letters: Codes) -> bytes:
    lines = letters[: len(letters) // 60 * 60].reshape(-1, 60)
    return b">sequence\n" + np.hstack([lines, _text(b"\n", len(lines))]).tobytes()


def _mutated(letters: Codes, one_in: int, alphabet: Codes = LETTERS) -> Codes:
    rng, changed = _rng(), letters.copy()
    places = rng.integers(0, letters.size, letters.size // one_in)
    changed.ravel()[places] = rng.choice(alphabet, len(places))
    return changed


def _random(size: int) -> Codes:
    return LETTERS[simulate.random_genome(size)]


def _tandem(size: int, period: int, alphabet: Codes = LETTERS) -> Codes:
    """One letter in 30 is changed, and one in 200 is dropped."""
    letters = _mutated(np.resize(_rng().choice(alphabet, period), size), 30, alphabet)
    return np.delete(letters, _rng().integers(0, size, size // 200))


def _cut(letters: Codes, length: int = _READ) -> Codes:
    length = min(length, len(letters))
    return letters[: len(letters) // length * length].reshape(-1, length)


def _alternating(size: int) -> Codes:
    return _random(size) | np.resize(np.array([0, 32], np.uint8), size)


def ordinary_reads(size: int) -> bytes:
    """Twofold coverage of a random genome."""
    rows, genome = size // _RECORD + 1, _random(size // 4 + _READ)
    reads = np.lib.stride_tricks.sliding_window_view(genome, _READ)[_rng().integers(0, size // 4, rows)]
    return _fastq(_mutated(reads, 200))


def one_base_reads(size: int) -> bytes:
    return _fastq(_text(b"A" * _READ, size // _RECORD + 1))


def unknown_reads(size: int) -> bytes:
    return _fastq(_text(b"N" * _READ, size // _RECORD + 1))


def identical_reads(size: int) -> bytes:
    return _fastq(np.tile(_random(_READ), (size // _RECORD + 1, 1)))


def amplicons(size: int) -> bytes:
    """Reads of 300 relatives of one gene."""
    relatives = _mutated(np.tile(_random(_READ), (300, 1)), 12)
    return _fastq(_mutated(relatives[_rng().integers(0, 300, size // _RECORD + 1)], 100))


def poly_g_reads(size: int) -> bytes:
    """A two-colour instrument reads G once the fragment has ended."""
    reads = _cut(_random(size // 2))
    ended = np.arange(_READ) > _rng().integers(0, _READ // 2, (len(reads), 1))
    return _fastq(_mutated(np.where(ended, np.uint8(ord("G")), reads), 20))


def microsatellite_reads(size: int) -> bytes:
    return _fastq(_cut(_tandem(size // 2, 6)))


def long_microsatellite_reads(size: int) -> bytes:
    return _fastq(_cut(_tandem(size // 2, 6), 20_000))


def long_satellite_reads(size: int) -> bytes:
    return _fastq(_cut(_tandem(size // 2, 171), 20_000))


def alternating_case_reads(size: int) -> bytes:
    return _fastq(_cut(_alternating(size // 2)))


def tiny_reads(size: int) -> bytes:
    return _fastq(_cut(_random(size // 18), 1))


def empty_reads(size: int) -> bytes:
    return b"@\n\n+\n\n" * (size // 6)


def one_read(size: int) -> bytes:
    return _fastq(_cut(_random(size // 2), size))


def one_name(size: int) -> bytes:
    return b"@a\nACGT\n+\nFFFF\n@" + _rng().choice(_RESIDUES, size).tobytes() + b"\nACGT\n+\nFFFF\n"


def many_fields(size: int) -> bytes:
    """Names with 5,000 numbers each, as the tags of modified bases have."""
    rows = size // 15_000 + 1
    fields = _rng().integers(ord("0"), ord("9") + 1, (rows, 5000, 3), np.uint8)
    fields[:, :, 0] = ord(",")
    parts = _text(b"@r\tML:B:C", rows), fields.reshape(rows, -1), _text(b"\nACGTACGT\n+\nFFFFFFFF\n", rows)
    return b"@a\nACGT\n+\nFFFF\n" + np.hstack(parts).tobytes()


def malformed_reads(size: int) -> bytes:
    """Every read lacks a score."""
    return ordinary_reads(size).replace(b"\n+\nF", b"\n+\n")


def only_titles(size: int) -> bytes:
    return b"@a\nACGTACGT\n" * (size // 12)


def scores_like_titles(size: int) -> bytes:
    """Each record's scores swallow many later records before they prove too many."""
    return b"@a\nACGT\n+\nFFFF\n" + (b"@a\n" + b"A" * 1000 + b"\n+\n") * (size // 1006)


def ordinary_genome(size: int) -> bytes:
    return _fasta(_random(size))


def one_base(size: int) -> bytes:
    return _fasta(np.full(size, ord("A"), np.uint8))


def unknown_bases(size: int) -> bytes:
    return _fasta(np.full(size, ord("N"), np.uint8))


def microsatellite(size: int) -> bytes:
    return _fasta(_tandem(size, 6))


def satellite(size: int) -> bytes:
    return _fasta(_tandem(size, 171))


def long_repeats(size: int) -> bytes:
    return _fasta(_tandem(size, 10_000))


def alternating_case(size: int) -> bytes:
    return _fasta(_alternating(size))


def one_line(size: int) -> bytes:
    return b">sequence\n" + _random(size).tobytes() + b"\n"


def one_title(size: int) -> bytes:
    return b">a\nACGT\n>" + _rng().choice(_RESIDUES, size).tobytes() + b"\nACGT\n"


def tiny_sequences(size: int) -> bytes:
    rows = size // 4
    return np.hstack([_text(b">\n", rows), _cut(_random(rows), 1), _text(b"\n", rows)]).tobytes()


def ordinary_protein(size: int) -> bytes:
    return _fasta(_rng().choice(_RESIDUES, size))


def repeated_protein(size: int) -> bytes:
    return _fasta(_tandem(size, 28, _RESIDUES))


Maker = Callable[[int], bytes]

# The first of each kind is ordinary data, to compare the others with.
READS: tuple[Maker, ...] = (
    *(ordinary_reads, one_base_reads, unknown_reads, identical_reads, amplicons, poly_g_reads),
    *(microsatellite_reads, long_microsatellite_reads, long_satellite_reads, alternating_case_reads),
    *(tiny_reads, empty_reads, one_read, one_name, many_fields),
    *(malformed_reads, only_titles, scores_like_titles),
)
GENOMES: tuple[Maker, ...] = (
    *(ordinary_genome, one_base, unknown_bases, microsatellite, satellite, long_repeats, alternating_case),
    *(one_line, one_title, tiny_sequences),
)
PROTEINS: tuple[Maker, ...] = (ordinary_protein, repeated_protein)
