import gzip
import io
import os
import random
import shutil
import subprocess
import sys
import time

import pytest

from daemon_probes import LOGS, append, stored
from daemon_probes import watching as config
from harness import ROOT, STREAMD, wait_for
from streamd.archive.summary import summarize
from streamd.daemon.config import Packing, Watch
from streamd.daemon.journal.open_archive import OpenArchive
from streamd.daemon.journal.stream import Stream
from streamd.daemon.monitoring.health import Health
from streamd.daemon.sources.folders import deletion
from streamd.daemon.sources.folders.folder import Folder, Tree
from streamd.daemon.sources.folders.folder_feed import FolderFeed
from streamd.files import opened
from streamd.store.reader import StoreReader


def summary(path):
    return summarize(io.BytesIO(path.read_bytes()).read)


def test_a_run_folder_comes_back(serve, run, reads, restore, program):
    batches = {f"fastq_pass/barcode0{n % 2}/x_{n}.fastq.gz": reads(50) for n in range(6)}
    names = list(batches)
    append(run / names[0], gzip.compress(batches[names[0]]))
    append(run / "report.html", b"not reads")
    daemon = serve(config())
    for name in names[1:]:
        append(run / name, gzip.compress(batches[name]))
        wait_for(lambda name=name: batches[name] in daemon.read(f"run/{os.path.dirname(name)}"))  # noqa: PTH120
    blocks = reads(500)
    append(
        run / "b.fq.gz",
        subprocess.run([program("bgzip")], input=blocks, capture_output=True, check=True).stdout,
    )
    odd = os.fsdecode(b".x.smd/caf\xe9 \n%.fastq")
    plain = {"empty.fastq": b"", odd: reads(3)[:-1]}
    for name, content in plain.items():
        append(run / name, content)
    daemon.stop()

    files = restore()
    assert files["b.fq.gz"][12:14] == b"BC"
    unpacked = {name: gzip.decompress(data) if name.endswith(".gz") else data for name, data in files.items()}
    assert unpacked == batches | plain | {"b.fq.gz": blocks}
    [archive] = daemon.archives("barcode01/*")
    found = summary(archive)
    assert (found.segments, found.codecs[0].name, len(found.files)) == (1, "dna", 3)


def test_flags_alone_serve_a_folder(serve, run, reads, restore):
    content = reads(10)
    for name in ("a.txt", "b.fastq", "skip/c.txt", "keep/skip.txt"):
        append(run / name, content)
    serve("", "--watch", run, "--include", "*.txt", "--exclude", "skip").stop()
    assert restore() == {"a.txt": content, "keep/skip.txt": content}


def test_links_pipes_and_the_store_itself_are_passed_over(serve, tmp_path, run, cli):
    append(tmp_path / "secret" / "s.txt", b"secret\n")
    (run / "folder").symlink_to(tmp_path / "secret")
    (run / "link.txt").symlink_to(tmp_path / "secret" / "s.txt")
    os.mkfifo(run / "pipe.txt")
    append(run / "a.txt", b"text\n")
    append(run / ".snapshot" / "hourly.0" / "a.txt", b"text\n")
    daemon = serve(config('include = ["*"]'), "--store", run / "store")
    daemon.store = run / "store"
    stored(daemon, b"text\n")
    daemon.stop()
    assert (daemon.streams(), daemon.read("run")) == (["run"], b"text\n")


def test_files_that_grow_together_interleave_by_whole_records(serve, run, reads, restore):
    daemon = serve(config(settle="1h"))
    a, b = [reads(1) for _ in range(3)], [reads(1) for _ in range(3)]
    expected = b""
    for step in range(3):
        for name, records in (("a.fastq", a), ("b.fastq", b)):
            end = len(b"".join(records[: step + 1])) + 200
            have = (run / name).stat().st_size if step else 0
            append(run / name, b"".join(records)[have:end])
            stored(daemon, expected := expected + records[step])
    assert restore() == {"a.fastq": b"".join(a), "b.fastq": b"".join(b)}


