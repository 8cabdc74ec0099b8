"""Exit code 0 means that the data is whole."""

import gzip
import json
import os
import shutil
import stat
import subprocess

import pytest

import streamd
from daemon_probes import HTTP, ZSTD, append, archived, flip, waiting, watching
from harness import broker, publish, wait_for
from streamd.store.backup import back_up

STORE = ["--store", "store"]
ALL = 'include = ["*"]'
PATIENT = '[[watch]]\npath = "run"\n[packer]\nflush_after = "1h"'


@pytest.fixture
def three_archives(serve, run, reads):
    """A stopped daemon, and the files of its three archives. It also has three of the stream "a"."""
    daemon, files = serve(watching() + HTTP), {}
    for number in range(3):
        append(run / f"{number}.fq", files.setdefault(f"{number}.fq", reads(150)))
        (daemon.start() if number else daemon).post("a", b"%d\n" % number)
        daemon.stop()
    return daemon, files


@pytest.mark.parametrize("missing", [[0], [1], [2], [0, 1, 2]])
def test_every_reader_names_a_missing_archive(three_archives, cli, missing):
    daemon, _ = three_archives
    for path in [daemon.archives(f"{stream}/*")[number] for stream in ("a", "run") for number in missing]:
        path.unlink()
    for glob in ("a", "run", "run/*.fq"):
        for command in (["cat"], ["restore", "-fo", "out"], ["ls", "--manifest"], ["verify"]):
            assert b"is missing" in cli(*command, *STORE, glob, code=1).stderr
        with pytest.raises(streamd.DamagedError, match="is missing"):
            list(streamd.Store(daemon.store).records(glob))
    assert b"is missing" in cli("backup", *STORE, "copy", code=1).stderr
    assert (
        daemon.start().request("GET", "/v1/streams/a", None, {"Authorization": f"Bearer {daemon.token}"})[0]
        == 410
    )


def test_a_topic_in_a_missing_archive_of_its_group_is_named(serve, cli, tmp_path, program):
    program("mosquitto")
    with broker(tmp_path) as port:
        daemon = serve(
            f'[[mqtt]]\nurl = "127.0.0.1:{port}"\ntopics = ["#"]\n[[route]]\nmatch = "*"\ngroup = "g"'
        )
        for topic in ("early", "late"):
            (daemon if topic == "early" else daemon.start()).wait_event("subscribed")
            publish(port, [(topic, b"1"), ("both", b"2")])
            wait_for(lambda topic=topic: topic.encode() in cli("ls", *STORE).stdout)
            daemon.stop()
    shutil.copy(daemon.archives()[1], tmp_path / "tape.smd")
    daemon.archives()[0].unlink()
    for topic in ("early", "both"):
        assert b"is missing" in cli("cat", *STORE, f"mqtt/{topic}", code=1).stderr
    assert cli("cat", "--store", "tape.smd", "*/late").stdout == b"1\n"


@pytest.mark.parametrize("is_configured", [True, False])
def test_a_start_that_version_1_lacks_has_expired_only_if_it_can_have(three_archives, cli, is_configured):
    daemon, _ = three_archives
    daemon.archives("a/*")[0].unlink()
    (daemon.store / ".streamd" / "version").write_text("1\n")
    daemon.configure('[expiry]\nmax_size = "1TB"' * is_configured)
    daemon.start().stop()
    assert cli("cat", *STORE, "a", code=int(not is_configured)).stdout == b"1\n2\n"


def test_a_stream_that_has_expired_whole_is_not_lost_and_leaves_no_folder(three_archives, cli):
    daemon, _ = three_archives
    daemon.configure(HTTP + "[expiry]\nmax_size = 1")
    daemon.start()
    wait_for(lambda: not (daemon.store / "a").exists())
    daemon.configure(HTTP)
    daemon.stop()
    assert daemon.start().post("a", b"new\n") == 200
    daemon.stop()
    result = cli("cat", *STORE, "a")
    assert (result.stdout, b"have expired" in result.stderr) == (b"new\n", True)
    assert not daemon.events("archive damaged")
    cli("verify", *STORE)


