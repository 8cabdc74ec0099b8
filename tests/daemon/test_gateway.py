"""Grouped topics, and the commit interval."""

import json
import subprocess
import time

import pytest

import streamd
from harness import STREAMD, broker, publisher, wait_for
from streamd.store.reader import Store

STORE = ["--store", "store"]


@pytest.fixture
def port(tmp_path, program):
    program("mosquitto")
    with broker(tmp_path, more="max_inflight_messages 20\n") as port:
        yield port


def config(port, route='group = "g"\nshards = 2', more=""):
    source = f'[[mqtt]]\nurl = "mqtt://127.0.0.1:{port}"\ntopics = ["#"]\n'
    return f'{source}[[route]]\nmatch = "mqtt/plant/*"\n{route}\n{more}'


def publish(port, messages):
    with publisher(port) as client:
        for receipt in [client.publish(topic, payload, 1) for topic, payload in messages]:
            receipt.wait_for_publish(60)


def readings(start, count):
    return [(f"plant/{n % 7}", b"%d.5" % n) for n in range(start, start + count)]


def stored(daemon, pattern="*"):
    if not daemon.streams():
        return []
    return [(record.topic, record.payload) for record in streamd.Store(daemon.store).records(pattern)]


def of_topic(messages, topic):
    return [message for message in messages if message[0] == topic]


def test_grouped_topics_read_like_any_other(serve, port, cli, tmp_path):
    sent = [*readings(0, 200), ("plant/3/below", b"x"), ("plant/a%b", b"y"), ("other", b"z")]
    daemon = serve(
        config(
            port, 'group = "g"\nshards = 2\ntime_step = "1ms"\ncodec = "zstd"\noptions = {chunk_size = 300}'
        )
    )
    daemon.wait_event("subscribed")
    publish(port, sent)
    wait_for(lambda: len(stored(daemon)) == len(sent))
    from_journal = list(streamd.Store(daemon.store).records())
    assert {record.time.microsecond % 1000 for record in from_journal if "plant" in record.topic} == {0}
    daemon.stop()
    assert list(streamd.Store(daemon.store).records()) == from_journal
    assert daemon.streams() == ["mqtt/%group/g/0-of-2", "mqtt/%group/g/1-of-2", "mqtt/other"]
    assert stored(daemon, "mqtt/plant/3") == of_topic(sent, "plant/3")
    assert stored(daemon, "mqtt/plant/a%25b") == [("plant/a%b", b"y")]
    assert {topic for topic, _ in stored(daemon, "*/[12]")} == {"plant/1", "plant/2"}
    raw = b"".join(payload + b"\n" for _, payload in of_topic(sent, "plant/3"))
    assert cli("cat", *STORE, "mqtt/plant/3").stdout == raw
    cli("cat", *STORE, "mqtt/plant/9", code=1)
    cli("restore", *STORE, "mqtt/plant/3", "-o", "out")
    files = {path.name: path.read_bytes() for path in tmp_path.glob("out/**/*") if path.is_file()}
    assert files == {"3.stream": raw, "below": b"x\n"}
    [row] = json.loads(cli("ls", *STORE, "--json", "mqtt/plant/5").stdout)
    assert [(topic["name"], topic["messages"]) for topic in row["topics"]] == [("mqtt/plant/5", 28)]


def test_a_topic_stays_whole_when_its_grouping_changes(serve, port, tmp_path):
    daemon, sent = serve(config(port, 'group = "z"')), []
    daemon.wait_event("subscribed")
    output, command = tmp_path / "followed", [STREAMD, "cat", "--store", daemon.store, "-f", "mqtt/plant/1"]
    with output.open("wb") as file, subprocess.Popen(command, stdout=file) as cat:
        try:
            for count, route in enumerate(["", 'group = "a"\nshards = 3', ""], 1):
                publish(port, batch := readings(100 * count, 70))
                sent.extend(batch)
                expected = b"".join(payload + b"\n" for _, payload in of_topic(sent, "plant/1"))
                wait_for(lambda expected=expected: output.read_bytes() == expected)
                wait_for(lambda: len(stored(daemon)) == len(sent))
                daemon.configure(config(port, route, '[packer]\nflush_after = "10ms"'))
                daemon.reload()
                daemon.wait_event("reloaded", count)
        finally:
            cat.terminate()
    daemon.stop()
    assert stored(daemon, "mqtt/plant/1") == of_topic(sent, "plant/1")


def test_a_commit_interval_gathers_messages_and_a_stop_stores_them(serve, port):
    daemon = serve(config(port, 'group = "g"', '[limits]\ncommit_interval = "20s"'))
    daemon.wait_event("subscribed")
    publish(port, readings(0, 1))
    wait_for(lambda: stored(daemon))
    for number in range(1, 6):
        publish(port, readings(number, 1))
    time.sleep(0.3)
    assert stored(daemon) == readings(0, 1)
    daemon.stop()
    assert stored(daemon) == readings(0, 6)
    daemon.start().wait_event("subscribed")
    publish(port, readings(6, 1))
    wait_for(lambda: stored(daemon) == readings(0, 7))  # none came again


def test_a_broker_with_a_small_window_is_not_held_to_one_window_an_interval(serve, port):
    daemon = serve(config(port, 'group = "g"', '[limits]\ncommit_interval = "1s"'))
    daemon.wait_event("subscribed")
    publish(port, sent := readings(0, 3000))  # 150 windows
    wait_for(lambda: time.sleep(0.3) or stored(daemon) == sent)


def test_forwarding_grouped_topics_by_their_own_names_is_refused(cli, tmp_path):
    (tmp_path / "token").write_text("x" * 32)
    for glob, code in [("mqtt/plant/*", 1), ("mqtt/plant/7", 1), ("mqtt/*", 0), ("mqtt/other", 0)]:
        forward = f'[forward]\nurl = "http://127.0.0.1:1"\ntoken_file = "token"\nmatch = ["{glob}"]'
        (tmp_path / "config").write_text('store = "store"\n' + config(1, more=forward))
        assert (b'add "*/%group/g/*"' in cli("check-config", "config", code=code).stderr) == code


def test_posts_wait_for_the_next_commit(serve):
    daemon = serve('[[http]]\nurl = "127.0.0.1:0"\n[limits]\ncommit_interval = "500ms"')
    started = time.monotonic()
    assert [daemon.post("a", b"x") for _ in range(3)] == [200] * 3
    assert time.monotonic() - started >= 1
    with Store(daemon.store) as store:
        assert b"".join(store.read("a")) == b"xxx"
