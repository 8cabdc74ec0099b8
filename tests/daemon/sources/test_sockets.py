import contextlib
import socket
import ssl
import struct
import subprocess
import time

import pytest

from harness import Disk, wait_for

LISTEN = '[[listen]]\nurl = "tcp://127.0.0.1:0"\n'
CUT = "connection cut while it was still sending"


def connect(daemon):
    return socket.create_connection(("127.0.0.1", daemon.port("raw")), timeout=60)


def contents(daemon):
    return sorted(daemon.read(name) for name in daemon.streams())


def test_nc_is_a_complete_client(serve, program, reads, tmp_path, cli):
    daemon = serve("", "--listen", "tcp://127.0.0.1:0", "--listen", f"unix://{tmp_path}/in.sock")
    first, second = reads(20_000), b"\0\xff no line end"
    tcp = next(event["address"] for event in daemon.events("listening") if event["address"].startswith("127"))
    subprocess.run([program("nc"), "-N", *tcp.split(":")], input=first, check=True)
    subprocess.run([program("nc"), "-N", "-U", tmp_path / "in.sock"], input=second, check=True)
    daemon.kill()  # the daemon's close said that all was durable
    assert contents(daemon) == [second, first]
    daemon.start().stop()
    assert sorted(cli("decompress", "-c", path).stdout for path in daemon.archives()) == [second, first]


def test_a_connections_archive_closes_with_it(serve):
    daemon = serve(LISTEN)
    with connect(daemon) as connection:
        connection.sendall(b"data")
    assert daemon.wait_event("archive closed")["content"] == 4


def test_sigterm_drains_an_open_connection(serve, reads):
    daemon, content = serve(LISTEN), reads(1000) + b"@half"
    with connect(daemon) as connection:
        connection.sendall(content)
        daemon.stop()
    assert contents(daemon) == [content]
    assert (len(daemon.archives()), daemon.archives("*.part")) == (1, [])


@pytest.mark.parametrize("kind", ["lines", "fastq"])
def test_merging_keeps_records_whole(serve, reads, kind):
    daemon = serve(LISTEN + 'name = "all"\nmerge = true')
    a1, a2, b1, b2 = [reads(1) if kind == "fastq" else b"%d %s\n" % (n, b"x" * 400) for n in range(4)]
    with connect(daemon) as a, connect(daemon) as b:
        a.sendall(a1 + a2[:250])
        wait_for(lambda: daemon.read("all") == a1)
        b.sendall(b1 + b2[:250])
        wait_for(lambda: daemon.read("all") == a1 + b1)
        a.sendall(a2[250:])
    daemon.stop()
    assert daemon.read("all") == a1 + b1 + a2
    assert daemon.read(daemon.wait_event("connection ended inside a record")["stream"]) == b2[:250]


def last_words(connection):
    """What the daemon says before it resets the connection."""
    words = b""
    with pytest.raises(ConnectionResetError):
        while piece := connection.recv(100):
            words += piece
    return words


def test_limits_refuse_with_a_reason_and_a_reset(serve, tmp_path):
    disk = Disk(tmp_path)
    daemon = serve(LISTEN + "[limits]\nconnections = 1", env=disk.env)
    disk.fill()
    with connect(daemon) as first:
        first.sendall(b"data")
        daemon.wait_event("journal cannot be written")
        with connect(daemon) as second:
            assert last_words(second) == b"streamd: there are already 1 connections\n"
        assert daemon.wait_event("connection refused")["level"] == "error"
        disk.free()
    daemon.stop()
    daemon.configure(LISTEN + 'idle_timeout = "100ms"')
    with connect(daemon.start()) as quiet:
        assert last_words(quiet) == b"streamd: nothing arrived for 0.1 s\n"


def test_bytes_that_get_no_stream_are_a_loss(serve):
    daemon = serve(LISTEN + "[limits]\nstreams = 1")
    with connect(daemon) as first, connect(daemon) as second:
        first.sendall(b"kept")
        daemon.wait_event("new stream")
        second.sendall(b"refused")
        assert last_words(second) == b"streamd: there are already 1 live streams\n"
    assert daemon.wait_event("connection refused")["subject"] == "tcp://127.0.0.1:0"


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_only_a_connection_that_is_stored_to_its_end_closes_cleanly(serve, end):
    daemon = serve(LISTEN)
    with connect(daemon) as whole, connect(daemon) as cut:
        whole.sendall(b"whole")
        whole.shutdown(socket.SHUT_WR)
        assert whole.recv(1) == b""
        cut.sendall(b"cut")
        wait_for(lambda: contents(daemon) == [b"cut", b"whole"])
        getattr(daemon, end)()
        assert last_words(cut) == b""


def test_a_stop_under_a_sender_and_a_senders_reset_are_losses(serve):
    daemon = serve(LISTEN)
    with connect(daemon) as connection:
        connection.sendall(b"data")
        daemon.wait_event("new stream")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    assert "reset" in daemon.wait_event(CUT)["cause"]
    with connect(daemon) as connection, pytest.raises(ConnectionError):
        connection.sendall(b"data")
        daemon.wait_event("new stream", 2)
        daemon.process.terminate()
        while True:
            connection.sendall(b"more")
            time.sleep(0.002)
    assert daemon.wait_event(CUT, 2)["cause"] == "the listener is stopping"


def test_the_quietest_connection_gives_way_and_keeps_what_it_sent(serve):
    daemon = serve(LISTEN + "[limits]\nconnections = 2")
    with connect(daemon) as older, connect(daemon) as silent:
        older.sendall(b"older")
        wait_for(lambda: contents(daemon) == [b"older"])
        with connect(daemon) as newer:
            assert b"this was the quietest" in last_words(silent)
            newer.sendall(b"newer")
            wait_for(lambda: contents(daemon) == [b"newer", b"older"])
            time.sleep(1.1)
            with connect(daemon):
                assert b"this was the quietest" in last_words(older)


def test_tls_needs_the_client_certificate(serve, certificate):
    (authority, _), pair = certificate("server"), certificate("client")
    daemon = serve(LISTEN + 'tls_cert = "server.crt"\ntls_key = "server.key"\ntls_client_ca = "client.crt"')
    context = ssl.create_default_context(cafile=authority)
    with context.wrap_socket(connect(daemon), server_hostname="127.0.0.1"):
        assert "TLS" in daemon.wait_event("connection refused")["cause"]
    context.load_cert_chain(*pair)
    with context.wrap_socket(connect(daemon), server_hostname="127.0.0.1") as connection:
        for count in (1, 2):
            connection.sendall(b"known" * 100_000)
            wait_for(lambda count=count: contents(daemon) == [b"known" * 100_000 * count])


def test_a_fast_sender_is_pushed_back_while_nothing_can_be_stored(serve, tmp_path):
    disk, piece, sent = Disk(tmp_path), bytes(1 << 20), 0
    daemon = serve(LISTEN, env=disk.env)
    disk.fill()
    with connect(daemon) as connection:
        connection.settimeout(0.5)
        with contextlib.suppress(TimeoutError):
            while True:
                sent += connection.send(piece)
                assert sent < 100 << 20
        disk.free()
    assert daemon.wait_event("archive closed")["content"] == sent
