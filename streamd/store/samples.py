"""Illumina's names for files of reads, and the streams that give each sample of a folder its own archives."""

import os
import re
from typing import NamedTuple

from streamd.store.names import escape

# No folder's stream has this in its name, as `escape` leaves no bare percent sign before an s.
SEPARATOR = "/%sample/"

# NAME_S1_L001_R1_001.fastq.gz. The lane may be left out, and older software has the index in place of S1.
_ILLUMINA = re.compile(
    rb"\.?(?P<sample>[^/]+?(?:_S\d+|_(?:[ACGTN-]+|NoIndex)(?=_L)))(?:_L\d{3})?_(?P<read>[RI][1-4])_\d{3}"
    rb"\.f(?:ast)?q(?:\.(?:b?gz|bz2|xz|zst))?(?P<more>\.[^/]*)?",
    re.IGNORECASE,
)
_READS = [b"R1", b"R2", b"R3", b"R4", b"I1", b"I2", b"I3", b"I4"]


class ReadFile(NamedTuple):
    """One of a set of files whose records belong together by their order. Reads sort before index reads."""

    set_name: tuple[bytes, bytes]
    """What comes before and after R1, I2 or the like."""
    rank: int

    def pair_names(self) -> list[bytes]:
        """Those of the set's R1 and R2."""
        return [read.join(self.set_name) for read in _READS[:2]]


def read_file(name: bytes) -> ReadFile | None:
    if (found := _ILLUMINA.fullmatch(name)) is None or found["more"]:
        return None
    start, end = found.span("read")
    return ReadFile((name[:start], name[end:]), _READS.index(found["read"].upper()))


def sample_named_by(name: bytes) -> str | None:
    """Also for a checksum beside the reads, and for the names that they have while they are copied."""
    return escape(os.fsdecode(found["sample"])) if (found := _ILLUMINA.fullmatch(name)) else None


def sample_stream(folder_stream: str, sample: str | None) -> str:
    return folder_stream if sample is None else folder_stream + SEPARATOR + sample


def folder_of(stream: str) -> str:
    """The name that a sample's stream is read and routed by. Any other stream's is its own."""
    return stream.partition(SEPARATOR)[0]


def sample_of(stream: str) -> str | None:
    return stream.partition(SEPARATOR)[2] or None
