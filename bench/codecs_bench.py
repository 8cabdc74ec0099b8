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
from report import print_row, print_table, rounded
from streamd.codecs import choice
from streamd.sdk import LEVELS

FIGURES = ["Size", "Encode, MB/s", "Decode, MB/s", "Peak MB", "Files changed"]
REPEAT_BELOW = 1  # seconds; a longer run is steady enough
LONG_READ = 511  # Spring's limit

# Prints the CPU time of the command that follows.
TIMED_COMMAND = """
import sys, time
import streamd.cli.compress, streamd.cli.decompress, streamd.codecs.registry
streamd.codecs.registry.codecs()
start = time.process_time()
code = streamd.cli.main(sys.argv[1:], standalone_mode=False)
print(time.process_time() - start)
sys.exit(code)
"""

# Prints the CPU time of `streamd.compress` or `streamd.decompress` on a file's bytes.
TIMED_CALL = """
import pathlib, sys, time
import streamd.codecs.registry
streamd.codecs.registry.codecs()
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
    if (codec := choice.choose_codec(head).name) != "dna":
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


def figures(results: list[Result], relative: float) -> list[object]:
    """What goes under `FIGURES`. Speed is over all the content."""
    content = sum(result.content for result in results) / 1e6
    memory = max(max(result.encode.memory, result.decode.memory) for result in results) / 1e6
    return [
        f"{relative:.3f}",
        rounded(content / sum(result.encode.seconds for result in results)),
        rounded(content / sum(result.decode.seconds for result in results)),
        f"{memory:,.0f}",
        sum(not result.exact for result in results),
    ]


def measure_tools(file: Path, args: argparse.Namespace) -> dict[str, Result]:
    results = {}
    for tool in tools_for(file, args):
        try:
            runs = [measure(tool, file)]
            while len(runs) < args.repeat and runs[0].encode.seconds < REPEAT_BELOW:
                runs.append(measure(tool, file))
            results[tool.name] = fastest(runs)
        except (subprocess.CalledProcessError, FileNotFoundError) as error:
            if is_ours(tool.name):
                raise
            print(f"{tool.name} failed: {error}")
    return results


def is_ours(name: str) -> bool:
    return name.startswith("streamd")


def print_summary(results: dict[Path, dict[str, Result]], best: dict[Path, int]) -> None:
    names = list(dict.fromkeys(name for by_tool in results.values() for name in by_tool))
    print("\nAll files. Size is the geometric mean against the best peer on each.")
    print_table(["Tool", *FIGURES])
    for name in names:
        own = {file: by_tool[name] for file, by_tool in results.items() if name in by_tool}
        relative = geometric_mean(result.size / best[file] for file, result in own.items())
        label = name if len(own) == len(results) else f"{name}, {len(own)} files"
        print_row(label, *figures(list(own.values()), relative))
    ours = list(filter(is_ours, names))
    print_table(
        ["File", "Best peer", *ours],
        (
            [file.name, f"{best[file]:,}", *(f"{by_tool[name].size:,}" for name in ours)]
            for file, by_tool in results.items()
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "corpus", metavar="CORPUS", type=Path, help="a folder of uncompressed files, or one file"
    )
    parser.add_argument("--files", nargs="+", default=["*"], metavar="GLOB", help="take only these of them")
    parser.add_argument("--repeat", type=int, default=1, help="take the fastest of this many short runs")
    parser.add_argument("--only", nargs="+", help="run only the tools whose names have one of these words")
    parser.add_argument("--published", type=Path, help="a TSV of peers' sizes, which then count as peers too")
    parser.add_argument("--codec", help="any installed codec, in place of the one that the content chooses")
    parser.add_argument("--api", action="store_true", help="time the Python call and not the command")
    args = parser.parse_args()
    found = {args.corpus, *(path for glob in args.files for path in args.corpus.rglob(glob))}
    files = sorted(filter(Path.is_file, found))
    if not files:
        parser.error("CORPUS must name a folder with files in it")

    published = published_sizes(args.published)
    results, best = {}, {}
    for file in files:
        print(f"\n{file.name}, {file.stat().st_size:,} bytes", flush=True)
        results[file] = by_tool = measure_tools(file, args)
        sizes = [result.size for name, result in by_tool.items() if not is_ours(name)]
        best[file] = min(filter(None, [*sizes, published.get(file.name)]), default=file.stat().st_size or 1)
        print_table(["Tool", "Bytes", "Bits a byte", *FIGURES])
        for name, result in by_tool.items():
            bits = 8 * result.size / max(result.content, 1)
            print_row(name, f"{result.size:,}", f"{bits:.3f}", *figures([result], result.size / best[file]))
    if len(files) > 1:
        print_summary(results, best)
    with tempfile.TemporaryDirectory() as folder:
        start = run([sys.executable, "-c", TIMED_COMMAND, "codecs"], Path(folder, "log"))
    print(f"\nStart-up of streamd: {start.seconds * 1e3:.0f} ms, {start.memory / 1e6:.0f} MB")
    if not all(each.exact for by_tool in results.values() for name, each in by_tool.items() if is_ours(name)):
        sys.exit("streamd changed a file")


if __name__ == "__main__":
    main()
