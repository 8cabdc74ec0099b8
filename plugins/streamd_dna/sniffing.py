"""Tells FASTQ and FASTA by their first bytes."""

import re

from streamd_dna.options import Content

# A title, then a line of nucleotides or a short read. The title need not be the first line.
_FASTQ_RECORD = re.compile(
    rb"^(?:\xef\xbb\xbf)?@.*\n(?:[ACGTUNRYKMSWBDHV.-]{8,}|(?:[A-Z.*-]*\r?\n){1,4}\+)",
    re.MULTILINE | re.IGNORECASE,
)
_FASTA_TITLE = re.compile(rb"^(?:\xef\xbb\xbf)?[>;].*", re.MULTILINE)
_PREAMBLE_SIZE = 1024
_SHORTEST_BARE_SEQUENCE = 32


def content_of(head: bytes) -> Content | None:
    if _is_fastq(head):
        return "fastq"
    return "fasta" if is_nucleotide_fasta(head) else "protein" if _is_protein_fasta(head) else None


def _is_fastq(head: bytes) -> bool:
    found = _FASTQ_RECORD.search(head)
    return found is not None and found.start() <= _PREAMBLE_SIZE


def may_become_fastq(head: bytes) -> bool:
    """Whether this is the start of a record, of which too little has arrived or whose title is very long."""
    return re.fullmatch(rb"@.*(?:\n[ACGTUN]*\r?\n?)?", head, re.IGNORECASE) is not None


def is_nucleotide_fasta(head: bytes) -> bool:
    """Whether what is not a title is nearly all nucleotides. Bare sequence counts too."""
    rest, titles = _FASTA_TITLE.subn(b"", head)
    letters = rest.translate(None, b"\r\n").upper()
    if len(letters) < (1 if titles else _SHORTEST_BARE_SEQUENCE):
        return False
    gapless = letters.translate(None, b"-.") if titles else letters
    return len(gapless.translate(None, b"ACGTUN")) <= len(gapless) // 10 and bool(gapless)


def _is_protein_fasta(head: bytes) -> bool:
    """Whether there is a title, and nearly all else is letters, stops and gaps. Quoted mail has spaces."""
    rest, titles = _FASTA_TITLE.subn(b"", head)
    letters = rest.translate(None, b"\r\n").upper()
    others = letters.translate(None, b"ABCDEFGHIJKLMNOPQRSTUVWXYZ*-.")
    return titles > 0 and len(letters) >= max(_SHORTEST_BARE_SEQUENCE, 50 * len(others), 4 * titles)


def has_titles_in_words(head: bytes) -> bool:
    """Whether FASTA titles have more different words than the fixed fields of a program's names would."""
    return len(set(re.findall(rb"\b[a-z]{4,}\b", b"\n".join(_FASTA_TITLE.findall(head))))) >= 16


def may_hold_fastq(data: bytes | bytearray, limit: int) -> bool:
    """Whether a line of `data[:limit]` starts with @. If none does, its records are lines."""
    starts = data.startswith((b"@", b"\xef\xbb\xbf@"))
    # Searching for one byte is far faster than for two.
    return starts or (data.find(b"@", 0, limit) > 0 and data.find(b"\n@", 0, limit) >= 0)
