"""How well the daemon's packer uses its cores and its memory, and how soon the watcher sees a file."""

import gzip
import itertools
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import simulate
import streamd
import workloads
from daemon_bench import HTTP, LISTEN, WATCH, stop_and_measure
from daemon_probes import headers, journal
from harness import Daemon, install_faulty_codec, wait_for
from report import run_parts

EVERY_FILE = WATCH + 'include = ["*"]\nsettle = "1ms"\n'
AT_ONCE = '[packer]\nflush_after = "10ms"\n'  # or a file's last few MB would wait for more
# Set CGROUP to the folder of a control group with a limit, and `--memory` runs its daemon there.
IN_CGROUP = ["sh", "-c", 'echo $$ > "$CGROUP/cgroup.procs" && exec "$@"', "sh"]
SAMPLES_PER_SECOND = 200
LARGE = {
    ("dna", "fast"): 4e8,
    ("dna", "default"): 6e7,
    ("sensor", "fast"): 2e8,
    ("sensor", "default"): 6e7,
    ("text", "default"): 1e7,
}


def route(codec: str, level: str) -> str:
    return f'[[route]]\nmatch = "*"\ncodec = "{codec}"\nlevel = "{level}"\n'


def await_packed(daemon: Daemon, size: int) -> None:
    with journal(daemon) as database:
        query = "SELECT sum(archived) FROM streams"
        wait_for(lambda: database.execute(query).fetchall() == [(size,)], "the packer", 3600, pause=0.01)


def pack_folders(
    daemon: Daemon, folder: Path, files: Sequence[bytes], size: int, name: str
) -> tuple[float, float]:
    """The wall time and the daemon's CPU time for a folder with each file, which all appear at once."""
    for number, content in enumerate(files):
        (folder / "new" / str(number)).mkdir(parents=True)
        (folder / "new" / str(number) / name).write_bytes(content)
    start, cpu = time.perf_counter(), daemon.cpu_seconds()
    (folder / "new").rename(folder / "run" / "new")
    await_packed(daemon, size)
    return time.perf_counter() - start, daemon.cpu_seconds() - cpu


def codec_seconds(data: bytes, codec: str, level: str) -> float:
    """The CPU time of encoding and decoding, on one thread."""
    start = time.process_time()
    streamd.decompress(streamd.compress(data, codec=codec, level=level, threads=1), threads=1)
    return time.process_time() - start


def fresh(
    folder: Path, config: str, env: dict[str, str] | None = None, wrapper: Sequence[str] = ()
) -> Daemon:
    own = Path(tempfile.mkdtemp(dir=folder))
    (own / "run").mkdir()
    daemon = Daemon(own, config, env=env)
    daemon.wrapper = list(wrapper)
    return daemon.start()


def sleeping(folder: Path, scale: float) -> str:
    """A codec that sleeps a second a chunk, on 16 threads"""
    config, env = (
        HTTP + AT_ONCE + "threads = 16\n" + route("faulty", "default"),
        install_faulty_codec(folder),
    )
    body, seconds = b"SLEEP".ljust(1 << 15) + b"\n", []
    for count in (1, 16):
        with fresh(folder, config, env=env) as daemon:
            start = time.perf_counter()
            for number in range(count):
                assert daemon.post(str(number), body * 3) == 200
            await_packed(daemon, count * 3 * len(body))
            seconds.append(time.perf_counter() - start)
    return f"16 streams take {seconds[1] / seconds[0]:.2f} times as long as one"


def gil(folder: Path, scale: float) -> str:
    """96 barcodes of gzipped FASTQ at `default`, sampled by `py-spy --gil`"""
    if shutil.which("py-spy") is None:
        return "py-spy is not installed"
    reads = simulate.long_reads(simulate.random_genome(3_000_000), 10**6)
    plain = [b"".join(itertools.islice(reads, round(400 * scale))) for _ in range(12)] * 8
    packed = {content: gzip.compress(content, 1) for content in set(plain)}
    with fresh(folder, EVERY_FILE) as daemon:
        flags = f"record --gil --nonblocking --format raw --rate {SAMPLES_PER_SECOND} --pid {daemon.pid}"
        with subprocess.Popen(
            ["py-spy", *flags.split(), "-o", folder / "samples"], stdout=subprocess.DEVNULL
        ):
            size = sum(map(len, plain))
            (daemon.store.parent / "run" / "final_summary_1.txt").touch()
            _, cpu = pack_folders(daemon, daemon.store.parent, [*map(packed.get, plain)], size, "a.fastq.gz")
            daemon.kill()
    held = sum(map(int, re.findall(rb" (\d+)$", (folder / "samples").read_bytes(), re.MULTILINE)))
    share = held / SAMPLES_PER_SECOND / cpu
    return f"{size / 1e6:.0f} MB: the GIL is held for {share:.1%} of {cpu:.0f} CPU seconds"


def eight(folder: Path, scale: float) -> str:
    """8 streams at `default`, against all that two cores can encode and verify"""
    results = []
    for codec, size in (("sensor", 16e6), ("text", 3e6)):
        data = workloads.content(codec, round(size * scale))
        with fresh(folder, EVERY_FILE + AT_ONCE + "threads = 2\n" + route(codec, "default")) as daemon:
            seconds, _ = pack_folders(daemon, daemon.store.parent, [data] * 8, 8 * len(data), "a")
        with ThreadPoolExecutor(2) as cores:
            start = time.perf_counter()
            list(cores.map(codec_seconds, [data] * 8, [codec] * 8, ["default"] * 8))
        share = (time.perf_counter() - start) / seconds
        results.append(f"`{codec}` {8 * len(data) / 1e6 / seconds:.1f} MB/s, {share:.0%}")
    return "; ".join(results)


