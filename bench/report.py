"""How the suites print their figures: as the Markdown tables of docs/benchmarks.md."""

import argparse
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_table(titles: Sequence[str], rows: Iterable[Sequence[object]] = ()) -> None:
    """Each row is printed as soon as it is there. `print_row` adds more."""
    print()
    print_row(*titles)
    print(f"|{'---|' * len(titles)}")
    for row in rows:
        print_row(*row)


def rounded(value: float) -> str:
    """To three digits, or two below 10, which is all that a timing is good for."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.1f}" if value >= 1 else f"{value:.2g}"


def run_parts(parts: Sequence[Callable[[Path, float], str]], description: str) -> None:
    """The command of a suite whose parts each give one row."""
    parser = argparse.ArgumentParser(description=description + " Without a switch, every part runs.")
    for part in parts:
        parser.add_argument(f"--{part.__name__}", action="store_true", help=part.__doc__)
    parser.add_argument("--scale", type=float, default=1, help="shrink or grow every part by this factor")
    parser.add_argument("--dir", help="a folder on the disk to measure")
    args = parser.parse_args()
    print_table(["Load", "Result"])
    for part in [part for part in parts if getattr(args, part.__name__)] or parts:
        with tempfile.TemporaryDirectory(dir=args.dir) as folder:
            print_row(part.__doc__, part(Path(folder), args.scale))
