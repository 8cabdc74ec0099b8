"""Any text is a table or is refused in words, and an index's range of times holds those of its rows."""

import contextlib
import warnings
from pathlib import Path

from targets import Target

import streamd
from streamd.archive.own_times import survey

_SEEDS = [
    b'Boiler\ntime;t;note\n01.03.2024 10:00;1,5;"a\nb"\n',
    b"day,clock,v\n13/03/2024,10:00:00 PM,007\n",
    b'{"ts":1709251200.5,"a":{"b":[1,true]}}\n{"e":[{"n":"t","v":"1"}],"bt":1.7e9}\n',
    b'{"time":"Mar 1, 2024 10:00 +01:00","v":1}\n',
    b'm,k=v f=1.5,n=7i 1709251200000000000\nm s="x y",b=t\n',
    b"2024-03-01T10:00:00.123Z up\n",
]


def text(scratch: Path) -> Target:
    def check(pieces: list[bytes]) -> None:
        data = b"".join(pieces)
        (path := scratch / "table.smd").write_bytes(streamd.compress(data, codec="zstd", threads=1))
        with contextlib.suppress(streamd.StreamdError), warnings.catch_warnings(action="ignore"):
            times = streamd.Store(path, threads=1).table()["time"].drop_null()
            found, unit = survey(data), {"us": 10**6, "ns": 10**9}[times.type.unit]
            for count in times.cast("int64").to_pylist():
                ranges = filter(None, (found.local, found.utc))
                # A zone may be applied, and JSON may escape any character.
                assert b"\\" in data or any(
                    low - 86400 <= count // unit <= high + 86400 for low, high in ranges
                )

    return Target(list[bytes], lambda: (seed.splitlines(keepends=True) for seed in _SEEDS), check)
