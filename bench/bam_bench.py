"""BAM files beside CRAM 3.1: sizes, speeds on one core, and whether the same file comes back.

CRAM gets no reference, and keeps MD and NM, as it could not make them again. Speeds are of uncompressed BAM
over CPU time. Those of streamd are taken in this process, and encoding includes the search for the recipe.
"""

import argparse
import filecmp
import gzip
import resource
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from report import print_row, print_table, rounded
from streamd.cli.compress import compress
from streamd.cli.decompress import decompress
from streamd.sdk import LEVELS

ARCHIVE = "cram,version=3.1,archive,no_ref,store_md=1,store_nm=1"
BEST = ARCHIVE + ",use_lzma,level=9"
TITLES = ("File", "Bytes", "Of CRAM archive", "Of best CRAM", "Encode MB/s", "Times CRAM archive")
MORE_TITLES = ("Decode to uncompressed MB/s", "Decode to BGZF MB/s", "Same MD5")


def cpu_seconds() -> float:
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def least_seconds(work: Callable[[], object], runs: int) -> float:
    def once() -> float:
        start = cpu_seconds()
        work()
        return cpu_seconds() - start

    return min(once() for _ in range(runs))


def measure(bam: Path, folder: Path, level: str, runs: int) -> float:
    """Prints a row, and returns the size as a share of CRAM's."""
    archive, cram, back = (folder / name for name in ("x.smd", "x.cram", "x.bam"))

    def samtools(form: str) -> None:
        subprocess.run(
            ["samtools", "view", "--no-PG", "-O", form, "-o", cram, bam], check=True, capture_output=True
        )

    def seconds(command: Callable[..., object], *words: object) -> float:
        return least_seconds(
            lambda: command([*map(str, words), "-f", "--threads", "1"], standalone_mode=False), runs
        )

    size = len(gzip.decompress(bam.read_bytes())) / 1e6
    encoding = seconds(compress, bam, "-o", archive, "--level", level)
    unpacked = seconds(decompress, archive, "--unpacked", "-o", back)
    packed = seconds(decompress, archive, "-o", back)
    cram_encoding = least_seconds(lambda: samtools(ARCHIVE), 1)
    ours, cram_size = archive.stat().st_size, cram.stat().st_size
    samtools(BEST)
    shares = ours / cram_size, ours / min(cram_size, cram.stat().st_size)
    speeds = size / encoding, cram_encoding / encoding, size / unpacked, size / packed
    is_same = filecmp.cmp(bam, back, shallow=False)
    print_row(
        bam.name,
        f"{ours:,}",
        *(f"{share:.3f}" for share in shares),
        *map(rounded, speeds),
        "yes" if is_same else "no",
    )
    return shares[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="BAM")
    parser.add_argument("--level", choices=LEVELS, default="default")
    parser.add_argument("--runs", type=int, default=3, help="the fastest of so many counts")
    args = parser.parse_args()
    print_table(TITLES + MORE_TITLES)
    with tempfile.TemporaryDirectory() as folder:
        shares = [measure(bam, Path(folder), args.level, args.runs) for bam in args.files]
    print(f"\nGeometric mean, of CRAM archive: {statistics.geometric_mean(shares):.3f}")


if __name__ == "__main__":
    main()
