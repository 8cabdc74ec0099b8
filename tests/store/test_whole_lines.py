"""However text arrives, its lines are read whole, and what is stored is what was sent."""

import json
import socket
import struct
import subprocess

import pytest

import streamd
from daemon_probes import HTTP, ZSTD, append, stored, watching
from harness import STREAMD, wait_for
from streamd.store.lines import LINE_END, LineSplitter

LOG = [b"%d pump %d is running\n" % (number, number % 7) for number in range(2000)]
FRAMES = [struct.pack("<f", 20 + number / 7) for number in range(40)] + [b"text", b"a\nbc", b"\0\1\2\3"]
DOCUMENT = json.dumps({"pump": [1, 2]}, indent=1).encode()
POINTS = [b'note text="two\nlines" 1\n', b"cpu v=1 2", b"cpu v=2 3"]

# For each stream: what `cat` gives, and its records.
EXPECTED = {
    "bodies": (b"one\ntwo\nthree\nfour\nfive\n", [b"one", b"two\n", b"three", b"four\n", b"five"]),
    "numbers": (b"".join(b"%d\n" % number for number in range(40)), [b"%d" % number for number in range(40)]),
    "file": (b"a,b\r\n1,2", [b"a,b\r\n", b"1,2"]),
    "log": (b"".join(LOG), LOG),
    "offsets": (b"".join(LOG), LOG),
    "declared": (b"".join(LOG), LOG),
    "blocks": (b"".join(3 * LOG), 3 * LOG),
    "frames": (b"".join(FRAMES), FRAMES),
    "documents": (2 * (DOCUMENT + b"\n"), [DOCUMENT, DOCUMENT]),
    "appended": (b"a\nb\nc\n", [b"a\n", b"b", b"c"]),
    "influx/b/precision=s": (b'note text="two\nlines" 1\ncpu v=1 2\ncpu v=2 3\n', POINTS),
}


def fill(daemon):
    """Returns the bytes that each stream was sent."""
    log, sent = b"".join(LOG), {}
    pieces = [log[at : at + 5000] for at in range(0, len(log), 5000)]
    for name, bodies in {
        "bodies": [b"one", b"two\nthree", b"four\n", b"five"],
        "numbers": EXPECTED["numbers"][1],
        "file": [b"a,b\r\n1,2"],
        "log": [log],
        "blocks": [(3 * log)[: 1 << 16], (3 * log)[1 << 16 :]],
        "frames": FRAMES,
        "documents": [DOCUMENT, DOCUMENT],
    }.items():
        assert {daemon.post(name, body) for body in bodies} == {200}
        sent[name] = b"".join(bodies)
    for number, piece in enumerate(pieces):
        daemon.post("offsets", piece, offset=5000 * number)
        daemon.request("POST", "/v1/streams/declared", piece, {"Content-Type": "application/octet-stream"})
    for body in (POINTS[0] + POINTS[1], POINTS[2]):
        daemon.request("POST", "/write?db=b&precision=s", body)
    for text in (b"a\nb", b"c"):
        url = f"http://127.0.0.1:{daemon.port('http')}/v1/streams/appended"
        subprocess.run([STREAMD, "send", "--append", url], input=text, check=True, capture_output=True)
    return sent | {"offsets": log, "declared": log, "appended": b"a\nbc"}


def payloads(store, name):
    return [record.payload for record in streamd.Store(store).records(name)]


def test_in_the_journal_a_backup_and_the_archives(serve, cli, tmp_path):
    daemon = serve(HTTP + '[packer]\nflush_after = "1h"\n' + ZSTD + "options = { chunk_size = 4096 }")
    sent = fill(daemon)

    def check(store, *flags):
        assert {name: payloads(store, name) for name in EXPECTED} == {
            name: records for name, (_, records) in EXPECTED.items()
        }
        everything = b"".join(EXPECTED[name][0] + b"\n" * (name == "file") for name in sorted(EXPECTED))
        assert cli("cat", "--store", store, "*", *flags).stdout == everything
        assert {name: daemon.read(name) for name in sent} == sent

    check(daemon.store)
    cli("backup", "--store", "store", "copy")
    check(tmp_path / "copy")
    daemon.stop()
    check(daemon.store)
    check(daemon.store, "--since", "1h")
    assert cli("cat", "--store", "store", "file").stdout == sent["file"]
    lines = cli("cat", "--store", "store", "log", "--format", "jsonl").stdout.splitlines()
    assert [json.loads(line)["payload"].encode() for line in lines] == LOG


