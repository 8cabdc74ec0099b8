"""BAM files through the commands and a watched folder."""

import gzip
import json
import random
import subprocess
import zlib

import pytest

import bam_samples as samples
from daemon_probes import append, stored, watching
from harness import wait_for

CONTENT = samples.header() + samples.aligned(300)
BAM = samples.bgzf(CONTENT, block_size=20_000)
FOREIGN = samples.bgzf(CONTENT, strategy=zlib.Z_RLE, block_size=60_000)
DAMAGED = {
    "cut in a block": BAM[:-100],
    "no end block": BAM[: -len(samples.END_BLOCK)],
    "cut in a record": samples.bgzf(CONTENT[:-10]),
    "cut in the header": samples.bgzf(CONTENT[:20]),
    "flipped": BAM[:9000] + bytes([BAM[9000] ^ 1]) + BAM[9001:],
    "joined": BAM + BAM,
    "no record": samples.bgzf(CONTENT + bytes(40)),
}


@pytest.fixture
def samtools(program):
    return lambda *args, input: (
        subprocess.run([program("samtools"), *args], input=input, capture_output=True, check=True).stdout
    )


def test_a_bam_comes_back_as_the_same_file(cli, tmp_path):
    (tmp_path / "x.bam").write_bytes(BAM)
    assert not cli("compress", "--rm", "x.bam").stderr
    assert not (tmp_path / "x.bam").exists() and (tmp_path / "x.bam.smd").stat().st_size < 0.7 * len(BAM)
    cli("decompress", "x.bam.smd")
    assert (tmp_path / "x.bam").read_bytes() == BAM == cli("decompress", "-c", "x.bam.smd").stdout
    assert cli("decompress", "-c", "--unpacked", "x.bam.smd").stdout == CONTENT
    assert json.loads(cli("info", "--json", "x.bam.smd").stdout)["reads"]["count"] == 600


@pytest.mark.parametrize("flags", [["-b"], ["-u"], ["-1"]])
def test_what_samtools_writes_comes_back_through_a_pipe(cli, samtools, flags):
    made = samtools("view", *flags, "-", input=BAM)
    archive = cli("compress", input=made).stdout
    assert len(archive) < 0.7 * len(BAM) and cli("decompress", input=archive).stdout == made


def test_threads_change_neither_the_archive_nor_the_file(cli, tmp_path):
    cut = len(CONTENT) // 2
    data = samples.bgzf(CONTENT[:cut], block_size=5000)[: -len(samples.END_BLOCK)] + samples.bgzf(
        CONTENT[cut:], 1, block_size=5000
    )
    (tmp_path / "x.bam").write_bytes(data)
    one, four = (cli("compress", "-c", "--threads", threads, "x.bam").stdout for threads in (1, 4))
    assert one == four and cli("decompress", "--threads", 4, input=four).stdout == data


def test_a_few_blocks_of_another_deflater_are_kept_as_they_are(cli, tmp_path):
    rng = random.Random(1)
    noise = b"".join(
        samples.record(b"r", b"AC" * 5000, bytes(rng.choices(range(90), k=10_000))) for _ in range(40)
    )
    start = samples.bgzf(CONTENT + noise)[: -len(samples.END_BLOCK)]
    data = start + samples.bgzf(samples.aligned(30), strategy=zlib.Z_RLE)
    (tmp_path / "x.bam").write_bytes(data)
    for name in ("x.bam", "-"):
        archive = cli("compress", "--level", "fast", "-c", name, input=data).stdout
        assert cli("decompress", input=archive).stdout == data
    assert cli("decompress", "--unpacked", input=archive).stdout == gzip.decompress(data)


def test_an_unknown_deflater_is_named_and_nothing_is_lost(cli, tmp_path, samtools):
    (tmp_path / "x.bam").write_bytes(FOREIGN)
    assert (
        b"its index will not hold" in cli("compress", "--rm", "x.bam").stderr
        and (tmp_path / "x.bam").exists()
    )
    back = cli("decompress", "-c", "x.bam.smd")
    assert b"checksum differs" in back.stderr and gzip.decompress(back.stdout) == CONTENT
    assert int(samtools("view", "-c", "-", input=back.stdout)) >= 600
    piped = cli("compress", input=FOREIGN)
    assert b"stored as given" in piped.stderr and cli("decompress", input=piped.stdout).stdout == FOREIGN


@pytest.mark.parametrize("name", DAMAGED)
def test_a_cut_or_damaged_bam_is_an_error(cli, tmp_path, name):
    (tmp_path / "x.bam").write_bytes(DAMAGED[name])
    assert b" data " in cli("compress", "x.bam", code=1).stderr and not (tmp_path / "x.bam.smd").exists()
    assert b" data " in cli("compress", input=DAMAGED[name], code=1).stderr


def test_a_growing_bam_is_stored_and_restored_as_it_was(serve, run, cli, restore):
    daemon = serve(watching(settle="1s"))
    for start, end in ((0, 3), (3, 30), (30, 20_000)):
        append(run / "a.bam", BAM[start:end])
    wait_for(lambda: "run" in daemon.streams() and daemon.read("run"), "the first records")
    append(run / "a.bam", BAM[20_000:])
    files = {"a.bam": BAM, "b.bam": samples.bgzf(samples.header() + samples.unaligned(1)[0])}
    (run / "b.bam").write_bytes(files["b.bam"])
    stored(daemon, CONTENT + gzip.decompress(files["b.bam"]))
    wait_for(lambda: cli("ls", "--store", "store", "run").stdout.count(b"exact gzip") == 2, "the recipes")
    daemon.stop()
    assert restore() == files
    assert sum(path.stat().st_size for path in daemon.archives()) < 0.8 * sum(map(len, files.values()))
    joined = cli("cat", "--store", "store", "run/*.bam").stdout
    assert gzip.decompress(joined) == CONTENT + samples.unaligned(1)[0] and joined.endswith(samples.END_BLOCK)


def test_a_store_gives_no_whole_bam_for_a_cut_one_or_for_unlike_headers(serve, run, cli):
    (run / "a.bam").write_bytes(BAM)
    (run / "b.bam").write_bytes(samples.bgzf(samples.header(references=[b"other"]) + samples.record()))
    (run / "cut.bam").write_bytes(DAMAGED["no end block"])
    daemon = serve(watching())
    daemon.wait_event("file incomplete")
    daemon.stop()
    assert b"different references" in cli("cat", "--store", "store", "run/?.bam", code=1).stderr
    cut = cli("cat", "--store", "store", "run/cut.bam", code=1).stdout
    assert gzip.decompress(cut) == CONTENT and not cut.endswith(samples.END_BLOCK)


def test_a_binned_bam_is_not_called_exact_and_its_index_is_said_to_be_stale(cli, tmp_path):
    (tmp_path / "x.bam").write_bytes(BAM)
    cli("compress", "-O", "quality_bins=4", "x.bam")
    assert b"exact by" not in cli("info", "x.bam.smd").stdout
    said = cli("decompress", "-c", "x.bam.smd").stderr
    assert b"index it again" in said and b"original's content" not in said


def test_restore_names_a_bam_whose_index_is_stale(serve, run, cli):
    (run / "a.bam").write_bytes(FOREIGN)
    daemon = serve(watching())
    stored(daemon, CONTENT)
    daemon.stop()
    assert b"index it again" in cli("restore", "--store", "store", "run", "-o", "out").stderr
