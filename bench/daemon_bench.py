"""The daemon's rates, latency and memory under default settings. Senders and broker share its cores."""

import asyncio
import gzip
import itertools
import os
import socket
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import simulate
import streamd
import workloads
from harness import Daemon, broker, publish, wait_for
from report import run_parts
from streamd.store.contents import Contents
from streamd.store.reader import StoreReader

HTTP = '[[http]]\nurl = "127.0.0.1:0"\n'
LISTEN = '[[listen]]\nurl = "tcp://127.0.0.1:0"\n'
ZSTD = '[[route]]\nmatch = "*"\ncodec = "zstd"\n'
WATCH = '[[watch]]\npath = "run"\n'
MQTT = '[[mqtt]]\nurl = "mqtt://127.0.0.1:{}"\ntopics = ["bench/#"]\n'


def stop_and_measure(daemon: Daemon) -> int:
    """The peak memory in MB, the drain included."""
    peak = 0
    daemon.process.terminate()
    while daemon.process.poll() is None:
        peak = max(peak, daemon.usage("VmHWM") * 1024 // 10**6)
        time.sleep(0.02)
    daemon.wait_event("stopped")
    return peak


def percentiles(seconds: list[float]) -> str:
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    return f"p50 {cuts[49] * 1000:.2f} ms, p99 {cuts[98] * 1000:.2f} ms, max {max(seconds) * 1000:.2f} ms"


def fsync(folder: Path, scale: float) -> str:
    """The disk alone"""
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
    """Log lines over one TCP connection, routed to `zstd`"""
    data = workloads.content("zstd", round(1e9 * scale))
    with Daemon(folder, LISTEN + ZSTD).start() as daemon:
        with socket.create_connection(("127.0.0.1", daemon.port("raw"))) as connection:
            start = time.perf_counter()
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)
            assert connection.recv(1000) == b""  # the daemon closes after its last sync
            seconds = time.perf_counter() - start
        daemon.stop()
    assert daemon.read(daemon.streams()[0]) == data
    return f"{len(data) / 1e6:,.0f} MB made durable at {len(data) / 1e6 / seconds:.0f} MB/s"


def mqtt(folder: Path, scale: float) -> str:
    """Small MQTT messages, stored and acknowledged"""
    count, topics = max(round(3000 * scale), 1) * 100, 100
    with broker(folder) as port, Daemon(folder, HTTP + MQTT.format(port)).start() as daemon:
        daemon.wait_event("subscribed")
        start = time.perf_counter()
        publish(
            port,
            (
                (f"bench/{n % topics}", b'{"n":%d,"value":%.2f}' % (n, 20 + n % 700 / 100))
                for n in range(count)
            ),
        )
        last = b'{"n":%d,' % (count - 1)
        path = f"/v1/streams/mqtt/bench/{topics - 1}"
        headers = {"Authorization": f"Bearer {daemon.token}", "Range": "bytes=-40"}
        wait_for(
            lambda: time.sleep(0.25) or last in daemon.request("GET", path, None, headers)[1], timeout=600
        )
        seconds = time.perf_counter() - start
        daemon.stop()
    with StoreReader(daemon.store) as store:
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
    """1,000 HTTP requests a second, while 10 MB/s of FASTQ is compressed"""
    fastq, done = workloads.content("dna", round(150e6 * min(scale, 1))), threading.Event()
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
            times = asyncio.run(post_at_rate(daemon.port("http"), names, round(15_000 * scale), 1000))
        finally:
            done.set()
            thread.join()
        packed = sum(path.stat().st_size for path in daemon.archives("socket/*/*.part"))
        stepped = "yes" if daemon.events("stepping down") else "no"
        daemon.stop()
    meanwhile = f"{packed / 1e6:.1f} MB of FASTQ archive meanwhile (stepped down: {stepped})"
    return f"{len(times):,} acknowledged in {percentiles(times)}; {meanwhile}"


def streams(folder: Path, scale: float) -> str:
    """Many live streams, with a limit of 1,024 descriptors"""
    count, rounds = round(10_000 * scale), 3
    with Daemon(folder, HTTP) as daemon:
        daemon.wrapper = ["prlimit", "--nofile=1024"]
        names = itertools.cycle(f"sensor/{n // 100}/{n}" for n in range(count))
        asyncio.run(post_at_rate(daemon.start().port("http"), names, count * rounds, 2000))
        descriptors = daemon.descriptors()
        start = time.perf_counter()
        peak = stop_and_measure(daemon)
        seconds = time.perf_counter() - start
    with StoreReader(daemon.store) as store:
        assert [b"".join(store.read(name)).count(b"\n") for name in store.streams()] == [rounds] * count
    return f"{count:,} streams: peak {peak} MB, {descriptors} descriptors open, drained in {seconds:.1f} s"


def barcodes(folder: Path, scale: float) -> str:
    """A simulated run of 96 barcodes"""
    samples = [simulate.long_reads(simulate.random_genome(100_000, n), 10**6, seed=n) for n in range(96)]
    paths: list[list[Path]] = [[] for _ in samples]
    (folder / "run").mkdir()
    with Daemon(folder, WATCH + 'settle = "1s"\n[packer]\nflush_after = "1s"').start() as daemon:
        for batch in range(10):
            for number, reads in enumerate(samples):
                path = folder / "run" / "fastq_pass" / f"barcode{number + 1:02}" / f"batch_{batch}.fastq.gz"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(
                    gzip.compress(b"".join(itertools.islice(reads, max(round(100 * scale), 1))), 1)
                )
                paths[number].append(path)
            time.sleep(2)  # longer than flush_after, as a real run's pauses are
        (folder / "run" / "final_summary_SIM_0_0.txt").touch()
        daemon.wait_event("archive closed", count=96, timeout=3600)
        peak = stop_and_measure(daemon)
    stored = whole = 0
    for batches in paths[::8]:
        stream = str(batches[0].parent.relative_to(folder))
        data = b"".join(gzip.decompress(path.read_bytes()) for path in batches)
        assert daemon.read(stream) == data
        stored += sum(path.stat().st_size for path in daemon.archives(f"{stream}/*.smd"))
        whole += len(streamd.compress(data))
    with StoreReader(daemon.store) as store:
        content = sum(Contents(store, name).archived for name in store.streams())
    sizes = f"every eighth barcode is {stored / whole - 1:+.2%} against itself compressed whole"
    return f"{content / 1e6:.0f} MB: peak {peak} MB; {sizes}"


def idle(folder: Path, scale: float) -> str:
    """Idle, with every kind of source"""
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
        start, before = time.perf_counter(), daemon.cpu_seconds()
        time.sleep(20 * scale)
        share = (daemon.cpu_seconds() - before) / (time.perf_counter() - start)
        daemon.stop()
    return f"{share:.2%} of one core, with 1,000 streams and 960 watched files in 96 folders"


PARTS: list[Callable[[Path, float], str]] = [fsync, tcp, mqtt, latency, streams, barcodes, idle]


if __name__ == "__main__":
    run_parts(PARTS, __doc__)
