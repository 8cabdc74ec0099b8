"""Each codec and level through each interface, in both directions, against the bare codec on one thread.

The daemon is timed until the bytes are verified, archived and synced. Senders and broker share its cores.
`decompress` and `cat` write to a pipe, and `restore` to a file.
"""

import argparse
import contextlib
import functools
import http.client
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import streamd
import workloads
from harness import STREAMD, Daemon, broker, publish, wait_for
from report import print_table, rounded
from streamd.archive.reader import read_records
from streamd.archive.records import Header
from streamd.codecs.registry import Settings, codec_named
from streamd.daemon.journal.feed import last_record_end
from streamd.sdk import LEVELS
from streamd.store import layout
from streamd.store.journal_file import JournalReader
from streamd.store.reader import StoreReader

WAYS_IN = ["command", "Python", "socket", "HTTP", "MQTT", "watcher"]
WAYS_OUT = ["command", "Python", "cat", "GET", "restore"]
SIZES = {"1kB": 1000, "1MB": 10**6, "large": 10**9}
BODY_SIZE = 4 << 20
MESSAGE_SIZE = 64 << 10
MIN_SECONDS_FOR_SHARE = 0.1  # what zstd encodes in seconds at `max`, it decodes before a command has started

# Nothing waits for a timer or a batch, and no backlog lowers the level.
CONFIG = """
http = [{{url = "127.0.0.1:0"}}]
listen = [{{url = "tcp://127.0.0.1:0"}}]
mqtt = [{{url = "mqtt://127.0.0.1:{port}", topics = ["#"]}}]
watch = [{{path = "run", include = ["*"], poll = "10ms", settle = "10ms"}}]
route = [{{match = "*", codec = "{codec}", level = "{level}"}}]
packer = {{flush_after = "1ms", batch_size = "1B", backlog = "4GiB"}}
limits = {{journal = "16GiB"}}
"""

Times = dict[str, float]


