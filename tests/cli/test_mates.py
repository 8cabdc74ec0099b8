import gzip
import json

import pytest

import fastq_samples as samples
import streamd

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
