import asyncio
import shutil
import signal
import socket
import time

import nats
import pytest

import fleet_bench
from daemon_probes import ZSTD
from fleet_bench import jetstream_config, publish, stored_messages
from harness import Disk, free_port, nats_server, wait_for
from streamd.store.backup import back_up
from streamd.store.reader import StoreReader

QUICK = 'takeover_after = "1s"\n'


@pytest.fixture
def port(tmp_path, program):
    program("nats-server")
    with nats_server(tmp_path) as port:
        publish(port, [])
        yield port


def holds(daemon, *payloads):
    wait_for(lambda: stored_messages(daemon) == {"plant.0.a": list(payloads)}, "the messages")


def test_three_daemons_with_kills_store_every_message_once(tmp_path, program):
    program("nats-server")
    assert "messages once" in fleet_bench.jetstream(tmp_path, faults=3, seed=1)


def test_payloads_of_any_size_keep_the_time_of_their_publishing(serve, port):
    sent, before = [b"", b"two\nlines", *[bytes([n]) * 1_000_000 for n in range(7)]], time.time()
    publish(port, [("plant.1.a", b"another partition"), *(("plant.0.a", payload) for payload in sent)])
    after = time.time() + 0.001  # times are rounded up
    daemon = serve(jetstream_config(port, [0]) + ZSTD)
    holds(daemon, *sent)
    with StoreReader(daemon.store) as store:
        assert all(before < message.time / 1e6 < after for message in store.messages("nats/plant.0.a"))
    assert not daemon.events("broker cannot be used")


def test_a_standby_takes_over_what_a_dead_daemon_had_not_stored(serve, port, tmp_path):
    (tmp_path / "first").mkdir()
    disk, config = Disk(tmp_path / "first"), jetstream_config(port, [0], QUICK) + ZSTD
    first = serve(config, folder="first", env=disk.env)
    publish(port, [("plant.0.a", b"one")])
    holds(first, b"one")
    standby = serve(config, folder="standby")
    standby.wait_event("standing by")
    disk.fill()
    publish(port, [("plant.0.a", b"two")])
    first.wait_event("journal cannot be written")
    assert not standby.events("partition taken")
    first.kill()
    publish(port, [("plant.0.a", b"three")])
    holds(standby, b"two", b"three")
    holds(first, b"one")


def on_server(port, action):
    async def run():
        async with await nats.connect(f"nats://127.0.0.1:{port}") as client:
            return await action(client.jetstream())

    return asyncio.run(run())


def consumer_info(port, name):
    return on_server(port, lambda jetstream: jetstream.consumer_info("PLANT", name))


def deliver_to_nobody(port, name):
    async def pull(jetstream):
        await (await jetstream.pull_subscribe_bind(name, "PLANT")).fetch(1, timeout=30)

    on_server(port, pull)


@pytest.mark.parametrize("is_in_reach", [True, False])
def test_a_standby_passes_over_what_a_dead_daemon_had_stored_but_not_acked(serve, port, is_in_reach):
    config = jetstream_config(port, [0], QUICK) + ZSTD
    first = serve(config, folder="first")
    name = first.wait_event("partition taken")["consumer"]
    publish(port, [("plant.0.a", b"one")])
    holds(first, b"one")
    first.kill()

    async def forget_the_ack(jetstream):
        settings = (await jetstream.consumer_info("PLANT", name)).config
        await jetstream.delete_consumer("PLANT", name)
        await jetstream.add_consumer("PLANT", settings)

    on_server(port, forget_the_ack)
    deliver_to_nobody(port, name)
    if not is_in_reach:
        first.store.rename(first.store.with_name("elsewhere"))
    standby = serve(config, folder="standby")
    publish(port, [("plant.0.a", b"two")])
    holds(standby, *([b"two"] if is_in_reach else [b"one", b"two"]))
    warned = [event["count"] for event in standby.events("messages may be stored twice")]
    assert warned == ([] if is_in_reach else [1])


def test_a_store_from_a_backup_reads_again_what_it_had_acked_since(serve, port, tmp_path):
    daemon = serve(jetstream_config(port, [0]) + ZSTD)
    publish(port, [("plant.0.a", b"one")])
    holds(daemon, b"one")
    back_up(daemon.store, tmp_path / "backup")
    publish(port, [("plant.0.a", b"two")])
    holds(daemon, b"one", b"two")
    daemon.stop()
    shutil.rmtree(daemon.store)
    (tmp_path / "backup").rename(daemon.store)
    holds(daemon.start(), b"one", b"two")


def test_a_partition_that_moves_away_and_back_is_stored_once(serve, port, tmp_path):
    wanted = {"here": [], "there": []}
    for number, folder in enumerate(["here", "there", "here"]):
        if number == 2:  # as on another machine
            shutil.rmtree(tmp_path / "there")
        daemon = serve(jetstream_config(port, [0], QUICK) + ZSTD, folder=folder)
        wanted[folder].append(payload := b"%d" % number)
        publish(port, [("plant.0.a", payload)])
        holds(daemon, *wanted[folder])
        daemon.stop()


def test_a_last_delivery_that_is_lost_is_read_again_before_the_server_repeats_it(serve, port):
    daemon = serve(jetstream_config(port, [0], QUICK) + ZSTD)
    name = daemon.wait_event("partition taken")["consumer"]
    daemon.process.send_signal(signal.SIGSTOP)
    wait_for(lambda: not consumer_info(port, name).num_waiting)
    publish(port, [("plant.0.a", b"one")])
    deliver_to_nobody(port, name)
    daemon.process.send_signal(signal.SIGCONT)
    holds(daemon, b"one")
    assert consumer_info(port, name).delivered.consumer_seq == 1