def test_a_partial_last_line_waits_through_a_crash(serve, run, restore):
    daemon = serve(config(LOGS, settle="1h"))
    append(run / "a.log", b"one\ntw")
    stored(daemon, b"one\n")
    daemon.kill()
    assert restore(code=1) == {"a.log.partial": b"one\n"}
    append(run / "a.log", b"o\n")
    stored(daemon.start(), b"one\ntwo\n")
    assert restore() == {"a.log": b"one\ntwo\n"}


def test_two_files_with_the_same_first_lines(serve, run, reads, restore):
    daemon, same = serve(config()), reads(100)
    append(run / "a.fastq", same)
    stored(daemon, same)
    files = {"a.fastq": same, "b.fastq": same + reads(1), "c.fastq": same}
    append(run / "b.fastq", files["b.fastq"])
    append(run / "c.fastq", same)
    daemon.stop()
    assert restore() == files


@pytest.mark.parametrize("name", ["a.fastq", "b.fastq"])
def test_a_reused_inode(serve, run, reads, restore, name):
    first, second = reads(20), reads(30)
    append(run / "a.fastq", first)
    daemon = serve(config())
    daemon.stop()
    # The same inode with other content, whatever the file system's habits.
    (run / "a.fastq").write_bytes(second)
    (run / "a.fastq").rename(run / name)
    daemon.start().stop()
    assert restore() == {"a.fastq.~1~" if name == "a.fastq" else "a.fastq": first, name: second}


@pytest.mark.parametrize("include", [LOGS, 'include = ["*.log*"]'])
def test_rotation_during_downtime(serve, run, restore, include):
    daemon, expected = serve(config(include)), b""
    for text in (b"first\n", b"second\n"):
        append(run / "a.log", text)
        stored(daemon, expected := expected + text)
        daemon.kill()
        append(run / "a.log", b"late " + text)
        expected += b"late " + text
        if (run / "a.log.1").exists():
            (run / "a.log.1").rename(run / "a.log.2")
        (run / "a.log").rename(run / "a.log.1")
        append(run / "a.log", b"new\n")
        stored(daemon.start(), expected := expected + b"new\n")
    daemon.stop()
    assert daemon.read("run") == expected
    assert restore() == {path.name: path.read_bytes() for path in run.iterdir()}


def test_copytruncate(serve, run, restore):
    daemon = serve(config(LOGS))
    append(run / "a.log", b"old\n")
    stored(daemon, b"old\n")
    # The copy has a line that the daemon never saw, and the file soon outgrows its old size.
    append(run / "a.log.1", b"old\nunseen\n")
    (run / "a.log").write_bytes(b"new and longer\n")
    stored(daemon, b"old\nunseen\nnew and longer\n")
    assert restore() == {"a.log.1": b"old\nunseen\n", "a.log": b"new and longer\n"}


