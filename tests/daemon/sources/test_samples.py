import gzip
import itertools
import json
import shutil

import pytest

from daemon_probes import HTTP, flip, stored, waiting, watching
from harness import wait_for
from run_folders import bcl_convert_run, illumina_name, packed, sample_reads, write_files
from streamd.archive.archive_file import LocalFile
from streamd.archive.marks import FileCursor
from streamd.archive.walker import Walker
from streamd.store.samples import read_file, sample_named_by

READS = sample_reads(300)
R1, R2, I1 = (illumina_name(1, read) for read in ("R1", "R2", "I1"))
EXACT = "exact_gzip = true"
SMALL_CHUNKS = '[[route]]\nmatch = "run"\ncodec = "dna"\nlevel = "fast"\noptions = {chunk_size = 66000}\n'


def interleaved(reads):
    return b"".join(itertools.chain.from_iterable(zip(reads["R1"], reads["R2"], strict=True)))


def chunks(daemon):
    """For each chunk of the samples' archives, the reads that it has: R1, I2 or the like, and their bytes."""
    found = []
    for path in daemon.archives("%sample/*/*.smd"):
        with path.open("rb") as file:
            for step in Walker(LocalFile(file.fileno()), growing=False).steps():
                cursors = [mark for mark in step.marks if isinstance(mark, FileCursor) and mark.end > mark.at]
                found += [{mark.name.split(b"_")[-2].decode(): (mark.start, mark.size) for mark in cursors}]
    return list(filter(None, found))


@pytest.mark.parametrize(
    ("name", "sample", "is_read"),
    [
        ("a_b_S12_L003_R2_001.fastq.gz", "a_b_S12", True),
        ("Undetermined_S0_I1_001.fastq", "Undetermined_S0", True),
        ("x_S1_S2_L001_R1_001.FQ.GZ", "x_S1_S2", True),
        ("NA10831_ATCACG_L002_R1_004.fastq.gz", "NA10831_ATCACG", True),
        ("a_S1_L001_R1_001.fastq.gz.md5", "a_S1", False),
        (".a_S1_L001_R1_001.fastq.gz.Xy12Zq", "a_S1", False),
        ("5%_S1_R1_001.fq", "5%25_S1", True),
        ("a_R1.fastq.gz", None, False),
        ("FC_pass_barcode01_0.fastq.gz", None, False),
    ],
)
def test_illumina_names(name, sample, is_read):
    assert (sample_named_by(name.encode()), bool(read_file(name.encode()))) == (sample, is_read)


def test_samples_have_their_own_archives_and_keep_their_names(serve, run, cli, restore, tmp_path):
    files = bcl_convert_run(2, 1500, ("R1", "R2", "I1", "I2")) | {"other.fastq": b"".join(READS["R1"])}
    write_files(run, files)
    daemon = serve(watching('include = ["*"]\n' + EXACT))
    wait_for(lambda: len(daemon.archives("%sample/*/*.smd")) == 2, "the end of the run to close the archives")
    daemon.stop()
    assert restore() == files
    assert {tuple(chunk) for chunk in chunks(daemon)} == {("R1", "R2", "I1", "I2")}

    rows = json.loads(cli("ls", "--store", "store", "--json").stdout)
    assert [row["name"] for row in rows] == ["run", "run/Logs", "run/Reports"]
    assert {file["name"] for row in rows for file in row["files"]} == {f"run/{name}" for name in files}
    second = [gzip.decompress(files[illumina_name(number, "R2")]) for number in (1, 2)]
    assert cli("cat", "--store", "store", "run/*_R2_*").stdout == b"".join(second)
    texts = [gzip.decompress(files[name]) for name in sorted(files) if name.endswith(".gz")]
    assert cli("cat", "--store", "store", "run").stdout == files["other.fastq"] + b"".join(texts)
    pairs = cli("cat", "--store", "store", "run/Sample*", "--interleave").stdout
    assert pairs == b"".join(interleaved(sample_reads(1500, number)) for number in (1, 2))
    refused = cli("cat", "--store", "store", "run", "--interleave", code=1)
    assert not refused.stdout and b"other.fastq has no mate" in refused.stderr

    [own] = daemon.archives("Sample2_S2/*.smd")
    mates = [part for read in ("R2", "I1", "I2") for part in ("--mate", run / illumina_name(2, read))]
    by_hand = cli("compress", "-c", "--exact-gzip", run / illumina_name(2, "R1"), *mates).stdout
    assert own.stat().st_size <= 1.02 * len(by_hand)

    (tmp_path / "tape").mkdir()
    for number, path in enumerate(daemon.archives("%sample/*/*.smd")):
        shutil.copy(path, tmp_path / "tape" / f"{number}.smd")
    assert restore(store="tape") == {name: data for name, data in files.items() if name.endswith(".gz")}
    flip(own)  # restoring another sample does not even read it
    assert restore("run/Sample1_*").keys() == {name for name in files if name.startswith("Sample1_")}


