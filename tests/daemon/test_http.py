import asyncio
import json
import random
import socket
import ssl
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from daemon_probes import EAGER, HTTP, archived, health
from harness import STREAMD, free_port, wait_for
from streamd import StreamdError
from streamd.client import Client


def get(daemon, name, **headers):
    return daemon.request(
        "GET", f"/v1/streams/{name}", None, {"Authorization": f"Bearer {daemon.token}", **headers}
    )


def answer_to(daemon, request):
    with socket.create_connection(("127.0.0.1", daemon.port("http")), timeout=60) as connection:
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
    assert json.loads(subprocess.check_output([*curl, "--data-binary", "@-"], input=content)) == {
        "size": len(content)
    }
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
    head = b"POST /v1/streams/a HTTP/1.1\r\nHost: localhost\r\n"
    assert answer_to(daemon, head + b"Content-Length: 1001\r\n\r\n").startswith(b"HTTP/1.1 413")
    assert daemon.request("POST", "/v1/streams/a", iter([bytes(600)] * 2))[0] == 413
    assert answer_to(daemon, head + b"X: " + b"x" * 66_000).startswith(b"HTTP/1.1 431")
    assert daemon.request("POST", "/v1/streams/a", b"x", {"Streamd-Offset": "-1"})[0] == 400
    assert daemon.read("a") == bytes(1000)


def test_idle_connections_are_closed_and_half_a_body_is_not_stored(serve):
    daemon = serve(HTTP + '[limits]\nhttp_idle = "300ms"')
    assert answer_to(daemon, b"").startswith(b"HTTP/1.1 408")
    half = b"POST /v1/streams/a HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\nhalf"
    assert answer_to(daemon, half).startswith(b"HTTP/1.1 408")
    daemon.stop()
    assert daemon.streams() == []


def test_connections_are_limited(serve):
    daemon = serve(HTTP + "[limits]\nconnections = 1")
    with socket.create_connection(("127.0.0.1", daemon.port("http"))) as first:
        first.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert first.recv(1000).startswith(b"HTTP/1.1 200")
        assert answer_to(daemon, b"").startswith(b"HTTP/1.1 503")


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
