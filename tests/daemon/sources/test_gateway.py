"""Grouped topics, and the commit interval."""

import json
import random
import struct
import subprocess
import time

import pytest

import harness
import streamd
from harness import STREAMD, broker, publisher, wait_for
from streamd.daemon.sources.shard_count import ShardCount
from streamd.store.names import escape
from streamd.store.reader import StoreReader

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
    assert b"shares its archives" in cli("rm", *STORE, "-f", "mqtt/plant/5", code=1).stderr
    cli("rm", *STORE, "-f", "mqtt/plant")
    assert stored(daemon) == [("other", b"z")]


def test_a_topic_stays_whole_when_its_grouping_changes(serve, port, cli, tmp_path):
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
    cli("restore", *STORE, "-o", "out")
    assert len(list(tmp_path.glob("out/mqtt/plant/*"))) == 7
    assert (tmp_path / "out/mqtt/plant/1").read_bytes() == expected


def test_a_topic_that_joins_an_older_group_is_read_in_order(serve, port):
    early = '[[route]]\nmatch = "mqtt/late"\n'
    grouped = config(port, 'group = "g"').replace("mqtt/plant/*", "*")
    daemon = serve(grouped.replace("[[route]]", early + "[[route]]"))
    daemon.wait_event("subscribed")
    publish(port, [("plant/1", b"0"), ("late", b"1")])
    wait_for(lambda: len(stored(daemon)) == 2)
    daemon.configure(grouped)
    daemon.reload()
    daemon.wait_event("reloaded")
    publish(port, [("late", b"2")])
    wait_for(lambda: len(stored(daemon)) == 3)
    assert stored(daemon, "mqtt/late") == [("late", b"1"), ("late", b"2")]


def test_a_group_spreads_with_a_lasting_rate_and_stays_so():
    def shards(rates, streams=()):
        spread = ShardCount("mqtt", "g", streams)
        for second, rate in enumerate(rates):
            spread.note(rate, (1_800_000_000 + second) * 10**6)
        return spread.shards

    assert [shards([rate] * 40) for rate in (20, 200, 2000, 10**6)] == [1, 10, 100, 100]
    assert shards([5] * 40 + [20_000] * 9 + [5] * 40) == 1
    assert shards([2000] * 40 + [1] * 100) == 100
    assert shards([1] * 40, ["mqtt/%group/g/3-of-10", "mqtt/%group/h/0-of-100", "mqtt/g"]) == 10


@pytest.mark.parametrize("codec", ["sensor", "text"])
def test_any_payload_and_topic_come_back_from_a_group(serve, port, codec):
    odd = [b"", b"\n", b"a\r\n\nb", bytes(range(256)), b'{"a":1}', b"1}", b"-0.50", b"x" * 700]
    topics = [
        "plant/",
        "plant//a",
        "plant/..",
        "plant/a.smd",
        "plant/[1]*",
        "plant/\u00e9 %",
        "plant/" + "y" * 300,
    ]
    sent = [*readings(0, 90), *zip(topics * 8, odd * 7, strict=True), *readings(90, 90)]
    daemon = serve(config(port, f'group = "g"\ncodec = "{codec}"\noptions = {{chunk_size = 256}}'))
    daemon.wait_event("subscribed")
    publish(port, sent)
    wait_for(lambda: len(stored(daemon)) == len(sent))
    daemon.stop()
    assert not daemon.events("codec fault")
    assert stored(daemon) == sent
    for topic in topics:
        assert stored(daemon, escape(f"mqtt/{topic}")) == of_topic(sent, topic)


def test_no_message_lies_in_two_archives(serve, port):
    sent = [("plant/a", b"%d\n" % n * 350_000) for n in range(3)]
    route = 'codec = "zstd"\noptions = {chunk_size = 100_000}'
    daemon = serve(config(port, route, "[packer]\nclose_size = 1"))
    daemon.wait_event("subscribed")
    publish(port, sent)
    wait_for(lambda: len(stored(daemon)) == len(sent))
    daemon.stop()
    (first := daemon.archives()[0]).rename(first.with_name("0-1400002.expired"))
    assert stored(daemon) == sent[2:]


def test_an_anomaly_in_a_group_names_its_topic(serve, port):
    dice = random.Random(0)
    sent = [
        (f"plant/{n}", b"%.2f" % (dice.gauss(100 * n, 0.1) + 30 * ((n, row) == (1, 200))))
        for row in range(240)
        for n in (2, 1, 0)
    ]
    daemon = serve(config(port, 'group = "g"\ncodec = "sensor"\noptions = {anomaly_bits = 30}'))
    daemon.wait_event("subscribed")
    publish(port, sent)
    wait_for(lambda: len(stored(daemon)) == len(sent))
    daemon.stop()
    found = daemon.events("anomaly")
    assert {(event["topic"], event["channel"]) for event in found} == {("plant/1", "channel 1")}
    assert abs(found[0]["offset"] - sum(len(payload) + 1 for _, payload in sent[:601])) < 100


def test_a_lossy_group_keeps_its_bound_and_samples_in_messages_stay_exact(serve, port):
    dice = random.Random(0)
    numbers = [(f"plant/{n % 5}", b"%.4f" % dice.gauss(n % 5 * 50, 1)) for n in range(200)]
    frames = [("wave", struct.pack("<40h", *dice.choices(range(-900, 900), k=40))) for _ in range(20)]
    samples = '[[route]]\nmatch = "mqtt/wave"\ncodec = "sensor"\noptions = {dtype = "int16", error = 2}'
    daemon = serve(config(port, 'group = "g"\ncodec = "sensor"\noptions = {error = 0.1}', samples))
    daemon.wait_event("subscribed")
    publish(port, numbers + frames)
    wait_for(lambda: len(stored(daemon)) == 220)
    daemon.stop()
    assert stored(daemon, "mqtt/wave") == frames
    assert len(daemon.events("lossy route not applied")) == 1 and not daemon.events("codec fault")
    rounded = stored(daemon, "mqtt/plant/*")
    assert [topic for topic, _ in rounded] == [topic for topic, _ in numbers]
    assert 0 < max(abs(float(a[1]) - float(b[1])) for a, b in zip(rounded, numbers, strict=True)) <= 0.10001


def test_following_a_folder_of_topics_takes_those_under_it(serve, port, cli):
    daemon = serve(config(port, ""))
    daemon.wait_event("subscribed")
    publish(port, readings(0, 2))
    wait_for(lambda: len(stored(daemon)) == 2)
    assert cli("cat", *STORE, "-f", "mqtt/plant", "--until", "0s").stdout == b"0.5\n1.5\n"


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
    with StoreReader(daemon.store) as store:
        assert b"".join(store.read("a")) == b"xxx"


def test_more_topic_text_than_one_chunk_can_name(serve, port):
    daemon = serve(
        config(port, 'group = "g"\nshards = 1', '[packer]\nflush_after = "1h"').replace("plant/*", "*")
    )
    daemon.wait_event("subscribed")
    sent = [(f"plant/{number}/{'x' * 65_000}", b"%d" % number) for number in range(1100)]
    harness.publish(port, sent)
    wait_for(lambda: daemon.read("mqtt/%group/g/0-of-1").endswith(b"1099\n"), pause=0.3)
    daemon.stop()
    with StoreReader(daemon.store) as store:
        found = [(message.topic, message.payload) for message in store.messages("mqtt/%group/g/0-of-1")]
    assert hash(tuple(found)) == hash(tuple(sent))  # a difference would take long to show