def test_a_file_waits_for_its_mate(serve, run, restore):
    daemon = serve(watching(EXACT, SMALL_CHUNKS, settle="500ms"))
    # Once the later file has settled, the first has too.
    write_files(run, files := {R2: packed(READS["R2"]), "later.fq": READS["R1"][0].rstrip()})
    stored(daemon, files["later.fq"])
    assert not daemon.archives("%sample/*/*")
    files[R1] = packed(READS["R1"])
    write_files(run, {R1: files[R1]})
    wait_for(lambda: daemon.archives("%sample/*/*") and not waiting(daemon))
    daemon.stop()
    assert restore() == files
    paired = [chunk for chunk in chunks(daemon) if "R1" in chunk]
    assert len(paired) > 2 and all(chunk["R1"] == chunk["R2"] for chunk in paired)


def test_mates_that_rsync_delivers_are_paired_forwarded_and_deleted(serve, run, cli, restore, tmp_path):
    (token := tmp_path / "token").write_text("x" * 32)
    centre = serve(f'{HTTP}[[receive]]\nname = "site"\ntoken_file = "{token}"', folder="centre")
    forward = f'[forward]\nurl = "http://127.0.0.1:{centre.port("http")}"\ntoken_file = "{token}"\n'
    watch = 'include = ["*"]\ndelete = true\ndelete_after = "1ms"'
    daemon, files = serve(watching(watch, forward + 'match = ["run"]', settle="1h")), {}
    for name, read in ((R1, "R1"), (R2, "R2")):
        files[name] = packed(READS[read])
        write_files(run, {f".{name}.Ab12Cd": files[name], "progress.txt": b"1\n" * len(files)})
        stored(daemon, b"1\n" * len(files))
        (run / f".{name}.Ab12Cd").rename(run / name)
    daemon.stop()
    daemon.start()
    wait_for(lambda: not any(run.iterdir()), "the files to be deleted")
    daemon.stop()
    assert restore() == files | {"progress.txt": b"1\n1\n"}
    assert {tuple(chunk) for chunk in chunks(daemon)} == {("R1", "R2")}
    assert cli("cat", "--store", "centre/store", "site/run/Sample1_*", "--interleave").stdout == interleaved(
        READS
    )


def test_mates_that_were_stored_unevenly_get_back_in_step(serve, run, cli, restore):
    r1, r2 = (name.removesuffix(".gz") for name in (R1, R2))
    write_files(run, {r1: b"".join(READS["R1"][:20]), r2: b"".join(READS["R2"][:150])})
    daemon = serve(watching(packer=SMALL_CHUNKS))
    wait_for(lambda: daemon.archives("*.part") and not waiting(daemon))
    assert b"different numbers" in cli("cat", "--store", "store", "run", "--interleave", code=1).stderr
    daemon.kill()
    write_files(run, files := {r1: b"".join(READS["R1"]), r2: b"".join(READS["R2"])})
    daemon.start().stop()
    assert restore() == files
    assert chunks(daemon)[-1]["R1"] == chunks(daemon)[-1]["R2"]
    assert cli("cat", "--store", "store", "run", "--interleave").stdout == interleaved(READS)


def test_a_single_end_file_and_a_cut_mate_are_stored(serve, run, restore):
    lone, second = illumina_name(2, "R1"), packed(READS["R2"])
    files = {lone: packed(READS["R1"][:9]), R1: packed(READS["R1"]), R2: second[: len(second) // 2]}
    write_files(run, files)
    daemon = serve(watching(EXACT, settle="10ms"))
    daemon.wait_event("file incomplete")
    wait_for(lambda: waiting(daemon) == {f"run/{R2}"} or not waiting(daemon))
    write_files(run, {R2: second})
    daemon.stop()
    assert restore() == files | {R2: second}


def test_a_sample_that_is_renamed_or_moved_is_stored_once(serve, run, cli, restore):
    write_files(run / "a", {R1: packed(READS["R1"]), R2: packed(READS["R2"])})
    daemon = serve(watching(EXACT))
    wait_for(lambda: daemon.archives("*.part") and not waiting(daemon))
    daemon.stop()
    (run / "a" / R1).rename(run / "a" / "x_1.fq.gz")
    daemon.start().wait_event("file renamed")
    (run / "a" / R2).rename(run / "a" / "x_2.fq.gz")
    daemon.wait_event("file renamed", 2)
    daemon.stop()
    (run / "a").rename(run / "b")
    daemon.start().wait_event("file renamed", 2)
    daemon.stop()
    assert restore() == {"b/x_1.fq.gz": packed(READS["R1"]), "b/x_2.fq.gz": packed(READS["R2"])}
    assert daemon.streams() == ["run/a/%sample/Sample1_S1"]
    assert cli("cat", "--store", "store", "run/b", "--interleave").stdout == interleaved(READS)


def test_what_the_folders_own_stream_has_stays_there(serve, run, cli, restore):
    """As in a store from before samples had streams."""
    write_files(run, {"a.fq.gz": packed(READS["R1"]), "b.fq.gz": packed(READS["R2"])})
    daemon = serve(watching(EXACT))
    daemon.stop()
    (run / "a.fq.gz").rename(run / R1)
    (run / "b.fq.gz").rename(run / R2)
    daemon.start().stop()
    assert (daemon.streams(), restore().keys()) == (["run"], {R1, R2})
    assert cli("cat", "--store", "store", "run", "--interleave").stdout == interleaved(READS)
