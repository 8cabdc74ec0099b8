"""The dna codec on several files at once: pairs, small sequences, relatives, deep coverage and long input.

CORPUS has the folders fastq and dna. Spring is measured too if it is on PATH.
"""

import argparse
import filecmp
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean

import hard_sequences
import simulate
from codecs_bench import Usage, run
from report import print_row, print_table, rounded
from streamd.archive.summary import summarize
from streamd.sdk import LEVELS
from streamd_dna.profile import profile

STREAMD = str(Path(sys.executable).with_name("streamd"))


def compress(folder: Path, file: Path, *flags: object) -> Usage:
    return run([STREAMD, "compress", "-T1", *map(str, flags), "-c", str(file)], folder / "archive")


def costs(folder: Path) -> dict[str, int]:
    with (folder / "archive").open("rb") as archive:
        return summarize(archive.read).costs


def archive_size(folder: Path) -> str:
    return f"{(folder / 'archive').stat().st_size:,}"


def spring(folder: Path, figure: str, *files: Path) -> str:
    """A size that Spring reports."""
    if not shutil.which("spring"):
        return ""
    run(["spring", "-c", "-t", "1", "-i", *map(str, files), "-o", "archive"], folder / "log")
    (size,) = re.findall(rf"{figure}:\s+(\d+) bytes", (folder / "log").read_text())
    return f"{int(size):,}"


def pairs(corpus: Path, folder: Path) -> None:
    print_table(["Pair, in bytes", "Spring", "default"])
    for second in sorted(corpus.glob("fastq/*_R2.fq")):
        first = second.with_name(second.name.replace("_R2", "_R1"))
        theirs = spring(folder, "Total size", first, second)
        compress(folder, first, "--mate", second)
        print_row(first.name.removesuffix("_R1.fq"), theirs, archive_size(folder))


def classic(corpus: Path, folder: Path) -> None:
    def bits(file: Path, level: str) -> float:
        compress(folder, file, "--level", level)
        return 8 * sum(costs(folder).values()) / file.stat().st_size

    files = list(corpus.glob("dna/classic/*"))
    means = [f"{fmean(bits(file, level) for file in files):.4f}" for level in LEVELS]
    print_table(["Bits a base, payload only", *LEVELS], [[f"{len(files)} classic sequences, mean", *means]])


def relatives(corpus: Path, folder: Path) -> None:
    target, reference = corpus / "dna/hpylori_SJM180.fa", corpus / "dna/hpylori_G27.fa"
    print_table(["H. pylori SJM180 given G27", "Bytes", "CPU seconds", "Peak MB"])
    for flags in *(["--level", level] for level in LEVELS), ["-O", "relative=true"]:
        usage = compress(folder, target, "--reference", reference, *flags)
        print_row(flags[1], archive_size(folder), rounded(usage.seconds), f"{usage.memory / 1e6:.0f}")
    print_table(["Human hepatitis B virus, given that of", "Bits a base"])
    for hosts in [], ["woolly_monkey"], ["woodchuck"], ["duck"]:
        given = [corpus / f"dna/hbv/{host}.fa" for host in hosts]
        (bits,) = profile(corpus / "dna/hbv/human.fa", given).values()
        print_row(hosts[0] if hosts else "nothing", f"{bits.mean():.2f}")


def _write_reads(path: Path, genome_file: Path, coverage: int) -> None:
    genome = simulate.read_genome(genome_file)
    with path.open("wb") as file:
        file.writelines(simulate.short_reads(genome, coverage * len(genome) // 150))


def _write_blocks(path: Path, make: hard_sequences.Maker, size: int, count: int) -> None:
    with path.open("wb") as file:
        file.writelines(make(size + 4 * block) for block in range(count))  # the size seeds the genome


def _apart(write: Callable[..., None], *args: object) -> None:
    """A child's peak memory starts at its parent's."""
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write, *args).result()


def deep(corpus: Path, folder: Path) -> None:
    print_table(["Bytes for the bases of simulated reads", "Spring", *LEVELS[1:]])
    for name, coverage in ("ecoli_MG1655.seq", 30), ("human_10M.seq", 15):
        _apart(_write_reads, reads := folder / "reads.fq", corpus / "dna" / name, coverage)
        sizes = [spring(folder, "Reads", reads)]
        for level in LEVELS[1:]:
            compress(folder, reads, "--level", level)
            sizes.append(f"{costs(folder)['bases']:,}")
        print_row(f"{name}, {coverage}x", *sizes)


def long(_: Path, folder: Path) -> None:
    file = folder / "input"
    print_table(["Simulated input, at default", "Threads", "Encode, s", "Peak MB", "Decode, s", "Peak MB"])
    for name, make, size, count, thread_counts in [
        ("One line of 25 Mbases", hard_sequences.one_line, 25_000_000, 1, [1]),
        ("One line of 250 Mbases", hard_sequences.one_line, 250_000_000, 1, [1]),
        ("2 GB of reads", hard_sequences.ordinary_reads, 100_000_000, 20, [1, 2]),
    ]:
        _apart(_write_blocks, file, make, size, count)
        for threads in thread_counts:
            cells = []
            for command, source, target in (
                ("compress", "input", "archive"),
                ("decompress", "archive", "back"),
            ):
                start = time.monotonic()
                usage = run([STREAMD, command, f"-T{threads}", "-c", source], folder / target)
                cells += [rounded(time.monotonic() - start), f"{usage.memory / 1e6:.0f}"]
            if not filecmp.cmp(file, folder / "back", shallow=False):
                sys.exit("streamd changed a file")
            print_row(name, threads, *cells)


def main() -> None:
    parts = {part.__name__: part for part in (pairs, classic, relatives, deep, long)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", metavar="CORPUS", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    for name in args.only:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](args.corpus.resolve(), Path(folder))


if __name__ == "__main__":
    main()
