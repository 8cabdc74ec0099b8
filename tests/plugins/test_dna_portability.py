"""An archive has the same bits on every CPU path and thread count."""

import ctypes
import ctypes.util
import platform
import random

import pytest

import fasta_samples
import fastq_samples as samples
import streamd
from streamd.sdk import LEVELS
from streamd_dna import kernels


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


@pytest.mark.parametrize("path", ["baseline", "avx2", "avx512"])
def test_every_cpu_path_has_the_same_vector_coder(cli, path):
    if not can_run(path):
        pytest.skip(f"this CPU has no {path}")
    rng, env = random.Random(0), {"STREAMD_CPU": path}
    text = b"".join(
        samples.named(*(name(rng, i) for i in range(1500))) for name in samples.NAME_FORMS.values()
    )
    for levels in (3, 7, 40, 60, 94):
        scores = bytes(rng.choices(samples.ALL_SCORES[:levels], k=50_000))
        text += samples.record(bases=bytes(rng.choices(b"AGTT", k=len(scores))), scores=scores)
    options = {"chunk_size": 20_000, "wide_from": 1, "columns_from": 1}
    archive = streamd.compress(text, codec="dna", level="fast", options=options)
    words = [word for name, value in options.items() for word in ("-O", f"{name}={value}")]
    assert cli("compress", "--codec", "dna", "--level", "fast", *words, input=text, env=env).stdout == archive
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
