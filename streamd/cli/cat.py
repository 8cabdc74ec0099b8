import contextlib
from datetime import datetime

import click

from streamd.api.store import record_batches
from streamd.archive.limits import Limits
from streamd.cli import record_formats
from streamd.cli.store_flags import GivenStore, store_flags
from streamd.cli.streams import standard_output
from streamd.store.bam_output import BamOutput
from streamd.store.interleaving import interleaved_pairs
from streamd.store.lines import FileSeams
from streamd.store.query import NoMatchError, Query, followed_readings
from streamd.store.readings import readings, refuse_mixed_reads
from streamd.store.time_range import time_range
from streamd.units import parse_moment


@click.command()
@click.argument("pattern", metavar="STREAM|GLOB")
@click.option("-f", "--follow", is_flag=True, help="Go on as more arrives.")
@click.option(
    "--since", type=parse_moment, metavar="TIME", help="Only what arrived from then: ISO 8601, or 2h."
)
@click.option("--until", type=parse_moment, metavar="TIME", help="Only what arrived before then.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["raw", "jsonl", "csv"]),
    default="raw",
    show_default=True,
    help="jsonl and csv give each message with its time and topic.",
)
@click.option(
    "--mix", is_flag=True, help="Allow failed reads among passed ones, and other files among FASTQ."
)
@click.option(
    "--interleave", is_flag=True, help="Write pairs of FASTQ files as one, each read before its mate."
)
@store_flags
def cat(
    pattern: str,
    follow: bool,
    since: datetime | None,
    until: datetime | None,
    form: str,
    mix: bool,
    interleave: bool,
    given: GivenStore,
) -> None:
    """Write a store's stream to standard output, or the streams, topics and files that match GLOB."""
    if interleave:
        if follow or since or until or form != "raw":
            raise click.UsageError("--interleave goes with none of --follow, --since, --until and --format")
        _interleave(pattern, given)
        return
    times = time_range(since, until)
    encode = record_formats.csv_lines if form == "csv" else record_formats.json_lines
    heading = record_formats.CSV_HEADING if form == "csv" else b""
    if follow:
        given = given._replace(limits=Limits(1, given.limits.max_memory))
    with given.open(times) as (store, shortfalls):
        packings = set()
        with contextlib.suppress(*[NoMatchError] * follow):  # what is followed need not be there yet
            query = Query(store, pattern, prefer_exact=True)
            if form == "raw" and not mix:
                refuse_mixed_reads(query)
            packings = {file.cursor.gzip for match in query.matches for file in match.files if file.size}
        if follow:
            found = followed_readings(store, pattern, times, shortfalls.of_loss)
        else:
            found = readings(query, times, shortfalls)
        with contextlib.closing(found), standard_output() as output:
            bam = BamOutput(output.write, is_known=packings == {"bam"})
            may_be_bam = form == "raw" and (packings == {"bam"} or (follow and not packings))
            write = bam.write if may_be_bam else output.write
            seams = FileSeams()
            for reading in found:
                output.write(heading)
                heading = b""
                if form == "raw":
                    pieces = reading.read_lines(seams, is_alone=not follow and len(query.matches) == 1)
                else:
                    pieces = map(encode, record_batches(reading))
                for data in pieces:
                    write(data)
                    output.flush()
            bam.close(is_whole=not shortfalls.failures)


def _interleave(pattern: str, given: GivenStore) -> None:
    with given.open() as (store, shortfalls):
        pairs = interleaved_pairs(Query(store, pattern, prefer_exact=True), shortfalls)
        with contextlib.closing(pairs), standard_output() as output:
            for data in pairs:
                output.write(data)
