"""The daemon's rates, latency and memory under default settings. Senders and broker share its cores."""

import argparse
import asyncio
import gzip
import itertools
import os
import socket
import statistics
import struct
import tempfile
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import simulate
import streamd
from harness import Daemon, broker, wait_for
from streamd.store.reader import Store

HTTP = '[[http]]\nurl = "127.0.0.1:0"\n'
LISTEN = '[[listen]]\nurl = "tcp://127.0.0.1:0"\n'
ZSTD = '[[route]]\nmatch = "*"\ncodec = "zstd"\n'
WATCH = '[[watch]]\npath = "run"\n'
MQTT = '[[mqtt]]\nurl = "mqtt://127.0.0.1:{}"\ntopics = ["bench/#"]\n'


def peak_memory(daemon: Daemon) -> int:
    """In MB, or 0 once the process has ended."""
    lines = Path(f"/proc/{daemon.pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) * 1024 // 10**6 for line in lines if line.startswith("VmHWM")), 0)


def stop_and_measure(daemon: Daemon) -> int:
    """The peak memory in MB, the drain included."""
    peak = 0
    daemon.process.terminate()
    while daemon.process.poll() is None:
        peak = max(peak, peak_memory(daemon))
        time.sleep(0.02)
    daemon.wait_event("stopped")
    return peak


def cpu_seconds(daemon: Daemon) -> float:
    fields = Path(f"/proc/{daemon.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def percentiles(seconds: list[float]) -> str:
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    return f"p50 {cuts[49] * 1000:.2f} ms, p99 {cuts[98] * 1000:.2f} ms, max {max(seconds) * 1000:.2f} ms"


def simulated_fastq(size: int) -> bytes:
    return b"".join(simulate.short_reads(simulate.random_genome(5_000_000), size // 350))


def fsync(folder: Path, scale: float) -> str:
    """the disk's own sync time"""
    results = []
    with (folder / "probe").open("wb", buffering=0) as file:
        for size, count in ((4096, 1000), (4 << 20, 100)):
            block, times = os.urandom(size), []
            for _ in range(max(round(count * scale), 10)):
                start = time.perf_counter()
                file.write(block)
                os.fsync(file.fileno())
                times.append(time.perf_counter() - start)
            results.append(f"{size >> 10} KiB appended and synced: {percentiles(times)}")
    return "; ".join(results)


def tcp(folder: Path, scale: float) -> str:
    """bytes made durable over one TCP connection"""
    lines = [
        b"2026-05-04T10:00:%02d host%d GET /item/%d 200\n" % (n % 60, n % 97, hash((n,)) % 10**9)
        for n in range(10**6)
    ]
    results = []
    for label, route, block, size in (
        ("log lines to zstd", ZSTD, b"".join(lines), 4e9),
        ("log lines", "", b"".join(lines), 4e8),
        ("FASTQ", "", simulated_fastq(32 << 20), 2e9),
    ):
        repeats, crc = max(round(size * scale / len(block)), 1), 0
        (place := folder / label).mkdir()
        with Daemon(place, LISTEN + route).start() as daemon:
            with socket.create_connection(("127.0.0.1", daemon.port("raw"))) as connection:
                start = time.perf_counter()
                for _ in range(repeats):
                    connection.sendall(block)
                connection.shutdown(socket.SHUT_WR)
                assert connection.recv(1000) == b""  # the daemon closes after its last sync
                seconds = time.perf_counter() - start
            pushed_back = "yes" if daemon.events("journal full") else "no"
            daemon.stop(timeout=3600)
        with Store(daemon.store) as store:
            stored = 0
            for piece in store.read(store.streams()[0]):
                stored = zlib.crc32(piece, stored)
        for _ in range(repeats):
            crc = zlib.crc32(block, crc)
        assert stored == crc
        total = repeats * len(block) / 1e6
        results.append(
            f"{total:.0f} MB of {label} at {total / seconds:.0f} MB/s (journal filled: {pushed_back})"
        )
    return "; ".join(results)


def publish_all(port: int, topics: int, count: int) -> None:
    """Writes the packets itself, as a paho publisher would take a whole core."""
    with socket.create_connection(("127.0.0.1", port)) as connection, connection.makefile("rb") as answers:
        connection.sendall(b"\x10\x0c\x00\x04MQTT\x04\x02\x00\x00\x00\x00")
        assert answers.read(4) == b"\x20\x02\x00\x00"
        for first in range(0, count, 500):
            packets = []
            for n in range(first, min(first + 500, count)):
                topic, payload = (
                    b"bench/%d" % (n % topics),
                    b'{"n":%d,"value":%.2f}' % (n, 20 + n % 700 / 100),
                )
                body = struct.pack(">H", len(topic)) + topic + struct.pack(">H", n % 65535 + 1) + payload
                packets.append(bytes([0x32, len(body)]) + body)
            connection.sendall(b"".join(packets))
            assert len(answers.read(4 * len(packets))) == 4 * len(packets)


def mqtt(folder: Path, scale: float) -> str:
    """MQTT messages stored and acked"""
    count, topics = max(round(3000 * scale), 1) * 100, 100
    with broker(folder) as port, Daemon(folder, HTTP + MQTT.format(port)).start() as daemon:
        daemon.wait_event("subscribed")
        start = time.perf_counter()
        publish_all(port, topics, count)
        last = b'{"n":%d,' % (count - 1)
        path = f"/v1/streams/mqtt/bench/{topics - 1}"
        headers = {"Authorization": f"Bearer {daemon.token}", "Range": "bytes=-40"}
        wait_for(
            lambda: time.sleep(0.25) or last in daemon.request("GET", path, None, headers)[1], timeout=600
        )
        seconds = time.perf_counter() - start
        daemon.stop()
    with Store(daemon.store) as store:
        assert sum(1 for name in store.streams() for _ in store.messages(name)) == count
    return f"{count:,} messages on {topics} topics at {count / seconds:,.0f} a second"


async def post_at_rate(port: int, names: Iterator[str], count: int, rate: float) -> list[float]:
    """Each latency counts from when the request was due, so that a stall is not hidden."""
    latencies, numbers = [], iter(range(count))
    start = time.perf_counter() + 0.5

    async def connection() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for number in numbers:
            due = start + number / rate
            await asyncio.sleep(due - time.perf_counter())
            body = b'{"n":%d,"temperature":%.2f}\n' % (number, 20 + number % 700 / 100)
            head = (
                f"POST /v1/streams/{next(names)} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
            )
            writer.write(head.encode() + b"\r\n\r\n" + body)
            assert (await reader.readuntil(b"}\n")).startswith(b"HTTP/1.1 200")
            latencies.append(time.perf_counter() - due)
        writer.close()

    await asyncio.gather(*(connection() for _ in range(64)))
    return latencies


def latency(folder: Path, scale: float) -> str:
    """HTTP ack latency at 1,000 requests a second, while 10 MB/s of FASTQ is compressed"""
    fastq, done = simulated_fastq(round((300 << 20) * min(scale, 1))), threading.Event()
    with Daemon(folder, HTTP + LISTEN).start() as daemon:

        def sequencer() -> None:
            with socket.create_connection(("127.0.0.1", daemon.port("raw"))) as connection:
                start = time.perf_counter()
                for sent, at in enumerate(itertools.cycle(range(0, len(fastq), 100_000))):
                    if done.wait(max(start + sent / 100 - time.perf_counter(), 0)):
                        return
                    connection.sendall(fastq[at : at + 100_000])

        (thread := threading.Thread(target=sequencer)).start()
        try:
            names = itertools.cycle(f"sensor/{n}" for n in range(100))
            times = asyncio.run(post_at_rate(daemon.port("http"), names, round(30_000 * scale), 1000))
        finally:
            done.set()
            thread.join()
        packed = sum(path.stat().st_size for path in daemon.archives("socket/*/*.part"))
        stepped = "yes" if daemon.events("stepping down") else "no"
        daemon.stop()
    meanwhile = f"{packed / 1e6:.1f} MB of FASTQ archive meanwhile (stepped down: {stepped})"
    return f"{len(times):,} requests: {percentiles(times)}; {meanwhile}"


def streams(folder: Path, scale: float) -> str:
    """memory with 10,000 live streams and 1,024 descriptors"""
    count, rounds = round(10_000 * scale), 6
    with Daemon(folder, HTTP) as daemon:
        daemon.wrapper = ["prlimit", "--nofile=1024"]
        names = itertools.cycle(f"sensor/{n // 100}/{n}" for n in range(count))
        asyncio.run(post_at_rate(daemon.start().port("http"), names, count * rounds, 2000))
        descriptors = len(list(Path(f"/proc/{daemon.pid}/fd").iterdir()))
        start = time.perf_counter()
        peak = stop_and_measure(daemon)
        seconds = time.perf_counter() - start
    with Store(daemon.store) as store:
        assert [b"".join(store.read(name)).count(b"\n") for name in store.streams()] == [rounds] * count
    return f"{count:,} streams: peak {peak} MB, {descriptors} descriptors open, drained in {seconds:.1f} s"


def barcodes(folder: Path, scale: float) -> str:
    """a simulated 96-barcode run, against each barcode compressed whole"""
    samples = [simulate.long_reads(simulate.random_genome(100_000, n), 10**6, seed=n) for n in range(96)]
    paths: list[list[Path]] = [[] for _ in samples]
    (folder / "run").mkdir()
    with Daemon(folder, WATCH).start() as daemon:
        for batch in range(10):
            for number, reads in enumerate(samples):
                path = folder / "run" / "fastq_pass" / f"barcode{number + 1:02}" / f"batch_{batch}.fastq.gz"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(
                    gzip.compress(b"".join(itertools.islice(reads, max(round(100 * scale), 1))), 1)
                )
                paths[number].append(path)
            time.sleep(
                12 * min(scale, 1)
            )  # at full size, longer than flush_after, as a real run's pauses are
        (folder / "run" / "final_summary_SIM_0_0.txt").touch()
        daemon.wait_event("archive closed", count=96, timeout=3600)
        peak = stop_and_measure(daemon)
    content = whole = 0
    for batches in paths:
        data = b"".join(gzip.decompress(path.read_bytes()) for path in batches)
        assert daemon.read(str(batches[0].parent.relative_to(folder))) == data
        content, whole = content + len(data), whole + len(streamd.compress(data))
    stored = sum(path.stat().st_size for path in daemon.archives())
    sizes = f"{stored:,} bytes, {stored / whole - 1:+.2%} against {whole:,}"
    return f"{content / 1e6:.0f} MB: peak {peak} MB; {sizes}"


def idle(folder: Path, scale: float) -> str:
    """CPU with every kind of source and nothing arriving"""
    for number in range(960):
        path = folder / "run" / f"barcode{number % 96:02}" / f"batch_{number}.fastq"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"@read\nACGT\n+\nIIII\n")
    (folder / "run" / "final_summary_SIM_0_0.txt").touch()
    with broker(folder) as port, Daemon(folder, HTTP + LISTEN + WATCH + MQTT.format(port)).start() as daemon:
        for number in range(1000):
            assert daemon.post(f"sensor/{number}", b"20.5\n") == 200
        daemon.wait_event("archive closed", count=96, timeout=600)
        time.sleep(15 * min(scale, 1))
        start, before = time.perf_counter(), cpu_seconds(daemon)
        time.sleep(60 * scale)
        share = (cpu_seconds(daemon) - before) / (time.perf_counter() - start)
        daemon.stop()
    return f"{share:.2%} of one core, with 1,000 streams and 960 watched files in 96 folders"


PARTS: list[Callable[[Path, float], str]] = [fsync, tcp, mqtt, latency, streams, barcodes, idle]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__ + " Without a switch, every part runs.")
    for part in PARTS:
        parser.add_argument(f"--{part.__name__}", action="store_true", help=part.__doc__)
    parser.add_argument("--scale", type=float, default=1, help="shrink or grow every part by this factor")
    parser.add_argument("--dir", help="a folder on the disk to measure")
    args = parser.parse_args()
    for part in [part for part in PARTS if getattr(args, part.__name__)] or PARTS:
        with tempfile.TemporaryDirectory(dir=args.dir) as folder:
            print(f"{part.__name__:<9}{part(Path(folder), args.scale)}", flush=True)


if __name__ == "__main__":
    main()
