"""Getting a part back: one day of a month as a table, beside Parquet, and the last reads of a FASTQ archive.

The month is 8 channels at 1 Hz. Each has a daily swing, a drift and noise, so no day is like another.
Give --csv to use a file of your own in its place, whose first column is the time.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

import simulate
from harness import Daemon
from report import print_row, print_table, rounded

STREAMD = str(Path(sys.executable).with_name("streamd"))
DAY = 86_400
START = datetime(2024, 3, 1)
BODY_SIZE = 8 << 20
READS_A_BATCH = 100_000

# A process of its own starts the command, since a child counts its parent's memory at the fork as its own.
MEASURE = """
import json, os, subprocess, sys, time
started = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
output, (_, status, usage) = child.stdout.read(), os.wait4(child.pid, 0)
seconds = time.perf_counter() - started
print(json.dumps([status, seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000, output.decode()]))
"""
FROM_STORE = """
import streamd, sys, time
import streamd.export.table
started = time.perf_counter()
rows = len(streamd.Store(sys.argv[1]).table(since=sys.argv[2], until=sys.argv[3]))
print(rows, time.perf_counter() - started)
"""
FROM_PARQUET = """
import sys, time, datetime, pyarrow.dataset, pyarrow.parquet, pandas
started = time.perf_counter()
since, until = map(datetime.datetime.fromisoformat, sys.argv[2:4])
name = pyarrow.parquet.read_schema(sys.argv[1]).names[0]
rows = len(pyarrow.parquet.read_table(sys.argv[1], filters=[(name, ">=", since), (name, "<", until)]))
print(rows, time.perf_counter() - started)
"""


def measured(*command: object) -> tuple[float, float, float, str]:
    """Seconds, CPU seconds, peak MB and the output."""
    done = subprocess.run(
        [sys.executable, "-c", MEASURE, *map(str, command)], capture_output=True, check=True
    )
    status, *figures = json.loads(done.stdout)
    assert not status, command
    return tuple(figures)


def month(days: int) -> Iterator[bytes]:
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv

    rng, drift = np.random.default_rng(0), np.zeros(8)
    means = np.array([0.2, 0.27, 2.2, 4.1, 90, 27, 230, 122])
    noises = np.array([0.002, 0.003, 0.2, 0.05, 0.1, 0.02, 1.5, 0.4])
    places = [4, 4, 2, 3, 2, 2, 1, 1]
    yield b"time,shake_x,shake_y,current,pressure,motor,water,voltage,flow\n"
    for day in range(days):
        seconds = np.arange(DAY)
        drifts = drift + np.cumsum(rng.normal(0, 0.02, (DAY, 8)), axis=0)
        swing, drift = 4 * np.sin(2 * np.pi * seconds / DAY)[:, None], drifts[-1]
        values = means + noises * (drifts + swing + rng.normal(0, 1, (DAY, 8)))
        times = np.datetime64(START + timedelta(day), "s") + seconds
        table = pa.table([times, *map(np.round, values.T, places)], names=[*"t12345678"])
        pyarrow.csv.write_csv(
            table, text := pa.BufferOutputStream(), pyarrow.csv.WriteOptions(include_header=False)
        )
        yield text.getvalue().to_pybytes()


def one_day(folder: Path, days: int, given: Path | None) -> None:
    import pyarrow.csv
    import pyarrow.parquet

    source = given or folder / "month.csv"
    if not given:
        with source.open("wb") as file:
            file.writelines(month(days))
    whole = pyarrow.csv.read_csv(source)
    pyarrow.parquet.write_table(whole, folder / "month.parquet", compression="zstd", row_group_size=DAY)
    first, last = (whole[0][at].as_py().replace(tzinfo=None) for at in (0, -1))
    del whole
    subprocess.run([STREAMD, "compress", source, "-o", folder / "month.smd"], check=True)
    with Daemon(folder, '[[http]]\nurl = "127.0.0.1:0"\n').start() as daemon, source.open("rb") as file:
        while body := b"".join(file.readlines(BODY_SIZE)):
            assert daemon.post("plant", body) == 200
        daemon.stop(timeout=3600)
    count = (last - first).days + 1
    spans = [(first + timedelta(day), first + timedelta(day + 1)) for day in range(count // 2, count)[:7]]
    print(f"\n{source.stat().st_size / 1e6:,.0f} MB of CSV. The median and the worst of {len(spans)} days.")
    print_table(["From", "MB stored", "Rows", "Call, s", "Whole command, s", "Its CPU, s", "Peak MB"])
    for title, path, script in [
        ("The daemon's store", folder / "store", FROM_STORE),
        ("An archive from compress", folder / "month.smd", FROM_STORE),
        ("Parquet with zstd", folder / "month.parquet", FROM_PARQUET),
    ]:
        runs = []
        for since, until in spans:
            *figures, output = measured(sys.executable, "-P", "-c", script, path, since, until)
            if script is FROM_STORE:
                selection = ["--store", path, "--since", since, "--until", until]
                *figures, _ = measured(STREAMD, "export", *selection, "-fo", folder / "day.parquet")
            runs.append([float(output.split()[1]), *figures])
        size = sum(file.stat().st_size for file in ([path] if path.is_file() else path.rglob("*.smd*")))
        columns = [sorted(column) for column in zip(*runs, strict=True)]
        shown = [f"{rounded(column[len(column) // 2])} / {rounded(column[-1])}" for column in columns]
        print_row(title, rounded(size / 1e6), output.split()[0], *shown)


def last_reads(folder: Path, size: float, level: str, segment: str | None) -> None:
    """The FASTQ goes through a pipe, and only its archive is on the disk."""
    genome, archive = simulate.random_genome(5_000_000), folder / "reads.smd"
    options = ["-O", f"segment_size={segment}"] if segment else []
    batch = b"".join(simulate.short_reads(genome, READS_A_BATCH))
    letters = [bytes.maketrans(b"ACGT", bytes(order)) for order in itertools.permutations(b"ACGT")]
    batches = max(round(size / len(batch)), 1)
    command = [STREAMD, "compress", "--level", level, "--codec", "dna", *options, "-o", archive]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as packer:
        for number in range(batches):
            packer.stdin.write(last := batch.translate(letters[number % len(letters)]))
    summary = json.loads(subprocess.check_output([STREAMD, "info", "--json", archive]))
    count, segments = batches * READS_A_BATCH, summary["segments"]
    print(f"\n{batches * len(batch) / 1e9:.2f} GB of FASTQ at {level}, in {segments} segments.")
    print_table(["Decompress", "Seconds", "CPU seconds", "Peak MB"])
    *figures, output = measured(STREAMD, "decompress", "-c", archive, "--records", f"{count - 999}:")
    assert output.encode() == b"".join(last.splitlines(keepends=True)[-4000:])
    print_row("The last 1,000 reads", *map(rounded, figures))
    segment_size = summary["codecs"][0]["options"]["segment_size"]
    reads = min(segment_size * READS_A_BATCH // len(batch), count)
    for title, part in ("The first segment", ["--records", f":{reads}"]), ("All", []):
        print_row(title, *map(rounded, measured(STREAMD, "decompress", archive, "-o", os.devnull, *part)[:3]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=["day", "reads"])
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--csv", type=Path)
    parser.add_argument("--gigabytes", type=float, default=10)
    parser.add_argument("--level", default="fast")
    parser.add_argument("--segment-size", help="in bytes, in place of the level's")
    parser.add_argument("--dir", help="a folder on the disk to measure")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.dir) as folder:
        if args.only != "reads":
            one_day(Path(folder), args.days, args.csv)
        if args.only != "day":
            last_reads(Path(folder), args.gigabytes * 1e9, args.level, args.segment_size)


if __name__ == "__main__":
    main()
