"""Draws the README's plot from the tables that `make bench` printed for docs/benchmarks.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

DOCS = Path(__file__).parents[1] / "docs"
TITLES = "| Tool | Size | Encode, MB/s |"
OURS, PEERS = "#c2410c", "#475569"

Points = dict[str, tuple[float, float]]


def panels(page: str) -> dict[str, Points]:
    """The speed and size of each tool that took all files, by the heading above its table."""
    found = {}
    for section in re.split(r"^#+ ", page, flags=re.MULTILINE):
        if TITLES in section:
            lines = section[section.index(TITLES) :].split("\n\n")[0].splitlines()[2:]
            rows = [[cell.strip(" *") for cell in line.split("|")[1:4]] for line in lines]
            found[section.splitlines()[0]] = {
                name: (float(speed.replace(",", "")), float(size))
                for name, size, speed in rows
                if not name.endswith(" files")
            }
    return found


def is_just_above(other: tuple[float, float], point: tuple[float, float]) -> bool:
    return 0.45 < other[0] / point[0] < 2.2 and 1 < other[1] / point[1] < 1.07


def draw(axes: Axes, title: str, points: Points) -> None:
    ours = [point for name, point in points.items() if name.startswith("streamd")]
    axes.plot(*zip(*ours, strict=True), color=OURS, linewidth=1, label="streamd")
    for name, point in points.items():
        colour = OURS if point in ours else PEERS
        axes.plot(*point, "o", color=colour, markersize=5)
        is_covered = any(is_just_above(other, point) for other in points.values())
        label, offset = name.removeprefix("streamd "), (0, -12 if is_covered or point in ours else 6)
        if label == "max":
            offset = (-14, -3)
        axes.annotate(label, point, offset, textcoords="offset points", ha="center", size=8, color=colour)
    axes.legend(loc="lower right", frameon=False)
    axes.set(title=title, xscale="log", yscale="log", xlabel="Encoding, MB/s a core")
    axes.yaxis.set(major_locator=MaxNLocator(6, steps=[1, 2, 5, 10]), minor_locator=NullLocator())
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.margins(0.14)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    figure, grid = plt.subplots(2, 2, figsize=(10, 7), layout="constrained")
    for axes, (title, points) in zip(
        grid.flat, panels((DOCS / "benchmarks.md").read_text()).items(), strict=True
    ):
        draw(axes, title, points)
    figure.supylabel("Size against the best peer on each file (lower is better)", size=10)
    figure.savefig(DOCS / "size-and-speed.png", dpi=100)


if __name__ == "__main__":
    main()
