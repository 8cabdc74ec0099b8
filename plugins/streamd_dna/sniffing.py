"""Tells FASTQ, FASTA and BAM by their first bytes."""

import re
from collections.abc import Sequence

from streamd.sdk import HEAD_SIZE
from streamd_dna import kernels, loose_lines
from streamd_dna.options import Content

# A title, then a line of nucleotides or a short read. The title need not be the first line.
_FASTQ_RECORD = re.compile(
    rb"^(?:\xef\xbb\xbf)?@.*\n(?:[ACGTUNRYKMSWBDHV.-]{8,}|(?:[A-Z.*-]*[ \t]*\r?\n){1,4}\+)",
    re.MULTILINE | re.IGNORECASE,
)
_FOREIGN_LINE = re.compile(rb"\n(?![@+])[!-~]*+(?![ \t]*+\r?(?:\n|\Z))|\0")
_FASTA_TITLE = re.compile(rb"^(?:\xef\xbb\xbf)?[>;].*", re.MULTILINE)
BAM_MAGIC = b"BAM\1"
_BAM_NAME, _BAM_NAME_OFFSET = re.compile(rb"[!-~]{4,254}\0"), 36
_PREAMBLE_SIZE = 1024
_LONG_TITLE_SIZE = 256
_SHORTEST_BARE_SEQUENCE = 32


def content_of(head: bytes) -> Content | None:
    if _is_bam(head):
        return "bam"
    if b"\n" not in head:
        head = head.replace(b"\r", b"\n")
    if _is_fastq(head):
        return "fastq"
    if not _may_be_fasta(head):
        return None
    if loose_lines.are_in(head):
        head = loose_lines.trim(head).text
    return "fasta" if is_nucleotide_fasta(head) else "protein" if _is_protein_fasta(head) else None


def bam_ends(data: bytes | bytearray, limit: int) -> Sequence[int]:
    """Where each whole header and record in `data[:limit]` ends. A lone 0 if the first is cut short."""
    if data.find(0, 0, limit) < 0:  # every record has a zero byte, and text has none
        return ()
    with memoryview(data) as view:
        return kernels.record_ends(view[:limit], "bam")


def _is_bam(head: bytes) -> bool:
    """The content of a BAM file from its start, or from one of its records."""
    if head.startswith(BAM_MAGIC):
        return True
    if not (ends := bam_ends(head, len(head))):
        return False
    if not ends[-1]:  # one long record, of which only the name is evidence
        return len(head) == HEAD_SIZE and _BAM_NAME.match(head, _BAM_NAME_OFFSET) is not None
    escaped, _ = kernels.Reads("bam").parse(head[: ends[-1]])
    return 2 * len(escaped) < ends[-1] and (len(ends) > 1 or ends[0] > _LONG_TITLE_SIZE)


def has_long_tags(head: bytes) -> bool:
    """Whether FASTQ titles have modified bases or arrays, as SAM writes them."""
    return re.search(rb"\t(?:MM:Z:|\w\w:B:[cCsSiI],)", head) is not None


def _may_be_fasta(head: bytes) -> bool:
    """A quick way to rule out most other input: it has titles, or is mostly nucleotides."""
    has_titles = head.startswith((b">", b";", b"\xef\xbb\xbf")) or b"\n>" in head or b"\n;" in head
    return has_titles or 2 * len(head.translate(None, b"ACGTUNacgtun \t\r\n")) < len(head)


def _is_fastq(head: bytes) -> bool:
    starts = [0, *(found.end() for found in re.finditer(b"\n", head[:_PREAMBLE_SIZE]))]
    if first := next(filter(None, (_FASTQ_RECORD.match(head, start) for start in starts)), None):
        # In a full head, a record that no other follows is very long, or else the end of a cut file.
        rest = head[first.end() :]
        return len(head) < HEAD_SIZE or bool(_FASTQ_RECORD.search(rest)) or not _FOREIGN_LINE.search(rest)
    # A title with tags for each base can be far longer than the head.
    return len(head) >= _LONG_TITLE_SIZE and may_become_fastq(head) and head.isascii() and b"\0" not in head


def may_become_fastq(head: bytes) -> bool:
    """Whether this is the start of a record, of which too little has arrived or whose title is very long."""
    return re.fullmatch(rb"@.*(?:\n[ACGTUN]*\r?\n?)?", head, re.IGNORECASE) is not None


def is_nucleotide_fasta(head: bytes) -> bool:
    """Whether what is not a title is nearly all nucleotides. Bare sequence counts too."""
    rest, titles = _FASTA_TITLE.subn(b"", head)
    letters = rest.translate(None, b"\r\n").upper()
    if len(letters) < (1 if titles else _SHORTEST_BARE_SEQUENCE):
        return False
    if not titles and 2 * sum(map(_is_missing_number, lines := rest.split())) > len(lines):
        return False
    gapless = letters.translate(None, b"-.") if titles else letters
    return len(gapless.translate(None, b"ACGTUN")) <= len(gapless) // 10 and bool(gapless)


def _is_missing_number(line: bytes) -> bool:
    return line.upper() in (b"NA", b"NAN")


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
    has_sign = starts or data.find(b"@", 0, limit) > 0
    return starts or (has_sign and any(data.find(title, 0, limit) >= 0 for title in (b"\n@", b"\r@")))
