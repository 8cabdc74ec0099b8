"""Read statistics and binned scores, against Biopython's view of the same reads."""

import bisect
import io
import itertools
import json
import random

import pytest
from Bio import SeqIO

import streamd
from fastq_samples import long_reads, pair, record, short_reads
from harness import wait_for


def scores_of(fastq):
    return [
        read.letter_annotations["phred_quality"] for read in SeqIO.parse(io.StringIO(fastq.decode()), "fastq")
    ]


def expected(fastq):
    reads = scores_of(fastq)
    scores, lengths = [*itertools.chain(*reads)], sorted(map(len, reads), reverse=True)
    n50 = lengths[bisect.bisect_left([*itertools.accumulate(lengths)], len(scores) / 2)]
    return {
        "count": len(reads),
        "bases": len(scores),
        "n50": n50 if n50 < 512 else pytest.approx(n50, rel=0.008),
        "mean_quality": round(sum(scores) / len(scores), 2),
        "q30": round(sum(score >= 30 for score in scores) / len(scores), 4),
    }


def every_score(count=200):
    rng = random.Random(1)
    sizes = (rng.randrange(1, 700) for _ in range(count))
    return b"".join(record(b"r", b"A" * size, bytes(rng.choices(range(33, 127), k=size))) for size in sizes)


def info(cli, *args, input=b""):
    archive = cli("compress", "-c", "--level", "fast", "-O", "chunk_size=30000", *args, input=input).stdout
    return json.loads(cli("info", "--json", "-", input=archive).stdout)


@pytest.mark.parametrize("make", [long_reads, every_score])
def test_info_has_the_figures(cli, make):
    assert info(cli, input=make())["reads"] == expected(make())


@pytest.mark.parametrize("ending", [b"\n", b" \n"])
def test_each_mate_has_its_own(cli, tmp_path, ending):
    first, second = pair(300)
    for name, text in (("a", first), ("b", second)):
        (tmp_path / name).write_bytes(text.replace(b"\n", ending))
    found = info(cli, "a", "--mate", "b")
    assert [file["reads"] for file in found["files"]] == [expected(first), expected(second)]
    assert found["reads"] == expected(first + second)


def test_content_that_was_not_counted_is_owned_up_to(cli):
    joined = streamd.compress(short_reads(50)) + streamd.compress(short_reads(50), codec="zstd")
    assert b"at least 50 reads" in cli("info", "-", input=joined).stdout


def test_ls_has_each_file_and_their_sum(serve, cli, run):
    files = {"a.fastq": short_reads(300), "b.fastq": every_score()}
    for growth in (b"", short_reads(100)):
        files["a.fastq"] += growth
        for name, text in files.items():
            with (run / name).open("ab") as file:
                file.write(text[file.tell() :])
        daemon = serve('[[http]]\nurl = "127.0.0.1:0"\n[packer]\nflush_after = "10ms"\n', "--watch", run)
        wait_for(lambda: (now := daemon.status())["packed"] and not now["total"]["backlog"])  # noqa: B023
        daemon.stop()
    (folder,) = json.loads(cli("ls", "--store", "store", "--json").stdout)
    assert [file["reads"] for file in folder["files"]] == [*map(expected, files.values())]
    assert folder["reads"] == expected(b"".join(files.values()))


@pytest.mark.parametrize(("bins", "ending"), [(4, b"\n"), (8, b"\r\n"), (8, b" \n")])
def test_bins_change_only_the_scores(cli, bins, ending):
    fastq, junk = every_score(), b"not a record ~~~!\n"
    given = fastq.replace(b"\n", ending) + junk
    archive = cli("compress", "-O", f"quality_bins={bins}", input=given).stdout
    back = streamd.decompress(archive)
    assert back.endswith(junk) and len(back) == len(given)
    for line in range(3):
        assert back.splitlines()[line::4] == given.splitlines()[line::4]
    binned = back.removesuffix(junk).replace(ending, b"\n")
    moves = sorted(set(zip(*(itertools.chain(*scores_of(text)) for text in (fastq, binned)), strict=True)))
    assert [old for old, _ in moves] == [*range(94)]
    assert [new for _, new in moves] == sorted(new for _, new in moves)
    assert len({new for _, new in moves}) == bins
    assert all((old >= 30) == (new >= 30) for old, new in moves)
    shown = cli("info", "-", input=archive).stdout.decode()
    assert "LOSSY" in shown and f"mean quality {expected(binned)['mean_quality']:.1f}" in shown


@pytest.mark.parametrize(
    ("given", "cause"), [(b">a\nACGTACGT\n", b"FASTA"), (record(b"r", b"ACGTACGT", b"hhhfdBBB"), b"Phred+64")]
)
def test_bins_are_refused_where_they_make_no_sense(cli, given, cause):
    assert cause in cli("compress", "-O", "quality_bins=4", input=given, code=1).stderr
