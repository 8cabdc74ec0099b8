"""How to run the compressors that streamd is measured beside, each on one thread."""

import shutil
from typing import NamedTuple


class Peer(NamedTuple):
    """The commands run in a folder that has the input as IN. A last word such as >OUT redirects."""

    name: str
    encode: str
    decode: str
    kinds: tuple[str, ...] = ("short", "long")
    """What it is for: short or long reads, "bare" sequence, "fasta", or the name of another codec."""
    archive: str = "ARCHIVE"
    restored: str = "OUT"


_GENERAL = ("bare", "fasta", "text", "sensor")
_ANY = ("short", "long", "zstd", *_GENERAL)
_PEERS = [
    Peer("gzip -6", "gzip -6 -c IN >ARCHIVE", "gzip -d -c ARCHIVE >OUT", _ANY),
    Peer("zstd -3", "zstd -3 --single-thread -c IN >ARCHIVE", "zstd -d -c ARCHIVE >OUT", _ANY),
    Peer("xz -9e", "xz -9e -T1 -c IN >ARCHIVE", "xz -d -c ARCHIVE >OUT", _GENERAL),
    Peer(
        "zpaq -m5",
        "zpaq a ARCHIVE.zpaq IN -m5 -t1",
        "zpaq x ARCHIVE.zpaq IN -to OUT -t1",
        _GENERAL[1:],
        "ARCHIVE.zpaq",
    ),
    Peer("bsc", "bsc e IN ARCHIVE -T", "bsc d ARCHIVE OUT -T", ("text",)),
    Peer("kanzi TPAQX", "kanzi -c -j 1 -l 9 -i IN -o ARCHIVE", "kanzi -d -j 1 -i ARCHIVE -o OUT", ("text",)),
    Peer("GeCo3 -l 5", "GeCo3 -l 5 IN", "GeDe3 IN.co", ("bare",), "IN.co", "IN.de"),
    Peer("JARVIS3 -l 31", "JARVIS3 -l 31 IN", "JARVIS3 -d IN.jc", ("bare",), "IN.jc", "IN.jc.jd"),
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
    return [peer for peer in _PEERS if kind in peer.kinds and shutil.which(peer.encode.split()[0])]