def test_a_server_that_has_lost_its_data_numbers_anew_and_nothing_is_skipped(serve, tmp_path, program):
    program("nats-server")
    port, sent = free_port(), []
    daemon = serve(jetstream_config(port, [0]) + ZSTD)
    for count, payload in enumerate([b"one", b"two"], 1):
        daemon.wait_event("broker cannot be used", count)
        with nats_server(tmp_path, port):
            publish(port, [("plant.0.a", payload)])
            holds(daemon, *(sent := [*sent, payload]))
            daemon.wait_event("problem over", count)
        shutil.rmtree(tmp_path / "jetstream")


def test_a_partition_that_overlaps_another_daemons_is_refused(serve, port):
    daemon = serve(jetstream_config(port, [0]))
    daemon.wait_event("partition taken")
    daemon.configure(jetstream_config(port, ["*"]))
    daemon.reload()
    assert "overlaps plant.0.>" in daemon.wait_event("broker cannot be used")["cause"]


def test_tls_and_a_password(serve, tmp_path, program, certificate):
    program("nats-server")
    cert, key = certificate("server")
    flags = "--user", "me", "--pass", "sesame", "--tls", "--tlscert", cert, "--tlskey", key
    with nats_server(tmp_path, None, *flags) as port:
        access = 'tls_ca = "server.crt"\nusername = "me"\npassword_file = "{}"'
        config = jetstream_config(port, [0], access).replace("nats://", "tls://")
        for name, password, cause in (
            ("wrong", "no", "Authorization"),
            ("right", "sesame", "stream not found"),
        ):
            (tmp_path / name).write_text(password)
            daemon = serve(config.format(name))
            assert cause in daemon.wait_event("broker cannot be used")["cause"]
            daemon.stop()


def test_grouped_subjects_with_a_commit_interval(serve, port, cli):
    group = '[[route]]\nmatch = "nats/*"\ngroup = "all"\n[limits]\ncommit_interval = "300ms"'
    daemon, wanted = serve(jetstream_config(port, [0]) + group), {}
    for batch in range(3):
        messages = [(f"plant.0.{n % 7}", b"%d.%d" % (batch, n)) for n in range(6000 if batch else 7)]
        publish(port, messages)
        for subject, payload in messages:
            wanted.setdefault(subject, []).append(payload)
    wait_for(lambda: stored_messages(daemon) == wanted)
    daemon.stop()
    assert len(daemon.archives()) == 1
    assert cli("cat", "--store", "store", "nats/plant.0.3").stdout.split() == wanted["plant.0.3"]


def test_messages_that_were_purged_unread_are_reported(serve, port):
    daemon = serve(jetstream_config(port, [0], QUICK) + ZSTD)
    publish(port, [("plant.0.a", b"one")])
    holds(daemon, b"one")
    daemon.stop()
    assert not daemon.events("messages may be missing")
    publish(port, [("plant.0.a", b"two"), ("plant.0.a", b"three")])
    on_server(port, lambda jetstream: jetstream.purge_stream("PLANT"))
    publish(port, [("plant.0.a", b"four")])
    holds(daemon.start(), b"one", b"four")
    assert [event["sequences"] for event in daemon.events("messages may be missing")] == [[2, 3]]


def test_a_stream_that_is_made_anew_under_the_daemon(serve, port):
    daemon = serve(jetstream_config(port, [0], QUICK) + ZSTD)
    publish(port, [("plant.0.a", b"one"), ("plant.0.a", b"two")])
    holds(daemon, b"one", b"two")
    on_server(port, lambda jetstream: jetstream.delete_stream("PLANT"))
    publish(port, [("plant.0.a", b"three")])
    holds(daemon, b"one", b"two", b"three")
    assert ["made anew" in event["cause"] for event in daemon.events("messages may be missing")] == [True]


def test_the_connection_and_the_lease_outlast_a_full_disk(serve, tmp_path, program):
    program("nats-server")
    (pings := tmp_path / "nats.conf").write_text('ping_interval: "500ms"\nping_max: 3')
    (tmp_path / "first").mkdir()
    with nats_server(tmp_path, None, "-c", pings) as port:
        publish(port, [("plant.0.a", b"one")])
        disk, config = Disk(tmp_path / "first"), jetstream_config(port, [0], 'takeover_after = "2s"\n') + ZSTD
        first = serve(config, folder="first", env=disk.env)
        holds(first, b"one")
        standby = serve(config, folder="standby")
        standby.wait_event("standing by")
        disk.fill()
        publish(port, [("plant.0.a", b"two")])
        first.wait_event("journal cannot be written")
        time.sleep(4)
        disk.free()
        holds(first, b"one", b"two")
        assert not first.events("broker cannot be used") + standby.events("partition taken")


def test_a_servers_limits_and_a_subject_that_is_not_text(serve, tmp_path, program):
    program("nats-server")
    (limits := tmp_path / "nats.conf").write_text(
        "jetstream { limits { max_request_batch: 3, max_ack_pending: 5 } }"
    )
    sent = [b"%d" % number for number in range(20)]
    with nats_server(tmp_path, None, "-c", limits) as port:
        publish(port, [("plant.0.a", payload) for payload in sent])
        with socket.create_connection(("127.0.0.1", port)) as raw:
            raw.sendall(b"CONNECT {}\r\nPUB plant.0.\xff 1\r\nx\r\n")
            daemon = serve(jetstream_config(port, [0]) + ZSTD)
            wait_for(lambda: stored_messages(daemon) == {"plant.0.a": sent, "plant.0.\\xff": [b"x"]})
