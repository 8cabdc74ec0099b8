"""An archive has the same bits on every CPU path, compiler and thread count."""

import ctypes
import ctypes.util
import platform
import subprocess

import pytest

import c_drivers
import fasta_samples
import fastq_samples as samples
import streamd
from streamd.registry import codec_named
from streamd.sdk import LEVELS
from streamd_dna import kernels, payloads
from streamd_dna.options import c_fields

DNA = codec_named("dna")


def mixed_reads(scale):
    binned = b"".join(
        samples.record(name, bases, bytes(score & 0x78 | 1 for score in scores))
        for name, bases, scores in samples.records(samples.short_reads(100 * scale, 5_000_000))
    )
    awkward = b"\n".join(samples.VALID.values())
    return binned + b"".join(samples.pair(50 * scale)) + samples.long_reads(2 * scale, 0.08) + awkward


def mixed_genomes(scale):
    bases = fasta_samples.genes(6000 * scale)
    text = fasta_samples.record(bases) + fasta_samples.record(fasta_samples.mutated(bases, 0.1), b"relative")
    return text + b"\n".join(fasta_samples.VALID.values())


def mixed_proteins(scale):
    first = fasta_samples.proteins(6 * scale)
    return (
        fasta_samples.proteome(first + [fasta_samples.relative_protein(each, 0.2) for each in first])
        + b"no\nt"
    )


def can_run(path):
    return kernels.lib.dna_kernels(path.encode()) != kernels.ffi.NULL


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("path", ["baseline", "avx2", "avx512"])
@pytest.mark.parametrize("make", [mixed_reads, mixed_genomes, mixed_proteins])
def test_every_cpu_path_writes_and_reads_the_same_archive(cli, make, path, level):
    if not can_run(path):
        pytest.skip(f"this CPU has no {path}")
    text, env = make(60), {"STREAMD_CPU": path}
    archive = streamd.compress(text, level=level)
    assert cli("compress", "--level", level, input=text, env=env).stdout == archive
    assert cli("decompress", input=archive, env=env).stdout == text


def test_an_unknown_cpu_path_is_an_error(cli):
    assert (
        b"STREAMD_CPU=mmx"
        in cli("compress", input=samples.record(), env={"STREAMD_CPU": "mmx"}, code=1).stderr
    )


@pytest.mark.parametrize("level", LEVELS)
def test_every_thread_count_writes_and_reads_the_same_archive(level):
    text = mixed_reads(30)
    options = {"chunk_size": 30_000, "segment_size": 1_000_000, "split_after": 200_000}
    archive = streamd.compress(text, level=level, options=options, threads=1)
    for threads in (2, 3, 16):
        assert streamd.compress(text, level=level, options=options, threads=threads) == archive
        assert streamd.decompress(archive, threads=threads) == text


@pytest.mark.skipif(
    platform.system() != "Linux" or platform.machine() != "x86_64", reason="uses x86-64's constants"
)
def test_the_callers_rounding_mode_changes_nothing_and_is_kept():
    libm, upward = ctypes.CDLL(ctypes.util.find_library("m")), 0x800
    text = mixed_reads(5)
    archive = streamd.compress(text, threads=1)
    libm.fesetround(upward)
    try:
        assert streamd.decompress(archive, threads=1) == text
        assert libm.fegetround() == upward
    finally:
        libm.fesetround(0)


@pytest.fixture(scope="module", params=c_drivers.BUILDS)
def driver(request, program, tmp_path_factory):
    return c_drivers.build(request.param, "dna", program, tmp_path_factory.mktemp("driver"))


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    ("make", "referring"),
    [
        (mixed_reads, False),
        (mixed_genomes, False),
        (mixed_proteins, False),
        (mixed_reads, True),
        (mixed_genomes, True),
    ],
)
def test_other_builds_of_the_kernels_write_and_read_the_same_streams(
    driver, make, referring, level, tmp_path
):
    command, damaged_rounds = driver
    text = make(1 if damaged_rounds else 10)
    options = DNA.preset_for(level, text)
    chunk_size = len(text) // 3
    (tmp_path / "options").write_bytes(kernels.ffi.buffer(kernels.ffi.new("DnaOptions *", c_fields(options))))
    (tmp_path / "reads").write_bytes(text)
    bases = fasta_samples.mutated(bytes(letter for letter in text if letter in b"ACGT"), 0.02)
    bases = bases[: len(bases) // 32 * 16]
    (tmp_path / "reference.fa").write_bytes(bases)
    (tmp_path / "codes").write_bytes(bases.translate(bytes.maketrans(b"ACGT", b"\0\1\2\3")))
    result = subprocess.run(
        [*command, "options", "reads", str(chunk_size), str(damaged_rounds), *["codes"] * referring],
        cwd=tmp_path,
        capture_output=True,
    )
    assert result.returncode == 0, result.stderr.decode()

    encoder = (DNA.with_reference(tmp_path / "reference.fa")[0] if referring else DNA).encoder(options)
    coded = [encoder.encode(text[at : at + chunk_size]) for at in range(0, len(text), chunk_size)]
    assert result.stdout == b"".join(stream for chunk in coded for stream in payloads.split(chunk.payload)[0])
