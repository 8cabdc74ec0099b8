"""Kills the daemon at random moments while every kind of source feeds it, and checks what it kept."""

import argparse
import contextlib
import gzip
import http.client
import itertools
import random
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import simulate
from harness import STREAMD, Daemon, Disk, broker, free_port, publisher, wait_for
from report import print_table
from streamd.store import entry_files
from streamd.store.reader import StoreReader

# Small archives and short waits, so that kills fall in every phase of packing and closing.
CONFIG = """
[[http]]
url = "127.0.0.1:{http}"

[[mqtt]]
url = "mqtt://127.0.0.1:{mqtt}"
topics = ["plant/#"]

[[watch]]
path = "run"
poll = "20ms"
settle = "100ms"

[packer]
flush_after = "30ms"
close_size = "60kB"
"""


class CheckError(AssertionError):
    pass


def require(condition: object, failure: str) -> None:
    if not condition:
        raise CheckError(failure)


def reads(seed: int) -> Iterator[bytes]:
    return simulate.short_reads(simulate.random_genome(20_000), 10**9, seed=seed)


class Load:
    """The senders. Each keeps what it sent, to compare with the store."""

    def __init__(self, folder: Path, http_port: int, mqtt_port: int, seed: int) -> None:
        self.done = threading.Event()
        self.acked = bytearray()
        self.sent = bytearray()
        self.published = 0
        self.files: dict[Path, bytearray] = {}
        self._aborted = False
        self._sender: subprocess.Popen[bytes] | None = None
        self._folder = folder
        self._http_port = http_port
        self._mqtt_port = mqtt_port
        self._seed = seed

    @contextlib.contextmanager
    def running(self, *senders: Callable[[], None]) -> Iterator[None]:
        """They finish when the block ends. After a failed check, none goes on waiting for the daemon."""
        with ThreadPoolExecutor(len(senders)) as pool:
            results = [pool.submit(sender) for sender in senders]
            try:
                yield
            except BaseException:
                self._aborted = True
                if self._sender is not None:
                    self._sender.kill()
                raise
            finally:
                self.done.set()
        for result in results:
            result.result()

    def post(self) -> None:
        rng = random.Random(self._seed)
        while not self.done.wait(0.003):
            body = b"%d %s\n" % (len(self.acked), rng.randbytes(rng.randrange(600)).hex().encode())
            if not rng.randrange(300):  # the journal keeps a large one in a file of its own
                body *= entry_files.LEAST_SIZE // len(body) + 1
            wait_for(lambda body=body: self._post_once(body), "an answer to a POST", timeout=300)
            self.acked += body

    def _post_once(self, body: bytes) -> bool:
        require(not self._aborted, "aborted")
        client = http.client.HTTPConnection("127.0.0.1", self._http_port, timeout=60)
        with contextlib.suppress(OSError, http.client.HTTPException), contextlib.closing(client):
            headers = {"Streamd-Offset": str(len(self.acked)), "Streamd-Key": "the crash benchmark"}
            client.request("POST", "/v1/streams/posted", body, headers)
            response = client.getresponse()
            require(response.status in (200, 503), f"a POST got {response.status}: {response.read()!r}")
            return response.status == 200
        return False

    def send(self) -> None:
        """`streamd send` is killed too, and is given its input again from the start."""
        rng, records = random.Random(self._seed + 1), reads(self._seed)
        command = [STREAMD, "send", f"http://127.0.0.1:{self._http_port}/v1/streams/sent"]
        while True:
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as sender:
                self._sender = sender
                require(not self._aborted, "aborted")
                sender.stdin.write(self.sent)
                for _ in range(rng.randrange(100, 400)):
                    if self.done.wait(0.01):
                        sender.stdin.close()
                        require(sender.wait(300) == 0, "streamd send failed")
                        return
                    self.sent += (piece := b"".join(itertools.islice(records, 3)))
                    sender.stdin.write(piece)
                    sender.stdin.flush()
                sender.kill()

    def publish(self) -> None:
        with publisher(self._mqtt_port) as client:
            while not self.done.wait(0.003):
                client.publish(
                    f"plant/{self.published % 3}", b"%d" % self.published, qos=1
                ).wait_for_publish()
                self.published += 1

    def write_files(self) -> None:
        """Two files grow at a time, by pieces that end anywhere: a plain one, and a gzip one."""
        rng, records = random.Random(self._seed + 2), reads(self._seed + 1)
        for number in itertools.count():
            left = {}
            for suffix in (".fastq", ".fastq.gz"):
                path = self._folder / "run" / f"batch_{number}{suffix}"
                content = self.files[path] = b"".join(itertools.islice(records, rng.randrange(1, 150)))
                left[path] = gzip.compress(content) if suffix.endswith(".gz") else content
            while any(left.values()):
                for path, data in left.items():
                    size = rng.randrange(1, 4000)
                    with path.open("ab") as file:
                        file.write(data[:size])
                    left[path] = data[size:]
                time.sleep(0.02)
            if self.done.is_set():
                return


