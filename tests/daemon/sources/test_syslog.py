"""Syslog from logger, rsyslog and Python's logging."""

import contextlib
import logging.handlers
import signal
import socket
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamd
from daemon_probes import HTTP, ZSTD, health
from harness import Daemon, wait_for
from streamd.daemon import config
from streamd.daemon.sources.syslog_messages import MAX_MESSAGE, Frames, host_of

SYSLOG = '[[syslog]]\nurl = "udp://127.0.0.1:0"\n[[syslog]]\nurl = "tcp://127.0.0.1:0"\n' + HTTP + ZSTD
LINES = [f"line {number} é".encode() for number in range(200)]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("syslog"), SYSLOG) as daemon:
        yield daemon.start()


def received(daemon, tag, count):
    def found():
        records = streamd.Store(daemon.store).records() if daemon.streams() else []
        tagged = [record for record in records if tag.encode() in record.payload]
        return len(tagged) >= count and tagged

    return wait_for(found, f"{count} messages of {tag}")


def send_and_close(daemon, data):
    """Returns the daemon's last words, and raises if it resets."""
    with socket.create_connection(("127.0.0.1", daemon.port("syslog/tcp"))) as connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        return connection.recv(1000)


@pytest.mark.parametrize("flags", ["--udp --rfc3164", "--udp", "--tcp --rfc3164", "--tcp --octet-count"])
def test_logger(daemon, program, flags):
    tag, port = f"logger{flags.replace(' ', '')}-", daemon.port(f"syslog/{flags[2:5]}")
    command = [program("logger"), "-n", "127.0.0.1", "-P", str(port), "-t", f"{tag}tag", *flags.split()]
    subprocess.run(command, input=b"\n".join(LINES), check=True)
    records = received(daemon, f"{tag}tag", len(LINES))
    assert [record.payload[record.payload.index(b"line ") :] for record in records] == LINES
    assert {record.stream.partition(".")[0] for record in records} == {
        "syslog/" + socket.gethostname().partition(".")[0]
    }


def test_rsyslog_forwards_in_each_way(daemon, program, tmp_path):
    ways = {
        "udp": f'port="{daemon.port("syslog/udp")}"',
        "lines": f'port="{daemon.port("syslog/tcp")}" protocol="tcp"',
        "counted": f'port="{daemon.port("syslog/tcp")}" protocol="tcp" TCP_Framing="octet-counted" '
        'template="RSYSLOG_SyslogProtocol23Format"',
    }
    script = f'global(workDirectory="{tmp_path}")\nmodule(load="imfile")\n'
    for way, settings in ways.items():
        (tmp_path / f"{way}.log").write_bytes(b"".join(line + b"\n" for line in LINES))
        script += f'input(type="imfile" file="{tmp_path}/{way}.log" tag="rsyslog-{way}:" ruleset="{way}")\n'
        script += f'ruleset(name="{way}") {{ action(type="omfwd" target="127.0.0.1" {settings}) }}\n'
    (tmp_path / "rsyslog.conf").write_text(script)
    with subprocess.Popen([program("rsyslogd"), "-n", "-iNONE", "-f", tmp_path / "rsyslog.conf"]) as rsyslog:
        try:
            for way in ways:
                payloads = [record.payload for record in received(daemon, f"rsyslog-{way}", len(LINES))]
                assert [payload[payload.index(b"line ") :] for payload in payloads] == LINES
        finally:
            rsyslog.terminate()


@pytest.mark.parametrize(("name", "kind"), [("udp", socket.SOCK_DGRAM), ("tcp", socket.SOCK_STREAM)])
def test_pythons_handler_names_no_host_and_ends_with_nul(daemon, name, kind):
    handler = logging.handlers.SysLogHandler(("127.0.0.1", daemon.port(f"syslog/{name}")), socktype=kind)
    for number in range(2):
        handler.emit(logging.makeLogRecord({"msg": f"python-{name} {number}", "levelname": "INFO"}))
    found = [(record.stream, record.payload) for record in received(daemon, f"python-{name}", 2)]
    handler.close()
    assert found == [("syslog/127.0.0.1", f"<14>python-{name} {number}".encode()) for number in range(2)]


