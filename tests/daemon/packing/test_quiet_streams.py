"""A gateway's mix of slow topics, with default settings."""

import contextlib
import math

import streamd
from daemon_probes import HTTP, archived
from harness import Daemon, broker, publish, wait_for
from streamd.archive.marks import Arrivals
from streamd.daemon.journal.database import Changes, Database
from streamd.store import layout
from streamd.store.journal_file import StreamRow, entry_checksum, pack_arrivals
from telemetry_bench import CONFIG, stored_messages, zstd_sizes
from telemetry_samples import KINDS, mix


def fill_journal(store, messages):
    """As if they had arrived at their times, which would take too long."""
    (path := layout.journal_path(store)).parent.mkdir(parents=True)
    ids = {kind.topic: number for number, kind in enumerate(KINDS.values())}
    offsets, rows = dict.fromkeys(ids, 0), []
    for number, (at, topic, payload) in enumerate(messages, 1):
        data, stream = payload + b"\n", ids[topic]
        mark = pack_arrivals(Arrivals(offsets[topic], [len(data)], [1000 * math.ceil(1000 * at)], topic))
        rows.append(
            (number, stream, offsets[topic], len(data), None, entry_checksum(stream, mark, data), mark, data)
        )
        offsets[topic] += len(data)
    streams = {
        ids[topic]: StreamRow(ids[topic], f"mqtt/{topic}", False, 0, None, 0, 0, 0, None) for topic in ids
    }
    with contextlib.closing(Database(path)) as database:
        database.commit(rows, Changes(streams=streams))


def test_the_mix_takes_under_half_of_what_zstd_makes_of_it(tmp_path):
    messages = mix(1200)
    with Daemon(tmp_path) as daemon:
        fill_journal(daemon.store, messages)
        daemon.start().stop()
    sizes = []
    for topic, found in stored_messages(daemon.store).items():
        assert [message.payload for message in found] == [sent[2] for sent in messages if sent[1] == topic]
        [archive] = daemon.archives(f"{topic}/*.smd")
        sizes.append((archive.stat().st_size, zstd_sizes(found)[0]))
    assert len(sizes) == len(KINDS) and all(stored < 0.8 * peer for stored, peer in sizes)
    assert sum(stored for stored, _ in sizes) < 0.5 * sum(peer for _, peer in sizes)


def test_a_quiet_stream_is_read_from_the_journal_until_it_is_to_be_forwarded(serve, program, tmp_path):
    program("mosquitto")
    with broker(tmp_path) as port:
        config = HTTP + CONFIG.format(port) + '[[route]]\nmatch = "mqtt/fine"\ntime_step = "1us"\n'
        daemon = serve(config)
        daemon.wait_event("subscribed")
        publish(port, [(topic, b"OFF") for _ in range(10) for topic in ("fine", "state")])
        wait_for(lambda: daemon.read("mqtt/state") == b"OFF\n" * 10)
        records = list(streamd.Store(daemon.store).records())
        assert {record.topic for record in records if record.time.microsecond % 1000} == {"fine"}
        assert not daemon.archives("*.smd*")
        forward = f'url = "http://127.0.0.1:{daemon.port("http")}"\ntoken_file = "store/.streamd/token"\n'
        daemon.configure(f'{config}[forward]\n{forward}interval = "50ms"\nmatch = ["mqtt/state"]')
        daemon.reload()
        archived(daemon, 40, "mqtt/state")
        assert not daemon.archives("fine/*")
