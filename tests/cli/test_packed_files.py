"""Packed inputs are unpacked whatever their names, and an output is packed as its name says."""

import bz2
import gzip
import json
import lzma
import random
import subprocess

import pytest
import zstandard

import fastq_samples as samples
import streamd

READS = samples.short_reads(300)
PACKERS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstandard.compress}
TOOLS = {"gz": "gzip", "bgz": "gzip", "bz2": "bzip2", "xz": "xz", "zst": "zstd"}


@pytest.mark.parametrize("suffix", ["bz2", "xz", "zst"])
def test_the_text_inside_is_stored_and_the_file_is_kept(cli, tmp_path, suffix):
    (path := tmp_path / f"x.fq.{suffix}").write_bytes(packed := PACKERS[suffix](READS))
    assert b"cannot be made again" in cli("compress", "--rm", path.name).stderr
    info = json.loads(cli("info", "--json", "x.fq.smd").stdout)
    assert (info["codecs"][0]["name"], info["files"][0]["gzip_size"]) == ("dna", len(packed))
    cli("decompress", "x.fq.smd")
    assert ((tmp_path / "x.fq").read_bytes(), path.read_bytes()) == (READS, packed)
    path.write_bytes(packed[:-1])
    assert b"cut short" in cli("compress", "-f", path.name, code=1).stderr


def test_gzip_under_another_name_is_itself_again_under_that_name(cli, tmp_path):
    (path := tmp_path / "x.fq").write_bytes(packed := gzip.compress(READS))
    cli("compress", "x.fq")
    path.unlink()
    assert cli("decompress", "-c", "x.fq.smd").stdout == READS
    for flags in ([], ["--gzip", "-f"]):
        cli("decompress", *flags, "x.fq.smd")
        assert path.read_bytes() == packed


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("x.tar.xz", lzma.compress(random.Random(0).randbytes(5000))),
        ("x.tar.gz", gzip.compress(bytes(5000))),
        ("x.img", gzip.compress(READS) + b"and more"),
        ("plain.gz", READS),
        ("x.txt", b"BZh9 is how it starts\n"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_packed_text_comes_back_as_given(cli, tmp_path, name, data):
    (path := tmp_path / name).write_bytes(data)
    cli("compress", "--rm", "--codec", "zstd", name)
    cli("decompress", f"{name}.smd")
    assert path.read_bytes() == data


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_pipe_is_stored_as_given_with_a_hint_and_not_packed_twice(cli, tmp_path, suffix):
    result = cli("compress", input=(packed := PACKERS[suffix](READS)))
    assert b"stored as given" in result.stderr
    cli("decompress", "-o", f"x.{suffix}", input=result.stdout)
    assert (tmp_path / f"x.{suffix}").read_bytes() == packed


@pytest.mark.parametrize("suffix", TOOLS)
def test_an_output_is_packed_as_its_name_says(cli, program, tmp_path, suffix):
    (tmp_path / "x.smd").write_bytes(streamd.compress(READS))
    for command in ("decompress", "recover"):
        cli(command, "x.smd", "-f", "-o", path := tmp_path / f"x.fastq.{suffix}")
        assert subprocess.check_output([program(TOOLS[suffix]), "-dc"], input=path.read_bytes()) == READS
    assert (path.read_bytes()[12:14] == b"BC") == (suffix == "bgz")


def test_an_archive_named_after_a_gz_gives_a_gz(cli, tmp_path):
    (path := tmp_path / "x.fq.gz").write_bytes(packed := gzip.compress(READS))
    cli("compress", "--rm", "x.fq.gz", "-o", "x.fq.gz.smd")
    cli("decompress", "x.fq.gz.smd")
    assert path.read_bytes() == packed


def test_each_of_a_pair_goes_by_its_own_name(cli, tmp_path):
    for name, text in zip("12", pair := samples.pair(50), strict=True):
        (tmp_path / name).write_bytes(text)
    cli("compress", "1", "--mate", "2")
    for command in ("decompress", "recover"):
        cli(command, "1.smd", "-f", "-o", "a", "--mate", "b.gz")
        assert ((tmp_path / "a").read_bytes(), gzip.decompress((tmp_path / "b.gz").read_bytes())) == pair
    assert b"holds a pair" in cli("recover", "1.smd", "-c", code=1).stderr
