"""The daemon under a steady mixed load. It fails unless all reads back, and what it holds stays flat."""

import argparse
import contextlib
import gzip
import hashlib
import itertools
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path

import workloads
from harness import STREAMD, Daemon, broker, publish, wait_for
from report import print_row, print_table
from streamd.store import layout
from streamd.store.journal_file import JournalReader

# Archives close and models are dropped within seconds, so that minutes stand for months.
CONFIG = """
http = [{{url = "127.0.0.1:0"}}]
listen = [{{url = "tcp://127.0.0.1:0"}}]
mqtt = [{{url = "mqtt://127.0.0.1:{port}", topics = ["#"]}}]
watch = [
    {{path = "run", settle = "1s"}},
    {{path = "spool", settle = "1s", delete = true, delete_after = "5s"}},
]
route = [
    {{match = "brief/*", codec = "zstd", max_age = "20s"}},
    {{match = "bulk", codec = "zstd"}},
    {{match = "mqtt/fleet/*", group = "fleet"}},
    {{match = "http/log/*", level = "fast"}},
]
packer = {{flush_after = "2s", max_wait = "10s", close_idle = "8s", close_age = "30s"}}
"""
PERIODS = 6
FILE_LIFE = 40
REST_SECONDS = 6  # the daemon gives freed memory back within 5
# Under load, memory follows the number of live models. A leak shows at rest, with every archive closed.
SLACK = {"MB under load": 1.25, "MB at rest": 1.15, "descriptors": 1.25, "threads": 1.25}


class Load:
    """Each method is called at its own beat, with a rising number."""

    def __init__(self, folder: Path, daemon: Daemon, port: int) -> None:
        self.sent = defaultdict(hashlib.sha256)
        """By the path that `restore` gives it."""
        self.connections: list[bytes] = []
        self.last_topic = ""
        self.size = 0
        self._folder, self._daemon, self._port = folder, daemon, port
        self._raw = daemon.port("raw")
        self._lines = {
            kind: workloads.content(codec, 8 << 20).splitlines(True)
            for codec, kind in workloads.KINDS.items()
        }
        self.numbers: dict[object, Iterator[int]] = defaultdict(itertools.count)
        self._written: deque[tuple[float, Path]] = deque()

    def beats(self) -> dict[Callable[[int], None], float]:
        return {
            self.connect: 0.6,
            self.post: 0.02,
            self.post_bulk: 1,
            self.publish: 0.25,
            self.write_file: 0.3,
            self.get: 1,
            self.scrape: 1,
            self.cat: 30,
            self.reload: 20,
        }

    def _data(self, kind: str, number: int, lines: int) -> bytes:
        start = number * lines % (len(self._lines[kind]) - lines) // 4 * 4
        self.size += len(data := b"".join(self._lines[kind][start : start + lines]))
        return data

    def connect(self, number: int) -> None:
        data = self._data([*self._lines][number % 3], number, 4000)
        with socket.create_connection(("127.0.0.1", self._raw)) as connection:
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)
            assert connection.recv(1000) == b""
        self.connections.append(hashlib.sha256(data).digest())

    def _post(self, stream: str, data: bytes) -> None:
        assert self._daemon.post(stream, data) == 200
        if not stream.startswith("brief/"):
            self.sent[stream].update(data)

    def post(self, number: int) -> None:
        """Each name is in use for ten seconds."""
        folder, kind = [("http/log", "log"), ("http/csv", "CSV"), ("brief", "log")][number % 3]
        self._post(f"{folder}/{number // 500}-{number % 5}", self._data(kind, number, 40))

    def post_bulk(self, number: int) -> None:
        self._post("bulk", self._data("log", number, 20_000))

    def publish(self, number: int) -> None:
        topics = [f"fleet/{n}" for n in range(40)] + [f"unit/{number // 40}-{n}" for n in range(10)]
        messages = list(zip(topics, self._data("CSV", number, len(topics)).splitlines(), strict=True))
        publish(self._port, messages)
        for topic, payload in messages:
            self.sent[f"mqtt/{topic}"].update(payload + b"\n")
        self.last_topic = f"mqtt/{topics[-1]}"

    def write_file(self, number: int) -> None:
        """The daemon deletes those in the spool, and this the others, with their folders."""
        data = self._data("FASTQ", number, 4000)
        name = [
            f"run/{number // 30}/{number}.fastq.gz",
            f"run/{number // 30}/growing.fastq",
            f"spool/{number}.fastq",
        ][number % 3]
        (path := self._folder / name).parent.mkdir(exist_ok=True)
        with path.open("ab") as file:
            file.write(gzip.compress(data, 1) if name.endswith(".gz") else data)
        self.sent[name].update(data)
        if not number % 30:
            self._written.append((time.monotonic(), path.parent))
        written_at, folder = self._written[0]
        if written_at < time.monotonic() - FILE_LIFE and self._is_stored(f"run/{folder.name}"):
            shutil.rmtree(self._written.popleft()[1])

    def _is_stored(self, stream: str) -> bool:
        with contextlib.closing(JournalReader(layout.journal_path(self._daemon.store))) as journal:
            return stream not in journal.unstored() and bool((row := journal.stream(stream)) and row.archived)

    def _ask(self, path: str, **headers: str) -> int:
        return self._daemon.request(
            "GET", path, None, {"Authorization": f"Bearer {self._daemon.token}", **headers}
        )[0]

    def get(self, number: int) -> None:
        stream = "bulk" if number % 2 else f"mqtt/unit/{number // 20}-0"
        assert self._ask(f"/v1/streams/{stream}", Range="bytes=-1000") in (200, 206, 404, 416)

    def scrape(self, number: int) -> None:
        assert self._ask(["/metrics", "/v1/status", "/healthz"][number % 3]) == 200

    def cat(self, number: int) -> None:
        if number:
            command = [STREAMD, "cat", "--store", self._daemon.store, "mqtt/fleet/7", "--since", "20s"]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def reload(self, _: int) -> None:
        self._daemon.reload()


