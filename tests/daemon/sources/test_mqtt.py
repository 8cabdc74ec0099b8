import socket
import subprocess
import sys
import time

import pytest

from harness import Daemon, Disk, Line, broker, free_port, publisher, wait_for
from streamd.store.backup import back_up
from streamd.store.reader import StoreReader


def config(port, topics='"plant/#"'):
    return f'[[mqtt]]\nurl = "mqtt://127.0.0.1:{port}"\ntopics = [{topics}]\n'


@pytest.fixture
def port(tmp_path, program):
    program("mosquitto")
    with broker(tmp_path) as port:
        yield port


def publish(port, messages, retain=False):
    with publisher(port) as client:
        for receipt in [client.publish(topic, payload, 1, retain) for topic, payload in messages]:
            receipt.wait_for_publish(60)


def messages(daemon):
    with StoreReader(daemon.store) as store:
        return [message for name in store.streams() for message in store.messages(name)]


def payloads(daemon):
    return [message.payload for message in messages(daemon)]


def test_boundaries_times_and_binary_payloads_are_kept(serve, port):
    daemon = serve(config(port) + '[[route]]\nmatch = "*"\ncodec = "zstd"\noptions = {chunk_size = 100}')
    daemon.wait_event("subscribed")
    sent = [b"21.5", b"", b"two\nlines\n", bytes(range(256)) * 3, b""]
    before = time.time()
    publish(port, [("plant/a", payload) for payload in sent])
    wait_for(lambda: payloads(daemon) == sent)
    from_journal = messages(daemon)
    assert all(before <= message.time / 1e6 <= time.time() for message in from_journal)
    daemon.stop()
    assert messages(daemon) == from_journal
    assert daemon.read("mqtt/plant/a") == b"\n".join(sent) + b"\n"


def test_any_topic_gets_a_stream_inside_the_store(serve, port):
    daemon = serve(config(port, '"#"'))
    daemon.wait_event("subscribed")
    topics = [
        "/a",
        "a",
        "a/",
        "a//b",
        "../../x",
        ".",
        "%2E",
        "a/00000000-0.smd",
        "é" * 200,
        "a/" * 100,
        "x" * 5000,
    ]
    publish(port, [(topic, topic.encode()) for topic in topics])
    wait_for(lambda: len(messages(daemon)) == len(topics))
    daemon.stop()
    assert sorted((message.topic, message.payload.decode()) for message in messages(daemon)) == sorted(
        zip(topics, topics, strict=True)
    )
    assert len(daemon.streams()) == len(list((daemon.store / "mqtt").rglob("*.smd"))) == len(topics)


def test_the_broker_keeps_messages_while_the_daemon_is_away(serve, port):
    publish(port, [("plant/a", b"retained")], retain=True)
    daemon = serve(config(port))
    wait_for(lambda: payloads(daemon))
    daemon.stop()
    sent = [b"%d" % number for number in range(3000)]
    publish(port, [("plant/a", payload) for payload in sent])
    daemon.start()
    wait_for(lambda: sent[-1] in payloads(daemon))
    daemon.stop()
    assert payloads(daemon) == [b"retained", *sent]


def test_a_message_that_was_not_stored_is_not_acked(serve, port, tmp_path):
    disk = Disk(tmp_path)
    daemon = serve(config(port), env=disk.env)
    daemon.wait_event("subscribed")
    disk.fill()
    publish(port, [("plant/a", b"precious")])
    daemon.wait_event("journal cannot be written")
    daemon.kill()
    disk.free()
    assert payloads(daemon) == []
    daemon.start()
    wait_for(lambda: payloads(daemon) == [b"precious"])


def test_a_broker_that_is_away_is_reported_and_found_again(serve, tmp_path, program):
    program("mosquitto")
    port = free_port()
    daemon = serve(config(port))
    for count in (1, 2):
        daemon.wait_event("broker cannot be used", count)
        with broker(tmp_path, port):
            daemon.wait_event("subscribed", count)
            publish(port, [("plant/a", b"%d" % count)])
            wait_for(lambda count=count: b"%d" % count in payloads(daemon))


