"""What a killed daemon of format 1 left behind. Every later release must read it and go on with it."""

import asyncio
import hashlib
import json
import shutil
import socket

import nats
import pytest

import streamd
from daemon_probes import HTTP
from fleet_bench import jetstream_config, publish
from harness import ROOT, Daemon, broker, nats_server, wait_for

GOLDEN = ROOT / "tests" / "golden" / "format1"
EXPECTED = json.loads((GOLDEN / "store.json").read_text())
WATCH = '[[watch]]\npath = "run"\ninclude = ["*"]\nexact_gzip = true\n'


@pytest.fixture
def daemon(tmp_path, faulty):
    """Not started yet. Even a reader writes beside the journal, so the store is a copy."""
    shutil.copytree(GOLDEN / "store", tmp_path / "store")
    with Daemon(tmp_path, HTTP, env=faulty) as daemon:
        yield daemon


def digest(data):
    return {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}


def check_streams_and_records(daemon):
    assert {name: digest(daemon.read(name)) for name in EXPECTED["streams"]} == EXPECTED["streams"]
    for name, expected in EXPECTED["records"].items():
        records = list(streamd.Store(daemon.store).records(name))
        assert {record.topic for record in records} == {expected["topic"]}
        assert " ".join(record.payload.hex() for record in records) == expected["payloads"]
        times = " ".join(record.time.isoformat() for record in records)
        assert digest(times.encode())["sha256"] == expected["times"]


def payloads(daemon, name):
    return [record.payload for record in streamd.Store(daemon.store).records(name)]


def files_in(folder):
    found = (path for path in folder.glob("run/**/*") if path.is_file())
    return {str(path.relative_to(folder)): digest(path.read_bytes()) for path in found}


def test_it_is_read_without_a_daemon_and_a_daemon_goes_on_with_it(daemon, cli, tmp_path):
    check_streams_and_records(daemon)
    [(name, waiting)] = EXPECTED["waiting"].items()
    errors = cli("restore", "--store", "store", "run", "-o", "before", code=1).stderr
    assert f"{name} is not archived yet" in errors.decode()
    assert files_in(tmp_path / "before") == EXPECTED["files"]
    assert (
        digest(cli("cat", "--store", "store", "run/new").stdout) == EXPECTED["files"]["run/new/moved.fastq"]
    )

    # The watched folder is back, but for the moved file, which only its inode would identify.
    shutil.copytree(tmp_path / "before" / "run", tmp_path / "run", ignore=shutil.ignore_patterns("new"))
    (tmp_path / name).write_text(waiting)
    before = {stream: daemon.read(stream) for stream in daemon.streams()}
    (tmp_path / "run/logs/b.log").write_bytes(log := before["run/logs"] + b"one more\n")
    daemon.configure(WATCH)
    daemon.start().stop()
    assert [line for line in daemon.log().splitlines() if json.loads(line)["level"] != "info"] == []
    assert not daemon.archives("*.part")
    check_streams_and_records(daemon)
    grown = {"run/fastq_pass": before["run/fastq_pass"] + waiting.encode(), "run/logs": log}
    assert {stream: daemon.read(stream) for stream in daemon.streams()} == before | grown
    cli("restore", "--store", "store", "run", "-o", "after")
    new = {name: digest(waiting.encode()), "run/logs/b.log": digest(log)}
    assert files_in(tmp_path / "after") == EXPECTED["files"] | new


def test_a_sender_goes_on_from_its_offset(daemon, cli):
    more = daemon.read("posted/lines") + b"one more\n"
    cli(
        "send",
        f"http://127.0.0.1:{daemon.start().port('http')}/v1/streams/posted/lines",
        input=more,
        env={"STREAMD_TOKEN": daemon.token},
    )
    assert daemon.read("posted/lines") == more


def test_a_plugin_and_forwarding_go_on_from_their_cursors(daemon):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        daemon.configure(
            f'{HTTP}[[source]]\nkind = "counting"\nname = "plugin"\noptions = {{ to = 8 }}\n'
            f'[forward]\nurl = "http://127.0.0.1:{silent.getsockname()[1]}"\n'
            'token_file = "store/.streamd/token"\nmatch = ["closed", "indexed"]'
        )
        daemon.start()
        numbers = wait_for(lambda: b"8" in (found := payloads(daemon, "plugin/%2E./numbers")) and found)
        assert numbers == [b"%d" % number for number in range(1, 9)]
        assert daemon.status()["forwarding"]["waiting_streams"] == 1  # "closed" has been delivered


def test_brokers_know_it_by_the_same_names(daemon, tmp_path, program):
    """Under other names, what they have kept for it would never arrive."""

    async def acknowledge_all(port):
        async with await nats.connect(f"nats://127.0.0.1:{port}") as client:
            consumer = await client.jetstream().pull_subscribe("plant.0.>", EXPECTED["consumer"])
            for message in await consumer.fetch(5):
                await message.ack_sync()

    program("mosquitto"), program("nats-server")
    stored = payloads(daemon, "nats/plant.0.a")
    with broker(tmp_path) as mqtt, nats_server(tmp_path) as port:
        publish(port, [("plant.0.a", payload) for payload in [*stored, b"new", b"last"]])
        asyncio.run(acknowledge_all(port))
        daemon.configure(
            f'[[mqtt]]\nurl = "mqtt://127.0.0.1:{mqtt}"\ntopics = ["a"]\n{jetstream_config(port, [0])}'
        )
        assert daemon.start().wait_event("subscribed")["client_id"] == EXPECTED["client_id"]
        found = wait_for(lambda: b"last" in (found := payloads(daemon, "nats/plant.0.a")) and found)
        assert found == [*stored, b"new", b"last"]
        assert daemon.events("partition taken", consumer=EXPECTED["consumer"], after_sequence=3)