def test_a_change_in_the_middle_of_a_large_file_keeps_both_versions(serve, run, reads, restore):
    daemon, first = serve(config(settle="1h")), reads(4000)
    append(run / "a.fastq", first)
    stored(daemon, first)
    with (run / "a.fastq").open("r+b") as file:
        file.seek(len(first) // 2)
        file.write(b"NN")
    daemon.stop()
    assert restore() == {"a.fastq.~1~": first, "a.fastq": (run / "a.fastq").read_bytes()}
    assert "was rewritten" in restore.errors


def test_a_half_written_gz_is_reported_and_completed_later(serve, run, reads, restore):
    daemon, content = serve(config()), reads(300)
    packed = gzip.compress(content)
    append(run / "a.fastq.gz", packed[: len(packed) // 2])
    assert "cut short" in daemon.wait_event("file incomplete")["cause"]
    [(name, part)] = restore(code=1).items()
    assert name == "a.fastq.gz.partial"
    assert 0 < len(gzip.decompress(part)) < len(content)
    daemon.kill()
    append(run / "a.fastq.gz", packed[len(packed) // 2 :])
    stored(daemon.start(), content)
    assert {name: gzip.decompress(data) for name, data in restore().items()} == {"a.fastq.gz": content}


def test_a_gz_with_a_wrong_checksum_is_never_complete_or_deleted(serve, run, reads, restore):
    packed = bytearray(gzip.compress(reads(3000)))
    packed[-6] ^= 1
    append(run / "a.fastq.gz", packed)
    daemon = serve(config('delete = true\ndelete_after = "1ms"'))
    assert "damaged" in daemon.wait_event("file incomplete")["cause"]
    daemon.stop()
    assert list(restore(code=1)) == ["a.fastq.gz.partial"]
    assert (run / "a.fastq.gz").exists()


def test_a_partial_line_is_stored_when_its_file_is_deleted(serve, run, restore):
    append(run / "a.log", b"one\ntw")
    daemon = serve(config(LOGS, settle="1h"))
    stored(daemon, b"one\n")
    (run / "a.log").unlink()
    stored(daemon, b"one\ntw")
    daemon.stop()
    assert restore() == {"a.log": b"one\ntw"}


@pytest.mark.parametrize("journal", ["behind", "lost"])
def test_cursors_are_recovered_from_the_archives(serve, run, reads, restore, tmp_path, journal):
    first, second = reads(10), reads(10)
    append(run / "a.fastq", first)
    daemon = serve(config())
    daemon.stop()
    shutil.copytree(daemon.store / ".streamd", tmp_path / "earlier")
    append(run / "a.fastq", second)
    append(run / "b.fastq", first)
    stored(daemon.start(), first + second + first)
    daemon.kill()
    shutil.rmtree(daemon.store / ".streamd")
    assert restore() == {"a.fastq": first + second, "b.fastq": first}
    if journal == "behind":
        shutil.copytree(tmp_path / "earlier", daemon.store / ".streamd")
    append(run / "b.fastq", second)
    daemon.start().stop()
    assert daemon.read("run") == 2 * (first + second)


def test_files_in_a_damaged_open_archive_are_stored_again(serve, run, reads, restore):
    content = reads(200)
    append(run / "a.fastq", content)
    daemon = serve(config('[[http]]\nurl = "127.0.0.1:0"'))
    stored(daemon, content)
    [archive] = daemon.archives("run/*.part")
    wait_for(
        lambda: (
            daemon.request(
                "HEAD",
                "/v1/streams/run",
                None,
                {"Authorization": f"Bearer {daemon.token}", "Range": "bytes=0-0"},
            )[0]
            == 206
        )
    )
    assert daemon.post("other", b"this commit takes the cursor along") == 200
    daemon.kill()
    os.truncate(archive, 1000)
    daemon.start().wait_event("archive damaged")
    daemon.stop()
    assert restore() == {"a.fastq": content}
    assert "stored again" in restore.errors


@pytest.mark.parametrize("sign", ["final_summary_FAX1_abc_def.txt", "Logs/FastqComplete.txt"])
def test_the_end_of_a_run_closes_its_archives(serve, run, reads, sign):
    daemon, content = serve(config()), reads(10)
    append(run / "one" / "fastq_pass" / "a.fastq", content)
    append(run / "two" / "fastq_pass" / "a.fastq", content)
    stored(daemon, content, "run/two/fastq_pass")
    append(run / "one" / sign, b"")
    assert daemon.wait_event("archive closed")["stream"] == "run/one/fastq_pass"
    assert len(daemon.archives("*.smd")) == len(daemon.archives("*.part")) == 1


def test_a_lone_file_after_an_idle_close_does_not_wait_for_a_batch(serve, run, reads):
    daemon, content = serve(config(packer='close_idle = "200ms"')), reads(5)
    append(run / "0.fastq", content)
    daemon.wait_event("archive closed")
    append(run / "1.fastq", more := reads(1))
    stored(daemon, content + more)


def test_sources_are_deleted_only_as_configured(serve, run, reads, restore):
    content = reads(20)
    append(run / "a.fastq", content)
    append(run / "b.fastq.gz", gzip.compress(content))
    daemon = serve(config())
    for settings, left in [
        ("", ["a.fastq", "b.fastq.gz"]),
        ("delete = true", ["a.fastq", "b.fastq.gz"]),
        ('delete = true\ndelete_after = "1ms"', []),
    ]:
        daemon.stop()
        daemon.configure(config(settings))
        daemon.start().stop()
        assert sorted(path.name for path in run.iterdir()) == left
    files = restore()
    assert files["a.fastq"] == gzip.decompress(files["b.fastq.gz"]) == content


def test_a_source_is_kept_if_its_archive_does_not_give_it_back(serve, run, reads, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import streamd.daemon.upkeep.audit as a\na.Audit._walk = lambda *_: []"
    )
    append(run / "a.fastq", reads(200))
    daemon = serve(config(), env={"PYTHONPATH": str(tmp_path)})  # or it would store the file again
    daemon.stop()
    [archive] = daemon.archives()
    data = bytearray(archive.read_bytes())
    data[len(data) // 2] ^= 1
    archive.write_bytes(data)
    daemon.configure(config('delete = true\ndelete_after = "1ms"'))
    daemon.start().wait_event("source kept")
    daemon.stop()
    assert (run / "a.fastq").exists()


def test_a_malformed_file_is_logged_once(serve, run, reads, restore):
    content = b"".join(reads(20) + b"@bad\nACGT\n+\nII\n" for _ in range(10)) + reads(1)
    append(run / "a.fastq", content)
    daemon = serve(config(packer='[[route]]\nmatch = "*"\ncodec = "dna"\noptions = {chunk_size = 8000}'))
    daemon.stop()
    [event] = daemon.events("codec event")
    assert (event["file"], event["offset"]) == ("run/a.fastq", content.index(b"@bad"))
    assert restore() == {"a.fastq": content}


def test_restore_needs_few_descriptors(serve, run, tmp_path, program):
    contents = {f"{n}.fastq.gz": random.Random(n).randbytes(20).hex().encode() + b"\n" for n in range(1200)}
    for name, content in contents.items():
        append(run / name, gzip.compress(content))
    daemon = serve(config())
    daemon.stop()
    command = [
        program("prlimit"),
        "--nofile=32",
        STREAMD,
        "restore",
        "--store",
        daemon.store,
        "-o",
        tmp_path / "out",
    ]
    subprocess.run(command, check=True)
    assert {
        path.name: gzip.decompress(path.read_bytes()) for path in (tmp_path / "out/run").iterdir()
    } == contents


def test_the_demo_runs(tmp_path, reads):
    (tmp_path / "reads.fastq").write_bytes(reads(100))
    command = [sys.executable, ROOT / "bench" / "demo.py", tmp_path / "reads.fastq"]
    output = subprocess.check_output(
        command, env=os.environ | {"PYTHONPATH": str(ROOT / "tests" / "support")}
    )
    assert b"came back byte for byte" in output


def test_sigterm_in_a_busy_folder_takes_the_latest_files(serve, run, reads, restore):
    files = {"big.fastq": reads(3000) * 12, "late.fastq": reads(1)[:-1]}
    append(run / "big.fastq", files["big.fastq"])
    daemon = serve(
        config(settle="1h", packer='[[route]]\nmatch = "*"\ncodec = "dna"\noptions = {chunk_size = 100000}')
    )
    wait_for(lambda: daemon.archives("*.part"))
    append(run / "late.fastq", files["late.fastq"])
    daemon.stop()
    assert restore() == files


def waiting_daemon(serve, count):
    """A daemon that has seen `count` files, and is in no hurry to pack them."""
    daemon = serve('[[watch]]\npath = "run"\npoll = "20ms"\n[packer]\nflush_after = "1h"')
    with StoreReader(daemon.store) as store:
        wait_for(lambda: sum(len(paths) for _, paths in store.journal.unstored().values()) == count)
    return daemon


def test_restore_names_the_files_that_are_not_archived_yet(serve, run, reads, restore):
    first, more = reads(5), reads(5)
    append(run / "grows.fastq", first)
    serve(config()).stop()
    for name in ("grows.fastq", "new/a.fastq", "new/b.fastq"):
        append(run / name, more)
    daemon = waiting_daemon(serve, 3)
    assert restore(code=1) == {"grows.fastq": first}
    assert "run/grows.fastq is not archived yet" in restore.errors
    assert all(f"run/new/{name}.fastq is not archived yet" in restore.errors for name in "ab")
    daemon.stop()
    assert restore() == {"grows.fastq": first + more, "new/a.fastq": more, "new/b.fastq": more}


def test_a_waiting_file_that_vanishes_during_downtime_is_reported(serve, run, reads):
    append(run / "a.fastq", reads(5))
    daemon = waiting_daemon(serve, 1)
    daemon.kill()
    (run / "a.fastq").unlink()
    assert daemon.start().wait_event("file vanished before it was stored")["file"] == str(run / "a.fastq")


def feed_of(run, **watch):
    stream = Stream(1, "run", True, OpenArchive(run.parent, "run"))
    stream.feed = FolderFeed(run.parent, stream, Folder(Tree(Watch(path=run, **watch)), ()), Health())
    return stream.feed


def test_files_there_at_the_start_have_waited_since_they_were_written(run, monkeypatch):
    append(run / "a.fastq", b"x")
    tomorrow = time.time() + 24 * 3600
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    (feed := feed_of(run)).look({b"a.fastq": []})
    assert feed.backlog.since + Packing().max_wait < time.monotonic()


def test_upper_case_extensions_are_taken(serve, run, reads, restore):
    content = reads(5)
    append(run / "A.FASTQ", content)
    append(run / "B.Fq.GZ", gzip.compress(content))
    serve(config()).stop()
    files = restore()
    assert files["A.FASTQ"] == gzip.decompress(files["B.Fq.GZ"]) == content


@pytest.mark.parametrize(("name", "restored"), [("b.fastq", "b.fastq"), ("b.done", "a.fastq")])
def test_a_settled_file_that_is_renamed_is_stored_once(serve, run, reads, restore, name, restored):
    append(run / "a.fastq", content := reads(5))
    daemon = serve(config())
    daemon.stop()
    (run / "a.fastq").rename(run / name)
    daemon.start().stop()
    assert (daemon.read("run"), restore()) == (content, {restored: content})


def test_a_source_that_its_writer_has_open_is_not_deleted(serve, run, reads, restore):
    first, second = reads(5), reads(5)
    append(run / "done.fastq", first)
    with (run / "rare.fastq").open("wb", buffering=0) as writer:
        writer.write(first)
        daemon = serve(config('delete = true\ndelete_after = "1ms"'))
        daemon.stop()
        writer.write(second)
    assert [path.name for path in run.iterdir()] == ["rare.fastq"]
    daemon.start().stop()
    assert (list(run.iterdir()), restore()) == ([], {"done.fastq": first, "rare.fastq": first + second})


def test_a_source_that_a_writer_opens_during_its_comparison_is_not_deleted(serve, run, reads, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "from streamd.store.decoded_files import DecodedFile, Likeness\n"
        f"DecodedFile.likeness = lambda *_, kept=[]: kept.append(open('{run}/a.fastq', 'ab')) or Likeness(1)"
    )
    append(run / "a.fastq", reads(5))
    serve(config('delete = true\ndelete_after = "1ms"'), env={"PYTHONPATH": str(tmp_path)}).stop()
    assert (run / "a.fastq").exists()


@pytest.mark.parametrize(("kind", "is_believed"), [("ext4", True), ("nfs4", False), ("cifs", False)])
def test_a_share_refuses_leases_whether_or_not_there_is_a_writer(run, monkeypatch, kind, is_believed):
    device = f"{os.major(run.stat().st_dev)}:{os.minor(run.stat().st_dev)}"
    monkeypatch.setattr("streamd.open_writers._MOUNTS", mounts := run / "mountinfo")
    mounts.write_text(f"1 0 0:9999 / /a rw - nfs4 b:/ rw\n2 1 {device} / /c rw shared:1 - {kind} d rw\n")
    with (run / "a.fastq").open("wb"), opened(run, os.O_RDONLY) as folder:
        assert deletion.has_writer(folder, b"a.fastq") == is_believed


def test_a_file_that_is_moved_over_another_takes_its_name(serve, run, reads, restore):
    append(run / "a" / "x.fastq", replaced := reads(5))
    append(run / "b" / "x.fastq", moved := reads(5))
    daemon = serve(config())
    daemon.stop()
    (run / "b" / "x.fastq").rename(run / "a" / "x.fastq")
    daemon.start().stop()
    assert restore() == {"a/x.fastq": moved, "a/x.fastq.~1~": replaced, "b/x.fastq": moved}


def test_moved_files_are_stored_once_and_come_back_where_they_are(serve, run, reads, restore, cli):
    a, b, own = reads(5), reads(5), reads(5)
    append(run / "old" / "a.fastq", a)
    append(run / "old" / "b.fastq", b)
    append(run / "other" / "own.fastq", own)
    daemon = serve(config())
    daemon.stop()
    (run / "old").rename(run / "new")
    daemon.start().wait_event("archive closed", stream="run/old")
    (run / "new" / "b.fastq").rename(run / "other" / "b.fastq")
    daemon.wait_event("file renamed", to="run/other/b.fastq")
    daemon.stop()
    daemon.start().stop()
    assert not daemon.events("file renamed")
    assert {name: daemon.read(name) for name in daemon.streams()} == {"run/old": a + b, "run/other": own}
    assert restore() == {"new/a.fastq": a, "other/b.fastq": b, "other/own.fastq": own}
    for glob, content in (("run/new", a), ("run/other", b + own)):
        assert cli("cat", "--store", "store", glob).stdout == content


@pytest.mark.parametrize("then", ["grows", "is replaced at home", "goes home", "is to be deleted"])
def test_what_becomes_of_a_moved_file(serve, run, reads, restore, then):
    first, second = reads(5), reads(5)
    append(home := run / "old" / "a.fastq", first)
    daemon = serve(config())
    daemon.stop()
    (run / "old").rename(run / "new")
    daemon.start().wait_event("archive closed")
    expected = {"old/a.fastq": first, "new/a.fastq": first}
    if then == "grows":
        append(run / "new" / "a.fastq", second)
        expected["new/a.fastq"] += second
    elif then == "is replaced at home":
        append(home, second)
        expected |= {"old/a.fastq.~1~": first, "old/a.fastq": second}
    elif then == "goes home":
        (run / "new").rename(run / "old")
        del expected["new/a.fastq"]
    else:
        daemon.configure(config('delete = true\ndelete_after = "1ms"'))
        daemon.reload()
    daemon.wait_event("file renamed", to="run/old/a.fastq")
    daemon.stop()
    assert restore() == expected


@pytest.mark.parametrize("why", ["differs", "expired"])
def test_a_moved_file_that_the_store_lacks_is_stored(serve, run, reads, why):
    append(path := run / "a.fastq", content := reads(5))
    daemon = serve(config())
    daemon.stop()
    if why == "differs":
        before = path.stat()
        path.write_bytes(content := content.replace(b"A", b"T"))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    else:
        daemon.archives()[0].unlink()
    (run / "new").mkdir()
    path.rename(run / "new" / "a.fastq")
    daemon.start().stop()
    assert daemon.read("run/new") == content


class Lines:
    """A turn that takes every whole line."""

    chunk_size, has_room, taken = 1 << 20, True, b""

    def suits(self, buffer, fill, is_new):
        return True

    def next_size(self, buffer, fill, is_last, shared):
        fill(self.chunk_size)
        return len(buffer) if is_last() else buffer.rfind(b"\n") + 1

    def put(self, cut):
        self.taken += cut.data


def test_a_file_that_grows_after_it_has_settled_waits_by_its_size_to_settle_again(tmp_path, run, monkeypatch):
    monkeypatch.setattr("streamd.daemon.sources.folders.folder_feed._RECHECK_RATE", 1)
    feed = feed_of(run, settle=0)

    def turn():
        feed.look({b"a.fq": []})
        feed.take(lines := Lines(), flush=False)
        feed.stream.apply(feed.commit())
        feed.refresh()
        return lines.taken, feed.stream.files[b"a.fq"].settled is not None

    append(run / "a.fq", b"line\n" * 200)
    assert turn() == (b"line\n" * 200, True)
    append(run / "a.fq", b"more\nunfinished")
    assert turn() == (b"more\n", False)
    assert feed.backlog.recheck_at > time.monotonic() + 900
    feed.hurry(0)  # as when the daemon stops
    assert turn() == (b"unfinished", True)