def repeat(action: Callable[[int], None], numbers: Iterator[int], beat: float, stop: threading.Event) -> None:
    for due in itertools.count(time.monotonic(), beat):
        if stop.wait(due - time.monotonic()):
            return
        action(next(numbers))


def period(daemon: Daemon, load: Load, seconds: float) -> dict[str, float]:
    """The medians under load, and then the memory at rest."""
    samples, stop = defaultdict(list), threading.Event()

    def sample(_: int) -> None:
        samples["MB under load"].append(daemon.usage("VmRSS") * 1024 / 1e6)
        samples["descriptors"].append(daemon.descriptors())
        samples["threads"].append(daemon.usage("Threads"))

    beats = load.beats() | {sample: 0.37}  # out of step with the load
    with ThreadPoolExecutor(len(beats)) as threads:
        running = [threads.submit(repeat, act, load.numbers[act], beat, stop) for act, beat in beats.items()]
        try:
            wait(running, seconds, FIRST_EXCEPTION)
        finally:
            stop.set()
    for future in running:
        future.result()
    wait_for(lambda: not daemon.status()["journal_used"] and not _is_any_open(daemon), "rest", 600, pause=2)
    time.sleep(REST_SECONDS)
    medians = {what: statistics.median(values) for what, values in samples.items()}
    return medians | {"MB at rest": daemon.usage("VmRSS") * 1024 / 1e6}


def _is_any_open(daemon: Daemon) -> bool:
    """`os.walk` passes over folders that expire meanwhile."""
    return any(name.endswith(".part") for _, _, names in os.walk(daemon.store) for name in names)


def check_content(daemon: Daemon, load: Load, target: Path) -> None:
    subprocess.run(
        [STREAMD, "restore", "--store", daemon.store, "-o", target], check=True, capture_output=True
    )
    found = {}
    for path in filter(Path.is_file, target.rglob("*")):
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            found[str(path.relative_to(target))] = hashlib.file_digest(file, "sha256").digest()
    wrong = [name for name, sent in load.sent.items() if found.get(name) != sent.digest()]
    assert not wrong, f"{len(wrong)} did not read back, such as {wrong[:5]}"
    assert sorted(load.connections) == sorted(found[name] for name in found if name.startswith("socket/"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--dir", help="a folder on the disk to use")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.dir) as name, broker(folder := Path(name)) as port:
        (folder / "run").mkdir()
        (folder / "spool").mkdir()
        with Daemon(folder, CONFIG.format(port=port)).start() as daemon:
            daemon.wait_event("subscribed")
            load = Load(folder, daemon, port)
            print_table(["Minutes of load", *SLACK])
            periods = []
            for number in range(1, PERIODS + 1):
                periods.append(period(daemon, load, 60 * args.minutes / PERIODS))
                print_row(
                    f"{args.minutes * number / PERIODS:.3g}", *(round(periods[-1][what]) for what in SLACK)
                )
            cores = daemon.cpu_seconds() / 60 / args.minutes
            last = load.sent[load.last_topic].digest()
            wait_for(
                lambda: hashlib.sha256(daemon.read(load.last_topic)).digest() == last, "the last message"
            )
            daemon.stop()
        check_content(daemon, load, folder / "restored")
        errors = [line for line in daemon.log().splitlines() if '"level": "error"' in line]
        counts = (len(daemon.events(event)) for event in ("archive closed", "archive expired", "reloaded"))
        streams = len(load.sent) + len(load.connections)
        print(
            f"\n{load.size / 1e6:,.0f} MB went in on {cores:.2f} of a core, and {streams:,}",
            "streams and files read back. {:,} archives closed, {:,} expired, {} reloads.".format(*counts),
        )
    # The first period fills the caches.
    earlier = {what: max(each[what] for each in periods[1:3]) for what in SLACK}
    grown = [what for what, slack in SLACK.items() if periods[-1][what] > slack * earlier[what]]
    if grown or errors:
        sys.exit("\n".join([*(f"{what} grew" for what in grown), *errors[:5]]))


if __name__ == "__main__":
    main()
