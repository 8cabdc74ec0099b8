import gzip
import io
import json

import pytest

import fastq_samples as samples
import streamd
from run_folders import packed, sample_reads, write_files
from streamd.archive.marks import FilePart
from streamd.archive.mates import write_set
from streamd.archive.summary import summarize
from streamd.archive.writer import Writer
from streamd.codecs.registry import Settings

FIRST, SECOND = samples.pair(400)
INTERLEAVED = b"".join(
    samples.record(*a) + samples.record(*b)
    for a, b in zip(samples.records(FIRST), samples.records(SECOND), strict=True)
)
SMALL_PARTS = ["-O", "chunk_size=20000", "-O", "segment_size=100000"]


@pytest.fixture
def store_pair(cli, tmp_path):
    def store(first, second, *flags):
        (tmp_path / "R1.fq").write_bytes(first)
        (tmp_path / "R2.fq").write_bytes(second)
        return cli("compress", "R1.fq", "--mate", "R2.fq", "-o", "pair.smd", *flags)

    return store


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (FIRST, SECOND),
        (FIRST, samples.pair(400)[1][: len(SECOND) // 3]),
        (samples.short_reads(3), SECOND),
        (FIRST, samples.long_reads(5)),
        (FIRST[:-1], SECOND.replace(b"\n", b"\r\n") + b"\r\n"),
        (b"", SECOND),
        (FIRST, b"no FASTQ at all"),
        (b"", b""),
    ],
    ids=[
        "matching",
        "second cut",
        "first short",
        "other names",
        "line ends",
        "one empty",
        "garbage",
        "both empty",
    ],
)
def test_both_files_come_back(cli, tmp_path, store_pair, first, second):
    store_pair(first, second, *SMALL_PARTS)
    cli("decompress", "pair.smd", "-o", "1", "--mate", "2")
    assert ((tmp_path / "1").read_bytes(), (tmp_path / "2").read_bytes()) == (first, second)
    files = json.loads(cli("info", "--json", "pair.smd").stdout)["files"]
    assert [(file["name"], file["size"]) for file in files] == [("R1.fq", len(first)), ("R2.fq", len(second))]


@pytest.mark.parametrize("end", [None, -1], ids=["whole", "no final newline"])
def test_a_pair_can_be_interleaved(cli, tmp_path, store_pair, end):
    assert not store_pair(FIRST[:end], SECOND[:end], *SMALL_PARTS).stderr
    assert cli("decompress", "--interleave", "-c", "pair.smd").stdout == INTERLEAVED
    assert streamd.decompress((tmp_path / "pair.smd").read_bytes()) == INTERLEAVED


def test_a_file_that_is_given_as_its_own_mate_gets_a_warning(cli, tmp_path):
    (tmp_path / "R1.fq").write_bytes(FIRST)
    assert b"its own mate" in cli("compress", "R1.fq", "--mate", "./R1.fq").stderr


def test_a_name_is_stored_once(cli, store_pair):
    store_pair(FIRST, SECOND)
    alone = json.loads(cli("info", "--json", "-", input=streamd.compress(FIRST)).stdout)
    assert (
        json.loads(cli("info", "--json", "pair.smd").stdout)["costs"]["names"] < 1.1 * alone["costs"]["names"]
    )


def test_uneven_files_are_not_interleaved(cli, store_pair):
    store_pair(FIRST, SECOND + samples.record())
    assert b"different numbers" in cli("decompress", "--interleave", "-c", "pair.smd", code=1).stderr


