"""Real reads with `--reference`, beside CRAM 3.1 with the same reference.

The folder holds NAME.fq and its reference NAME.fa, for any number of names. CRAM gets the reads aligned by
minimap2 and sorted, with no tags and no secondary alignments, at its `archive` setting. Both get only the
first word of each title, which is all that CRAM keeps.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import STREAMD
from report import print_row, print_table
from streamd.sdk import LEVELS

SHORT_READ = 400
CRAM = "cram,version=3.1,archive"


def cram_size(reads: Path, genome: Path, preset: str) -> int:
    align = ["minimap2", "-a", "-x", preset, "--secondary=no", genome, reads]
    pack = ["samtools", "view", "-F", "0x900", "--keep-tag", "RG", "-T", genome, "-O", CRAM]
    data = b""
    for command in align, ["samtools", "sort", "-u"], pack:
        data = subprocess.run(command, input=data, capture_output=True, check=True).stdout
    return len(data)


def summary(reads: Path, level: str, *flags: str | Path) -> dict:
    archive = subprocess.check_output([STREAMD, "compress", "-c", "--level", level, *flags, reads])
    if subprocess.check_output([STREAMD, "decompress", *flags], input=archive) != reads.read_bytes():
        sys.exit("streamd changed a file")
    return json.loads(subprocess.check_output([STREAMD, "info", "--json", "-"], input=archive))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    print_table(["Reads", "CRAM, bytes", "No reference", *LEVELS, "Bits a base at default"])
    for source in sorted(parser.parse_args().folder.glob("*.fq")):
        lines, genome = source.read_bytes().splitlines(), source.with_suffix(".fa")
        lines[::4] = [title.split()[0] for title in lines[::4]]
        with tempfile.NamedTemporaryFile() as file:
            (reads := Path(file.name)).write_bytes(b"\n".join([*lines, b""]))
            cram = cram_size(reads, genome, "sr" if max(map(len, lines[1::4])) <= SHORT_READ else "map-ont")
            ours = {level: summary(reads, level, "--reference", genome) for level in LEVELS}
            shares = [f"{each['stored'] / cram:.3f}" for each in (summary(reads, "default"), *ours.values())]
        bits = 8 * ours["default"]["costs"]["bases"] / ours["default"]["reads"]["bases"]
        print_row(source.stem, f"{cram:,}", *shares, f"{bits:.2f}")


if __name__ == "__main__":
    main()
