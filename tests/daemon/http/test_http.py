import asyncio
import contextlib
import gzip
import http.client
import io
import json
import random
import select
import socket
import ssl
import stat
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import zstandard

from daemon_probes import EAGER, HTTP, ZSTD, archived, health
from harness import STREAMD, Disk, free_port, wait_for
from streamd import StreamdError
from streamd.client import Client

HEAD = b"POST /v1/streams/a HTTP/1.1\r\nHost: localhost\r\n"
KEEPALIVE_TIMER = "02"


def get(daemon, name, **headers):
    return daemon.request(
        "GET", f"/v1/streams/{name}", None, {"Authorization": f"Bearer {daemon.token}", **headers}
    )


def connect(daemon, protocol="http"):
    return socket.create_connection(("127.0.0.1", daemon.port(protocol)), timeout=60)


def tcp_states(port):
    """The timer of each socket to or from this port, and whether it has bytes queued."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    ours = [row for row in rows if f"0100007F:{port:04X}" in row[1:3]]
    return [(row[5][:2], row[4] != "00000000:00000000") for row in ours]


def answer_to(daemon, request):
    with connect(daemon) as connection:
        connection.sendall(request)
        return connection.recv(1000)


def test_curl_is_a_complete_client(serve, program, reads):
    daemon, content = serve("", "--http", "127.0.0.1:0"), reads(5000)
    curl = [
        program("curl"),
        "-sSf",
        "--noproxy",
        "*",
        f"http://127.0.0.1:{daemon.port('http')}/v1/streams/a/b%20c",
    ]
    assert json.loads(subprocess.check_output([*curl, "--data-binary", "@-"], input=content)) == {}
    size = subprocess.check_output([*curl, "--oauth2-bearer", daemon.token, "-X", "POST"])
    assert json.loads(size) == {"size": len(content)}
    assert (
        subprocess.check_output([*curl, "--oauth2-bearer", daemon.token]) == content == daemon.read("a/b c")
    )


def test_an_acknowledged_body_survives_a_kill(serve):
    daemon = serve(HTTP)
    assert daemon.post("a", b"one") == 200
    daemon.kill()
    assert daemon.read("a") == b"one"
    assert daemon.start().post("a", b"two", offset=3) == 200
    assert get(daemon, "a") == (200, b"onetwo")


@pytest.mark.parametrize("archived", [False, True])
def test_a_retry_with_an_offset_is_harmless(serve, archived):
    daemon = serve(HTTP)
    assert daemon.post("a", b"hello", offset=0) == 200
    if archived:
        daemon.stop()
        daemon.start()
    assert daemon.post("a", b"hello", offset=0) == 200
    assert daemon.post("a", b"lo world", offset=3) == 200
    assert daemon.post("a", b"HELLO", offset=0) == 409
    assert daemon.post("a", b"gap", offset=12) == 409
    assert daemon.read("a") == b"hello world"


def test_racing_retries_are_stored_once(serve):
    daemon = serve(HTTP)
    with ThreadPoolExecutor(4) as pool:
        for offset in range(0, 100, 5):
            assert set(pool.map(daemon.post, ["a"] * 4, [b"%4d\n" % offset] * 4, [offset] * 4)) == {200}
    assert daemon.read("a") == b"".join(b"%4d\n" % offset for offset in range(0, 100, 5))


def test_ranges_span_archives_and_the_journal(serve):
    daemon, content = serve(HTTP), random.Random(0).randbytes(300)
    for at in (0, 100):
        daemon.post("a", content[at : at + 100])
        daemon.stop()
        daemon.start()
    daemon.post("a", content[200:])
    for text, part in {
        "0-0": content[:1],
        "50-249": content[50:250],
        "100-": content[100:],
        "-7": content[-7:],
        "299-999": content[299:],
    }.items():
        assert get(daemon, "a", Range=f"bytes={text}") == (206, part)
    assert get(daemon, "a", Range="bytes=300-")[0] == 416
    assert get(daemon, "missing")[0] == 404
    daemon.archives()[0].unlink()
    assert get(daemon, "a")[0] == 410
    assert get(daemon, "a", Range="bytes=100-") == (206, content[100:])


def test_defaults_keep_others_out(serve):
    daemon = serve(HTTP)
    assert daemon.post("a", b"private") == 200
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer \xe9"}):
        assert daemon.request("GET", "/v1/streams/a", None, headers)[0] == 401
    for headers in ({"Host": "evil.example"}, {"Origin": "https://evil.example"}, {"Origin": "null"}):
        assert daemon.request("POST", "/v1/streams/a", b"x", headers)[0] == 403
    token = daemon.token
    daemon.stop()
    daemon.start().post("b", b"more")
    assert (daemon.token, daemon.read("a")) == (token, b"private")
    assert token not in daemon.log_path.read_text()
    assert not [
        path for path in [daemon.store, *daemon.store.rglob("*")] if stat.S_IMODE(path.stat().st_mode) & 0o077
    ]


def test_bad_names_are_refused(serve):
    daemon = serve(HTTP + '[[listen]]\nurl = "tcp://127.0.0.1:0"')
    names = [
        "",
        "..",
        "a/../../b",
        "%2e%2e/b",
        "/etc/x",
        "a//b",
        ".streamd/token",
        "a/00000000-0.smd",
        "a%00",
        "a%ff",
        "x" * 256,
        "a/" * 600 + "a",
    ]
    for name in names:
        assert daemon.request("POST", f"/v1/streams/{name}", b"x")[0] == 400, name
    assert daemon.post("socket/a", b"x") == 409
    daemon.stop()
    assert daemon.streams() == []


def test_limits_refuse_with_a_reason(serve):
    daemon = serve(HTTP + "[limits]\nbody = 1000\nstreams = 2")
    assert daemon.post("a", bytes(1000)) == daemon.post("b", b"x") == daemon.post("b", b"y") == 200
    assert daemon.request("POST", "/v1/streams/c", b"x") == (503, b"there are already 2 live streams\n")
    assert health(daemon) == (503, b"new streams are refused\n")
    assert answer_to(daemon, HEAD + b"Content-Length: 1001\r\n\r\n").startswith(b"HTTP/1.1 413")
    assert daemon.request("POST", "/v1/streams/a", iter([bytes(600)] * 2))[0] == 413
    assert answer_to(daemon, HEAD + b"X: " + b"x" * 66_000).startswith(b"HTTP/1.1 431")
    assert daemon.request("POST", "/v1/streams/a", b"x", {"Streamd-Offset": "-1"})[0] == 400
    assert daemon.read("a") == bytes(1000)


def test_idle_connections_are_closed_and_half_a_body_is_not_stored(serve):
    daemon = serve(HTTP + '[limits]\nhttp_idle = "300ms"')
    assert answer_to(daemon, b"").startswith(b"HTTP/1.1 408")
    half = b"POST /v1/streams/a HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\nhalf"
    assert answer_to(daemon, half).startswith(b"HTTP/1.1 408")
    daemon.stop()
    assert daemon.streams() == []


@pytest.mark.parametrize("trailer", [False, True])
@pytest.mark.parametrize(
    "fields", [b"X: " + b"x" * 120_000 + b"\r\n", b"X: x\r\n" * 20_000], ids=["one", "many"]
)
def test_headers_that_arrive_at_once_are_limited_too(serve, fields, trailer):
    daemon = serve(HTTP)
    framing = b"Transfer-Encoding: chunked\r\n"
    rest = (
        framing + b"\r\n1\r\nx\r\n0\r\n" + fields + b"\r\n"
        if trailer
        else fields + b"Content-Length: 1\r\n\r\nx"
    )
    assert answer_to(daemon, HEAD + rest).startswith(b"HTTP/1.1 431")
    assert daemon.request("POST", "/v1/streams/a", b"fits", {"X": "x" * 65_000})[0] == 200
    assert daemon.read("a") == b"fits"


@pytest.mark.parametrize("step", [1, 1000])
def test_a_request_for_an_upgrade_is_an_ordinary_one(serve, step):
    daemon, upgrade = serve(HTTP), HEAD + b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n"
    requests = [
        upgrade + b"Content-Length: 4\r\n\r\none\n",
        upgrade + b"Transfer-Encoding: chunked\r\n\r\n2\r\ntw\r\n2\r\no\n\r\n0\r\n\r\n",
        HEAD + b"Content-Length: 6\r\n\r\nthree\n",
        upgrade.replace(b"h2c", b"websocket") + b"Connection: close\r\nContent-Length: 4\r\n\r\nfour",
    ]
    with connect(daemon) as connection, connection.makefile("rb") as answers:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for at in range(0, len(data := b"".join(requests)), step):
            connection.sendall(data[at : at + step])
        assert answers.read().count(b"HTTP/1.1 200") == 4
    with connect(daemon) as connection:
        connection.sendall(upgrade + b"Content-Length: 9\r\n\r\nhalf")
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(100) == b""
    assert answer_to(daemon, b"POST /v1/streams/a HTTP/1.0\r\nHost: localhost\r\n\r\n").startswith(
        b"HTTP/1.1 411"
    )
    assert daemon.read("a") == b"one\ntwo\nthree\nfour"


@pytest.mark.parametrize("more", [[], ["-H", "Transfer-Encoding: chunked"]])
def test_curl_that_asks_for_http2(serve, program, reads, more):
    daemon, content = serve(HTTP), reads(5000)
    url = f"http://127.0.0.1:{daemon.port('http')}/v1/streams/a"
    curl = [program("curl"), "-sSf", "--noproxy", "*", "--http2", *more, "--data-binary", "@-", url, url]
    subprocess.run(curl, input=content, check=True)
    assert daemon.read("a") == content * 2


def test_compressed_bodies_are_decoded(serve):
    daemon, text = serve(HTTP), random.Random(0).randbytes(30_000).hex().encode()
    bodies = [
        ("gzip", gzip.compress(text)),
        ("X-GZip", gzip.compress(text[:7]) + gzip.compress(b"") + gzip.compress(text[7:])),
        ("deflate", zlib.compress(text)),
        ("zstd", zstandard.compress(text[:7]) + zstandard.compress(text[7:])),
        ("identity", text),
        ("gzip, zstd", zstandard.compress(gzip.compress(text))),
    ]
    for coding, body in bodies:
        assert daemon.request("POST", "/v1/streams/a", body, {"Content-Encoding": coding})[0] == 200, coding
    chunked = b"\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(bodies[0][1]), bodies[0][1])
    for codings, status in ((b"gzip, chunked", b"200"), (b"br, chunked", b"501"), (b"gzip", b"400")):
        assert answer_to(daemon, HEAD + b"Transfer-Encoding: " + codings + chunked).split()[1] == status
    assert daemon.read("a") == text * 7


def test_compressed_bodies_that_are_bad_or_too_large_store_nothing(serve):
    daemon = serve(HTTP + '[limits]\nbody = "1MiB"')

    def status(coding, body):
        return daemon.request("POST", "/v1/streams/a", body, {"Content-Encoding": coding})[0]

    for coding, compress in (
        ("gzip", gzip.compress),
        ("deflate", zlib.compress),
        ("zstd", zstandard.compress),
    ):
        good = compress(b"20.5\n" * 1000)
        bad = [good[:-1], good[:5], good + b"x", good + b"garbage" * 9, good + good[:-1], b"plain text"]
        assert [status(coding, body) for body in bad] == [400] * len(bad), coding
        assert status(coding, compress(bytes((1 << 20) + 1))) == 413
    assert status("br", b"x") == status("gzip, gzip, gzip", b"x") == 415
    before = daemon.usage("VmHWM")
    with zstandard.ZstdCompressor().stream_writer(bomb := io.BytesIO(), closefd=False) as writer:
        for _ in range(1000):
            writer.write(bytes(1 << 20))
    assert status("zstd", bomb.getvalue()) == 413
    assert daemon.usage("VmHWM") - before < 50_000
    assert daemon.streams() == []
    assert status("gzip", gzip.compress(bytes(1 << 20))) == 200


def test_quiet_connections_give_way(serve):
    daemon = serve(HTTP + '[[listen]]\nurl = "tcp://127.0.0.1:0"\n[limits]\nconnections = 20')
    for protocol in ("raw", "http"):
        with contextlib.ExitStack() as stack:
            for _ in range(60):
                stack.enter_context(connect(daemon, protocol))
            assert (daemon.post("a", b"x"), health(daemon)[0]) == (200, 200)
            assert daemon.status()["connections"] <= 36


def test_busy_connections_are_limited_but_leave_room_for_monitoring(serve, tmp_path):
    disk = Disk(tmp_path)
    daemon = serve(HTTP + '[[listen]]\nurl = "tcp://127.0.0.1:0"\n[limits]\nconnections = 1', env=disk.env)
    disk.fill()
    with connect(daemon, "raw") as busy:
        busy.sendall(b"data")
        daemon.wait_event("journal cannot be written")
        assert daemon.request("POST", "/v1/streams/a", b"x") == (503, b"there are already 1 connections\n")
        assert health(daemon) == (503, b"journal cannot be written\n")


def test_a_trickling_upload_gives_up_its_connection(serve):
    daemon = serve(HTTP + "[limits]\nconnections = 1")
    with connect(daemon) as slow:
        slow.sendall(HEAD + b"Expect: 100-continue\r\nContent-Length: 100000\r\n\r\n")
        assert b"100 Continue" in slow.recv(100)
        wait_for(lambda: slow.send(b"x") and daemon.post("b", b"x") == 200)
        assert slow.recv(100).startswith(b"HTTP/1.1 408")
    assert daemon.streams() == ["b"]


def test_slow_uploads_give_up_their_memory(serve):
    size = 16 << 20
    daemon = serve(HTTP + f"[limits]\nbody = {size}\n" + ZSTD)
    with contextlib.ExitStack() as stack:
        slow = [stack.enter_context(connect(daemon)) for _ in range(4)]
        for connection in slow:
            connection.sendall(HEAD + b"Content-Length: %d\r\n\r\n" % size + bytes(size - 1))
        wait_for(lambda: not any(unsent for _, unsent in tcp_states(daemon.port("http"))))
        assert daemon.post("small", b"x") == 200
        assert not select.select(slow, [], [], 0)[0]
        assert daemon.post("large", bytes(8 << 20)) == 200
        [dropped] = select.select(slow, [], [], 60)[0]
        assert dropped.recv(100).startswith(b"HTTP/1.1 408")
        slow.remove(dropped)
        slow[0].sendall(b"\0")
        assert slow[0].recv(100).startswith(b"HTTP/1.1 200")


def test_slow_readers_give_way(serve):
    daemon, content = serve(HTTP + ZSTD), bytes(24 << 20)
    daemon.post("a", content)
    request = f"GET /v1/streams/a HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {daemon.token}\r\n\r\n"
    with contextlib.ExitStack() as stack:
        answers = []
        for _ in range(4):
            (connection := stack.enter_context(connect(daemon))).sendall(request.encode())
            answers.append(stack.enter_context(http.client.HTTPResponse(connection)))
            answers[-1].begin()
        assert daemon.post("a", content[:9], offset=0) == 200
        assert get(daemon, "a", Range="bytes=0-2") == (206, content[:3])
        whole = 0
        for answer in answers:
            with contextlib.suppress(http.client.IncompleteRead, ConnectionError):
                assert answer.read() == content
                whole += 1
    assert whole == 3


@pytest.mark.parametrize("protocol", ["http", "raw"])
def test_connections_have_keepalives(serve, protocol):
    daemon = serve(HTTP + '[[listen]]\nurl = "tcp://127.0.0.1:0"')
    with connect(daemon, protocol):
        wait_for(lambda: KEEPALIVE_TIMER in [timer for timer, _ in tcp_states(daemon.port(protocol))])


async def test_tls_with_a_client_certificate(serve, certificate, cli):
    (authority, _), (cert, key) = certificate("server"), certificate("client")
    daemon = serve(HTTP + 'tls_cert = "server.crt"\ntls_key = "server.key"\ntls_client_ca = "client.crt"')
    url = f"https://127.0.0.1:{daemon.port('http')}"
    async with Client(url, tls=ssl.create_default_context(cafile=authority), patience=0) as client:
        with pytest.raises(StreamdError):
            await client.append("a", b"stranger")
    cli("send", f"{url}/v1/streams/a", "--cacert", authority, "--cert", cert, "--key", key, input=b"known")
    assert daemon.read("a") == b"known"


async def test_the_client_over_a_unix_socket(serve, tmp_path):
    path = tmp_path / "http.sock"
    serve("[limits]\nbody = 1000", "--http", f"unix://{path}")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    content = random.Random(0).randbytes(5000)
    async with Client(unix=path) as client:
        assert await client.append("a?#%", content) == 5000
        assert await client.append("a?#%", b"end") == 5003
        assert b"".join([piece async for piece in client.read("a?#%", 10)]) == content[10:] + b"end"


def test_send_resumes_and_refuses_another_file(serve, cli, reads):
    daemon, content = serve(EAGER), reads(100)
    url = f"http://127.0.0.1:{daemon.port('http')}/v1/streams/a"
    cli("send", url, input=content[:10_000])
    cli("send", url, input=content)
    cli("send", url, input=content)
    changed = content[:5000] + b"#" + content[5001:]
    assert b"are not the sender's" in cli("send", url, input=changed, code=1).stderr
    assert b"are not the sender's" in cli("send", url, input=changed + b"more", code=1).stderr
    assert b"already has" in cli("send", url, input=content[:9], code=1).stderr
    cli("send", "--append", url, input=b"more")
    assert daemon.read("a") == content + b"more"


def test_send_outlasts_a_restart_of_the_daemon(serve):
    port = free_port()
    daemon = serve(f'[[http]]\nurl = "127.0.0.1:{port}"')
    with subprocess.Popen(
        [STREAMD, "send", f"http://127.0.0.1:{port}/v1/streams/a"], stdin=subprocess.PIPE, bufsize=0
    ) as sender:
        sender.stdin.write(b"before\n")
        wait_for(lambda: daemon.read("a"))
        daemon.kill()
        sender.stdin.write(b"during\n")
        daemon.start()
    assert (sender.returncode, daemon.read("a")) == (0, b"before\nduring\n")


def test_send_gives_up_with_one_line(cli):
    result = cli("send", f"http://127.0.0.1:{free_port()}/v1/streams/a", "--patience", "100ms", code=1)
    assert result.stderr.startswith(b"streamd: gave up on")
    assert result.stderr.count(b"\n") == 1


async def test_appends_from_several_tasks_are_all_stored(serve):
    daemon = serve(HTTP)
    async with Client(f"http://127.0.0.1:{daemon.port('http')}") as client:
        await asyncio.gather(*(client.append("a", b"20.5\n") for _ in range(10)))
    assert daemon.read("a") == b"20.5\n" * 10


def test_bodies_with_no_line_end_are_packed_and_a_cut_line_waits(serve):
    daemon = serve(EAGER + '[[route]]\nmatch = "*"\ncodec = "text"')
    daemon.post("cut", b"whole\nha")
    for count in (1, 2):
        daemon.post("a", b'{"t": 20.5}')
        archived(daemon, 11 * count)
    archived(daemon, 6, "cut")


def test_health_returns_once_there_is_room_for_a_stream(serve):
    daemon = serve(HTTP + "[limits]\nstreams = 1")
    assert (daemon.post("a", b"x"), daemon.post("b", b"x"), health(daemon)[0]) == (200, 503, 503)
    daemon.configure(HTTP + '[limits]\nstreams = 1\n[packer]\nclose_idle = "10ms"')
    daemon.reload()
    wait_for(lambda: health(daemon)[0] == 200)
