"""Simulated run folders, laid out as BCL Convert and MinKNOW write them."""

import gzip
import re
from pathlib import Path

import numpy as np
import zstandard

import bam_samples
import simulate

_PARTS = re.compile(rb"(@\S+) 1(\S+)\n.*\n\+\n.*\n")


def sample_reads(count: int, seed: int = 0, genome_size: int = 20_000) -> dict[str, list[bytes]]:
    """The records of one sample's R1, R2, I1 and I2."""
    pairs = list(simulate.short_pairs(simulate.random_genome(genome_size, seed), count, seed=seed))
    first, second = ([pair[mate] for pair in pairs] for mate in (0, 1))
    indexes = {
        name: [
            _PARTS.sub(rb"\1 %s\2\n%s\n+\nIIIIIIII\n" % (name[1:].encode(), bases), each) for each in first
        ]
        for name, bases in (("I1", b"ACGTACGT"), ("I2", b"TTGGCCAA"))
    }
    return {"R1": first, "R2": second} | indexes


def illumina_name(number: int, read: str, lane: int = 1) -> str:
    return f"Sample{number}_S{number}_L{lane:03}_{read}_001.fastq.gz"


def packed(records: list[bytes]) -> bytes:
    return gzip.compress(b"".join(records), 1, mtime=0)


def write_files(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def bcl_convert_run(
    samples: int, count: int, reads: tuple[str, ...] = ("R1", "R2"), genome_size: int = 20_000
) -> dict[str, bytes]:
    """By path, in the order in which they are written."""
    numbers = range(1, samples + 1)
    sheet = "[Header]\r\nFileFormatVersion,2\r\n\r\n[BCLConvert_Data]\r\nSample_ID,Index\r\n"
    files = {"Reports/SampleSheet.csv": (sheet + "".join(f"Sample{n},ACGTAC\r\n" for n in numbers)).encode()}
    for number in numbers:
        records = sample_reads(count, number, genome_size)
        files |= {illumina_name(number, read): packed(records[read]) for read in reads}
    stats = "Lane,SampleID,# Reads\n" + "".join(f"1,Sample{number},{count}\n" for number in numbers)
    return files | {
        "Reports/Demultiplex_Stats.csv": stats.encode(),
        "Reports/RunInfo.xml": b'<?xml version="1.0"?>\n<RunInfo Version="6"><Run Id="SIM"/></RunInfo>\n',
        "Reports/IndexMetricsOut.bin": np.random.default_rng(0).bytes(2000),
        "Logs/Errors.log": b"",
        "Logs/FastqComplete.txt": b"Fastq generation complete\n",
    }


def pod5_like(reads: int, seed: int = 0) -> bytes:
    """POD5 is mostly each read's signal, as differences in a Zstandard frame, in Arrow's framing."""
    rng, signature = np.random.default_rng(seed), b"\x8bPOD\r\n\x1a\n"
    levels = (np.repeat(rng.normal(0, 70, 4000), 10) + rng.normal(0, 12, 40_000) for _ in range(reads))
    frames = (zstandard.compress(np.diff(each).astype(np.int8).tobytes(), 1) for each in levels)
    return signature + rng.bytes(16) + b"ARROW1\0\0" + b"".join(frames) + b"ARROW1" + signature


def _unaligned_bam(records: list[bytes], rng: np.random.Generator) -> bytes:
    """With modified bases, as Dorado calls them."""
    content = [bam_samples.header(references=())]
    for title, bases, _, scores in map(bytes.splitlines, records):
        tags = [bam_samples.tag(*tag) for tag in bam_samples.long_tags("modifications", bases, rng)]
        content.append(bam_samples.record(title[1:37], bases, bytes(score - 33 for score in scores), tags))
    return bam_samples.bgzf(b"".join(content))


def minknow_run(batches: int, count: int) -> dict[str, bytes]:
    """By path, in the order in which they are written."""
    genome, rng, files, rows = simulate.random_genome(30_000), np.random.default_rng(0), {}, []
    for batch in range(batches):
        for place, name in enumerate(["pass/barcode01/FC_pass_barcode01", "fail/FC_fail"]):
            records = list(simulate.long_reads(genome, count, length=1000, seed=2 * batch + place))
            files[f"fastq_{name}_{batch}.fastq.gz"] = packed(records)
            rows += [b"%s\t%d\t%.4f\n" % (each[1:37], len(each) // 2, rng.normal(18, 2)) for each in records]
            files[f"bam_{name}_{batch}.bam"] = _unaligned_bam(records, rng)
        files[f"pod5/FC_{batch}.pod5"] = pod5_like(count // 4, batch)
    return files | {
        "sample_sheet_FC.csv": b"flow_cell_id,kit,barcode,alias\nFC,SQK-NBD114-24,barcode01,first\n",
        "sequencing_summary_FC.txt": b"read_id\tsequence_length_template\tmean_qscore\n" + b"".join(rows),
        "report_FC.html": b"<html><body>" + b"<p>All pores were well.</p>\n" * 200 + b"</body></html>",
        "final_summary_FC.txt": b"flow_cell_id=FC\nbasecalling_enabled=1\n",
    }
