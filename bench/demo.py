"""The main job: a pretend sequencer writes FASTQ batches, the daemon compresses them, and they come back."""

import gzip
import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import simulate
from harness import STREAMD, Daemon

BATCH_BYTES = 2 << 20
CONFIG = """
[[watch]]
path = "run"
poll = "100ms"
settle = "500ms"

[packer]
flush_after = "500ms"
"""


def batches_of_file(path: Path) -> Iterator[tuple[str, bytes]]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        while lines := file.readlines(BATCH_BYTES):
            yield "barcode01", b"".join([*lines, *itertools.islice(file, -len(lines) % 4)])


def simulated_batches() -> Iterator[tuple[str, bytes]]:
    samples = {
        f"barcode{seed:02}": simulate.long_reads(simulate.random_genome(200_000, seed), 1000, seed=seed)
        for seed in (1, 2)
    }
    for _ in range(5):
        for barcode, reads in samples.items():
            yield barcode, b"".join(itertools.islice(reads, 200))


def size_of(paths: list[Path]) -> int:
    return sum(path.stat().st_size for path in paths)


def run(folder: Path, batches: Iterator[tuple[str, bytes]]) -> None:
    (folder / "run").mkdir()
    sources, content = [], 0
    with Daemon(folder, CONFIG).start() as daemon:
        for number, (barcode, batch) in enumerate(batches):
            path = folder / "run" / "fastq_pass" / barcode / f"DEMO_pass_{barcode}_{number}.fastq.gz"
            path.parent.mkdir(parents=True, exist_ok=True)
            with gzip.open(path, "wb", compresslevel=6) as file:
                file.write(batch)
            sources.append(path)
            content += len(batch)
            print(
                f"  sequencer wrote {path.name}; the store has {size_of(daemon.archives('*.smd*')):,} bytes"
            )
            time.sleep(0.1)
        if not sources:
            sys.exit("demo: the file is empty")
        daemon.stop(timeout=3600)
    subprocess.run([STREAMD, "restore", "--store", daemon.store, "-o", folder / "restored"], check=True)
    for path in sources:
        restored = folder / "restored" / path.relative_to(folder)
        if gzip.decompress(restored.read_bytes()) != gzip.decompress(path.read_bytes()):
            sys.exit(f"demo: {path.name} did not come back as it was")
    print(f"The FASTQ in all {len(sources)} files came back byte for byte.\n")
    for label, size in [
        ("FASTQ", content),
        ("gzip -6", size_of(sources)),
        ("streamd", size_of(daemon.archives())),
    ]:
        print(f"  {label:<8} {size:>14,} bytes  {content / size:5.2f}x")


def main() -> None:
    source = Path(sys.argv[1]) if len(sys.argv) > 1 else None
    if source is not None and not source.is_file():
        sys.exit(f"demo: {source} is not a file")
    print(
        f"Reads from {source}"
        if source
        else "SIMULATED nanopore reads. For real ones: make demo FILE=reads.fastq"
    )
    with tempfile.TemporaryDirectory() as folder:
        try:
            run(Path(folder), batches_of_file(source) if source else simulated_batches())
        except (EOFError, gzip.BadGzipFile) as error:
            sys.exit(f"demo: {source}: {error}")


if __name__ == "__main__":
    main()
