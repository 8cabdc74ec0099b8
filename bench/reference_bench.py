"""Reads against a simulated genome of any size: the index's cost, and each level's size and speed.

A tenth of the genome is copies of one 300-base repeat, each 10% changed. The reads come from an
individual that differs from it at one base in 1,000.
"""

import argparse
import filecmp
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import simulate
from codecs_bench import run
from report import print_row, print_table, rounded
from streamd.sdk import LEVELS

STREAMD = str(Path(sys.executable).with_name("streamd"))
CHROMOSOME = 120_000_000
REPEAT, WIDTH = 300, 60


def chromosome(size: int, number: int) -> simulate.Codes:
    rng = np.random.default_rng(number)
    bases = simulate.random_genome(size, seed=number).reshape(-1, REPEAT)
    copies = rng.random(len(bases)) < 0.1
    kept = rng.integers(0, 15, (copies.sum(), REPEAT), np.uint8) < 2
    bases[copies] = np.where(kept, bases[copies], simulate.random_genome(REPEAT))
    return bases.ravel()


def write_inputs(folder: Path, size: int, pairs: int) -> None:
    count = -(-size // CHROMOSOME)
    reads = []
    with (folder / "genome.fa").open("wb") as genome:
        for number in range(count):
            bases = chromosome(size // count // REPEAT * REPEAT, number)
            lines = np.full((len(bases) // WIDTH, WIDTH + 1), ord("\n"), np.uint8)
            lines[:, :WIDTH] = simulate.LETTERS[bases].reshape(-1, WIDTH)
            genome.writelines([b">chr%d\n" % (number + 1), lines])
            bases[np.random.default_rng(number).integers(0, len(bases), len(bases) // 1000)] ^= 2
            reads.append(list(simulate.short_pairs(bases, pairs // count, seed=number)))
    # The names keep their order, as an instrument writes them, and the sequences are shuffled.
    ordered = [pair for some in reads for pair in some]
    shuffled = [ordered[index] for index in np.random.default_rng(0).permutation(len(ordered))]
    for name, mates in ("single.fq", (0,)), ("pairs.fq", (0, 1)):
        with (folder / name).open("wb") as file:
            for named, pair in zip(ordered, shuffled, strict=True):
                for mate in mates:
                    file.write(b"%s\n%s" % (named[mate].partition(b"\n")[0], pair[mate].partition(b"\n")[2]))


def report(folder: Path, name: str, level: str, flags: list[str]) -> None:
    encode = run([STREAMD, "compress", "-T1", "--level", level, *flags, "-c", name], folder / "archive")
    decode = run([STREAMD, "decompress", "-T1", *flags, "-c", "archive"], folder / "back")
    if not filecmp.cmp(folder / name, folder / "back", shallow=False):
        sys.exit("streamd changed a file")
    costs = json.loads(subprocess.check_output([STREAMD, "info", "--json", folder / "archive"]))["costs"]
    text = (folder / name).read_bytes()
    bits = 8 * costs["bases"] / sum(map(len, text.splitlines()[1::4]))
    speeds = [rounded(len(text) / usage.seconds / 1e6) for usage in (encode, decode)]
    print_row(Path(name).stem + ("" if flags else ", with no reference"), level, f"{bits:.3f}", *speeds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bases", type=int, default=3_000_000_000)
    parser.add_argument("--pairs", type=int, default=300_000)
    args = parser.parse_args()
    flags = ["--reference", "genome.fa"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with ProcessPoolExecutor(1) as apart:  # a child's peak memory starts at its parent's
            apart.submit(write_inputs, folder, args.bases, args.pairs).result()
        (folder / "one.fq").write_bytes(b"@read\nACGT\n+\nIIII\n")
        for use in "First", "Later":
            usage = run([STREAMD, "compress", *flags, "-c", "one.fq"], folder / "archive")
            print(f"{use} use of the reference: {usage.seconds:.1f} s, {usage.memory / 1e6:.0f} MB")
        print(f"Index: {sum(index.stat().st_size for index in folder.glob('*.smdi')) / 1e6:.0f} MB")
        print_table(["Reads", "Level", "Bits a base, for the bases", "Encode, MB/s", "Decode, MB/s"])
        report(folder, "single.fq", "default", [])
        for reads in "single.fq", "pairs.fq":
            for level in LEVELS[:2]:
                report(folder, reads, level, flags)


if __name__ == "__main__":
    main()