def test_files_that_wait_fail_a_glob_that_matches_them(serve, run, reads, restore, cli):
    append(run / "old.fq", reads(5))
    append(run / "sub" / "done.fq", done := reads(5))
    serve(watching()).stop()
    for name in ("old.fq", "new.fq"):
        append(run / name, reads(5))
    daemon = serve(PATIENT)
    wait_for(lambda: len(waiting(daemon)) == 2)
    restore("run/*.fq", code=1)
    assert all(f"run/{name}.fq is not archived yet" in restore.errors for name in ("old", "new"))
    cli("cat", *STORE, "run", code=1)
    assert cli("cat", *STORE, "run/sub").stdout == done


def test_cat_does_not_mix_failed_reads_or_other_files_into_fastq(serve, run, reads, cli):
    files = {
        "fastq_pass/bc07/a.fastq": reads(5),
        "fastq_fail/bc07/a.fastq": reads(5),
        "bam_pass/bc07/a.bam": b"BAM\1",
    }
    for name, content in files.items():
        append(run / name, content)
    serve(watching(ALL)).stop()
    for glob in ("run/*/bc07", "run/fastq_*/bc07", "run/*_pass/bc07"):
        result = cli("cat", *STORE, glob, code=1)
        assert (result.stdout, b"this would join" in result.stderr) == (b"", True)
    assert cli("cat", *STORE, "*/fastq_pass/bc07").stdout == files["fastq_pass/bc07/a.fastq"]
    assert len(cli("cat", *STORE, "run/*/bc07", "--mix").stdout) == sum(map(len, files.values()))


def test_an_archive_that_is_renamed_or_moved_alone_lists_and_restores(three_archives, cli, restore, tmp_path):
    daemon, files = three_archives
    (tape := tmp_path / "tape").mkdir()
    _, second, third = daemon.archives("run/*")
    second.rename(tape / "march.smd")
    third.rename(tape / third.name)
    assert b"run/1.fq" in cli("ls", "--store", "tape/march.smd").stdout
    assert restore(store="tape/march.smd") == {"1.fq": files["1.fq"]}
    assert restore(store="tape") == {name: files[name] for name in ("1.fq", "2.fq")}
    assert cli("cat", "--store", daemon.archives("a/*")[2], "*").stdout == b"2\n"
    (tape / "joined.smd").write_bytes(
        b"".join(daemon.archives(f"{name}/*")[0].read_bytes() for name in ("run", "a"))
    )
    cli("restore", "--store", "tape/joined.smd", "-o", "joined", code=1)


def test_restore_gives_folders_and_files_their_latest_permissions(serve, run, reads, restore, tmp_path):
    append(run / "private" / "open" / "a.fq", reads(5))
    modes = {".": 0o755, "private": 0o700, "private/open": 0o775, "private/open/a.fq": 0o644}
    daemon = serve(watching() + HTTP)
    daemon.post("plant/line", b"x")
    for changed in ({}, {"private/open": 0o750}, {"private/open/a.fq": 0o600}):
        for name, mode in (modes := modes | changed).items():
            (run / name).chmod(mode)
        (daemon.start() if changed else daemon).stop()
        restore()
        assert {name: stat.S_IMODE((tmp_path / "out/run" / name).stat().st_mode) for name in modes} == modes
    assert stat.S_IMODE((tmp_path / "out/plant").stat().st_mode) == 0o700


@pytest.mark.parametrize("exact", ["", "exact_gzip = true"])
def test_a_manifest_checks_what_restore_writes_and_fails_over_damage(
    serve, run, reads, cli, restore, tmp_path, exact
):
    append(run / "a.fq.gz", gzip.compress(reads(2000)))
    daemon = serve(watching(exact))
    daemon.stop()
    restore()
    subprocess.run(
        ["md5sum", "-c"], input=cli("ls", *STORE, "--manifest").stdout, cwd=tmp_path / "out", check=True
    )
    flip(daemon.archives()[0])
    assert not cli("ls", *STORE, "--manifest", code=1).stdout


