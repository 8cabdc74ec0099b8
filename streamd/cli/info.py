import click
import msgspec

from streamd.archive.summary import Summary, summarize
from streamd.cli.failures import for_each, printable
from streamd.cli.streams import open_input


@click.command()
@click.argument("archive")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def info(archive: str, as_json: bool) -> None:
    """Show what ARCHIVE holds, and what each part of it costs."""

    def show(name: str) -> None:
        with open_input(name) as source:
            summary = summarize(source.read)
        if as_json:
            click.echo(msgspec.json.format(msgspec.json.encode(summary)))
            return
        for label, value in _rows(summary):
            click.echo(printable(f"{label:<12}{value}"))

    for_each([archive], show)


def _rows(summary: Summary) -> list[tuple[str, str]]:
    rows = [
        ("content", f"{summary.size:,} bytes"),
        ("stored", f"{summary.stored:,} bytes, {summary.size / summary.stored:.2f} times smaller"),
    ]
    costs = summary.costs | (
        {"framing": summary.stored - sum(summary.costs.values())} if summary.costs else {}
    )
    rows += [(f"  {part}", f"{cost:,} bytes, {cost / summary.stored:.1%}") for part, cost in costs.items()]
    rows += [("segments", f"{summary.segments:,}"), ("chunks", f"{summary.chunks:,}")]
    for codec in summary.codecs:
        options = " ".join(f"{key}={value}" for key, value in codec.options.items())
        rows.append(("codec", f"{codec.name} version {codec.version}: {options}"))
        rows += [("from", codec.distribution)] if codec.distribution else []
        rows += [("LOSSY", codec.loss)] if codec.loss else []
        rows += [("needs", need) for need in codec.needs]
    for file in summary.files:
        original = (
            f"; as {file.gzip}, {file.gzip_size:,} bytes, SHA-256 {file.gzip_sha256}"
            if file.gzip_size
            else ""
        )
        rows.append(
            (f"mate {file.mate}" if file.mate else "file", f"{file.name}, {file.size:,} bytes{original}")
        )
    return rows
