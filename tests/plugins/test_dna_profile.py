import gzip

import numpy as np
import pytest

import fasta_samples as samples
from fasta_samples import random_bases, record
from streamd_dna.profile import profile

UNIQUE, REPEAT = random_bases(20_000, 1), random_bases(10_000, 2)


@pytest.fixture
def genome(tmp_path):
    path = tmp_path / "genome.fa"
    path.write_bytes(
        record(REPEAT + UNIQUE + b"N" * 1000 + REPEAT.lower(), b"chr1 first") + record(b"ACGTA", b"$m$")
    )
    return path


def test_a_repeats_second_copy_is_the_cheap_one_and_there_are_no_seams(genome):
    bits = profile(genome)
    assert {name: len(values) for name, values in bits.items()} == {"chr1": 41_000, "$m$": 5}
    by_thousand = bits["chr1"].reshape(-1, 1000).mean(axis=1)
    assert all(abs(by_thousand[:30] - 2) < 0.1)
    assert np.isnan(by_thousand[30])
    assert all(by_thousand[31:] < 0.15)


def test_a_given_sequence_makes_only_what_it_shares_cheap(genome, tmp_path):
    (tmp_path / "other.fa.gz").write_bytes(gzip.compress(record(samples.other_strand(UNIQUE[5000:9000]))))
    bits = profile(genome, [tmp_path / "other.fa.gz"])["chr1"]
    assert bits[15_100:19_000].mean() < 0.1
    assert min(bits[:15_000].mean(), bits[19_100:30_000].mean()) > 1.95


@pytest.mark.parametrize("line_end", [b" \r\n", b"\r"])
def test_the_way_a_file_is_saved_changes_nothing(genome, tmp_path, line_end):
    (tmp_path / "saved.fa").write_bytes(
        b"\xef\xbb\xbf; note\n\n" + genome.read_bytes().replace(b"\n", line_end)
    )
    np.testing.assert_array_equal(profile(tmp_path / "saved.fa")["chr1"], profile(genome)["chr1"])


def test_bedgraph_has_the_files_own_coordinates_and_leaves_out_n(cli, genome):
    output = cli("profile", "genome.fa", "--region", "chr1:29,001-32,500", "--window", "1000").stdout
    rows = [line.split("\t") for line in output.decode().splitlines()]
    assert [row[:3] for row in rows] == [
        ["chr1", "29000", "30000"],
        ["chr1", "31000", "32000"],
        ["chr1", "32000", "32500"],
    ]
    assert float(rows[0][3]) > 1.9 > 0.1 > float(rows[2][3])


def test_a_plot_shows_each_given_sequence(cli, genome, tmp_path):
    (tmp_path / "$odd_{$.fa").write_bytes(record(UNIQUE))
    cli("profile", "genome.fa", "--given", "$odd_{$.fa", "--plot", "plot.svg")
    assert "given $odd_{$.fa" in (tmp_path / "plot.svg").read_text()
    assert b"already exists" in cli("profile", "genome.fa", "--plot", "plot.svg", code=1).stderr


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        (b"Dear reader,\n", [], b"not a FASTA"),
        (record(UNIQUE[:99]) * 2, [], b"same name"),
        (record(UNIQUE[:99]), ["--region", "chr9:1-5"], b"names no record"),
        (record(UNIQUE[:99]), ["--region", "chr1:100-200"], b"runs from 1 to 99"),
    ],
)
def test_bad_input_is_named(cli, tmp_path, text, flags, cause):
    (tmp_path / "x.fa").write_bytes(text)
    assert cause in cli("profile", "x.fa", *flags, code=1).stderr