def states(cli, *args, code):
    report = json.loads(cli("verify", *STORE, "--json", *args, code=code).stdout)
    assert report["ok"] == (not code)
    return {file["path"].partition("/")[2]: file["state"] for file in report["files"]}


def test_verify_names_each_file_that_keeps_a_folder_from_being_deleted(serve, run, reads, cli):
    for name in ("same.fq", "changed.fq", "open.fq", "left/out.fq"):
        append(run / name, reads(5))
    append(run / "packed.fq.gz", gzip.compress(reads(500)))
    serve(watching('exclude = ["left"]')).stop()
    append(run / "waits.fq", reads(5))
    daemon = serve(PATIENT.replace("[packer]", 'exclude = ["left"]\n[packer]'))
    wait_for(lambda: waiting(daemon))
    daemon.kill()
    for name in ("changed.fq", "absent.fq", "report.html"):
        append(run / name, reads(1))
    (run / "link.fq").symlink_to("same.fq")
    with (run / "open.fq").open("ab"):
        assert states(cli, "--against", "run", code=1) == {
            "same.fq": "identical",
            "changed.fq": "changed",
            "open.fq": "open",
            "packed.fq.gz": "same content",
            "waits.fq": "waiting",
            "absent.fq": "absent",
        } | dict.fromkeys(["left/out.fq", "report.html", "link.fq"], "skipped")
    assert b"MUST BE KEPT" in cli("verify", *STORE, "--against", "run", code=1).stdout


def test_verify_passes_a_folder_that_the_store_can_replace(serve, run, reads, cli, restore, tmp_path):
    append(run / "x" / "a.fq.gz", gzip.compress(reads(500)))
    append(run / "b.fq", reads(500))
    daemon = serve(watching())
    daemon.stop()
    cli("verify", *STORE, "--against", "run", code=1)
    cli("verify", *STORE, "--against", "run", "--same-content")
    daemon.configure(watching("exact_gzip = true"))
    daemon.start().stop()
    restore()
    shutil.copytree(run, tmp_path / "another name")
    for args in (["run"], ["run/x"], ["out"], ["out/run/x"], ["another name", "run"]):
        assert set(states(cli, "--against", *args, code=0).values()) == {"identical"}
    assert b"no folder named like" in cli("verify", *STORE, "--against", "another name", code=1).stderr
    flip(daemon.archives("x/*")[0])
    assert states(cli, "--against", "run", code=1) == {"b.fq": "identical", "x/a.fq.gz": "damaged"}


@pytest.mark.parametrize("harm", ["cut", "flipped", "swapped", "removed"])
def test_a_backup_keeps_its_good_copy(three_archives, cli, restore, harm):
    daemon, files = three_archives
    cli("backup", *STORE, "copy")
    first, second, _ = daemon.archives("run/*")
    {
        "cut": lambda: os.truncate(first, 500),
        "flipped": lambda: flip(first),
        "swapped": lambda: shutil.copy(second, first),
        "removed": first.unlink,
    }[harm]()
    for _ in range(2):
        assert first.name.encode() in cli("backup", *STORE, "copy", code=int(harm != "removed")).stderr
    assert restore(store="copy") == files


def test_a_backup_names_damage_that_it_copies_and_mends_its_own(three_archives, cli, restore, tmp_path):
    daemon, files = three_archives
    flip(first := daemon.archives("run/*")[0])
    for _ in range(2):
        assert b"is damaged" in cli("backup", *STORE, "copy", code=1).stderr
    flip(first)
    cli("backup", *STORE, "copy")
    flip(tmp_path / "copy" / "run" / first.name)
    cli("backup", *STORE, "copy")
    assert restore(store="copy") == files


