"""Reads the bases of a FASTA file, gzipped or not, as codes from 0 to 3.

Archives name a reference by these codes, so a file that is accepted must give the same ones in every release.
"""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from streamd.sdk import StreamdError
from streamd_dna import sniffing

NOT_A_BASE = 4

_PIECE_SIZE = 4 << 20
_CODES = bytes({65: 0, 67: 1, 71: 2, 84: 3, 85: 3}.get(letter & ~32, NOT_A_BASE) for letter in range(256))
_TITLE_OR_COMMENT = re.compile(rb">[ \t]*(\S*).*|;.*")


def pieces(path: Path) -> Iterator[str | bytes]:
    """Each record's name, which is the first word of its title, and then its codes, a piece at a time."""
    try:
        for number, text in enumerate(_text(path)):
            if not number and not sniffing.is_nucleotide_fasta(text.translate(None, b" \t")):
                raise StreamdError(f"{path}: not a FASTA file of nucleotides")
            parts = _TITLE_OR_COMMENT.split(text) if b">" in text or b";" in text else [text]
            for index, part in enumerate(parts):
                if index % 2 == 0:
                    yield part.translate(_CODES, b" \t\n")
                elif part is not None:
                    yield part.decode(errors="replace")
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise StreamdError(f"{path}: the gzip data is cut short or damaged: {error}") from error


def _text(path: Path) -> Iterator[bytes]:
    """Pieces that end anywhere but in a title."""
    with path.open("rb") as raw, gzip.open(raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw as file:
        text = file.read(_PIECE_SIZE).removeprefix(codecs.BOM_UTF8).replace(b"\r", b"\n")
        while more := file.read(_PIECE_SIZE).replace(b"\r", b"\n"):
            last_line = text.rfind(b"\n") + 1
            end = last_line if text.startswith((b">", b";"), last_line) else len(text)
            if not end:
                raise StreamdError(f"{path}: a title is longer than {_PIECE_SIZE >> 20} MiB")
            yield text[:end]
            text = text[end:] + more
        yield text
