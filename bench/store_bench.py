"""Measures a small gateway, reading one topic's day out of a month, and reproducing .gz files."""

import argparse
import contextlib
import copy
import csv
import gzip
import hashlib
import io
import itertools
import os
import random
import re
import socket
import sqlite3
import struct
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
import numpy as np
import zstandard

from fleet_bench import CENTRE, FORWARD, TOKEN
from harness import STREAMD, Daemon, Line, broker, free_port
from report import print_table, rounded
from streamd.archive import message_table
from streamd.archive.messages import write_marked_chunk
from streamd.archive.reader import read_records
from streamd.archive.records import Chunk, Header, Marks, frame
from streamd.archive.writer import Writer
from streamd.codecs.registry import Settings
from streamd.daemon import config
from streamd.daemon.journal.open_archive import OpenArchive
from streamd.daemon.sources.shard_count import ShardCount
from streamd.store import layout
from streamd.store.groups import Group, shard_of
from streamd.store.reader import Message, StoreReader

TOPICS = [f"plant/line{number // 100}/sensor{number % 100}" for number in range(2000)]
DAY = 86_400
Rows = Iterator[tuple[str, str]]
CONFIG = """
[[mqtt]]
url = "mqtt://127.0.0.1:{port}"
topics = ["plant/#"]
[[route]]
match = "mqtt/plant/*"
group = "plant"
{shards}
{codec}
{step}
[packer]
flush_after = {flush}
[limits]
{commit}
"""


def settings(options: argparse.Namespace, port: int = 1883) -> str:
    return CONFIG.format(
        port=port,
        shards=f"shards = {options.shards}" if options.shards else "",
        flush=options.flush,
        codec=f'codec = "{options.codec}"' if options.codec else "",
        step=f'time_step = "{options.time_step}"' if options.time_step else "",
        commit=f"commit_interval = {options.commit}" if options.commit else "",
    )


def sensors(corpus: Path) -> list[Iterator[bytes]]:
    """For each topic, a numeric column of the corpus's CSV files, from a row of its own."""
    columns = []
    for path in sorted((corpus / "sensor").glob("*.csv")):
        lines = path.read_text().splitlines()[1:]
        for column in zip(*csv.reader(lines, delimiter=";" if ";" in lines[0] else ","), strict=False):
            values = [value.encode() for value in column if re.fullmatch(r"-?[\d.]+(e-?\d+)?", value, re.I)]
            is_counter = len(set(values)) == len(values) and values == sorted(values, key=float)
            if len(values) > len(column) // 2 and not is_counter:
                columns.append(values)
    dealt = [(columns[n % len(columns)], n / len(TOPICS)) for n in range(len(TOPICS))]
    return [replay(values, int(share * len(values))) for values, share in dealt]


def replay(values: list[bytes], start: int) -> Iterator[bytes]:
    return (values[row % len(values)] for row in itertools.count(start))


def publish(port: int, values: list[Iterator[bytes]], seconds: int) -> Iterator[int]:
    """Yields after each second. A topic has its own moment in it, which is off by up to 5 ms each time."""
    dice = random.Random(0)
    phases = [dice.random() for _ in TOPICS]
    with socket.create_connection(("127.0.0.1", port)) as connection, connection.makefile("rb") as answers:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        connection.sendall(b"\x10\x0c\x00\x04MQTT\x04\x02\x00\x00\x00\x00")
        assert answers.read(4) == b"\x20\x02\x00\x00"
        start = time.monotonic()
        for second in range(seconds):
            for due, number in sorted((phase + dice.uniform(0, 0.005), n) for n, phase in enumerate(phases)):
                topic = TOPICS[number].encode()
                body = (
                    struct.pack(">H", len(topic))
                    + topic
                    + struct.pack(">H", number + 1)
                    + next(values[number])
                )
                if (early := start + second + due - time.monotonic()) > 0:
                    time.sleep(early)
                connection.sendall(bytes([0x32, len(body)]) + body)
            assert len(answers.read(4 * len(TOPICS))) == 4 * len(TOPICS)
            yield second + 1


def disk_bytes(daemon: Daemon) -> int:
    """Written so far. What the journal's log holds is first copied to its file, as it would be later."""
    with contextlib.closing(sqlite3.connect(layout.journal_path(daemon.store))) as journal:
        journal.execute("PRAGMA wal_checkpoint")
    counts = (Path(f"/proc/{pid}/io").read_text() for pid in (daemon.pid, "self"))
    return sum(int(re.search(r"^write_bytes: (\d+)", text, re.M)[1]) for text in counts)


