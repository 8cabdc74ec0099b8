"""Size and speed on logs, with and without the model of fields, beside DeLog and bsc if they are on PATH.

Speed is content over CPU time, on one thread, as in codecs_bench.py. All figures are geometric means over the
files. DeLog is the programs Delog_compress and Delog_decompress, which its own build calls decompress.
"""

import argparse
import filecmp
import functools
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean

import peers
from codecs_bench import Result, fastest, measure, our_tool, run_template
from report import print_row, print_table, rounded

Tool = Callable[[Path], Result]


def measure_delog(file: Path) -> Result:
    """It takes a log by a name, which also picks its patterns for the logs of Loghub, and writes a folder."""
    name = file.stem.removesuffix("_2k").replace(" ", "_")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "Logs" / name).mkdir(parents=True)
        shutil.copyfile(file, folder / "Logs" / name / f"{name}.log")
        encode = run_template(f"Delog_compress {name} text 100000 1 0 lzma normal", folder)
        decode = run_template(f"Delog_decompress output/{name} OUT 1", folder)
        size = sum(part.stat().st_size for part in (folder / "output" / name).iterdir())
        return Result(
            file.stat().st_size, size, encode, decode, filecmp.cmp(file, folder / "OUT", shallow=False)
        )


def tools() -> dict[str, Tool]:
    commands = []
    for level in ("fast", "default"):
        ours = our_tool(level, "text", api=False)
        commands += [
            ours,
            ours._replace(name=f"{ours.name}, `fields=0`", encode=f"{ours.encode} -O fields=0"),
        ]
    commands += [peer for peer in peers.installed("text") if peer.name in ("bsc", "zstd -3")]
    found: dict[str, Tool] = {each.name: functools.partial(measure, each) for each in commands}
    return found | ({"DeLog": measure_delog} if shutil.which("Delog_compress") else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="its files that end in .log or .jsonl are measured")
    parser.add_argument("--repeat", type=int, default=1, help="take the fastest of this many runs")
    parser.add_argument("--only", nargs="+", default=[""], help="the tools whose names end in one of these")
    args = parser.parse_args()
    files = sorted(path for path in args.folder.iterdir() if path.suffix in (".log", ".jsonl"))
    if not files:
        parser.error("the folder has no logs")
    print_table(["Tool", "Ratio", "Encode, MB/s", "Decode, MB/s", "Files changed"])
    sizes = {}
    for name, tool in tools().items():
        if not name.endswith(tuple(args.only)):
            continue
        results = [fastest([tool(file) for _ in range(args.repeat)]) for file in files]
        sizes[name] = [f"{result.size:,}" for result in results]
        content = geometric_mean(result.content for result in results)
        print_row(
            name,
            rounded(content / geometric_mean(result.size for result in results)),
            rounded(content / 1e6 / geometric_mean(result.encode.seconds for result in results)),
            rounded(content / 1e6 / geometric_mean(result.decode.seconds for result in results)),
            sum(not result.exact for result in results),
        )
    print_table(["Bytes", *sizes], zip((file.name for file in files), *sizes.values(), strict=True))


if __name__ == "__main__":
    main()
