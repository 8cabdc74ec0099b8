import gzip
import io
import os
import random
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fasta_samples as fasta
import fastq_samples as fastq
import simulate
import streamd
from streamd.archive.summary import summarize
from streamd.codecs.registry import Settings
from streamd.codecs.training import train
from streamd.sdk import LEVELS
from streamd.tuning.trials import Trials
from streamd_dna import reference as references

GENOME = simulate.random_genome(1_500_000)  # longer than the cache of its sites, so that walks cross the end
BASES = simulate.LETTERS[GENOME].tobytes()
ALIGNED = {"learned_bases": 0}


@pytest.fixture(scope="module")
def genome(tmp_path_factory):
    path = tmp_path_factory.mktemp("reference") / "genome.fa"
    path.write_bytes(fasta.record(BASES[:700_000]) + fasta.record(BASES[700_000:], b"chr2"))
    return path


def cost_of_bases(text, reference, **how):
    archive = streamd.compress(text, reference=reference, **how)
    assert streamd.decompress(archive, reference=reference) == text
    return 8 * summarize(io.BytesIO(archive).read).costs["bases"]


def bits_a_base(text, reference, **how):
    return cost_of_bases(text, reference, **how) / sum(len(bases) for _, bases, _ in fastq.records(text))


@pytest.mark.parametrize("level", LEVELS)
def test_sparse_reads_take_under_half_a_bit_a_base(genome, level):
    assert bits_a_base(b"".join(simulate.short_reads(GENOME, 2000)), genome, level=level) < 0.4
    assert bits_a_base(b"".join(simulate.long_reads(GENOME, 40)), genome, level=level) < 0.4


def test_a_kernel_without_large_pages_will_do(tmp_path, monkeypatch):
    monkeypatch.setattr("mmap.MADV_HUGEPAGE", -1)  # gives EINVAL, as such a kernel does
    (path := tmp_path / "small.fa").write_bytes(fasta.record(BASES[:5000]))
    assert bits_a_base(fastq.record(bases=BASES[:4000]), path) < 0.5


def test_mates_and_sorted_reads_are_placed_by_the_read_before(genome):
    pairs = list(simulate.short_pairs(GENOME, 2000))
    single = bits_a_base(b"".join(first for first, _ in pairs), genome)
    assert bits_a_base(b"".join(map(b"".join, pairs)), genome) < 0.85 * single
    starts = sorted(random.Random(0).choices(range(50_000), k=2000))
    strands = bytes, fasta.other_strand
    assert (
        bits_a_base(
            b"".join(fastq.record(bases=strands[at % 2](BASES[at : at + 150])) for at in starts), genome
        )
        < 0.08
    )


def test_only_conditional_coding_learns_from_the_reads_themselves(genome):
    unrelated = fastq.short_reads(1000, 5000)
    assert bits_a_base(unrelated, genome) < 1.02 * bits_a_base(unrelated, None) < 0.5
    assert bits_a_base(unrelated, genome, options={"relative": True}) > 1.95


def test_a_variant_is_dear_only_at_first(genome):
    individual = GENOME[:5000].copy()
    individual[::50] ^= 2
    reads = b"".join(simulate.short_reads(individual, 2000))
    assert bits_a_base(reads, genome) < 0.8 * bits_a_base(reads, genome, options={"relative": True})


@pytest.mark.parametrize("options", [{}, ALIGNED], ids=["learned", "aligned"])
def test_an_assembly_is_coded_given_the_reference(genome, options):
    relative = fasta.mutated(BASES[1_000_000:1_100_000], 0.01)
    novel = fasta.random_bases(20_000)
    text = fasta.record(fasta.other_strand(relative) + novel + relative[:50_000] + novel)
    conditional = cost_of_bases(text, genome, options=options)
    assert conditional < 0.2 * 150_000 + 2.1 * len(novel)
    assert cost_of_bases(text, genome, options=options | {"relative": True}) > conditional + 1.7 * len(novel)