def test_a_pair_and_a_single_file_are_not_mistaken_for_each_other(cli, tmp_path, store_pair):
    store_pair(FIRST, SECOND)
    assert b"--mate" in cli("decompress", "pair.smd", code=1).stderr
    assert (
        b"not hold a pair"
        in cli("decompress", "-o", "1", "--mate", "2", input=streamd.compress(FIRST), code=1).stderr
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["R1.fq", "R2.fq", "pair.smd"]


def test_a_warning_names_the_file_and_the_offset_in_it(store_pair):
    stderr = store_pair(FIRST, SECOND + b"@cut\nAC", *SMALL_PARTS).stderr
    assert b"R2.fq: byte %d: the record '@cut'" % len(SECOND) in stderr


def test_a_gzipped_pair_comes_back_gzipped(cli, tmp_path):
    for name, text in (("R1.fq.gz", FIRST), ("R2.fq.gz", SECOND)):
        (tmp_path / name).write_bytes(gzip.compress(text))
    cli("compress", "R1.fq.gz", "--mate", "R2.fq.gz")
    cli("decompress", "R1.fq.smd", "--gzip", "-o", "1.gz", "--mate", "2.gz")
    assert [gzip.decompress((tmp_path / name).read_bytes()) for name in ("1.gz", "2.gz")] == [FIRST, SECOND]


def test_what_could_be_paired_wrongly_is_not_interleaved(cli, store_pair):
    store_pair(FIRST, SECOND, "--codec", "zstd")
    assert b"cannot be interleaved" in cli("decompress", "--interleave", "-c", "pair.smd", code=1).stderr
    store_pair(b"@lost\n" + FIRST, SECOND + b"@lost\nAC\n" + samples.record(), "-f")
    assert b"malformed" in cli("decompress", "--interleave", "-c", "pair.smd", code=1).stderr


@pytest.mark.parametrize(
    "names",
    [
        "r r",
        "r/1 r/2",
        "r#ACGT/1 r#ACGT/3",
        "SRR1.7.1 SRR1.7.2",
        "r_1 r_2",
        "r_R1 r_R2",
        "r/1_ACGT r/2_ACGT",
        "r.f r.r",
        "1_2_3_F3 1_2_3_F5-P2",
        "r\tBX:Z:1 r\tBX:Z:2",
    ],
)
def test_mates_may_be_named_by_any_convention(names):
    first, second = (samples.record(name.encode()) for name in names.split(" "))
    archive, doubt = pair_of(first, second)
    assert doubt is None and streamd.decompress(archive) == first + second


@pytest.mark.parametrize("pattern", [b"SRR1.%d", b"r%d/1", b"A:1:FC:1:1101:5:%d 1:N:0:1"])
def test_reads_that_have_slipped_are_not_paired(pattern):
    names = [pattern % number for number in range(1, 1502)]
    archive, doubt = pair_of(samples.named(*names[:-1]), samples.named(*names[:1400], *names[1401:]))
    assert "not named as mates" in doubt
    with pytest.raises(streamd.StreamdError, match=r"1401.* and .*1402.* are not named as mates"):
        streamd.decompress(archive)


def test_files_that_are_no_pair_get_a_warning_and_are_not_interleaved(cli, store_pair):
    assert b"may not be a pair: the reads" in store_pair(FIRST, SECOND.replace(b":1101:", b":1102:")).stderr
    result = cli("decompress", "--interleave", "-c", "pair.smd", code=1)
    assert not result.stdout and b"not named as mates" in result.stderr
    assert b"different numbers" in store_pair(FIRST, SECOND + samples.record(), "-f").stderr


def pair_of(*texts, **options):
    files = [(FilePart(0, b"", mate=number), iter([text])) for number, text in enumerate(texts, 1)]
    with Writer((archive := io.BytesIO()).write, Settings("dna", "fast", options)) as writer:
        doubt = write_set(writer, files)
    return archive.getvalue(), doubt


def test_a_set_comes_back_and_its_files_are_deleted(cli, tmp_path):
    reads = sample_reads(300)
    files = {f"{name}.fq.gz": packed(records) for name, records in reads.items()}
    write_files(tmp_path, files)
    mates = [part for name in list(files)[1:] for part in ("--mate", name)]
    assert not cli("compress", "--rm", "R1.fq.gz", *mates, "--level", "fast", *SMALL_PARTS).stderr
    too_few = cli("decompress", "R1.fq.smd", *mates[:-2], code=1).stderr
    assert b"a set of 4 files; use --mate OUT2 --mate OUT3 --mate OUT4" in too_few
    assert [path.name for path in tmp_path.iterdir()] == ["R1.fq.smd"]
    cli("decompress", "--gzip", "R1.fq.smd", *mates)
    assert {name: (tmp_path / name).read_bytes() for name in files} == files
    cli("recover", "-f", "R1.fq.smd", "-o", "R1.fq.gz", *mates)
    assert all(
        gzip.decompress((tmp_path / f"{name}.fq.gz").read_bytes()) == b"".join(reads[name]) for name in reads
    )
    archive = (tmp_path / "R1.fq.smd").read_bytes()
    in_turn = b"".join(b"".join(group) for group in zip(*reads.values(), strict=True))
    assert (
        streamd.decompress(archive + pair_of(FIRST, SECOND)[0] + archive) == in_turn + INTERLEAVED + in_turn
    )


@pytest.mark.parametrize("short", range(4))
@pytest.mark.parametrize("kept", [0, 7])
def test_a_set_with_a_short_file_is_not_interleaved(short, kept):
    texts = [b"".join(each[: kept if at == short else 9]) for at, each in enumerate(sample_reads(9).values())]
    archive, doubt = pair_of(*texts)
    assert "different numbers" in doubt
    with pytest.raises(streamd.StreamdError, match="different numbers"):
        streamd.decompress(archive)


def test_a_set_has_at_most_four_files(cli):
    assert b"at most 4" in cli("compress", "a", *(f"--mate={name}" for name in "bcde"), code=2).stderr


@pytest.mark.parametrize(("count", "columns_from"), [(3, 1), (4, 1), (4, 0)])
def test_a_set_stores_each_name_once(count, columns_from):
    """There are more reads than one batch of names holds."""
    texts = [b"".join(records) for records in sample_reads(3000).values()]

    def names(texts):
        archive, _ = pair_of(*texts, chunk_size=16 << 20, columns_from=columns_from)
        assert len(streamd.decompress(archive)) == sum(map(len, texts))
        return summarize(io.BytesIO(archive).read).costs["names"]

    assert names(texts[:count]) < 1.2 * names(texts[:2])
