"""The lossy mode: each quality score becomes the value that stands for its bin."""

import bisect

from streamd.sdk import StreamdError
from streamd_dna.options import DnaOptions

_OFFSET = 33
_HIGHEST = 93

# Each bin's lowest score, and its value. Q30 starts a bin, so that the share of scores from there up stays.
_BINS = {
    4: {0: 2, 3: 12, 15: 23, 30: 37},
    8: {0: 2, 3: 6, 10: 15, 20: 22, 25: 27, 30: 33, 35: 37, 40: 40},
}


def table(count: int) -> bytes:
    """For `bytes.translate`."""
    lowest, values = zip(*_BINS[count].items(), strict=True)
    binned = [values[bisect.bisect(lowest, score) - 1] + _OFFSET for score in range(_HIGHEST + 1)]
    return bytes([*range(_OFFSET), *binned, *range(_OFFSET + _HIGHEST + 1, 256)])


def loss(count: int) -> str:
    return f"quality scores are binned to {', '.join(map(str, _BINS[count].values()))}"


def check(options: DnaOptions, head: bytes) -> None:
    """Binning would turn all scores with the offset 64 into one value."""
    if options.content == "bam":
        return
    if options.content != "fastq":
        raise StreamdError("`quality_bins` is for reads with quality scores, and this is FASTA")
    scores = b"".join(line.rstrip() for line in head.splitlines()[3::4])
    if scores and min(scores) >= ord(";") and ord("Z") < max(scores) <= ord("j"):
        raise StreamdError(
            "`quality_bins` is for scores in Phred+33, and these seem to be in Illumina's old Phred+64; "
            "convert them first"
        )
