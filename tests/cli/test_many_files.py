"""`-r`, and the other habits of zstd's command."""

import gzip
import io
import itertools
import os
import random
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest

import fastq_samples as samples
import streamd
from streamd.archive.limits import Limits
from streamd.cli.workers import Workers
from streamd.codecs.registry import Settings

STREAMD = Path(sys.executable).with_name("streamd")
FILES = {f"d/{number % 3}/{number}.log": b"line %d\n" % number * (number * 50) for number in range(12)}


@pytest.fixture
def folder(tmp_path):
    for name, data in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    return tmp_path / "d"


def files_in(folder):
    paths = filter(Path.is_file, folder.rglob("*"))
    return {str(path.relative_to(folder.parent)): path.read_bytes() for path in paths}


@pytest.mark.parametrize("threads", [1, 3])
def test_a_tree_goes_there_and_back_with_one_summary(cli, folder, threads):
    (line,) = cli("compress", "-r", "--rm", "-T", threads, "d", "./d/1").stderr.decode().splitlines()
    archives = files_in(folder)
    sizes = f"{sum(map(len, FILES.values())):,} bytes, stored in {sum(map(len, archives.values())):,}"
    assert line == f"12 files compressed: {sizes}"
    assert archives == {f"{name}.smd": streamd.compress(data) for name, data in FILES.items()}
    assert cli("verify", "-r", "-T", threads, "d").stderr.decode() == f"12 files ok: {sizes}\n"
    cli("decompress", "-r", "--rm", "-T", threads, "d")
    assert files_in(folder) == FILES


def test_a_second_run_resumes(cli, folder):
    cli("compress", "-r", "d/0")
    os.utime(folder / "0/3.log", (1e9, 1e9))
    assert cli("compress", "-r", "d").stderr.endswith(b"; 4 done before\n")
    assert cli("compress", "-r", "--rm", "d").stderr == b"0 files compressed; 12 done before\n"
    assert set(files_in(folder)) == {f"{name}.smd" for name in FILES}
    cli("decompress", "-r", "d/0")
    assert cli("decompress", "-r", "d").stderr.endswith(b"; 4 done before\n")
    cli("decompress", "-r", "--rm", "d")
    assert files_in(folder) == FILES


@pytest.mark.parametrize("command", ["compress", "decompress"])
def test_nothing_is_deleted_for_an_output_that_only_looks_the_same(cli, folder, command):
    cli("compress", "-r", "d")
    before = (path := folder / "1/1.log").stat()
    path.write_bytes(changed := path.read_bytes().upper())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    errors = cli(command, "-r", "--rm", "d", code=1).stderr
    assert b"with other content" in errors and errors.endswith(b"; 11 done before; 1 failed\n")
    assert path.read_bytes() == changed and (folder / "1/1.log.smd").exists()


def test_a_changed_file_is_not_taken_for_done(cli, folder):
    cli("compress", "-r", "d")
    (folder / "1/1.log").write_bytes(b"new")
    assert b"1.log.smd already exists" in cli("compress", "-r", "d", code=1).stderr
    cli("compress", "-rf", "d")
    assert streamd.decompress((folder / "1/1.log.smd").read_bytes()) == b"new"


@pytest.mark.parametrize("flags", [[], ["-f"]])
def test_two_files_with_one_archive_name_lose_nothing(cli, folder, flags):
    (folder / "1/1.log.gz").write_bytes(packed := gzip.compress(b"other\n"))
    cli("compress", "-r", "--rm", "-T3", *flags, "d", code=1)
    assert streamd.decompress((folder / "1/1.log.smd").read_bytes()) == FILES["d/1/1.log"]
    assert (folder / "1/1.log.gz").read_bytes() == packed


def test_a_gz_stays_if_its_earlier_archive_cannot_make_it_again(cli, folder):
    (path := folder / "x.gz").write_bytes(gzip.compress(b"text\n"))
    cli("compress", "-r", "d")
    assert b"no recipe" in cli("compress", "-r", "--rm", "d").stderr and path.exists()


def test_an_archive_is_not_compressed_again(cli, folder):
    cli("compress", "d/1/1.log")
    assert b"it is an archive" in cli("compress", "d/1/1.log.smd").stderr
    (folder / "model.smd").write_bytes(b"another format")
    assert b"no archive" in cli("compress", "-r", "d", code=1).stderr
    assert not list(folder.rglob("*.smd.smd"))


def test_links_and_pipes_are_passed_over_and_counted(cli, folder):
    (folder / "0/up").symlink_to(folder)
    (folder / "0/link").symlink_to("3.log")
    os.mkfifo(folder / "0/pipe")
    *warnings, summary = cli("compress", "-r", "d/0").stderr.splitlines()
    assert len(warnings) == 2 and summary.startswith(b"4 files") and summary.endswith(b"; 3 passed over")


def test_verify_fails_on_one_bad_archive_and_on_none(cli, folder):
    assert b"no .smd file" in cli("verify", "-r", "d", code=1).stderr
    assert b"use -r" in cli("verify", "d", code=1).stderr
    cli("compress", "-r", "d")
    os.truncate(folder / "2/5.log.smd", 20)
    assert cli("verify", "-r", "d", code=1).stderr.startswith(b"streamd: d/2/5.log.smd: ")


@pytest.mark.parametrize("names", [["-r", "."], [f"{number}.fq" for number in range(9)]])
def test_a_warning_about_many_files_is_printed_once(cli, tmp_path, names):
    for number in range(9):
        (tmp_path / f"{number}.fq").write_bytes(samples.short_reads(20 + number) + b"@cut%d\nAC" % number)
    errors = cli("compress", *names).stderr
    assert errors.count(b"warning") == 1 and b"8 more files" in errors


