"""How the suites print their figures: as the Markdown tables of docs/benchmarks.md."""

from collections.abc import Iterable, Sequence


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