def test_a_backup_keeps_all_that_it_held_of_an_archive_that_has_since_expired(serve, cli, tmp_path):
    daemon = serve(HTTP + '[packer]\nflush_after = "10ms"\n' + ZSTD)
    daemon.post("a", b"in the open archive\n")
    wait_for(lambda: daemon.archives("*.part"))
    daemon.kill()
    daemon.configure(HTTP + '[packer]\nflush_after = "1h"\n' + ZSTD)
    daemon.start().post("a", b"in the journal\n")
    back_up(daemon.store, tmp_path / "copy")
    daemon.post("a", b"never backed up\n")
    daemon.stop()
    daemon.configure(HTTP + "[expiry]\nmax_size = 1")
    daemon.start().wait_event("archive expired")
    daemon.post("a", b"new\n")
    cli("backup", *STORE, "copy")
    result = cli("cat", "--store", "copy", "a")
    assert (result.stdout, b"expired" in result.stderr) == (
        b"in the open archive\nin the journal\nnew\n",
        True,
    )


def test_a_url_is_no_folder(three_archives, cli, tmp_path):
    assert b"must have the form s3://" in cli("backup", *STORE, "gs://b/x", code=1).stderr
    (tmp_path / "url.toml").write_text('store = "s3://b/x"')
    assert b"not a URL" in cli("serve", "--config", "url.toml", code=1).stderr
    assert not list(tmp_path.glob("*:"))


def test_a_backup_that_cannot_follow_a_damaged_open_archive_keeps_its_journals_bytes(serve, cli, tmp_path):
    daemon, bodies = serve(HTTP + '[packer]\nflush_after = "10ms"\n' + ZSTD), [b"one\n" * 999, b"two\n" * 999]
    daemon.post("a", bodies[0])
    archived(daemon, len(bodies[0]))
    daemon.configure(HTTP + '[packer]\nflush_after = "1h"\n' + ZSTD)
    daemon.reload()
    daemon.post("a", bodies[1])
    cli("backup", *STORE, "copy")
    daemon.configure(HTTP + '[packer]\nflush_after = "10ms"\n' + ZSTD)
    daemon.reload()
    archived(daemon, sum(map(len, bodies)))
    daemon.kill()
    flip(daemon.archives("*.part")[0], 0.3)
    for _ in range(2):
        assert b"its backup is kept" in cli("backup", *STORE, "copy", code=1).stderr
        assert cli("cat", "--store", "copy", "a").stdout == b"".join(bodies)


def test_a_backup_passes_once_a_damaged_archives_files_are_stored_again(three_archives, cli):
    daemon, _ = three_archives
    flip(daemon.archives("run/*")[1])
    daemon.start().wait_event("file stored again")
    daemon.stop()
    assert b"stored again" in cli("backup", *STORE, "copy").stderr


def test_what_is_no_store_does_not_pass(three_archives, cli, tmp_path):
    (tmp_path / "empty").mkdir()
    for command in (["verify"], ["ls"]):
        assert b"there is no store" in cli(*command, "--store", "empty", code=1).stderr
    cli("backup", *STORE, "copy")
    (tmp_path / "copy/.streamd/journal.db").unlink()
    assert b"never finished" in cli("verify", "--store", "copy", code=1).stderr


def test_a_cut_file_keeps_its_folder_only_while_it_is_there(serve, run, reads, cli):
    append(run / "a.fq", reads(50))
    append(run / "b.fq.gz", gzip.compress(reads(300))[:-500])
    serve(watching()).stop()
    assert b"damaged: run/b.fq.gz" in cli("verify", *STORE, "--against", "run", code=1).stdout
    (run / "b.fq.gz").unlink()
    assert b"only a part of run/b.fq.gz" in cli("verify", *STORE, "--against", "run").stderr
    cli("verify", *STORE, code=1)


def test_the_backup_of_an_older_store_keeps_its_version(three_archives, cli, tmp_path):
    (tmp_path / "store/.streamd/version").write_text("1\n")
    cli("backup", *STORE, "copy")
    assert (tmp_path / "copy/.streamd/version").read_text() == "1\n"
