"""How to run the compressors that streamd is measured beside, each on one thread."""

import shutil
from typing import NamedTuple


class Peer(NamedTuple):
    """The commands' words may be IN, ARCHIVE or OUT, and a last word may redirect to one, as >OUT."""

    name: str
    encode: str
    decode: str
    reads: tuple[str, ...] = ("short", "long")
    """The kinds of FASTQ that it is for. "other" is anything else."""


_ANY = ("short", "long", "other")
_PEERS = [
    Peer("gzip -6", "gzip -6 -c IN >ARCHIVE", "gzip -d -c ARCHIVE >OUT", _ANY),
    Peer("zstd -3", "zstd -3 --single-thread -c IN >ARCHIVE", "zstd -d -c ARCHIVE >OUT", _ANY),
    *(
        Peer(f"fqzcomp5 -{n}", f"fqzcomp5 -t1 -{n} IN ARCHIVE", "fqzcomp5 -t1 -d ARCHIVE OUT")
        for n in (1, 5, 9)
    ),
    Peer("spring", "spring -c -t 1 -i IN -o ARCHIVE", "spring -d -t 1 -i ARCHIVE -o OUT", ("short",)),
    Peer("spring", "spring -c -l -t 1 -i IN -o ARCHIVE", "spring -d -t 1 -i ARCHIVE -o OUT", ("long",)),
    Peer("dsrc -m2", "dsrc c -m2 -t1 IN ARCHIVE", "dsrc d -t1 ARCHIVE OUT", ("short",)),
    Peer("enano", "enano -t 1 IN ARCHIVE", "enano -d -t 1 ARCHIVE OUT", ("long",)),
    Peer(
        "colord -q org",
        "colord compress-ont -q org -t 1 IN ARCHIVE",
        "colord decompress ARCHIVE OUT",
        ("long",),
    ),
]


def installed(kind: str) -> list[Peer]:
    return [peer for peer in _PEERS if kind in peer.reads and shutil.which(peer.encode.split()[0])]
