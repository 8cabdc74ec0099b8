"""Size, speed and peak memory of each level on each file, beside the peers that are on PATH.

Speed is content over CPU time, on one thread. streamd's is that of the command inside a running
interpreter, with model set-up and file I/O, or with --api that of the Python call on bytes in memory.
The interpreter's start is reported apart.
"""

import argparse
import csv
import filecmp
import os
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import peers
from streamd import registry

LEVELS = ("fast", "default", "max")
LONG_READ = 511  # Spring's limit

# Prints the CPU time of the command that follows.
TIMED_COMMAND = """
import sys, time
import streamd.cli.compress, streamd.cli.decompress, streamd.registry
streamd.registry.codecs()
start = time.process_time()
code = streamd.cli.main(sys.argv[1:], standalone_mode=False)
print(time.process_time() - start)
sys.exit(code)
"""

# Prints the CPU time of `streamd.compress` or `streamd.decompress` on a file's bytes.
TIMED_CALL = """
import pathlib, sys, time
import streamd.registry
streamd.registry.codecs()
function, source, target, *settings = sys.argv[1:]
data = pathlib.Path(source).read_bytes()
start = time.process_time()
data = getattr(streamd, function)(data, threads=1, **dict(zip(["level", "codec"], settings)))
print(time.process_time() - start)
pathlib.Path(target).write_bytes(data)
"""
SCRIPTS = {"streamd": TIMED_COMMAND, "streamd-api": TIMED_CALL}


class Usage(NamedTuple):
    seconds: float
    memory: int


class Result(NamedTuple):
    content: int
    size: int
    encode: Usage
    decode: Usage
    exact: bool


def run(command: list[str], output: Path) -> Usage:
    with output.open("wb") as sink:
        process = subprocess.Popen(command, stdout=sink, stderr=subprocess.DEVNULL, cwd=output.parent)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Usage(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def run_template(template: str, folder: Path) -> Usage:
    command, log = template.split(), folder / "log"
    output = folder / command.pop()[1:] if command[-1].startswith(">") else log
    if command[0] not in SCRIPTS:
        return run(command, output)
    memory = run([sys.executable, "-c", SCRIPTS[command[0]], *command[1:]], log).memory
    return Usage(float(log.read_text()), memory)


def measure(tool: peers.Peer, file: Path) -> Result:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copyfile(file, folder / "IN")
        encode, decode = run_template(tool.encode, folder), run_template(tool.decode, folder)
        exact = filecmp.cmp(file, folder / tool.restored, shallow=False)
        return Result(file.stat().st_size, (folder / tool.archive).stat().st_size, encode, decode, exact)


def fastest(results: list[Result]) -> Result:
    return results[0]._replace(
        encode=min(result.encode for result in results),
        decode=min(result.decode for result in results),
        exact=all(result.exact for result in results),
    )


def kind_of(file: Path) -> str:
    with file.open("rb") as opened:
        head = opened.read(1 << 20)
    if (codec := registry.codec_for(head).name) != "dna":
        return codec
    if not head.startswith(b"@"):
        return "fasta" if b">" in head else "bare"
    return "long" if max(map(len, head.splitlines())) > LONG_READ else "short"


def our_tool(level: str, codec: str | None, api: bool) -> peers.Peer:
    if api:
        commands = (
            f"streamd-api compress IN ARCHIVE {level} {codec or ''}",
            "streamd-api decompress ARCHIVE OUT",
        )
    else:
        commands = (
            f"streamd compress -T 1 --level {level} {f'--codec {codec}' if codec else ''} IN -o ARCHIVE",
            "streamd decompress -T 1 ARCHIVE -o OUT",
        )
    return peers.Peer(f"streamd {level}", *commands)


def tools_for(file: Path, args: argparse.Namespace) -> list[peers.Peer]:
    tools = [our_tool(level, args.codec, args.api) for level in LEVELS] + peers.installed(kind_of(file))
    return [tool for tool in tools if not args.only or any(word in tool.name for word in args.only)]


def published_sizes(table: Path | None) -> dict[str, int]:
    """The smallest size for each file's name in a table with `file`, `peer` and `bytes` columns."""
    sizes: dict[str, list[int]] = defaultdict(list)
    for row in csv.DictReader(table.read_text().splitlines() if table else [], delimiter="\t"):
        if "bound=" not in row["peer"]:  # those are lossy
            sizes[Path(row["file"]).name].append(int(row["bytes"]))
    return {name: min(found) for name, found in sizes.items()}


def print_row(name: str, results: list[Result], relative: float) -> None:
    content = sum(result.content for result in results) / 1e6
    encode = content / sum(result.encode.seconds for result in results)
    decode = content / sum(result.decode.seconds for result in results)
    memory = max(max(result.encode.memory, result.decode.memory) for result in results) / 1e6
    size = sum(result.size for result in results)
    changed = sum(not result.exact for result in results)
    print(
        f"  {name:<18}{size:>13,}{relative:>9.3f}{encode:>10.1f}{decode:>10.1f}"
        f"{memory:>9.0f}  {f'CHANGED {changed}' if changed else 'exact'}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", help="a folder of uncompressed files, or one file")
    parser.add_argument("--repeat", type=int, default=1, help="report the fastest of this many runs")
    parser.add_argument("--only", nargs="+", help="run only the tools whose names have one of these words")
    parser.add_argument("--published", type=Path, help="a TSV of peers' sizes, which then count as peers too")
    parser.add_argument("--codec", help="any installed codec, in place of the one that the content chooses")
    parser.add_argument("--api", action="store_true", help="time the Python call and not the command")
    args = parser.parse_args()
    corpus = Path(args.corpus)
    files = [corpus] if corpus.is_file() else sorted(path for path in corpus.rglob("*") if path.is_file())
    if not args.corpus or not files:
        parser.error("CORPUS must name a folder with files in it")

    published = published_sizes(args.published)
    totals: dict[str, list[tuple[Result, float]]] = defaultdict(list)
    print(f"  {'':<18}{'bytes':>13}{'vs best':>9}{'enc MB/s':>10}{'dec MB/s':>10}{'peak MB':>9}  round trip")
    for file in files:
        print(f"{file.name}, {file.stat().st_size:,} bytes", flush=True)
        results = {}
        for tool in tools_for(file, args):
            try:
                results[tool.name] = fastest([measure(tool, file) for _ in range(args.repeat)])
            except (subprocess.CalledProcessError, FileNotFoundError) as error:
                if tool.name.startswith("streamd"):
                    raise
                print(f"  {tool.name:<18}failed: {error}")
        sizes = [result.size for name, result in results.items() if not name.startswith("streamd")]
        best = min(filter(None, [*sizes, published.get(file.name)]), default=file.stat().st_size or 1)
        for name, result in results.items():
            totals[name].append((result, result.size / best))
            print_row(name, [result], result.size / best)

    print("All files: the sum of sizes, the geometric mean against the best peer, and speed over all")
    for name, rows in totals.items():
        label = name if len(rows) == len(files) else f"{name} ({len(rows)})"
        print_row(label, [result for result, _ in rows], geometric_mean(ratio for _, ratio in rows))
    with tempfile.TemporaryDirectory() as folder:
        start = run([sys.executable, "-c", TIMED_COMMAND, "codecs"], Path(folder, "log"))
    print(f"Start-up of streamd: {start.seconds * 1e3:.0f} ms, {start.memory / 1e6:.0f} MB")
    if not all(
        result.exact for name, rows in totals.items() if name.startswith("streamd") for result, _ in rows
    ):
        sys.exit("streamd changed a file")


if __name__ == "__main__":
    main()