def test_topics_beyond_the_limit_share_a_stream(serve, port):
    daemon = serve(config(port) + "[limits]\nstreams = 2")
    daemon.wait_event("subscribed")
    publish(port, [(f"plant/{n}", b"x") for n in range(5)])
    wait_for(lambda: len(messages(daemon)) == 5)
    daemon.stop()
    assert not daemon.events("new streams are refused")
    assert daemon.streams() == ["mqtt/%overflow", "mqtt/plant/0", "mqtt/plant/1"]
    assert sorted(message.topic for message in messages(daemon)) == [f"plant/{n}" for n in range(5)]


def test_a_reload_changes_the_subscriptions(serve, port):
    daemon = serve(config(port, '"old"'))
    daemon.wait_event("subscribed")
    daemon.configure(config(port, '"new"'))
    daemon.reload()
    daemon.wait_event("subscribed", 2)
    publish(port, [("old", b"no"), ("new", b"yes")])
    assert wait_for(lambda: payloads(daemon)) == [b"yes"]


def test_tls_and_a_password(serve, tmp_path, program, certificate):
    program("mosquitto")
    (cert, key), secure = certificate("broker"), free_port()
    certificate("other")
    subprocess.run([program("mosquitto_passwd"), "-c", "-b", tmp_path / "users", "me", "sésame"], check=True)
    more = f"listener {secure} 127.0.0.1\ncertfile {cert}\nkeyfile {key}\npassword_file {tmp_path}/users\n"

    def start(authority, password):
        (tmp_path / "password").write_text(password + "\n")
        settings = f'tls_ca = "{authority}.crt"\nusername = "me"\npassword_file = "password"'
        return serve(config(secure).replace("mqtt://", "mqtts://") + settings)

    with broker(tmp_path, more=more) as port:
        for authority, password, cause in [("other", "sésame", "CERTIFICATE"), ("broker", "no", "refused")]:
            daemon = start(authority, password)
            assert cause in daemon.wait_event("broker cannot be used")["cause"]
            daemon.stop()
        daemon = start("broker", "sésame")
        daemon.wait_event("subscribed")
        sent = [b"%d" % number for number in range(500)] + [bytes(1 << 20), b"last"]
        publish(port, [("plant/a", payload) for payload in sent])
        wait_for(lambda: payloads(daemon) == sent)
        daemon.stop()
        publish(port, [("plant/a", b"later")])
        daemon.start()
        wait_for(lambda: payloads(daemon) == [*sent, b"later"])


def test_a_shared_subscription(serve, port):
    daemon = serve(config(port, '"$share/streamd/plant/#"'))
    daemon.wait_event("subscribed")
    publish(port, [("plant/a", b"one")])
    assert [message.topic for message in wait_for(lambda: messages(daemon))] == ["plant/a"]


class Script:
    """A broker's side of one connection, for what Mosquitto does not do."""

    def __init__(self, listener):
        self.connection = listener.accept()[0]
        self.connection.settimeout(60)
        self.receive(0x10)

    def receive(self, kind):
        first, size = self.connection.recv(2, socket.MSG_WAITALL)
        assert first == kind
        return self.connection.recv(size, socket.MSG_WAITALL)

    def send(self, kind, body):
        self.connection.sendall(bytes([kind, len(body)]) + body)

    def grant(self, *codes, has_session=True):
        self.send(0x20, bytes([has_session, 0]))
        request = self.receive(0x82)
        self.send(0x90, request[:2] + bytes(codes))
        return request[2:]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.connection.close()


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        yield listener


def test_a_refused_topic_and_a_bad_one_do_not_hold_up_the_others(serve, listener):
    daemon = serve(config(listener.getsockname()[1], '"a", "secret", "weak"'))
    with Script(listener) as script:
        script.grant(1, 0x80, 0, has_session=False)
        assert daemon.wait_event("broker cannot be used")["cause"].endswith("subscription to secret")
        assert daemon.wait_event("the broker grants only QoS 0")["cause"] == "for weak"
        script.send(0x32, b"\0\2a\xff\0\7one")
        assert script.receive(0x40) == b"\0\7"
    assert [(message.topic, message.payload) for message in messages(daemon)] == [("a\\xff", b"one")]


@pytest.mark.parametrize("doubt", ["a lost answer", "another client", "a restored store"])
def test_a_session_that_may_lack_the_subscription_gets_it_again(serve, listener, tmp_path, doubt):
    settings = config(listener.getsockname()[1], '"a"')
    daemon = serve(settings)
    with Script(listener) as script:
        script.grant(1, has_session=False)
        daemon.wait_event("subscribed")
        daemon.kill()
    if doubt == "a restored store":
        back_up(daemon.store, tmp_path / "backup")
        daemon.store.rename(tmp_path / "old")
        (tmp_path / "backup").rename(daemon.store)
    daemon.configure(settings + 'client_id = "other"' * (doubt == "another client"))
    daemon.start()
    if doubt == "a lost answer":
        with Script(listener):
            pass
    with Script(listener) as script:
        assert script.grant(1) == b"\0\1a\1"


