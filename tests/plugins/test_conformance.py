"""Every built-in codec passes the kit."""

import math

import pytest

import fasta_samples
import fastq_samples
from streamd.codecs import registry
from streamd.sdk.testing import check_codec

BUILT_IN = [name for name, codec in registry.codecs().items() if registry.distribution_of(codec) is None]

LOG = b"".join(
    b"2026-05-04 10:%02d:%02d INFO worker %d took %d ms\n" % (n // 60, n % 60, n % 5, n * n % 97)
    for n in range(150)
)
TABLE = b"time,temperature,state\n" + b"".join(
    b"%d,%.2f,%s\n" % (1777888800 + 10 * n, 20 + 3 * math.sin(n / 9), b"on" if n % 40 else b"off")
    for n in range(300)
)
OWN_SAMPLES = {
    "dna": {
        "fastq": fastq_samples.short_reads(40, genome_size=1000),
        "fasta": fasta_samples.record(fasta_samples.random_bases(3000) * 2),
    },
    "sensor": {"table": TABLE},
}
CASES = [
    pytest.param(name, sample, id=f"{name}-{kind}")
    for name in BUILT_IN
    for kind, sample in OWN_SAMPLES.get(name, {"log": LOG}).items()
]


@pytest.mark.parametrize("level", ["fast", "default", "max"])
@pytest.mark.parametrize(("name", "sample"), CASES)
def test_a_built_in_codec_conforms(name, sample, level):
    check_codec(registry.codec_named(name), [sample], level=level)