def overhead(folder: Path, scale: float) -> str:
    """CPU time for a large file and a large socket stream, against the codec's encoding plus decoding"""
    results = []
    for (codec, level), size in LARGE.items():
        data = workloads.content(codec, round(size * scale))
        with fresh(folder, EVERY_FILE + route(codec, level)) as daemon:
            _, from_file = pack_folders(daemon, daemon.store.parent, [data], len(data), "a")
        with fresh(folder, LISTEN + route(codec, level)) as daemon:
            before = daemon.cpu_seconds()
            with socket.create_connection(("127.0.0.1", daemon.port("raw"))) as connection:
                connection.sendall(data)
            await_packed(daemon, len(data))
            from_socket = daemon.cpu_seconds() - before
        alone = codec_seconds(data, codec, level)
        results.append(f"`{codec}` `{level}` {from_file / alone:.2f} and {from_socket / alone:.2f}")
    return "; ".join(results)


def memory(folder: Path, scale: float) -> str:
    """24 FASTQ streams at once with no config, half as files and half over sockets"""
    data = workloads.content("dna", round(16e6 * scale))
    with fresh(folder, LISTEN + WATCH, wrapper=IN_CGROUP if "CGROUP" in os.environ else []) as daemon:

        def send(number: int) -> None:
            if number % 2:
                (own := daemon.store.parent / "run" / str(number)).mkdir()
                (own / "a.fastq").write_bytes(data)
            else:
                with socket.create_connection(("127.0.0.1", daemon.port("raw"))) as connection:
                    connection.sendall(data)

        with ThreadPoolExecutor(24) as senders:
            list(senders.map(send, range(24)))
        peak = stop_and_measure(daemon)
    assert [daemon.read(name) == data for name in daemon.streams()] == [True] * 24
    codecs = {header.codec for name in daemon.streams() for header in headers(daemon, name)}
    ratio = 24 * len(data) / sum(path.stat().st_size for path in daemon.archives())
    return (
        f"{24 * len(data) / 1e6:.0f} MB: peak {peak} MB, ratio {ratio:.2f} with {', '.join(sorted(codecs))}"
    )


def notice_among(daemon: Daemon, count: int, folders: int) -> str:
    top, record = daemon.store.parent, b"@r\nACGT\n+\nIIII\n"
    for number in range(count):
        (top / "new" / str(number % folders)).mkdir(parents=True, exist_ok=True)
        (top / "new" / str(number % folders) / f"{number}.fastq").write_bytes(record)
    start = time.perf_counter()
    (top / "new").rename(top / "run" / "new")
    await_packed(daemon, count * len(record))
    packed = time.perf_counter() - start
    time.sleep(2)
    with journal(daemon) as database:
        query = "SELECT (SELECT count(*) FROM unstored) + sum(archived) FROM streams"
        before, start = database.execute(query).fetchall(), time.perf_counter()
        (top / "run" / "new" / "0" / "late.fastq").write_bytes(record)
        wait_for(lambda: database.execute(query).fetchall() != before, pause=0.002)
    seen = time.perf_counter() - start
    return f"{seen * 1000:.0f} ms in {folders} folder{'s' * (folders > 1)} (all packed in {packed:.0f} s)"


def crowd(folder: Path, scale: float) -> str:
    """A new file among 50,000, until the journal has it as seen"""
    results = []
    for folders in (1, 500):
        with fresh(folder, WATCH + 'settle = "1ms"\n') as daemon:
            results.append(notice_among(daemon, round(50_000 * scale), folders))
    return "; ".join(results)


def logs(folder: Path, scale: float) -> str:
    """20 MB/s of log lines for five minutes, over a socket, with no config"""
    # Set LOG to a real log. The made-up one is mostly random words, which only the model of bytes can code.
    data = (
        Path(os.environ["LOG"]).read_bytes()
        if "LOG" in os.environ
        else workloads.content("text", workloads.PERIOD)
    )
    endless, seconds = data * (2 + 2_000_000 // len(data)), round(300 * scale)
    pieces = (memoryview(endless)[at % len(data) :][:2_000_000] for at in itertools.count(0, 2_000_000))
    with fresh(folder, LISTEN + HTTP) as daemon:
        with socket.create_connection(("127.0.0.1", daemon.port("raw"))) as connection:
            start = time.perf_counter()
            for tick in range(10 * seconds):
                time.sleep(max(start + tick / 10 - time.perf_counter(), 0))
                connection.sendall(next(pieces))
            status, late = daemon.status(), time.perf_counter() - start - seconds
        daemon.stop()
    codecs = {header.codec for header in headers(daemon, daemon.streams()[0])}
    behind = (
        f"{status['total']['backlog'] / 1e6:.0f} MB behind and {status['steps_down']} steps down at the end"
    )
    return f"{', '.join(sorted(codecs))}; {behind}; the sender was {max(late, 0):.1f} s late"


PARTS: list[Callable[[Path, float], str]] = [sleeping, gil, eight, overhead, memory, crowd, logs]

if __name__ == "__main__":
    run_parts(PARTS, __doc__)
