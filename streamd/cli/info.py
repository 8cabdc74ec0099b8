from pathlib import Path

import click
import msgspec

from streamd.archive.limits import Limits
from streamd.archive.summary import Summary, summarize
from streamd.cli.failures import for_each, printable
from streamd.cli.flags import INPUT, attachment_flags, limit_flags
from streamd.cli.manifest import Manifest, manifest_flags
from streamd.cli.streams import open_input
from streamd.codecs.attachments import Attachments


@click.command()
@click.argument("archives", nargs=-1, type=INPUT, required=True, metavar="ARCHIVE...")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@manifest_flags
@attachment_flags
@limit_flags
def info(
    archives: tuple[str, ...],
    as_json: bool,
    manifest: bool,
    algorithm: str,
    reference: Path | None,
    model: Path | None,
    threads: int,
    max_memory: int,
) -> None:
    """Show what ARCHIVE holds, and what each part of it costs. --manifest takes several."""
    if manifest and as_json:
        raise click.UsageError("--manifest and --json exclude each other")
    if len(archives) > 1 and not manifest:
        raise click.UsageError("only --manifest goes with several archives")
    checksums = Manifest(algorithm)

    def show(name: str) -> None:
        with open_input(name) as source:
            if manifest:
                checksums.add_archive(source, Limits(threads, max_memory), Attachments(reference, model))
            elif as_json:
                click.echo(msgspec.json.format(msgspec.json.encode(summarize(source.read))))
            else:
                for label, value in _rows(summarize(source.read)):
                    click.echo(printable(f"{label:<11} {value}"))

    for_each(archives, show)
    checksums.finish()


def _rows(summary: Summary) -> list[tuple[str, str]]:
    rows = [
        ("content", f"{summary.size:,} bytes"),
        ("stored", f"{summary.stored:,} bytes, {summary.size / summary.stored:.2f} times smaller"),
    ]
    costs = summary.costs | (
        {"framing": summary.stored - sum(summary.costs.values())} if summary.costs else {}
    )
    rows += [(f"  {part}", f"{cost:,} bytes, {cost / summary.stored:.1%}") for part, cost in costs.items()]
    rows += [("holds", str(summary.reads))] if summary.reads else []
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
        rows += [("  holds", str(file.reads))] if file.reads else []
        rows += [("  exact by", file.gzip_recipe)] if file.gzip_recipe else []
    return rows
