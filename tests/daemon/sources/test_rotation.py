"""What the watcher has seen is stored, whatever becomes of the file."""

import gzip
import lzma
import os
import shutil
import subprocess

import pytest

from daemon_probes import HTTP, LOGS, append, health, stored, waiting, watching
from harness import wait_for

PATIENT = '[[watch]]\npath = "run"\npoll = "1h"\n{}\n[packer]\nflush_after = "1h"\n' + HTTP


@pytest.fixture
def rotate(tmp_path, program):
    def rotate(how):
        (tmp_path / "logrotate.conf").write_text(
            f"{tmp_path}/run/a.log {{\n" + "\n".join(how.split(",")) + "\n}\n"
        )
        (tmp_path / "logrotate.conf").chmod(0o644)
        command = [program("logrotate"), "-f", "-s", tmp_path / "state", tmp_path / "logrotate.conf"]
        subprocess.run(command, check=True)

    return rotate


def unpacked(files):
    return {name: gzip.decompress(data) if name.endswith(".gz") else data for name, data in files.items()}


@pytest.mark.parametrize("include", [LOGS, 'include = ["*"]'])
@pytest.mark.parametrize("how", ["create", "copytruncate", "create,delaycompress"])
@pytest.mark.parametrize("daemon_is", ["eager", "patient", "away"])
def test_logrotate_with_compress_loses_and_doubles_no_line(
    serve, run, rotate, cli, restore, include, how, daemon_is
):
    append(run / "a.log", written := b"before the start\n")
    daemon = serve(PATIENT.format(include) if daemon_is == "patient" else watching(include) + HTTP)
    stored(daemon, written) if daemon_is != "patient" else wait_for(lambda: waiting(daemon))
    daemon.kill() if daemon_is == "away" else None
    for generation in range(3):
        for number in range(50):
            append(run / "a.log", line := b"generation %d, line %d\n" % (generation, number))
            written += line
        rotate(f"rotate 9,compress,{how}")
    (daemon.start() if daemon_is == "away" else daemon).stop()
    assert sorted(cli("cat", "--store", "store", "run").stdout.splitlines()) == sorted(written.splitlines())
    assert b"".join(unpacked(restore()).values()).count(b"\n") == written.count(b"\n")
    assert '"level": "error"' not in daemon.log_path.read_text()


@pytest.mark.parametrize("fate", ["deleted", "truncated", "replaced", "folder deleted"])
def test_a_file_that_was_seen_need_not_be_there_when_it_is_packed(serve, run, restore, fate):
    daemon = serve(PATIENT.format(LOGS))
    append(run / "new.tmp", b"one\ntwo, unfinished")
    (run / "sub").mkdir()
    (run / "new.tmp").rename(path := run / "sub" / "a.log")
    wait_for(lambda: waiting(daemon))  # by a notice, as it polls once an hour
    if fate == "truncated":
        path.write_bytes(b"other\n")
    else:
        shutil.rmtree(path.parent) if fate == "folder deleted" else path.unlink()
        append(path, b"other\n") if fate == "replaced" else None
    wait_for(lambda: b"unfinished" in daemon.read("run/sub"))
    assert health(daemon)[0] == 200
    daemon.stop()
    assert b"one\ntwo, unfinished" in restore().values()


def test_a_copy_that_lacks_the_last_lines_of_a_truncated_log_is_not_stored_too(serve, run, cli):
    daemon = serve(watching(LOGS, settle="1h"))
    append(run / "a.log", lines := b"copied\nwritten during the copy\n")
    stored(daemon, lines)
    append(run / "a.log.1", b"copied\n")
    (run / "a.log").write_bytes(b"new\n")
    stored(daemon, lines + b"new\n")
    daemon.stop()
    assert cli("cat", "--store", "store", "run").stdout == lines + b"new\n"


def test_a_file_that_moves_before_it_is_packed_is_stored_where_it_is(serve, run, restore, reads):
    daemon = serve(PATIENT.format(""))
    append(run / "tmp" / "a.fastq", content := reads(5))
    wait_for(lambda: waiting(daemon))
    (run / "tmp").rename(run / "done")
    wait_for(lambda: waiting(daemon) == {"run/done/a.fastq"})
    daemon.stop()
    assert restore() == {"done/a.fastq": content}


@pytest.mark.parametrize("command", ["gzip a.fastq", "gzip -k a.fastq", "xz a.fastq", "gunzip b.fastq.gz"])
@pytest.mark.parametrize("is_running", [True, False])
def test_packing_a_stored_file_does_not_double_its_reads(
    serve, run, reads, cli, restore, program, command, is_running
):
    append(run / "a.fastq", a := reads(20))
    append(run / "b.fastq.gz", gzip.compress(b := reads(20)))
    daemon = serve(watching())
    stored(daemon, a + b)
    None if is_running else daemon.stop()
    subprocess.run([program(command.split()[0]), *command.split()[1:]], cwd=run, check=True)
    (daemon if is_running else daemon.start()).stop()
    assert [cli("cat", "--store", "store", glob).stdout for glob in ("run", "run/*.fastq*")] == [a + b] * 2
    there = {path.name: path.read_bytes() for path in run.iterdir()}
    found, there = (
        {
            name: lzma.decompress(data) if name.endswith("xz") else data
            for name, data in unpacked(files).items()
        }
        for files in (restore(), there)
    )
    assert found == there


@pytest.mark.parametrize("target", [".", "run/restored"])
def test_restoring_into_the_watched_folder_does_not_double_its_reads(serve, run, reads, cli, target):
    append(run / "x" / "a.fastq", content := reads(20))
    daemon = serve(watching('delete = true\ndelete_after = "1ms"' * (target == ".")))
    daemon.stop()
    cli("restore", "--store", "store", "-o", target)
    daemon.start().stop()
    assert cli("cat", "--store", "store", "run").stdout == content


def test_equal_files_in_two_folders_are_both_given(serve, run, reads, cli):
    for folder in ("one", "two"):
        append(run / folder / "a.fastq", content := b"@r\nA\n+\nI\n")
        os.utime(run / folder / "a.fastq", (1, 1))
    serve(watching()).stop()
    assert cli("cat", "--store", "store", "run").stdout == 2 * content


def test_without_notices_a_file_is_found_by_polling(serve, run, reads, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import inotify_simple\ndef refuse(*_): raise OSError(28, 'full')\n"
        "inotify_simple.INotify.add_watch = refuse"
    )
    daemon = serve(watching(), env={"PYTHONPATH": str(tmp_path)})
    daemon.wait_event("changes are found by polling")
    append(run / "sub" / "a.fastq", content := reads(5))
    stored(daemon, content, "run/sub")


def test_sources_are_deleted_although_archives_keep_closing(serve, run, reads):
    serve(watching('delete = true\ndelete_after = "1s"', packer="close_size = 1", settle="10ms"))
    names = (run / f"{number}.fastq" for number in range(10**6))
    append(first := next(names), reads(1))
    wait_for(lambda: append(next(names), reads(1)) or not first.exists(), pause=0.1)