stretches = st.tuples(
    st.sampled_from([0, (1 << 20) - 300, len(BASES) - 300]), st.integers(0, 300), st.integers(0, 400)
)


@settings(max_examples=60)
@given(
    st.lists(st.lists(stretches, max_size=3), min_size=1, max_size=6),
    st.sampled_from([0, 0.05]),
    st.booleans(),
)
def test_reads_at_the_ends_of_the_reference_and_of_its_cache_come_back(genome, reads, errors, reverse):
    joined = (b"".join(BASES[at + skip : at + skip + size] for at, skip, size in read) for read in reads)
    strand = fasta.other_strand if reverse else bytes
    text = b"".join(
        fastq.record(bases=strand(fasta.mutated(b"AAAA" + bases + b"AAAA", errors))) for bases in joined
    )
    cost_of_bases(text, genome, codec="dna", options={"contig_bits": 20, "chunk_size": 1500})


def test_reads_that_overhang_the_reference_come_back(tmp_path):
    for size in range(300, 364):
        bases = BASES[size * 100 : size * 101]
        (path := tmp_path / f"{size}.fa").write_bytes(fasta.record(bases))
        reads = [(b"A" * 40 + bases + b"A" * 40)[at : at + 80] for at in (0, 20, size - 20, size)]
        text = b"".join(
            fastq.record(bases=each) for read in reads for each in (fasta.other_strand(read), read)
        )
        cost_of_bases(text, path, codec="dna", level="fast")


def test_a_model_goes_with_the_reference_that_it_was_trained_with(genome, cli, tmp_path):
    reads = b"".join(simulate.short_reads(GENOME, 20))
    cli("train", "-", "--reference", genome, "-o", "model", input=reads)
    both = {"model": tmp_path / "model", "reference": genome}
    assert streamd.decompress(streamd.compress(reads, **both), **both) == reads
    assert (
        b"goes with the reference with the hash"
        in cli("compress", "--model", "model", input=reads, code=1).stderr
    )


def test_a_missing_or_wrong_reference_is_named(genome, cli, tmp_path):
    text = fastq.record(bases=BASES[:100])
    (tmp_path / "other.fa").write_bytes(fasta.record(BASES[:-1]))
    archive = cli("compress", "--reference", genome, input=text).stdout
    wanted = (
        b"needs the reference 'genome.fa' with the hash "
        + references.load_reference(genome).digest.hex().encode()
    )
    assert wanted in cli("decompress", input=archive, code=1).stderr
    assert wanted in cli("verify", "--reference", "other.fa", input=archive, code=1).stderr
    assert wanted.removeprefix(b"needs ") in cli("info", "-", input=archive).stdout
    assert cli("decompress", "--reference", genome, input=archive).stdout == text


def test_only_the_bases_of_a_reference_count(genome, tmp_path, monkeypatch):
    monkeypatch.setattr("streamd_dna.fasta_files._PIECE_SIZE", 1000)
    title = b"a title with ACGT " * 20
    records = (
        fasta.record(BASES[at : at + 5000].lower() + b"NNR", title, 70) for at in range(0, len(BASES), 5000)
    )
    other = tmp_path / "other.FA.GZ"
    other.write_bytes(
        gzip.compress(b"\xef\xbb\xbf;a comment\n" + b"\n".join(records).replace(b"\n", b"\r\n"), 1)
    )
    assert references.load_reference(other).digest == references.load_reference(genome).digest


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("empty.fa", b"", "not a FASTA file"),
        ("unknown.fa", b">a\nNNNN\n", "has no bases"),
        ("protein.fa", fasta.proteome(fasta.proteins(3)), "not a FASTA file of nucleotides"),
        ("cut.fa.gz", gzip.compress(fasta.record(fasta.BASES))[:-20], "cut short"),
    ],
)
def test_a_bad_reference_is_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(streamd.StreamdError, match=cause):
        streamd.compress(fastq.record(), reference=tmp_path / name)