def note_company(folder):
    """An action that asks for a codec's memory, and says how many files were under way at once."""
    codec, options = Settings("text").resolve(b"")

    def action(name, limits):
        limits.window(codec, options)
        (folder / name).touch()
        time.sleep(0.02)
        company = len(list(folder.iterdir()))
        (folder / name).unlink()
        return company

    return action, Limits().admit(codec, options, options.segment_size)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("room", [1, 2])
def test_workers_share_one_limit_of_memory(tmp_path, room):
    action, need = note_company(tmp_path)
    with Workers(action, Limits(4, room * need), 4) as workers:
        outcomes = list(workers.outcomes(([str(number)], 1) for number in range(12)))
    assert len(outcomes) == 12 and max(outcome.result for outcome in outcomes) <= room


def test_tar_can_use_it_both_ways(program, folder, tmp_path):
    tar = [program("tar"), "-I", f"{STREAMD} compress --level fast", "-f", "d.tar.smd"]
    subprocess.run([*tar, "-c", "--remove-files", "d"], cwd=tmp_path, check=True)
    assert b"line 11" in streamd.decompress((tmp_path / "d.tar.smd").read_bytes())
    subprocess.run([*tar, "-x"], cwd=tmp_path, check=True)
    assert files_in(folder) == FILES


# A codec's call that no signal interrupts, as one in C is.
STUCK = """
import signal, time, streamd.cli, streamd.archive.writer as writer

def stuck(*_):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
    print(flush=True)
    time.sleep(600)

writer.Writer.close = stuck
streamd.cli.main()
"""


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(("args", "busy"), [(["d/1/1.log"], 1), (["-r", "-T2", "d"], 2)])
def test_a_signal_does_not_wait_for_the_codec_and_leaves_nothing(folder, tmp_path, ending, args, busy):
    command = [sys.executable, "-c", STUCK, "compress", *args]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(busy) == b"\n" * busy
        assert len(files_in(folder)) == len(FILES) + busy
        process.send_signal(ending)
        assert process.communicate(timeout=60) == (b"", b"")
    assert process.returncode == -ending and files_in(folder) == FILES


@pytest.mark.parametrize("flags", [["-r", "--rm", "d"], ["-rf", "--rm", "d"], ["-f", "d/app.log.gz"]])
def test_the_last_copy_of_a_namesake_is_never_overwritten(cli, tmp_path, flags):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/app.log").write_bytes(b"one\n")
    cli("compress", "--rm", "d/app.log")
    (tmp_path / "d/app.log.gz").write_bytes(gzip.compress(b"two\n"))
    assert b"is the archive of app.log, with other content" in cli("compress", *flags, code=1).stderr
    assert cli("decompress", "-c", "d/app.log.smd").stdout == b"one\n"
    (tmp_path / "d/app.log.gz").write_bytes(gzip.compress(b"one\n"))
    cli("compress", *flags)


def test_a_lossy_archive_never_passes_for_the_original(cli, tmp_path):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/a.csv").write_bytes(rows := b"".join(itertools.islice(readings(), 3000)))
    cli("compress", "-r", "d", "-O", "error=1")
    assert b"1 done before" in cli("compress", "-r", "d", "-O", "error=1").stderr
    assert b"is lossy; use -f to make an exact one" in cli("compress", "-r", "d", code=1).stderr
    for command in (["verify"], ["decompress", "-c"]):
        assert b"is lossy: values off by up to 1" in cli(*command, "d/a.csv.smd").stderr
    os.utime(tmp_path / "d/a.csv", (1e9, 1e9))
    for flags in (["d/a.csv.smd"], ["-r", "d"]):
        assert b"may be the exact original" in cli("decompress", *flags, code=1).stderr
    assert (tmp_path / "d/a.csv").read_bytes() == rows


def readings():
    dice = random.Random(1)
    return (b"%d,%.3f\n" % (second, dice.gauss(50, 5)) for second in itertools.count(1_900_000_000))


def test_a_bound_that_saves_nothing_gives_the_exact_archive(cli):
    dice = random.Random(1)
    words = [bytes(dice.choices(b"abcdefghij", k=6)) for _ in range(50)]
    log = b"".join(b"took 1.5 s %s\n" % b" ".join(dice.sample(words, dice.randint(1, 9))) for _ in range(999))
    result = cli("compress", "-O", "error=0.1", input=log)
    assert result.stdout == streamd.compress(log)
    assert b"the archive is exact" in result.stderr


def test_a_bound_on_utf16_names_the_cause(cli):
    text = b"".join(itertools.islice(readings(), 300)).decode().encode("utf-16")
    assert b"UTF-16" in cli("compress", "-O", "error=1", input=text, code=1).stderr


def test_the_headers_of_a_tar_of_reads_are_not_malformed_records(cli):
    reads = b"".join(b"@r%d\nACGTTGCA\n+\nIIIIFFFF\n" % number for number in range(9000))
    with tarfile.open(fileobj=(tar := io.BytesIO()), mode="w") as writer:
        for name in ("a.fq", "b.fq"):
            (member := tarfile.TarInfo(name)).size = len(reads)
            writer.addfile(member, io.BytesIO(reads))
    assert cli("compress", input=tar.getvalue()).stderr == b""


def test_deleting_an_archive_with_an_unused_recipe_is_mentioned(cli, tmp_path):
    (tmp_path / "a.log.gz").write_bytes(gzip.compress(b"line\n" * 99))
    cli("compress", "--rm", "a.log.gz")
    assert b"--gzip would give the original" in cli("decompress", "--rm", "a.log.smd").stderr