def zstd_peer(messages: list[Message], flush: int) -> int:
    """What zstd -3 makes of the messages as JSON lines, `flush` seconds of all topics at a time."""
    messages, line = (
        sorted(messages, key=lambda message: message.time),
        b'{"time":%d,"topic":"%s","value":%s}\n',
    )
    batches = itertools.groupby(
        messages, lambda message: (message.time - messages[0].time) // (flush * 10**6)
    )
    texts = (
        b"".join(line % (at, topic.encode(), value) for topic, at, value in batch) for _, batch in batches
    )
    return sum(len(zstandard.compress(text, 3)) for text in texts)


def gateway(folder: Path, options: argparse.Namespace) -> Rows:
    """2,000 topics at 1 Hz through Mosquitto, forwarded each minute"""
    count, far = options.seconds * len(TOPICS), free_port()
    (folder / "token").write_text(TOKEN)
    with (
        broker(folder) as port,
        Line(far) as line,
        Daemon(folder / "centre", CENTRE.format(far)) as centre,
        Daemon(
            folder / "gateway", settings(options, port) + FORWARD.format(line.port).replace("50ms", "1m")
        ) as daemon,
    ):
        centre.start()
        daemon.start().wait_event("subscribed")
        seconds = publish(port, sensors(options.corpus), options.seconds)
        before, after = (disk_bytes(daemon) for second in seconds if second % (options.seconds // 2) == 0)
        time.sleep(1)
        daemon.process.terminate()
        _, status, usage = os.wait4(daemon.pid, 0)
        assert status == 0, daemon.log()
    with StoreReader(centre.store) as store:
        messages = [message for name in store.streams() for message in store.messages(name)]
    received = defaultdict(list)
    for message in messages:
        received[message.topic].append(message.payload)
    sent = [list(itertools.islice(values, options.seconds)) for values in sensors(options.corpus)]
    assert [received[topic] for topic in TOPICS] == sent

    archives = b"".join(path.read_bytes() for path in daemon.archives())
    records = list(read_records(io.BytesIO(archives).read))
    stored, peer = len(archives), zstd_peer(messages, options.flush)
    payloads = sum(len(record.payload) for record in records if isinstance(record, Chunk))
    codecs = ", ".join({record.codec for record in records if isinstance(record, Header)})
    cpu = (usage.ru_utime + usage.ru_stime) / options.seconds
    written = (after - before) / (options.seconds // 2)
    yield "Bytes a message, stored", f"{stored / count:.2f}"
    yield f"Of them the value, by {codecs}", f"{payloads / count:.2f}"
    yield "Bytes a message on the line, both ways, without TLS", f"{line.carried / count:.2f}"
    yield f"`zstd -3` on JSON lines, {options.flush} s of all topics at a time", f"{peer / count:.2f}"
    yield "Peak memory", f"{usage.ru_maxrss * 1024 / 1e6:.0f} MB"
    yield "Share of a core", f"{cpu:.0%}"
    yield "Kept a day", f"{rounded(stored / options.seconds * DAY / 1e9)} GB"
    yield "Written a day", f"{rounded(written * DAY / 1e9)} GB"


def simulated_day(options: argparse.Namespace, route: config.Route, topics: list[str], start: int) -> bytes:
    """An open archive with a day of one shard, cut as the daemon cuts it."""
    every, dice = sensors(options.corpus), np.random.default_rng(0)
    values, phases = [every[TOPICS.index(topic)] for topic in topics], dice.integers(0, 10**6, len(topics))
    archive = io.BytesIO()
    writer = Writer(archive.write, Settings(route.codec, route.level, route.options))
    for first in range(0, DAY, options.flush):
        beats = start + (first + np.arange(options.flush)) * 10**6 + phases[:, None]
        times = (beats + dice.integers(0, 5000, beats.shape)).ravel()
        payloads = [value + b"\n" for sensor in values for value in itertools.islice(sensor, options.flush)]
        order = np.argsort(times).tolist()
        lines, labels = [payloads[row] for row in order], [topics[row // options.flush] for row in order]
        chunk = b"".join(lines)
        write_marked_chunk(
            writer,
            chunk,
            [message_table.pack(writer.offset, chunk, list(map(len, lines)), times[order], labels)],
        )
        writer.checkpoint()
    writer.close()
    return archive.getvalue()


def month(folder: Path, options: argparse.Namespace) -> Rows:
    """One topic's day out of a month, which is one coded day repeated"""
    (folder / "streamd.toml").write_text('store = "store"' + settings(options))
    [route], topic = config.load(folder / "streamd.toml").route, TOPICS[1234]
    spread = ShardCount("mqtt", "plant", [])
    for second in range(60):
        spread.note(len(TOPICS), second * 10**6)
    shards = options.shards or spread.shards
    group = Group("mqtt", "plant", shard_of(topic, shards), shards)
    topics = [other for other in TOPICS if shard_of(other, shards) == group.shard]
    start = datetime(2026, 5, 1, 9, tzinfo=UTC)  # so that a calendar day lies in two archives
    day = simulated_day(options, route, topics, int(start.timestamp()) * 10**6)
    *records, _ = read_records(io.BytesIO(day).read)
    archive = OpenArchive(folder / "store", str(group))
    for number in range(30):
        position, shift = copy.copy(archive.position), archive.position.offset
        moved = (_moved(record, shift, number * DAY * 10**6) for record in records)
        archive.append([frame(record, position) for record in moved], position)
        archive.close()
    for shard in set(range(shards)) - {group.shard}:  # they are listed, but never read
        (other := folder / "store" / str(group._replace(shard=shard))).mkdir()
        for path in archive.folder.iterdir():
            os.link(path, other / path.name)
    since = start.replace(day=19, hour=0)
    command = [STREAMD, "cat", "--store", folder / "store", f"mqtt/{topic}", "--since", since.isoformat()]
    command += ["--until", (since + timedelta(days=1)).isoformat(), "--format"]
    for form in ("raw", "jsonl"):
        output, seconds, cpu = timed([*command, form])
        assert abs(output.count(b"\n") - DAY) <= 1
        yield f"`cat --format {form}`", f"{seconds:.2f} s, with {cpu:.2f} s of CPU"


def _moved(record: object, offset: int, microseconds: int) -> object:
    replace = msgspec.structs.replace
    if isinstance(record, Marks):
        return Marks(
            [
                replace(mark, at=mark.at + offset, earliest=mark.earliest + microseconds)
                for mark in record.marks
            ]
        )
    return replace(record, offset=record.offset + offset) if isinstance(record, Header) else record


def timed(command: list[object]) -> tuple[bytes, float, float]:
    before, started = os.times(), time.perf_counter()
    output = subprocess.check_output(command)
    return output, time.perf_counter() - started, sum(os.times()[2:4]) - sum(before[2:4])


def checksums(folder: Path, options: argparse.Namespace) -> Rows:
    """A FASTQ file packed by each tool, through compress --rm and decompress --gzip"""
    source, packed = options.corpus / "fastq" / "nextseq2k_R1.fq", folder / "reads.fq.gz"
    for tool in ("gzip", "pigz", "bgzip", "Python"):
        original = (
            gzip.compress(source.read_bytes(), 6)
            if tool == "Python"
            else subprocess.check_output([tool, "-c", source])
        )
        packed.write_bytes(original)
        _, _, there = timed([STREAMD, "compress", "--level", "fast", "-f", "--rm", packed])
        if packed.exists():
            yield tool, "Not reproducible, and kept"
            continue
        again, _, back = timed([STREAMD, "decompress", "--gzip", "-c", folder / "reads.fq.smd"])
        assert hashlib.md5(again).digest() == hashlib.md5(original).digest()
        yield tool, f"The same MD5; {there:.1f} s of CPU to store and check, {back:.1f} s to bring back"


def main() -> None:
    parts = {part.__name__: part for part in (gateway, month, checksums)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the unpacked corpus")
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--seconds", type=int, default=120, help="how long the gateway runs")
    parser.add_argument("--shards", type=int, help="by default the daemon chooses")
    parser.add_argument("--commit", type=int, default=10, help="commit_interval, or 0 for none")
    parser.add_argument("--flush", type=int, default=60, help="flush_after")
    parser.add_argument("--time-step", help="time_step for the gateway, such as 1ms")
    parser.add_argument("--codec", help="by default the content chooses")
    options = parser.parse_args()
    for name in options.only or parts:
        with tempfile.TemporaryDirectory() as folder:
            print_table([parts[name].__doc__, ""], parts[name](Path(folder), options))


if __name__ == "__main__":
    main()
