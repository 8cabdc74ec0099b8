"""The index of an archive: slices by records and by bytes are right, and decode little."""

import gzip
import io
import itertools
import math
import random

import pytest

import bam_samples
import streamd
from streamd.api.shared_file import SharedFile
from streamd.archive.catalog import stretches_of
from streamd.archive.own_times import survey
from streamd.archive.reader import decode, read_records
from streamd.archive.records import Index, Tally
from streamd.archive.slices import RecordRange

SMALL = {"chunk_size": 40_000, "segment_size": 150_000}
NOON = 1_709_294_400  # of 1 March 2024


def reads(count, seed=1, mate=1):
    rng = random.Random(seed)
    return [
        b"@r%d/%d\n%s\n+\n%s\n"
        % (n, mate, bytes(rng.choices(b"ACGT", k=90)), bytes(rng.choices(b"@+FI5#", k=90)))
        for n in range(count)
    ]


READS = reads(6000)
LINES = [b"%d,%x\n" % (n, random.Random(n).getrandbits(300)) for n in range(14000)]
FASTA = [b">s%d\n%s\n%s\n" % (n, *[read.split()[1]] * 2) for n, read in enumerate(READS)]


def packed(records, codec="dna"):
    return streamd.compress(b"".join(records), codec=codec, level="fast", options=SMALL)


def sliced(archive, first, stop):
    """The records, and how many bytes were decoded for them."""
    sizes = []

    def counting(records):
        for content in decode(records):
            sizes.append(content.size)
            yield content

    file = SharedFile(io.BytesIO(archive), 0)
    contents = RecordRange(first, stop).in_archive(file, stretches_of(file), counting)
    return b"".join(content.data for content in contents), sum(sizes)


