"""Senders are told apart, and without the token none learns what another has stored."""

import asyncio
import contextlib
import http.client
import subprocess
import zlib

import httpx
import pytest

from daemon_probes import HTTP, journal
from harness import STREAMD, Disk, free_port, wait_for
from streamd.client import Client

ME, OTHER = "a secret of my own", "a secret of another"


def url(daemon, stream="a"):
    return f"http://127.0.0.1:{daemon.port('http')}" + f"/v1/streams/{stream}" * bool(stream)


def post(daemon, stream, body, **fields):
    """All of the answer but its date."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", daemon.port("http"))) as client:
        headers = {f"Streamd-{name}": str(value) for name, value in fields.items()}
        client.request("POST", f"/v1/streams/{stream}", body, headers)
        answer = client.getresponse()
        return answer.status, answer.read(), [field for field in answer.getheaders() if field[0] != "date"]


def test_twenty_commands_append_equal_lines(serve, tmp_path):
    daemon = serve(HTTP)
    (line := tmp_path / "line").write_bytes(b"20.5\n")
    senders = [subprocess.Popen([STREAMD, "send", "--append", url(daemon), line]) for _ in range(20)]
    assert [sender.wait() for sender in senders] == [0] * 20
    assert daemon.read("a") == b"20.5\n" * 20


async def test_appends_are_stored_once_through_lost_answers_and_restarts(serve, monkeypatch):
    daemon, real_post, seen = (
        serve(f'[[http]]\nurl = "127.0.0.1:{free_port()}"'),
        httpx.AsyncClient.post,
        set(),
    )

    async def lose_first_answer(self, address, content, headers):
        answer = await real_post(self, address, content=content, headers=headers)
        if (request := str(headers)) in seen:
            return answer
        seen.add(request)
        if len(seen) in (10, 35):
            daemon.kill()
            daemon.start()
        raise httpx.ReadError("lost")

    async def append_thrice():
        async with Client(url(daemon, "")) as client:
            for _ in range(3):
                await client.append("a", b"20.5\n")

    monkeypatch.setattr(httpx.AsyncClient, "post", lose_first_answer)
    await asyncio.gather(*(append_thrice() for _ in range(20)))
    assert daemon.read("a") == b"20.5\n" * 60


def test_a_number_counts_only_once_it_is_stored_and_only_for_one_body(serve, tmp_path):
    disk = Disk(tmp_path)
    daemon = serve(HTTP, env=disk.env)
    disk.fill()
    assert post(daemon, "a", b"one", Sender=ME, Sequence=1)[0] == 503
    disk.free()
    tries = [(b"one", 1), (b"one", 1), (b"two", 1), (b"two", 2), (b"one", 1)]
    statuses = [post(daemon, "a", body, Sender=ME, Sequence=number)[0] for body, number in tries]
    assert statuses == [200, 200, 409, 200, 409]
    for fields in (
        {"Sender": ME},
        {"Sender": "short", "Sequence": 3},
        {"Sender": ME, "Sequence": 3, "Offset": 6},
    ):
        assert post(daemon, "a", b"bad", **fields)[0] == 400
    assert daemon.read("a") == b"onetwo"


async def test_what_is_kept_of_senders_is_bounded(serve):
    daemon, sizes = serve(HTTP), []
    for start in (0, 1000):
        for first in range(start, start + 1000, 100):
            await asyncio.gather(
                *(
                    asyncio.to_thread(post, daemon, "a", b"x", Sender=f"{number:016}", Sequence=0)
                    for number in range(first, first + 100)
                )
            )
        with journal(daemon) as database:
            sizes += database.execute("SELECT count(*), sum(length(place)) FROM cursors").fetchall()
    assert sizes[0] == sizes[1]
    assert post(daemon, "a", b"x", Sender=f"{1100:016}", Sequence=0)[0] == 200
    assert daemon.read("a") == b"x" * 2000


@pytest.mark.parametrize("kind", ["lines", "fastq"])
def test_records_of_two_senders_stay_whole(serve, cli, reads, kind):
    daemon = serve(HTTP)
    a1, a2, b = [reads(1) if kind == "fastq" else b"%d %s\n" % (n, b"x" * 400) for n in range(3)]
    with subprocess.Popen(
        [STREAMD, "send", "--append", url(daemon)], stdin=subprocess.PIPE, bufsize=0
    ) as slow:
        slow.stdin.write(a1 + a2[:250])
        wait_for(lambda: daemon.read("a"))
        cli("send", "--append", url(daemon), input=b)
        slow.stdin.write(a2[250:] + b"no end")
    assert (slow.returncode, daemon.read("a")) == (0, a1 + b + a2 + b"no end")


async def test_appends_above_the_limit_are_cut_between_lines(serve):
    daemon, lines = serve(HTTP + "[limits]\nbody = 1000"), [b"a" * 700 + b"\n", b"b" * 333 + b"\n"]
    async with Client(url(daemon, "")) as one, Client(url(daemon, "")) as other:
        await asyncio.gather(one.append("a", lines[0] * 30), other.append("a", lines[1] * 30))
    assert sorted(daemon.read("a").splitlines(keepends=True)) == sorted(lines * 30)


def test_without_the_token_no_answer_depends_on_what_others_stored(serve):
    daemons = {content: serve(HTTP, folder=f"{len(content)}") for content in (b"", b"pin=1", b"pin=2345")}
    guesses = [
        (b"", {}),
        (b"pin=1", {"Offset": 0}),
        (b"", {"Offset": 5}),
        (b"", {"Offset": 6}),
        (b"", {"CRC32": zlib.crc32(b"pin=1")}),
        (b"x", {"CRC32": zlib.crc32(b"pin=1")}),
        (b"x", {}),
        (b"x", {"Sender": ME, "Sequence": 0}),
    ]
    answers, with_a_key = [], []
    for content, daemon in daemons.items():
        if content:
            assert post(daemon, "a", content, Key=OTHER, Offset=0)[0] == 200
            with_a_key.append([post(daemon, "a", body, Key=ME, **fields) for body, fields in guesses])
        answers.append([post(daemon, "a", body, **fields) for body, fields in guesses])
    assert answers[0] == answers[1] == answers[2]
    [metrics] = {daemon.request("GET", "/metrics") for daemon in daemons.values()}
    assert b"streamd_healthy 1" in metrics[1]
    assert with_a_key[0] == with_a_key[1]
    for found in (answers[0], with_a_key[0]):
        assert [status for status, _, _ in found] == [401] * 6 + [200] * 2


def test_a_key_opens_a_stream_until_another_writes_to_it(serve):
    daemon = serve(HTTP)
    assert post(daemon, "a", b"mine", Key=ME)[:2] == (200, b'{"size":4}\n')
    daemon.kill()
    assert post(daemon.start(), "a", b"ne!", Key=ME, Offset=2)[:2] == (200, b'{"size":5}\n')
    daemon.post("a", b"secret")
    assert post(daemon, "a", b"more", Key=ME)[:2] == (200, b"{}\n")
    assert post(daemon, "a", b"", Key=ME)[0] == post(daemon, "a", b"s", Key=ME, Offset=5)[0] == 401


def test_send_asks_for_the_token_for_anothers_stream(serve, cli, tmp_path):
    daemon, elsewhere = serve(HTTP), {"XDG_STATE_HOME": str(tmp_path / "other")}
    cli("send", url(daemon), input=b"one\n", env=elsewhere)
    assert (tmp_path / "other" / "streamd" / "key").stat().st_mode & 0o777 == 0o600
    assert b"--token-file" in cli("send", url(daemon), input=b"one\ntwo\n", code=1).stderr
    cli("send", url(daemon), "--token-file", "store/.streamd/token", input=b"one\ntwo\n")
    assert cli("send", "--append", url(daemon), input=b"three\n").stdout == b"a has 6 bytes more\n"
    assert daemon.read("a") == b"one\ntwo\nthree\n"
    cli("send", url(daemon, "b"), input=b"no home", env={"XDG_STATE_HOME": "/dev/null"})
