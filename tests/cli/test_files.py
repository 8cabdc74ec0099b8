"""The commands treat files as zstd's do."""

import json
import os
import shlex
import subprocess
import sys

import pytest

import fastq_samples as samples
import streamd

READS = samples.short_reads(300)


@pytest.fixture
def reads(tmp_path):
    path = tmp_path / "x.fastq"
    path.write_bytes(READS)
    return path


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_file_comes_back_with_its_permissions_and_time(cli, reads, tmp_path):
    reads.chmod(0o600)
    os.utime(reads, (1e9, 1e9))
    cli("compress", "--rm", "x.fastq")
    assert names_in(tmp_path) == ["x.fastq.smd"]
    assert (tmp_path / "x.fastq.smd").stat().st_mode & 0o777 == 0o600
    cli("decompress", "x.fastq.smd")
    assert (reads.read_bytes(), reads.stat().st_mode & 0o777, reads.stat().st_mtime) == (READS, 0o600, 1e9)


def test_standard_streams_are_the_default_and_joined_archives_are_one(cli):
    archives = cli("compress", input=READS).stdout + cli("compress", input=b"notes").stdout
    assert cli("decompress", input=archives).stdout == READS + b"notes"


def test_nothing_is_overwritten_without_force(cli, reads, tmp_path):
    (tmp_path / "x.fastq.smd").write_bytes(b"mine")
    assert b"already exists" in cli("compress", "x.fastq", code=1).stderr
    assert (tmp_path / "x.fastq.smd").read_bytes() == b"mine"
    cli("compress", "-f", "x.fastq")
    assert b"already exists" in cli("decompress", "x.fastq.smd", code=1).stderr


def test_not_even_force_overwrites_an_input(cli, reads):
    assert b"also an input" in cli("compress", "-f", "--rm", "x.fastq", "-o", "./x.fastq", code=1).stderr
    assert reads.read_bytes() == READS


def test_rm_keeps_the_input_when_the_archive_goes_to_a_pipe(cli, reads):
    assert b"keeps the input" in cli("compress", "--rm", "-c", "x.fastq").stderr
    assert reads.exists()


def test_a_failure_is_one_line_and_the_other_files_go_on(cli, reads, tmp_path):
    result = cli("compress", "gone\x1b[2J", "x.fastq", code=1)
    assert result.stderr == b"streamd: gone\\x1b[2J: No such file or directory\n"
    assert names_in(tmp_path) == ["x.fastq", "x.fastq.smd"]


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-3], lambda data: data[:900] + b"?" + data[901:], lambda _: b""]
)
def test_a_damaged_archive_fails_every_command_and_leaves_no_file(cli, tmp_path, damage):
    (tmp_path / "x.smd").write_bytes(damage(streamd.compress(READS)))
    for command in ("decompress", "verify", "info"):
        assert len(cli(command, "x.smd", code=1).stderr.splitlines()) == 1
    assert names_in(tmp_path) == ["x.smd"]


def test_a_full_disk_is_an_error(cli, reads):
    assert b"No space left" in cli("compress", "x.fastq", "-o", "/dev/full", code=1).stderr


def test_malformed_input_gets_one_warning(cli, reads):
    reads.write_bytes(READS + b"@bad\nAC\n+\nIII\n" * 2 + READS)
    (line,) = cli("compress", "x.fastq", "-O", "chunk_size=5000").stderr.splitlines()
    assert line.startswith(b"streamd: warning: x.fastq: byte %d: the record '@bad'" % len(READS))
    assert cli("decompress", "-c", "x.fastq.smd").stdout == reads.read_bytes()


def test_info_shows_the_codec_and_what_each_part_costs(cli, reads, tmp_path):
    cli("compress", "x.fastq", "--level", "fast", "-O", "tries=3")
    info = json.loads(cli("info", "--json", "x.fastq.smd").stdout)
    assert (info["size"], info["stored"]) == (len(READS), (tmp_path / "x.fastq.smd").stat().st_size)
    assert (info["codecs"][0]["name"], info["codecs"][0]["options"]["tries"]) == ("dna", 3)
    assert 0 < info["costs"]["names"] < info["costs"]["bases"] < info["costs"]["qualities"]
    assert 0 < info["stored"] - sum(info["costs"].values()) < 500
    assert b"qualities" in cli("info", "x.fastq.smd").stdout
    assert cli("verify", "x.fastq.smd").stdout == b"x.fastq.smd: ok, %d bytes\n" % len(READS)


def test_the_codec_can_be_named(cli):
    archive = cli("compress", "--codec", "zstd", input=READS).stdout
    assert json.loads(cli("info", "--json", "-", input=archive).stdout)["codecs"][0]["name"] == "zstd"
    assert {b"dna", b"sensor", b"zstd"} <= {line.split()[0] for line in cli("codecs").stdout.splitlines()}


@pytest.mark.parametrize("interval", ["2", "50ms"])
def test_flushed_records_can_be_read_while_the_input_is_open(interval):
    command = [sys.executable, "-Pm", "streamd"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([*command, "compress", "--flush-every", interval], **pipes) as writer,
        subprocess.Popen([*command, "decompress"], stdin=writer.stdout, stdout=subprocess.PIPE) as reader,
    ):
        whole, begun = samples.short_reads(2), b"@next\nAC"
        writer.stdin.write(whole + begun)
        writer.stdin.flush()
        assert reader.stdout.read(len(whole)) == whole
        writer.stdin.write(b"\n+\nII\n")
        writer.stdin.close()
        assert reader.stdout.read() == begun + b"\n+\nII\n"
    assert (writer.returncode, reader.returncode) == (0, 0)


def test_compress_imports_nothing_heavy(cli, reads):
    imported = cli("compress", "x.fastq", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.decode().split()
    assert "click" in imported
    assert not {"numpy", "anyio", "structlog", "rich"} & set(imported)


def shell(tmp_path, script):
    streamd_command = f"{shlex.quote(sys.executable)} -m streamd"
    return subprocess.run(["bash", "-c", script.format(streamd_command)], cwd=tmp_path, capture_output=True)


def test_a_short_write_to_unbuffered_output_is_not_a_success(tmp_path):
    (tmp_path / "x.smd").write_bytes(streamd.compress(READS))
    result = shell(tmp_path, "ulimit -f 10; PYTHONUNBUFFERED=1 {} decompress -c x.smd > out")
    assert (result.returncode, result.stderr) == (1, b"streamd: x.smd: File too large\n")


def test_a_link_to_standard_output_is_written_through(tmp_path):
    (tmp_path / "x.smd").write_bytes(streamd.compress(READS))
    (tmp_path / "link").symlink_to("/dev/fd/1")
    assert shell(tmp_path, "{} decompress -f x.smd -o link > out").returncode == 0
    assert (tmp_path / "out").read_bytes() == READS


def test_a_reference_is_neither_deleted_nor_overwritten(cli, tmp_path):
    genome = b">a\n" + b"ACGTTGCAAC" * 50 + b"\n"
    for name in ("ref.fa", "x.fa"):
        (tmp_path / name).write_bytes(genome)
    given = ["--reference", "ref.fa"]
    assert b"ref.fa is kept" in cli("compress", "--rm", "ref.fa", "x.fa", *given).stderr
    assert not (tmp_path / "x.fa").exists()
    for command in ("compress", "decompress", "recover"):
        assert b"also an input" in cli(command, "x.fa.smd", "-f", "-o", "ref.fa", *given, code=1).stderr
    assert (tmp_path / "ref.fa").read_bytes() == genome
