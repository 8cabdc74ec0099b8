import os
import shutil
import subprocess
import sys
from datetime import UTC, datetime

import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from daemon_probes import ZSTD
from harness import STREAMD, wait_for
from streamd.archive.marks import Arrivals, FileCursor
from streamd.archive.writer import Writer
from streamd.codecs.registry import Settings, codec_named
from streamd.store.names import check_name, escape
from streamd.store.reader import StoreReader
from streamd.store.selection import Selection

HTTP = '[[http]]\nurl = "127.0.0.1:0"\n'
EAGER = HTTP + '[packer]\nflush_after = "10ms"\n'


def write_archive(tmp_path, chunks, **options):
    (folder := tmp_path / "store" / "a").mkdir(parents=True)
    with (
        (folder / "00000000-0.smd").open("wb") as file,
        Writer(file.write, Settings("zstd", options=options)) as writer,
    ):
        for mark, data in chunks:
            writer.mark(mark)
            writer.write_chunk(data)


def file_chunk(name, data=b"data"):
    return FileCursor(0, 1, name, 0, len(data), xxhash.xxh3_128_digest(data), "whole", None, 0o4755, 0), data


def test_follow_goes_through_the_journal_archives_and_restarts(serve, tmp_path):
    daemon, expected = serve(HTTP), b""
    output = tmp_path / "followed"
    with (
        output.open("wb") as file,
        subprocess.Popen([STREAMD, "cat", "--store", daemon.store, "a", "--follow"], stdout=file) as cat,
    ):
        try:
            for config, end in [
                (EAGER, daemon.stop),
                (EAGER + "close_size = 200", daemon.kill),
                (HTTP, daemon.stop),
                (HTTP, daemon.kill),
            ]:
                for number in range(40):
                    line = b"line %d\n" % number
                    assert daemon.post("a", line) == 200
                    expected += line
                wait_for(lambda expected=expected: output.read_bytes() == expected)
                end()
                daemon.configure(config)
                daemon.start()
            assert cat.poll() is None
        finally:
            cat.terminate()
    assert output.read_bytes() == expected


def test_reading_while_the_packer_moves_bytes_misses_none(serve):
    daemon, expected = serve(HTTP + '[packer]\nflush_after = "1ms"\nclose_size = 400\n' + ZSTD), b""
    for number in range(300):
        daemon.post("a", line := b"line %d\n" % number)
        expected += line
        assert daemon.read("a") == expected
    daemon.wait_event("archive closed")


def test_since_and_until(serve, cli):
    daemon, times = serve(HTTP), []
    for word in (b"one ", b"two ", b"three ", b"four"):
        if word == b"four":
            daemon.stop()
            daemon.start()
        times.append(datetime.now(UTC).isoformat())
        daemon.post("a", word)
    cat = ["cat", "--store", "store", "a"]
    assert cli(*cat, "--since", times[1], "--until", times[2]).stdout == b"two "
    assert cli(*cat, "--since", times[2]).stdout == b"three \nfour\n"
    assert cli(*cat, "--since", "1h", "--until", times[3]).stdout == b"one \ntwo \nthree \n"
    assert b"not a time" in cli(*cat, "--since", "yesterday", code=2).stderr
    assert b"matches 'b'" in cli("cat", "--store", "store", "b", code=1).stderr


def test_a_time_range_decodes_only_its_own_segment(tmp_path, monkeypatch):
    write_archive(tmp_path, [(Arrivals(10 * n, [10], [n]), b"%9d\n" % n) for n in range(30)], segment_size=30)
    codec, decoded = codec_named("zstd"), []
    kind = type(codec.decoder(codec.preset("fast")))
    decode = kind.decode
    monkeypatch.setattr(kind, "decode", lambda *args: decoded.append(decode(*args)) or decoded[-1])
    with StoreReader(tmp_path / "store") as store:
        assert b"".join(store.read("a", Selection(since=16, until=17))).split() == [b"16"]
    assert b"".join(decoded).split() == [b"15", b"16"]


@pytest.mark.parametrize("rule", ["close_size = 10", 'close_age = "100ms"', 'close_idle = "100ms"'])
def test_archives_close_by_size_age_and_idle_time(serve, cli, rule):
    daemon = serve(EAGER + rule)
    daemon.post("a", b"data\n")
    daemon.wait_event("archive closed")
    assert cli("decompress", "-c", *daemon.archives()).stdout == b"data\n"


def test_offsets_go_on_after_closed_archives_are_deleted(serve):
    daemon = serve(HTTP)
    daemon.post("a", b"one")
    daemon.stop()
    shutil.rmtree(daemon.store / "a")
    assert daemon.start().post("a", b"two", offset=3) == 200
    daemon.stop()
    assert [path.name for path in daemon.archives()] == ["00000001-3.smd"]


def test_a_second_daemon_is_refused(serve, cli):
    serve()
    assert b"another daemon is using the store" in cli("serve", "--store", "store", code=1).stderr


def test_plain_streams_are_restored_as_files(serve, cli, tmp_path):
    daemon = serve(HTTP)
    for name in ("a", "a/b", "c"):
        daemon.post(name, name.encode())
    cli("restore", "--store", "store", "a", "-o", "out")
    found = {
        str(path.relative_to(tmp_path)): path.read_bytes()
        for path in tmp_path.glob("out/**/*")
        if path.is_file()
    }
    assert found == {"out/a.stream": b"a", "out/a/b": b"a/b"}
    assert b"already exists" in cli("restore", "--store", "store", "-o", "out", code=1).stderr
    cli("restore", "--store", "store", "-o", "out", "-f")


@pytest.mark.parametrize("name", ["../escaped", "a/../../escaped", "{}/escaped", "link/escaped"])
def test_restore_stays_in_its_folder(cli, tmp_path, name):
    write_archive(tmp_path, [file_chunk(name.format(tmp_path).encode())])
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "link").symlink_to(tmp_path)
    cli("restore", "--store", "store", "-o", "out", "-f", code=1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "store"]


def test_restore_replaces_a_link_instead_of_writing_through_it(cli, tmp_path):
    write_archive(tmp_path, [file_chunk(b"file")])
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "file").symlink_to(tmp_path / "victim")
    cli("restore", "--store", "store", "-o", "out", "-f")
    assert not (tmp_path / "victim").exists()
    assert (
        (tmp_path / "out" / "file").read_bytes(),
        (tmp_path / "out" / "file").stat().st_mode & 0o7777,
    ) == (b"data", 0o755)


NAMES = st.lists(
    st.sampled_from([b"/", b".", b"%", b"2E", b".smd", b"\xff", b"\n", b"x" * 200]) | st.binary(max_size=3)
)


@given(NAMES, NAMES)
def test_escaping_gives_valid_and_distinct_names(one, other):
    one, other = os.fsdecode(b"".join(one)), os.fsdecode(b"".join(other))
    assert (check_name(escape(one)) == check_name(escape(other))) == (one == other)


def test_compress_imports_nothing_of_the_daemon(tmp_path):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", STREAMD, "compress"],
        input=b"text",
        capture_output=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.decode().splitlines()}
    assert "click" in imported
    assert not imported & {"anyio", "structlog", "sqlite3", "httpx", "starlette"}