def test_options_that_do_not_fit_are_refused(genome):
    with pytest.raises(streamd.StreamdError, match="needs a reference"):
        streamd.compress(fastq.record(), options={"relative": True})
    with pytest.raises(streamd.StreamdError, match="takes no reference"):
        streamd.compress(b"text", codec="zstd", reference=genome)
    with pytest.raises(streamd.StreamdError, match="this is protein"):
        streamd.compress(fasta.proteome(fasta.proteins(3)), reference=genome)


@pytest.fixture
def builds(monkeypatch):
    """Saves even a small reference's index, keeps none in memory, and lists the files that are indexed."""
    built, build = [], references._build
    monkeypatch.setattr(references, "SAVED_FROM", 1)
    monkeypatch.setattr(references, "_load", references._load.__wrapped__)
    monkeypatch.setattr(references, "_build", lambda *args: built.append(args[0]) or build(*args))
    return built


def test_an_index_is_built_once_and_again_if_it_or_its_file_changes(tmp_path, builds):
    path, index = tmp_path / "genome.fa", tmp_path / "genome.fa.smdi"
    path.write_bytes(fasta.record(BASES[:50_000]))
    reads = b"".join(simulate.short_reads(GENOME[:50_000], 50))
    assert bits_a_base(reads, path) < 0.5
    assert len(builds) == 1

    saved = index.read_bytes()
    for damaged in saved[:500] + bytes([saved[500] ^ 1]) + saved[501:], saved[:-64], b"":
        index.write_bytes(damaged)
        references.load_reference(path)
        assert index.read_bytes() == saved
    index.write_bytes(saved[:-50_000] + random.Random(0).randbytes(50_000))
    assert bits_a_base(reads, path) < 2.1  # the buckets only guide the search

    before, status = references.load_reference(path).digest, path.stat()
    path.write_bytes(fasta.record(BASES[1:50_001]))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert references.load_reference(path).digest != before


def test_an_index_that_cannot_be_saved_goes_to_the_cache_or_stays_in_memory(
    genome, tmp_path, builds, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    genome = Path(shutil.copy(genome, tmp_path))
    (tmp_path / "genome.fa.smdi").mkdir()  # even root cannot write there
    assert references.load_reference(genome).digest == references.load_reference(genome).digest
    assert (len(builds), len(list(tmp_path.glob("streamd/*.smdi")))) == (1, 1)
    monkeypatch.setenv("XDG_CACHE_HOME", str(genome))
    assert references.load_reference(genome).bases == len(BASES)


@pytest.mark.parametrize("command", ["compress -c", "train -o model", "tune"])
def test_a_reference_is_refused_for_input_that_suits_another_codec(cli, genome, tmp_path, command):
    (log := tmp_path / "log").write_bytes(b"Nothing here is a sequence, only some words.\n" * 200)
    words = [tmp_path / word if word == "model" else word for word in command.split()]
    result = cli(*words, log, "--reference", genome, code=1)
    assert b"codec, which takes no reference; leave it out, or name the codec dna" in result.stderr
    assert not result.stdout and not (tmp_path / "model").exists()


def test_the_api_uses_a_reference_or_refuses_it(genome):
    with pytest.raises(streamd.StreamdError, match="takes no reference"):
        streamd.compress(b"Only some words.\n" * 200, reference=genome)
    with pytest.raises(streamd.StreamdError, match="needs the reference"):
        streamd.decompress(streamd.compress(b"", reference=genome))


def test_a_model_that_tuning_trains_again_keeps_its_reference(genome):
    codec, options = Settings("dna", "fast").resolve(b"")
    codec, digest = codec.with_reference(genome)
    model = train(codec, options, [fastq.record()], digest)
    assert Trials(codec, b"", model).model_for(options).reference == digest
