"""Binary messages through a broker, with no word in the config on what they are."""

import numpy as np
import pytest
import zstandard

import streamd
import telemetry_samples
from fleet_bench import jetstream_config, publish, stored_messages
from harness import broker, nats_server, publisher, wait_for
from streamd.archive.reader import read_records
from streamd.archive.records import Chunk, Header

KINDS = ["sparkplug", "cbor", "msgpack", "modbus", "cayenne"]


def codecs_and_size(daemon):
    records = []
    for path in daemon.store.rglob("*.smd*"):
        with path.open("rb") as file:
            records += read_records(file.read)
    codecs = {each.codec for each in records if isinstance(each, Header)}
    return codecs, sum(len(each.payload) for each in records if isinstance(each, Chunk))


@pytest.fixture
def archived(serve, program, tmp_path):
    """Sends the messages, checks that they are kept, and gives the codecs and the size of their payloads."""
    program("mosquitto")

    def run(messages, route):
        with broker(tmp_path, more="max_queued_messages 0\n") as port:
            source = f'[[mqtt]]\nurl = "mqtt://127.0.0.1:{port}"\ntopics = ["#"]\n'
            daemon = serve(f'{source}[[route]]\nmatch = "mqtt/*"\n{route}\n')
            daemon.wait_event("subscribed")
            with publisher(port) as client:
                for receipt in [client.publish(topic, payload, 1) for topic, payload in messages]:
                    receipt.wait_for_publish(60)

            def stored():
                records = streamd.Store(daemon.store).records() if daemon.streams() else []
                return sorted(((each.topic, each.payload) for each in records), key=lambda each: each[0])

            wait_for(lambda: len(stored()) == len(messages), pause=0.2)
            daemon.stop()
        assert stored() == sorted(messages, key=lambda each: each[0])
        return codecs_and_size(daemon)

    return run


@pytest.mark.parametrize("route", ["", 'group = "all"\nshards = 1'])
def test_they_are_modelled_by_default(archived, route):
    payloads = {kind: telemetry_samples.payloads(kind, 300) for kind in KINDS}
    codecs, size = archived([(kind, payloads[kind][at]) for at in range(300) for kind in KINDS], route)
    assert codecs == {"sensor"}
    assert size < 0.4 * sum(len(zstandard.compress(b"".join(each), 19)) for each in payloads.values())


def test_dtype_is_not_shifted_by_the_line_feeds(archived):
    signal = (9000 * np.sin(np.arange(20_000) / 20)).astype("<i2").tobytes()
    messages = [("ecg", signal[at : at + 100]) for at in range(0, len(signal), 100)]
    _, size = archived(messages, 'codec = "sensor"\noptions = {dtype = "int16"}')
    assert size < 1.1 * len(streamd.compress(signal, options={"dtype": "int16"}))


def test_those_from_nats_are_modelled_too(serve, program, tmp_path):
    program("nats-server")
    payloads = telemetry_samples.payloads("sparkplug", 300)
    with nats_server(tmp_path) as port:
        publish(port, [("plant.0.a", payload) for payload in payloads])
        daemon = serve(jetstream_config(port, [0]))
        wait_for(lambda: stored_messages(daemon) == {"plant.0.a": payloads})
        daemon.stop()
    codecs, size = codecs_and_size(daemon)
    assert codecs == {"sensor"} and size < 0.35 * len(zstandard.compress(b"".join(payloads), 19))
