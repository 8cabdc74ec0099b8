"""Whole sequencing runs through deploy/sequencer.toml: sizes beside `compress --mate`, and restoring."""

import os
import resource
import shutil
import subprocess
from pathlib import Path

from harness import ROOT, STREAMD, Daemon
from report import run_parts
from run_folders import bcl_convert_run, illumina_name, minknow_run, write_files

SAMPLES = 96
PAIRS = 5000


def cpu_seconds(*arguments: object) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([STREAMD, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])


def stored(folder: Path, files: dict[str, bytes]) -> Daemon:
    """The run is checked against the store, and deleted."""
    config = (ROOT / "deploy" / "sequencer.toml").read_text().replace('store = "/var/lib/streamd"', "")
    (folder / "data").mkdir()
    with Daemon(folder, config.replace('"/data"', '"data"').replace(":8080", ":0")).start() as daemon:
        write_files(folder / "data" / "run", files)
        daemon.stop(timeout=3600)
    cpu_seconds("verify", "--store", daemon.store, "--against", folder / "data" / "run")
    return daemon


def restored(daemon: Daemon, glob: str, files: dict[str, bytes]) -> float:
    """Returns its CPU seconds."""
    shutil.rmtree(target := daemon.store.with_name("back"), ignore_errors=True)
    seconds, top = (
        cpu_seconds("restore", "--store", daemon.store, glob, "-o", target),
        target / "runs" / "run",
    )
    found = {str(path.relative_to(top)): path.read_bytes() for path in top.rglob("*") if path.is_file()}
    assert found == files, "the run did not come back identical"
    return seconds


def size_of(paths: list[Path]) -> int:
    return sum(map(os.path.getsize, paths))


def bcl_convert(folder: Path, scale: float) -> str:
    """A BCL Convert run of 96 paired samples"""
    files = bcl_convert_run(SAMPLES, pairs := max(round(PAIRS * scale), 1), genome_size=200_000)
    daemon, run, by_hand = stored(folder, files), folder / "data" / "run", []
    for number in range(1, SAMPLES + 1):
        first, second = (run / illumina_name(number, read) for read in ("R1", "R2"))
        by_hand.append(folder / f"{number}.smd")
        cpu_seconds("compress", "--exact-gzip", first, "--mate", second, "-o", by_hand[-1])
    shutil.rmtree(run)
    ratio = size_of(daemon.archives("%sample/*/*.smd")) / size_of(by_hand)
    own = {name: data for name, data in files.items() if name.startswith("Sample48_")}
    one, whole = restored(daemon, "runs/run/Sample48_*", own), restored(daemon, "runs/run", files)
    alone = cpu_seconds("decompress", "--gzip", by_hand[47], "-o", folder / "1.gz", "--mate", folder / "2.gz")
    return (
        f"{pairs:,} pairs each: {ratio:.4f} of the samples compressed by hand; restoring one takes {one:.2f} "
        f"CPU s, its archive by hand {alone:.2f} s, and the whole run {whole:.1f} s; all identical"
    )


def minknow(folder: Path, scale: float) -> str:
    """A MinKNOW run with FASTQ, BAM and POD5"""
    files = minknow_run(10, max(round(400 * scale), 4))
    daemon = stored(folder, files)
    shutil.rmtree(folder / "data" / "run")
    restored(daemon, "runs/run", files)
    shares = []
    for kind in ("fastq_", "bam_", "pod5"):
        original = sum(len(data) for name, data in files.items() if name.startswith(kind))
        shares.append(f"{kind.rstrip('_')} {size_of(daemon.archives(f'{kind}*/**/*.smd')) / original:.3f}")
    return f"of the files' sizes, the store takes: {', '.join(shares)}; all identical"


if __name__ == "__main__":
    run_parts([bcl_convert, minknow], __doc__)
