"""A .gz file with text inside is stored by its content."""

import gzip
import hashlib
import json
import random
import subprocess

import pytest

import fastq_samples as samples

READS = samples.short_reads(1000)


@pytest.fixture(params=["plain", "members", "padded", "bgzf"])
def packed(request, program):
    if request.param == "bgzf":
        return subprocess.run([program("bgzip")], input=READS, capture_output=True, check=True).stdout
    if request.param == "members":
        return b"".join(gzip.compress(part) for part in (READS[:1000], b"", READS[1000:]))
    return gzip.compress(READS) + bytes(512 * (request.param == "padded"))


def test_the_content_is_stored_and_the_original_is_recorded(cli, tmp_path, packed):
    (tmp_path / "x.fastq.gz").write_bytes(packed)
    cli("compress", "x.fastq.gz")
    assert (tmp_path / "x.fastq.gz").read_bytes() == packed
    assert cli("decompress", "-c", "x.fastq.smd").stdout == READS
    (file,) = json.loads(cli("info", "--json", "x.fastq.smd").stdout)["files"]
    assert (file["name"], file["size"]) == ("x.fastq.gz", len(READS))
    assert (file["gzip_size"], file["gzip_sha256"]) == (len(packed), hashlib.sha256(packed).hexdigest())

    cli("decompress", "-f", "--gzip", "x.fastq.smd")
    again = (tmp_path / "x.fastq.gz").read_bytes()
    assert gzip.decompress(again) == READS
    assert (again[12:14] == b"BC") == (packed[12:14] == b"BC")


def test_a_cut_or_damaged_file_gives_no_archive(cli, tmp_path, packed):
    packed = packed.rstrip(b"\0") + b"\0" * (packed.endswith(bytes(500)))
    middle = len(packed) // 2
    flipped = packed[:middle] + bytes([packed[middle] ^ 4]) + packed[middle + 1 :]
    for damaged in (
        b"",
        packed[:1],
        packed[:12],
        packed[:middle],
        packed[:-29],
        packed[:-1],
        flipped,
        packed + b"junk",
    ):
        (tmp_path / "x.fastq.gz").write_bytes(damaged)
        assert b"gzip data is" in cli("compress", "x.fastq.gz", code=1).stderr
        assert [path.name for path in tmp_path.iterdir()] == ["x.fastq.gz"]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("x.tar.gz", gzip.compress(b"file\0\0\0\0" + random.Random(0).randbytes(5000))),
        ("log.tar.gz", gzip.compress(b"log" + bytes(500) + b"a line\n" * 200_000)),
        ("x.bam", gzip.compress(READS)),
        ("unpacked.fastq.gz", READS),
    ],
    ids=["binary inside", "tar of text", "another name", "not gzip"],
)
def test_other_files_are_stored_as_they_are(cli, tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    cli("compress", "--rm", name)
    cli("decompress", f"{name}.smd")
    assert (tmp_path / name).read_bytes() == data


def test_gzip_from_a_pipe_is_stored_as_it_is(cli):
    packed = gzip.compress(READS)
    assert cli("decompress", input=cli("compress", input=packed).stdout).stdout == packed


def test_two_inputs_never_share_an_archive(cli, tmp_path):
    (tmp_path / "x.fastq").write_bytes(READS)
    (tmp_path / "x.fastq.gz").write_bytes(gzip.compress(samples.record()))
    cli("compress", "-f", "--rm", "x.fastq", "x.fastq.gz", code=1)
    assert cli("decompress", "-c", "x.fastq.smd").stdout == READS


def bgzf_without_end(program, text):
    return subprocess.run([program("bgzip")], input=text, capture_output=True, check=True).stdout[:-28]


def test_bgzf_without_its_end_block_passes_only_with_whole_reads(cli, tmp_path, program):
    (tmp_path / "x.fastq.bgz").write_bytes(bgzf_without_end(program, READS))
    assert b"no BGZF end block" in cli("compress", "x.fastq.bgz").stderr
    assert cli("decompress", "-c", "x.fastq.smd").stdout == READS
    for text in (READS[:-1], READS + b"@title\n"):
        (tmp_path / "cut.fastq.gz").write_bytes(bgzf_without_end(program, text))
        assert b"cut short" in cli("compress", "cut.fastq.gz", code=1).stderr