def test_a_cut_repeats_no_retained_message(serve, port):
    publish(port, [("plant/a", b"retained")], retain=True)
    with Line(port) as line:
        daemon = serve(config(line.port))
        wait_for(lambda: payloads(daemon))
        publish(port, [("plant/a", b"before")])
        wait_for(lambda: b"before" in payloads(daemon))
        line.cut()
        daemon.wait_event("subscribed", 2)
        publish(port, [("plant/a", b"after")])
        wait_for(lambda: b"after" in payloads(daemon))
    assert payloads(daemon).count(b"retained") == 1


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_topic_that_a_power_cut_may_have_taken_from_the_session_is_asked_for_again(serve, listener, end):
    port = listener.getsockname()[1]
    daemon = serve(config(port, '"a"'))
    for has_session, finish in ((False, daemon.kill), (True, getattr(daemon, end))):
        with Script(listener) as script:
            script.grant(1, has_session=has_session)
            daemon.wait_event("subscribed")
            finish()
        daemon.configure(config(port, '"a", "b"'))
        daemon.start()
    with Script(listener) as script:
        script.send(0x20, b"\1\0")
        script.send(0x32, b"\0\1a\0\7one")
        script.receive(0x82 if end == "kill" else 0x40)


def test_no_packet_has_more_than_eight_filters(serve, listener):
    port, topics = listener.getsockname()[1], list("abcdefghij")
    daemon = serve(config(port, ", ".join(map(repr, topics))))
    with Script(listener) as script:
        script.send(0x20, b"\0\0")
        first, second = script.receive(0x82), script.receive(0x82)
        assert (first[4::4], second[4::4]) == (b"abcdefgh", b"ij")
        script.send(0x90, second[:2] + b"\1\x80")
        script.send(0x90, first[:2] + b"\1" * 8)
        assert daemon.wait_event("broker cannot be used")["cause"].endswith("subscription to j")
        daemon.kill()
    daemon.configure(config(port, '"z"'))
    daemon.start()
    with Script(listener) as script:
        script.send(0x20, b"\1\0")
        assert sorted(script.receive(0xA2)[4::3] + script.receive(0xA2)[4::3]) == list(b"abcdefghi")


@pytest.fixture
def hasty(tmp_path, listener):
    """A daemon with a keepalive of a second, and its disk."""
    disk = Disk(tmp_path)
    with Daemon(tmp_path, config(listener.getsockname()[1], '"a"'), env=disk.env) as daemon:
        patch = "from streamd.daemon.sources.brokers import mqtt; mqtt._KEEPALIVE_SECONDS = 1"
        run = "import sys, streamd.cli; del sys.argv[0]; streamd.cli.main()"
        daemon.wrapper = [sys.executable, "-P", "-c", f"{patch}; {run}"]
        yield daemon.start(), disk


def test_pings_go_on_while_nothing_can_be_stored(hasty, listener):
    daemon, disk = hasty
    with Script(listener) as script:
        script.grant(1, has_session=False)
        daemon.wait_event("subscribed")
        disk.fill()
        script.send(0x32, b"\0\1a\0\7one")
        for _ in range(4):
            assert script.connection.recv(2) == b"\xc0\0"
            script.send(0xD0, b"")
        disk.free()
        while (packet := script.connection.recv(2)) == b"\xc0\0":
            script.send(0xD0, b"")
        assert packet + script.connection.recv(2) == b"\x40\2\0\7"
        assert not daemon.events("broker cannot be used")
        assert daemon.wait_event("broker cannot be used")["cause"] == "it does not answer"


def test_a_lost_session_is_a_loss(serve, listener):
    daemon = serve(config(port := listener.getsockname()[1], '"a"'))
    for count in (1, 2):
        with Script(listener) as script:
            script.grant(1, has_session=False)
            daemon.wait_event("subscribed", count)
    assert [event["subject"] for event in daemon.events("the broker lost the session")] == [
        f"mqtt://127.0.0.1:{port}"
    ]
