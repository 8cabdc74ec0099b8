"""`streamd.open` gives files that other libraries can read and write."""

import dnaio
import pandas as pd
import pytest
from Bio import SeqIO

import fasta_samples
import fastq_samples
import streamd

TABLE = pd.DataFrame({"place": ["Köln", "a,b", "two\nlines"] * 400, "value": [n / 8 for n in range(1200)]})
READS = fastq_samples.short_reads(300)
GENOME = fasta_samples.record(fasta_samples.random_bases(5000))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.smd"


def content(path):
    return streamd.decompress(path.read_bytes())


@pytest.mark.parametrize("form", ["t", "b"])
@pytest.mark.parametrize("engine", ["c", "python"])
def test_pandas_writes_and_reads_csv(path, form, engine):
    with streamd.open(path, "w" + form) as file:
        TABLE.to_csv(file, index=False)
    assert content(path) == TABLE.to_csv(index=False).encode()
    with streamd.open(path, "r" + form) as file:
        pd.testing.assert_frame_equal(pd.concat(pd.read_csv(file, engine=engine, chunksize=500)), TABLE)


@pytest.mark.parametrize("form", ["t", "b"])
def test_pandas_writes_and_reads_json_lines(path, form):
    with streamd.open(path, "w" + form) as file:
        TABLE.to_json(file, orient="records", lines=True)
    with streamd.open(path, "r" + form) as file:
        pd.testing.assert_frame_equal(pd.read_json(file, lines=True), TABLE)


@pytest.mark.parametrize(("kind", "text"), [("fastq", READS), ("fasta", GENOME)], ids=["fastq", "fasta"])
def test_biopython_reads_and_writes(path, tmp_path, kind, text):
    path.write_bytes(streamd.compress(text))
    with streamd.open(path, "rt") as source, streamd.open(tmp_path / "copy.smd", "wt") as copy:
        SeqIO.write(SeqIO.parse(source, kind), copy, kind)
    assert content(tmp_path / "copy.smd") == text


@pytest.mark.parametrize(("kind", "text"), [("fastq", READS), ("fasta", GENOME)], ids=["fastq", "fasta"])
def test_dnaio_reads_and_writes(path, tmp_path, kind, text):
    (plain := tmp_path / "plain").write_bytes(text)
    with dnaio.open(plain) as reader:
        records = list(reader)
    with streamd.open(path, "wb") as file, dnaio.open(file, mode="w", fileformat=kind) as writer:
        for record in records:
            writer.write(record)
    with streamd.open(path) as file, dnaio.open(file) as reader:
        assert list(reader) == records
    with dnaio.open(path, opener=streamd.open) as reader:
        assert list(reader) == records


def test_dnaio_reads_a_pair_as_interleaved(cli, tmp_path):
    for name, text in zip(("r1.fq", "r2.fq"), fastq_samples.pair(50), strict=True):
        (tmp_path / name).write_bytes(text)
    cli("compress", "r1.fq", "--mate", "r2.fq", "-o", "pair.smd")
    with (
        dnaio.open(tmp_path / "r1.fq", tmp_path / "r2.fq") as plain,
        streamd.open(tmp_path / "pair.smd") as file,
        dnaio.open(file, interleaved=True) as packed,
    ):
        assert list(packed) == list(plain)


def test_a_cut_archive_is_an_error_and_not_a_short_table(path):
    path.write_bytes(streamd.compress(TABLE.to_csv().encode())[:-1])
    with streamd.open(path) as file, pytest.raises(streamd.DamagedError):
        pd.read_csv(file)