@contextlib.contextmanager
def timed(times: Times, way: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    times[way] = time.perf_counter() - start


def check(pieces: Iterable[bytes], data: bytes) -> None:
    at = 0
    for piece in pieces:
        assert data.startswith(piece, at), f"other bytes came back after offset {at}"
        at += len(piece)
    assert at == len(data), f"{at} of {len(data)} bytes came back"


def pieces_of(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(lambda: file.read(1 << 20), b"")
    path.unlink()


def spans(data: bytes, size: int, end_in: Callable[[bytes, int], int]) -> Iterator[bytes]:
    at = 0
    while piece := data[at : at + size]:
        yield (piece := piece[: end_in(piece, size) or size] if at + size < len(data) else piece)
        at += len(piece)


class Trial:
    """One input through one codec and level."""

    def __init__(self, folder: Path, codec: str, level: str, data: bytes) -> None:
        self.folder, self.codec, self.level, self.data = folder, codec, level, data
        self.writing: Times = {}
        self.reading: Times = {}

    def bare(self) -> None:
        codec, options = Settings(self.codec, self.level).resolve(self.data)
        segments, size = [], options.segment_size
        for chunk in spans(self.data, options.chunk_size, codec.boundary):
            if size >= options.segment_size:
                segments.append([])
                size = 0
            segments[-1].append(chunk)
            size += len(chunk)
        with timed(self.writing, "codec"):
            payloads = [[*map(codec.encoder(options).encode, chunks)] for chunks in segments]
        with timed(self.reading, "codec"):
            for chunks, coded in zip(segments, payloads, strict=True):
                decoder = codec.decoder(options)
                for chunk, each in zip(chunks, coded, strict=True):
                    assert decoder.decode(each.payload, len(chunk)) == chunk

    def python(self) -> None:
        with timed(self.writing, "Python"):
            archive = streamd.compress(self.data, codec=self.codec, level=self.level)
        with timed(self.reading, "Python"):
            restored = streamd.decompress(archive)
        assert restored == self.data

    def command(self) -> None:
        source, archive = self._file(), self.folder / "input.smd"
        with timed(self.writing, "command"):
            run("compress", source, "--codec", self.codec, "--level", self.level, "-fo", archive)
        source.unlink()
        with timed(self.reading, "command"):
            check(output_of("decompress", "-c", archive), self.data)

    def into_daemon(self, way: str, daemon: Daemon, port: int) -> str:
        """Returns the stream."""
        name, data = os.urandom(4).hex(), memoryview(self.data)
        source = self._file() if way == "watcher" else None
        record_end = functools.partial(last_record_end, codec_named(self.codec))
        messages = [*spans(self.data, MESSAGE_SIZE, record_end)] if way == "MQTT" else []
        raw, web = daemon.port("raw"), http.client.HTTPConnection("127.0.0.1", daemon.port("http"))
        with contextlib.closing(JournalReader(layout.journal_path(daemon.store))) as journal:
            known = {row.name for row in journal.streams()}

            def archived() -> list[str]:
                return [r.name for r in journal.streams() if r.archived == len(data) and r.name not in known]

            with timed(self.writing, way), contextlib.closing(web):
                if way == "socket":
                    with socket.create_connection(("127.0.0.1", raw)) as connection:
                        connection.sendall(data)
                elif way == "HTTP":
                    for at in range(0, len(data), BODY_SIZE):
                        web.request("POST", f"/v1/streams/{name}", data[at : at + BODY_SIZE])
                        assert web.getresponse().read().startswith(b'{"size"')
                elif way == "MQTT":  # the daemon ends each message with a line feed
                    publish(port, ((name, message[:-1]) for message in messages))
                else:
                    (self.folder / "run" / name).mkdir()
                    source.rename(self.folder / "run" / name / "input")
                done = wait_for(
                    archived, f"{way} in {daemon.log_path}", 120, 0.002 if len(data) < BODY_SIZE else 0.01
                )
        return done[0]

    def out_of_daemon(self, way: str, daemon: Daemon, stream: str) -> None:
        if way == "cat":
            with timed(self.reading, way):
                check(output_of("cat", "--store", daemon.store, stream), self.data)
        elif way == "restore":
            with timed(self.reading, way):
                run("restore", "--store", daemon.store, stream, "-o", self.folder / "restored")
            [path] = (path for path in (self.folder / "restored").rglob("*") if path.is_file())
            check(pieces_of(path), self.data)
        else:
            web = http.client.HTTPConnection("127.0.0.1", daemon.port("http"))
            with timed(self.reading, way), contextlib.closing(web):
                web.request("GET", f"/v1/streams/{stream}", None, {"Authorization": f"Bearer {daemon.token}"})
                response = web.getresponse()
                check(iter(lambda: response.read1(1 << 20), b""), self.data)

    def check_stored(self, daemon: Daemon, stream: str) -> None:
        """Under pressure the daemon takes a lower level, or zstd."""
        assert not daemon.events("stepping down") + daemon.events("level lowered to fit packer.memory")
        for path in daemon.archives(f"{stream}/*.smd"):
            with path.open("rb") as file:
                assert {r.codec for r in read_records(file.read) if isinstance(r, Header)} == {self.codec}
        with StoreReader(daemon.store) as store:
            check(store.read(stream), self.data)

    def _file(self) -> Path:
        with (path := self.folder / "input").open("wb") as file:
            file.write(self.data)
            os.fsync(file.fileno())  # or the first to sync would pay for it
        return path

    def through(self, ways: set[str]) -> None:
        self.bare()
        if "Python" in ways:
            self.python()
        if "command" in ways:
            self.command()
        ways_out = [way for way in WAYS_OUT[2:] if way in ways]
        if not (ways_in := [way for way in WAYS_IN[2:] if way in ways] or ["watcher"] * bool(ways_out)):
            return
        (self.folder / "run").mkdir()
        with broker(self.folder) as port:
            config = CONFIG.format(port=port, codec=self.codec, level=self.level)
            with Daemon(self.folder, config).start() as daemon:
                daemon.wait_event("subscribed")
                first = Trial(self.folder, self.codec, self.level, workloads.content(self.codec, 1))
                first.into_daemon("HTTP", daemon, port)  # which imports the codec
                streams = [self.into_daemon(way, daemon, port) for way in ways_in]
                for way in ways_out:
                    self.out_of_daemon(way, daemon, streams[-1])
                daemon.stop()
        with ThreadPoolExecutor() as threads:
            list(threads.map(functools.partial(self.check_stored, daemon), streams))


def run(*arguments: object) -> None:
    subprocess.run([STREAMD, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def output_of(*arguments: object) -> Iterator[bytes]:
    command = [STREAMD, *map(str, arguments)]
    with subprocess.Popen(command, bufsize=0, stdout=subprocess.PIPE, pipesize=1 << 20) as process:
        yield from iter(lambda: process.stdout.read(1 << 20), b"")
    assert not process.returncode


def size_for(codec: str, level: str, seconds: float, most: int) -> int:
    """What the bare codec encodes in about that time."""
    size = 100_000
    while True:
        (trial := Trial(Path(), codec, level, workloads.content(codec, size))).bare()
        if (taken := trial.writing["codec"]) > seconds / 10 or size >= most:
            return min(int(float(f"{size * seconds / taken:.1e}")), most)
        size *= 4


def cells(trial: Trial, times: Times, ways: list[str], is_large: bool) -> list[str]:
    if not is_large:
        return [rounded(times[way] * 1000) for way in ["codec", *ways]]
    size, shares = len(trial.data) / 1e6, [f"{times['codec'] / times[way]:.0%}" for way in ways]
    if times["codec"] < MIN_SECONDS_FOR_SHARE:
        shares = [f"{rounded(times[way] * 1000)} ms" for way in ways]
    return [rounded(size), rounded(size / times["codec"]), *shares]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--codecs", nargs="+", default=[*workloads.KINDS], choices=workloads.KINDS)
    parser.add_argument("--levels", nargs="+", default=LEVELS, choices=LEVELS)
    parser.add_argument("--sizes", nargs="+", default=[*SIZES], choices=SIZES)
    every_way = [*dict.fromkeys(WAYS_IN + WAYS_OUT)]
    parser.add_argument("--ways", nargs="+", default=every_way, choices=every_way)
    parser.add_argument("--seconds", type=float, default=2, help="of the bare codec, for a large input")
    parser.add_argument("--dir", help="a folder on the disk to measure")
    args = parser.parse_args()
    for label in args.sizes:
        is_large = label == "large"
        ways_in, ways_out = ([way for way in ways if way in args.ways] for ways in (WAYS_IN, WAYS_OUT))
        rows_in, rows_out = [], []
        for codec in args.codecs:
            for level in args.levels:
                size = size_for(codec, level, args.seconds, SIZES[label]) if is_large else SIZES[label]
                with tempfile.TemporaryDirectory(dir=args.dir) as folder:
                    trial = Trial(Path(folder), codec, level, workloads.content(codec, size))
                    trial.through(set(args.ways))
                rows_in.append([f"{codec} {level}", *cells(trial, trial.writing, ways_in, is_large)])
                rows_out.append([f"{codec} {level}", *cells(trial, trial.reading, ways_out, is_large)])
        unit, first = ("share of the codec's speed", ["MB", "codec, MB/s"]) if is_large else ("ms", ["codec"])
        print_table([f"Writing {label}: {unit}", *first, *ways_in], rows_in)
        print_table([f"Reading {label}: {unit}", *first, *ways_out], rows_out)


if __name__ == "__main__":
    main()