def test_a_follower_waits_for_the_rest_of_a_sockets_line(serve):
    daemon = serve('[[listen]]\nurl = "127.0.0.1:0"\n' + ZSTD)
    command = [STREAMD, "cat", "-f", "--store", daemon.store, "socket/*", "--format", "jsonl"]
    with (
        socket.create_connection(("127.0.0.1", daemon.port("raw"))) as connection,
        subprocess.Popen(command, stdout=subprocess.PIPE) as follower,
    ):
        try:
            for data, line in [(b"first\nsec", "first\n"), (b"ond\nthi", "second\n")]:
                connection.sendall(data)
                assert json.loads(follower.stdout.readline())["payload"] == line
        finally:
            follower.terminate()
    wait_for(lambda: payloads(daemon.store, "socket/*") == [b"first\n", b"second\n", b"thi"])
    *_, last = (store := streamd.Store(daemon.store)).records()
    assert [record.payload for record in store.records(until=last.time)] == [b"first\n", b"second\n"]
    assert list(store.records(since=last.time)) == [last]


def test_a_watched_files_line_goes_on_in_that_file_only(serve, run):
    daemon = serve(watching('include = ["*.log"]') + ZSTD)
    content = b""
    for name, data in [("a.log", b"one\ntw"), ("a.log", b"o\nthree"), ("b.log", b"four\n")]:
        append(run / name, data)
        stored(daemon, content := content + data)
    assert payloads(daemon.store, "run") == [b"one\n", b"two\n", b"three", b"four\n"]


ODD_LOGS = {
    "hole.log": [bytes(5000) + LOG[0], *LOG[1:]],  # as copytruncate leaves it
    "junk.log": [LOG[0], bytes(range(11, 256)) + b"\n", *LOG],
    "progress.log": [b"\b" * 12 + line for line in LOG],
    "latin.log": [b"Gr\xfc\xdfe " + line for line in LOG],
}


def test_watched_files_do_not_run_together_and_odd_logs_have_lines(serve, run, cli):
    read = b"@read\nACGT\n+\nIIII"
    files = {name: b"".join(lines) for name, lines in ODD_LOGS.items()}
    files |= {"b.fastq": b"@b" + read[1:], "a.fastq": read, "c.fastq": b"@c" + read[1:]}
    files |= {"1.bin": b"\0\1\2", "2.bin": b"\3\4", "1.part": b"x" * 100_000, "2.part": b"y"}
    daemon, content = serve(watching('include = ["*"]') + ZSTD), b""
    for name, data in files.items():
        append(run / name, data)
        stored(daemon, content := content + data)
    daemon.stop()

    def cat(glob):
        return cli("cat", "--store", "store", glob, "--mix").stdout

    assert cat("run/*.fastq") == b"\n".join(files[f"{name}.fastq"] for name in "abc")
    assert b"\n".join(files[f"{name}.fastq"] for name in "bac") in cat("run")
    assert cat("run/*.bin") == files["1.bin"] + files["2.bin"]
    assert cat("run/*.part") == files["1.part"] + files["2.part"]
    assert {name: payloads(daemon.store, f"run/{name}") for name in ODD_LOGS} == ODD_LOGS


@pytest.mark.parametrize("name", ODD_LOGS)
def test_a_slice_of_an_odd_log(name, cli, tmp_path):
    (tmp_path / "log.smd").write_bytes(streamd.compress(b"".join(ODD_LOGS[name]), codec="zstd"))
    assert cli("decompress", "-c", "log.smd", "--records", "2:3").stdout == b"".join(ODD_LOGS[name][1:3])


@pytest.mark.parametrize(
    ("pieces", "records"),
    [
        ([b"he", b"l", b"lo\nw", b"o", b"r", b"l", b"d", b"!"], [b"hello\n", b"world!"]),
        ([b"1", b"2"], [b"1", b"2"]),
        ([b"1", b"2", b"3", b"4", b"5", b"6\n"], [b"1", b"2", b"3", b"4", b"5", b"6\n"]),
        ([b"1", b"2", LINE_END, b"3\n"], [b"1", b"2", b"3\n"]),
        (
            [b"Gr\xfc\xdfe aus der Pumpstation\n\x1b[1m\n\n"],
            [b"Gr\xfc\xdfe aus der Pumpstation\n", b"\x1b[1m\n", b"\n"],
        ),
        ([b"\n\x0bthermometer\x10\x07"], [b"\n\x0bthermometer\x10\x07"]),
        ([b"".join(ODD_LOGS["progress.log"][:20])], ODD_LOGS["progress.log"][:20]),
        ([LOG[0], b"".join(ODD_LOGS["hole.log"][:20])], [LOG[0], *ODD_LOGS["hole.log"][:20]]),
        ([b"\x0a\x02\x10\x01" + b"".join(LOG[:9])], [b"\x0a\x02\x10\x01" + b"".join(LOG[:9])]),
        ([b"[\n1\n", b"]\n"], [b"[\n", b"1\n", b"]\n"]),
    ],
)
def test_pieces_that_say_nothing_of_their_lines(pieces, records):
    splitter = LineSplitter(has_points=False)
    found = [record for piece in pieces for record in splitter.add(0, piece)] + splitter.flush()
    assert [payload for _, payload in found] == records