def test_the_further_lines_of_a_message_stay_with_its_host(daemon):
    lines = [b"<11>Oct  1 22:14:15 web app: trace", b"\tat trace.run(App.java:7)", b"<11>trace of no host"]
    send_and_close(daemon, b"".join(line + b"\n" for line in lines))
    assert {(record.topic, record.payload) for record in received(daemon, "trace", 3)} == set(
        zip(["web", "web", "127.0.0.1"], lines, strict=True)
    )


def test_a_clean_close_means_that_all_is_stored_and_a_cut_message_is_a_loss(serve):
    daemon = serve(SYSLOG)
    assert send_and_close(daemon, b"13 <1>two\nlines\n5 <1>ab<1>no count") == b""
    assert health(daemon)[0] == 200
    with pytest.raises(ConnectionResetError):
        send_and_close(daemon, b"99 <1>cut")
    assert b"cut" in health(daemon)[1]
    with contextlib.suppress(OSError):
        send_and_close(daemon, b"x" * (MAX_MESSAGE + 1))
    assert "longer than" in daemon.wait_event("connection refused")["cause"]
    daemon.kill()
    payloads = [record.payload for record in streamd.Store(daemon.store).records()]
    assert payloads[:4] == [b"<1>two\nlines", b"<1>ab", b"<1>no count", b"<1>cut"]


def test_each_datagram_is_stored_or_counted_as_lost(serve):
    daemon, count = serve(SYSLOG), 1200
    address = "127.0.0.1", daemon.port("syslog/udp")
    daemon.process.send_signal(signal.SIGSTOP)
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for number in range(count):  # more than the kernel's buffer holds
            sender.sendto(b"<1>%d " % number + b"x" * 30_000, address)
    daemon.process.send_signal(signal.SIGCONT)
    daemon.stop()
    dropped = int(daemon.events("datagrams dropped")[-1]["cause"].split()[0])
    numbers = [int(record.payload[3:].split()[0]) for record in streamd.Store(daemon.store).records()]
    assert numbers == sorted(set(numbers)) and len(numbers) == count - dropped > 0


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ('url = "127.0.0.1:514"', "udp://HOST:PORT or tcp://HOST:PORT"),
        ('url = "udp://0.0.0.0:514"', "needs `allow_insecure = true`"),
        ('url = "udp://127.0.0.1:514"\ntls_cert = "c"', "needs a `url` with tcp://"),
    ],
)
def test_bad_settings(tmp_path, settings, cause):
    (tmp_path / "c.toml").write_text(f'store = "s"\n[[syslog]]\n{settings}')
    with pytest.raises(streamd.StreamdError, match=cause):
        config.load(tmp_path / "c.toml")


@given(st.lists(st.from_regex(rb"<1>[0-9 <a]{0,12}", fullmatch=True)), st.booleans(), st.integers(1, 20))
def test_messages_are_found_wherever_a_read_ends(messages, is_counted, step):
    data = b"".join(b"%d %s" % (len(each), each) if is_counted else each + b"\n" for each in messages)
    frames = Frames()
    assert [each for at in range(0, len(data), step) for each in frames.add(data[at : at + step])] == messages
    assert frames.rest() == (b"", False)


@pytest.mark.parametrize(
    ("message", "host"),
    [
        (b"<34>1 2026-10-11T22:14:15.003Z pump.example su - ID47 - text", "pump.example"),
        (b"<34>1 - - su - - - text", None),
        (b"<34>Oct  1 22:14:15 gate-1 su: text", "gate-1"),
        (b"<34>2026-10-11T22:14:15.003+02:00 2001:db8::1 su: text", "2001:db8::1"),
        (b"<34>Oct 11 22:14:15 su: text", None),
        (b"<34>Oct 11 22:14:15 su[7]: text", None),
        (b"<34>Oct 11 22:14:15 ../x su: text", None),
        (b"<189>52: *Mar  1 00:01:02: %SYS-5-CONFIG_I: text", None),
    ],
)
def test_hosts(message, host):
    assert host_of(message) == host