def received(daemon: Daemon) -> dict[int, list[int]]:
    with StoreReader(daemon.store) as store:
        names = [name for name in store.streams() if name.startswith("mqtt/")]
        return {int(name[-1]): [int(message.payload) for message in store.messages(name)] for name in names}


def check(daemon: Daemon, load: Load, folder: Path) -> str:
    require(daemon.read("posted") == load.acked, "the HTTP stream is not what was acknowledged")
    require(daemon.read("sent") == load.sent, "the stream of streamd send is not its input")
    topics = received(daemon)
    for topic in range(3):
        firsts = list(dict.fromkeys(topics.get(topic, [])))
        require(
            firsts == list(range(topic, load.published, 3)), f"topic {topic} lacks messages or their order"
        )
    restore = [STREAMD, "restore", "--store", daemon.store, "run", "-o", folder / "restored"]
    subprocess.run(restore, check=True, stdout=subprocess.DEVNULL)
    restored = sorted((folder / "restored" / "run").iterdir())
    require(
        [path.name for path in restored] == sorted(path.name for path in load.files), "other files came back"
    )
    for path in restored:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        require(content == load.files[folder / "run" / path.name], f"{path.name} differs")
    watched = sum(map(len, load.files.values()))
    require(len(daemon.read("run")) == watched, "bytes of watched files are doubled")
    require(not daemon.archives("*.part"), "an archive was left open")
    subprocess.run([STREAMD, "verify", *daemon.archives()], check=True, stdout=subprocess.DEVNULL)
    again = sum(map(len, topics.values())) - load.published
    return (
        f"HTTP {len(load.acked):,} bytes, send {len(load.sent):,} bytes, {len(load.files):,} files of "
        f"{watched:,} bytes: each byte once. MQTT: all {load.published:,} messages, and {again:,} repeats."
    )


def run(folder: Path, kills: int, seed: int, power_loss: bool) -> str:
    rng, port = random.Random(seed), free_port()
    (folder / "run").mkdir()
    disk = Disk(folder) if power_loss else None
    if disk:
        disk.track_syncs()
    with (
        broker(folder) as mqtt_port,
        Daemon(folder, CONFIG.format(http=port, mqtt=mqtt_port), env=disk.env if disk else None) as daemon,
    ):
        daemon.start().wait_event("subscribed")
        load = Load(folder, port, mqtt_port, seed)
        with load.running(load.post, load.send, load.publish, load.write_files):
            wait_for(lambda: load.acked and load.published and daemon.read("sent"), "the senders to start")
            for _ in range(kills):
                # One kill in five falls while the daemon starts and recovers.
                if rng.random() < 0.8:
                    daemon.wait_event("ready")
                time.sleep(rng.uniform(0, 1))
                require(daemon.process.poll() is None, f"the daemon ended by itself:\n{daemon.log()}")
                daemon.kill()
                acked = bytes(load.acked)
                if disk:
                    disk.lose_power()
                require(daemon.read("posted").startswith(acked), "acknowledged bytes were lost")
                require(not daemon.events("archive damaged"), f"recovery saw damage:\n{daemon.log()}")
                daemon.spawn()
        daemon.wait_event("ready")
        last = set(range(load.published)[-3:])
        wait_for(lambda: last <= set(itertools.chain(*received(daemon).values())), "the broker's queue")
        daemon.stop()
        return check(daemon, load, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    def row(faults: str, power_loss: bool) -> tuple[str, str]:
        with tempfile.TemporaryDirectory() as folder:
            return f"{args.kills} {faults}", run(Path(folder), args.kills, args.seed, power_loss)

    print_table(["Faults", "What the store has"], map(row, ["kills", "power cuts"], [False, True]))


if __name__ == "__main__":
    main()