@pytest.mark.parametrize(("records", "codec"), [(READS, "dna"), (LINES, "zstd"), (LINES, "sensor")])
def test_a_slice_costs_no_more_than_its_segment(records, codec):
    archive, count = packed(records, codec), len(records)
    for first, stop in (count - 3, math.inf), (count - 1, count), (count // 2, count // 2 + 1):
        data, cost = sliced(archive, first, stop)
        assert data == b"".join(records[first : min(stop, count)])
        assert cost <= 160_000


@pytest.mark.filterwarnings("ignore::streamd.InputWarning")
@pytest.mark.parametrize(
    "records",
    [
        FASTA,
        [*READS[:-1], READS[-1].rstrip()],
        [*READS[:3000], b"not a read\n" + READS[3000], *READS[3001:]],
        [read.replace(b"\n", b"\r\n") for read in READS],
    ],
    ids=["fasta", "no last line end", "malformed", "crlf"],
)
def test_slices_make_up_the_whole(records):
    archive, cuts = packed(records), [0, 1, 2999, 3000, 4500, 5999, 6000, 7000]
    for first, stop in itertools.pairwise(cuts):
        assert sliced(archive, first, stop)[0] == b"".join(records[first:stop])


@pytest.mark.filterwarnings("ignore::streamd.InputWarning")
def test_reads_that_flushes_have_cut_count_once():
    data = b"".join(READS)
    with streamd.open(archive := io.BytesIO(), "wb", codec="dna", level="fast", options=SMALL) as file:
        for at in range(0, len(data), 333_333):
            file.write(data[at : at + 333_333])
            file.flush()
    assert sliced(archive.getvalue(), 5990, 5995)[0] == b"".join(READS[5990:5995])


def test_joined_archives_count_on():
    archive = packed(READS[:4000]) + packed(READS[4000:])
    assert sliced(archive, 3990, 4010)[0] == b"".join(READS[3990:4010])
    with streamd.open(io.BytesIO(archive)) as file:
        file.seek(-len(READS[-1]), io.SEEK_END)
        assert file.read() == READS[-1]


def test_seeking_reads_only_the_segment():
    archive, data = bytearray(packed(LINES, "zstd")), b"".join(LINES)
    archive[len(archive) // 3] ^= 1
    with streamd.open(io.BytesIO(archive)) as file:
        for place in len(data) - 50, 700_000, 10, 900_000:
            assert (file.seek(place), file.read(50)) == (place, data[place : place + 50])
        file.seek(0)
        with pytest.raises(streamd.DamagedError):
            file.read()


def test_the_command_slices_a_pair_and_a_pipe(cli, tmp_path):
    second = reads(6000, 2, mate=2)
    (tmp_path / "1.fq").write_bytes(b"".join(READS))
    (tmp_path / "2.fq").write_bytes(b"".join(second))
    sizes = [word for name, size in SMALL.items() for word in ("-O", f"{name}={size}")]
    cli("compress", "1.fq", "--mate", "2.fq", "-o", "p.smd", "--codec", "dna", "--level", "fast", *sizes)
    cli("decompress", "p.smd", "--records", "5001:5900", "-o", "a", "--mate", "b")
    assert (tmp_path / "a").read_bytes() == b"".join(READS[5000:5900])
    assert (tmp_path / "b").read_bytes() == b"".join(second[5000:5900])
    piped = cli("decompress", "--interleave", "--records", "2:2", input=(tmp_path / "p.smd").read_bytes())
    assert piped.stdout == READS[1] + second[1]
    assert b"only 6,000 records" in cli("decompress", "-c", "--interleave", "--records=6001:", "p.smd").stderr


def test_a_slice_of_a_bam_is_a_bam(cli, tmp_path):
    fields = (read.split() for read in READS)
    records = [bam_samples.record(name, bases, bytes(90)) for name, bases, *_ in fields]
    (tmp_path / "a.bam").write_bytes(bam_samples.bgzf(bam_samples.header() + b"".join(records)))
    cli(
        "compress",
        "a.bam",
        "-o",
        "a.smd",
        "--level",
        "fast",
        "-O",
        "chunk_size=100000",
        "-O",
        "segment_size=200000",
    )
    cli("decompress", "a.smd", "--records", "5501:5502", "-o", "b.bam")
    assert gzip.decompress((tmp_path / "b.bam").read_bytes()) == bam_samples.header() + b"".join(
        records[5500:5502]
    )


def test_a_small_archive_pays_nothing():
    archive = streamd.compress(b"".join(LINES), codec="zstd")
    assert not any(isinstance(record, Tally | Index) for record in read_records(io.BytesIO(archive).read))


@pytest.mark.parametrize(
    "time",
    [
        "2024-03-01T12:00:00Z",
        "2024-03-01 13:30:00.25+01:30",
        "20240301T120000Z",
        "1.3.2024 12:00 UTC",
        "01/Mar/2024:07:00:00 -0500",
        "March 1, 2024 12:00 PM GMT",
        "1709294400",
        "1709294400.5",
        "1709294400123456789",
        "1.709294400000000000e+09",
    ],
)
def test_the_index_finds_a_time_in_any_column(time):
    for width in range(1, 20):
        found = survey(f'{"x" * width};0.2012;"{time}";12345678\n'.encode())
        assert (found.utc[0], found.local, found.lines) == (NOON, None, 1)
        assert found.utc[1] <= NOON + 60


@pytest.mark.parametrize(
    ("second", "zone", "shift"),
    [
        (":59,5", "local", 59),
        (":00Z,5", "utc", 0),
        (":00 +01:00,5", "utc", -3600),
        (":00,5+01:00", "utc", -3600),
        (":00,5+01:00", "local", 0),
        (":00 AM,5", "local", -12 * 3600),
    ],
)
@pytest.mark.parametrize("first", [":00,5", ":00 x", ":00.5;5"])
def test_a_time_is_not_taken_for_the_one_before(first, second, zone, shift):
    low, high = getattr(survey(f"2024-03-01 12:00{first}\n2024-03-01 12:00{second}\n".encode()), zone)
    assert low <= NOON + shift <= high
