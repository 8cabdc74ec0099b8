"""Real reads, and the FASTQ test suite of Cock et al. (2010)."""

import csv
import math
import warnings

import pytest

import streamd
from harness import SHARED_CORPUS
from streamd_dna.profile import profile


def peer_sizes(name):
    with (SHARED_CORPUS / "peers.tsv").open() as table:
        return {
            row["peer"]: int(row["bytes"])
            for row in csv.DictReader(table, delimiter="\t")
            if row["file"] == name
        }


@pytest.mark.parametrize(
    ("level", "peer", "mean", "worst"),
    [("fast", "fqzcomp5 -1", 0.90, 1.05), ("default", None, 0.95, 1.0), ("max", None, 0.91, 1.0)],
)
def test_real_reads_come_back_and_are_smaller_than_the_peers(corpus, level, peer, mean, worst):
    ratios = {}
    for path in (corpus / "fastq").iterdir():
        text = path.read_bytes()
        archive = streamd.compress(text, level=level)
        assert streamd.decompress(archive) == text
        sizes = peer_sizes(f"fastq/{path.name}")
        ratios[path.name] = len(archive) / (sizes[peer] if peer else min(sizes.values()))
    assert len(ratios) == 11
    assert max(ratios.values()) <= worst, ratios
    assert math.prod(ratios.values()) ** (1 / len(ratios)) <= mean, ratios


@pytest.mark.parametrize("run", ["novaseq", "nextseq2k"])
def test_real_pairs_come_back_and_are_smaller_than_springs(corpus, cli, tmp_path, run):
    first, second = (corpus / "fastq" / f"{run}_R{mate}.fq" for mate in (1, 2))
    cli("compress", first, "--mate", second, "-o", "pair.smd")
    cli("decompress", "pair.smd", "-o", "1.fq", "--mate", "2.fq")
    assert (tmp_path / "1.fq").read_bytes() == first.read_bytes()
    assert (tmp_path / "2.fq").read_bytes() == second.read_bytes()
    assert (tmp_path / "pair.smd").stat().st_size <= 0.97 * peer_sizes(f"fastq/{run}_R1+R2")["spring paired"]


@pytest.mark.parametrize("level", ["fast", "default", "max"])
def test_the_format_suite_comes_back_and_only_malformed_files_warn(corpus, level):
    warned = {}
    for path in (corpus / "fastq-format-suite").iterdir():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert streamd.decompress(streamd.compress(path.read_bytes(), level=level)) == path.read_bytes()
        warned[path.name] = len(caught)
    assert warned == {name: int(name.startswith("error_")) for name in warned}
    assert (len(warned), sum(warned.values())) == (59, 22)


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("ecoli_MG1655.seq", 1.820),
        ("human_10M.seq", 1.620),
        ("saureus_x5.seq", 0.470),
        ("ecoli_proteome.faa", 8 * 712_427 / 1_750_450),
        ("fly_5M.fa", 1.90 * 50 / 51),
    ],
)
def test_real_genomes_come_back_in_few_bits_a_byte(corpus, name, most):
    text = (corpus / "dna" / name).read_bytes()
    archive = streamd.compress(text)
    assert streamd.decompress(archive) == text
    assert 8 * len(archive) / len(text) <= most


@pytest.mark.parametrize(("level", "most"), [("default", 87_000), ("max", 82_000)])
def test_a_real_genome_given_its_relative(corpus, level, most):
    text, reference = (corpus / "dna" / "hpylori_SJM180.fa").read_bytes(), corpus / "dna" / "hpylori_G27.fa"
    archive = streamd.compress(text, level=level, reference=reference)
    assert streamd.decompress(archive, reference=reference) == text
    assert len(archive) <= most


def test_hepatitis_b_learns_most_from_its_closest_relatives(corpus):
    folder = corpus / "dna" / "hbv"
    given = [[folder / f"{host}.fa"] for host in ("woolly_monkey", "woodchuck", "duck")]
    bits = [next(iter(profile(folder / "human.fa", others).values())).mean() for others in [*given, []]]
    assert bits == sorted(bits)
