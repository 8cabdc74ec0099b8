"""`streamd profile`: a profile as bedGraph, or as a plot."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from numpy.typing import NDArray

from streamd.sdk import StreamdError
from streamd_dna import profile as profiles
from streamd_dna.profile import Bits

_FILE = click.Path(dir_okay=False, path_type=Path)
_WINDOWS = 1000


class Region(NamedTuple):
    name: str
    start: int
    end: int


@click.command()
@click.argument("sequence", type=_FILE)
@click.option("--given", type=_FILE, multiple=True, help="Learn this sequence first. May be repeated.")
@click.option(
    "--region", metavar="NAME[:FIRST-LAST]", help="Show only this, counted from 1 as samtools does."
)
@click.option("--window", type=click.IntRange(1), help="Average over so many bases. [default: a thousandth]")
@click.option("--plot", type=_FILE, help="Draw a .png or .svg file instead of printing bedGraph.")
@click.option("-f", "--force", is_flag=True, help="Overwrite the plot.")
def profile(
    sequence: Path,
    given: tuple[Path, ...],
    region: str | None,
    window: int | None,
    plot: Path | None,
    force: bool,
) -> None:
    """Show the bits per base along a FASTA SEQUENCE."""
    if plot is not None and plot.suffix.lower() not in (".png", ".svg"):
        raise click.UsageError("--plot needs a name that ends in .png or .svg")
    if plot is not None and plot.exists() and not force:
        raise StreamdError(f"{plot} already exists; use -f to overwrite it")
    bits = profiles.profile(sequence, () if plot else given)
    regions = [_region(region, bits)] if region else [Region(name, 0, len(bits[name])) for name in bits]
    window = window or max(sum(end - start for _, start, end in regions) // _WINDOWS, 1)
    if plot is None:
        with open(1, "w", encoding="utf-8", closefd=False) as output:  # buffered, so never a short write
            output.writelines(_bedgraph(bits, regions, window))
        return
    others = {other.name: profiles.profile(sequence, [other]) for other in given}
    _draw(plot, sequence.name, bits, others, regions, window)


def _region(text: str, bits: dict[str, Bits]) -> Region:
    if text in bits:
        return Region(text, 0, len(bits[text]))
    match = re.fullmatch(r"(.+):(\d[\d,]*)-(\d[\d,]*)", text)
    if match is None or match[1] not in bits:
        raise StreamdError(f"--region {text} names no record; the first is {next(iter(bits))}")
    first, last, length = int(match[2].replace(",", "")), int(match[3].replace(",", "")), len(bits[match[1]])
    if not 1 <= first <= min(last, length):
        raise StreamdError(f"--region {text} is empty: {match[1]} runs from 1 to {length}")
    return Region(match[1], first - 1, min(last, length))


def _means(bits: Bits, window: int) -> NDArray[np.float64]:
    """The mean of each window's bases, or NaN where it has none."""
    starts = np.arange(0, len(bits), window)
    sums = np.add.reduceat(np.nan_to_num(bits), starts, dtype=np.float64)
    counts = np.add.reduceat(~np.isnan(bits), starts, dtype=np.int64)
    return np.where(counts, sums / np.maximum(counts, 1), np.nan)


def _bedgraph(bits: dict[str, Bits], regions: list[Region], window: int) -> Iterator[str]:
    for name, start, end in regions:
        for at, mean in zip(range(start, end, window), _means(bits[name][start:end], window), strict=True):
            if not np.isnan(mean):
                yield f"{name}\t{at}\t{min(at + window, end)}\t{mean:.4f}\n"


def _draw(
    path: Path,
    title: str,
    alone: dict[str, Bits],
    others: dict[str, dict[str, Bits]],
    regions: list[Region],
    window: int,
) -> None:
    try:
        import matplotlib
        from matplotlib.figure import Figure
    except ImportError as error:
        raise StreamdError("--plot needs matplotlib: install streamd with its `plot` extra") from error

    def curve(bits: dict[str, Bits]) -> tuple[NDArray[np.float64], float]:
        shown = np.concatenate([bits[name][start:end] for name, start, end in regions])
        return _means(shown, window), _means(shown, len(shown))[0]

    own, own_mean = curve(alone)
    positions = regions[0].start + window * (np.arange(len(own)) + 0.5)
    with matplotlib.rc_context({"text.parse_math": False}):  # names stay text
        figure = Figure(figsize=(10, 6 if others else 3.5), layout="constrained")
        axes = figure.subplots(2 if others else 1, sharex=True, squeeze=False)[:, 0]
        axes[0].plot(positions, own, "black", linewidth=1, label=f"alone: {own_mean:.2f}")
        for name, bits in others.items():
            means, mean = curve(bits)
            axes[0].plot(positions, means, linewidth=1, label=f"given {name}: {mean:.2f}")
            axes[1].plot(positions, own - means, linewidth=1)
            axes[1].set_ylabel("bits per base saved")
        axes[0].set(title=title, ylabel="bits per base", ylim=(0, None))
        axes[-1].set_xlabel(
            f"position in {regions[0].name if len(regions) == 1 else 'the records, end to end'}"
        )
        figure.legend(loc="outside lower center", ncols=4, frameon=False)
        figure.savefig(path)
