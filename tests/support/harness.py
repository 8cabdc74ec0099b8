"""Runs the real daemon, and brokers, on loopback. The demo, the benchmarks and the tests share it."""

import contextlib
import http.client
import itertools
import json
import math
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote

from paho.mqtt import client as paho

from streamd.sdk import pack_varint
from streamd.store.reader import StoreReader

T = TypeVar("T")
STREAMD = str(Path(sys.executable).with_name("streamd"))
ROOT = Path(__file__).parents[2]
NO_HOST_NAMES = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
SHARED_CORPUS = ROOT.parent / "shared" / "corpus"


def wait_for(
    condition: Callable[[], T], what: object = "a condition", timeout: float = 60, pause: float = 0.02
) -> T:
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(pause)
    return result


def install_faulty_codec(folder: Path) -> dict[str, str]:
    """Returns the environment in which it is found."""
    site = folder / "site"
    (info := site / "faulty-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: faulty\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[streamd]\nfaulty = faulty_codec\n")
    shutil.copy(Path(__file__).with_name("faulty_codec.py"), site)
    return {"PYTHONPATH": str(site), "FAULTY_GATE": str(folder / "gate")}


def free_port() -> int:
    """Below the range that the kernel gives to clients, so that it stays free across a restart."""
    while True:
        port = 10_000 + int.from_bytes(os.urandom(2)) % 20_000
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class Daemon:
    """`streamd serve` with its store, config and log in `folder`."""

    def __init__(
        self, folder: Path, config: str = "", *flags: object, env: Mapping[str, str] | None = None
    ) -> None:
        folder.mkdir(exist_ok=True)
        self.store = folder / "store"
        self.config_path = folder / "streamd.toml"
        self.log_path = folder / "daemon.log"
        self.flags = [str(flag) for flag in flags]
        self.env = dict(env or {})
        self.wrapper: list[str] = []
        self.process: subprocess.Popen[bytes] | None = None
        self.configure(config)

    def configure(self, config: str) -> None:
        self.config_path.write_text(f'store = "store"\n{config}\n')

    def spawn(self) -> Self:
        command = [*self.wrapper, STREAMD, "serve", "--config", str(self.config_path), *self.flags]
        with self.log_path.open("ab") as log:
            self._log_start, self._ports = log.tell(), dict[str, int]()
            self.process = subprocess.Popen(command, stderr=log, env=os.environ | self.env)
        return self

    def start(self) -> Self:
        self.spawn().wait_event("ready")
        return self

    @property
    def pid(self) -> int:
        return self.process.pid

    def usage(self, field: str) -> int:
        """From /proc: VmRSS or VmHWM in kB, or Threads. It is 0 once the process has ended."""
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next((int(line.split()[1]) for line in lines if line.startswith(f"{field}:")), 0)

    def descriptors(self) -> int:
        return len(list(Path(f"/proc/{self.pid}/fd").iterdir()))

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def log(self) -> str:
        """What the latest process has logged."""
        return self.log_path.read_bytes()[self._log_start :].decode()

    def events(self, event: str, **fields: object) -> list[dict[str, Any]]:
        lines = (json.loads(line) for line in self.log().split("\n")[:-1] if line.startswith("{"))
        return [line for line in lines if (fields | {"event": event}).items() <= line.items()]

    def wait_event(self, event: str, count: int = 1, timeout: float = 60, **fields: object) -> dict[str, Any]:
        def found() -> list[dict[str, Any]]:
            has_ended = self.process.poll() is not None
            events = self.events(event, **fields)[count - 1 :]
            if has_ended and not events:
                raise RuntimeError(f"the daemon ended with {self.process.returncode}:\n{self.log()}")
            return events

        return wait_for(found, f"{event!r} in {self.log_path}", timeout)[0]

    def port(self, protocol: str) -> int:
        """It is looked up once for each process, as a long run's log is slow to search."""
        if protocol not in self._ports:
            address = self.wait_event("listening", protocol=protocol)["address"]
            self._ports[protocol] = int(address.rpartition(":")[2])
        return self._ports[protocol]

    @property
    def token(self) -> str:
        return (self.store / ".streamd" / "token").read_text().strip()

    def request(
        self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> tuple[int, bytes]:
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", self.port("http"), timeout=60)
        ) as client:
            client.request(method, path, body, dict(headers or {}))
            response = client.getresponse()
            return response.status, response.read()

    def post(self, stream: str, body: bytes, offset: int | None = None) -> int:
        headers = (
            {} if offset is None else {"Streamd-Offset": str(offset), "Authorization": f"Bearer {self.token}"}
        )
        return self.request("POST", "/v1/streams/" + quote(stream), body, headers)[0]

    def status(self) -> dict[str, Any]:
        headers = {"Authorization": f"Bearer {self.token}"}
        return json.loads(self.request("GET", "/v1/status", None, headers)[1])

    def streams(self) -> list[str]:
        with StoreReader(self.store) as store:
            return store.streams()

    def read(self, stream: str) -> bytes:
        """The stream's content, or nothing if there is no such stream yet."""
        with StoreReader(self.store) as store:
            return b"".join(store.read(stream)) if stream in store.streams() else b""

    def archives(self, pattern: str = "*.smd") -> list[Path]:
        return sorted(self.store.rglob(pattern))

    def reload(self) -> None:
        self.process.send_signal(signal.SIGHUP)

    def stop(self, timeout: float = 120) -> None:
        self.process.terminate()
        if self.process.wait(timeout):
            raise RuntimeError(f"the daemon ended with {self.process.returncode}:\n{self.log()}")

    def kill(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


@contextlib.contextmanager
def broker(folder: Path, port: int | None = None, more: str = "") -> Iterator[int]:
    """Mosquitto with deploy/mosquitto.conf, on a port of its own. Gives the port."""
    port = port or free_port()
    config = (ROOT / "deploy" / "mosquitto.conf").read_text()
    config = config.replace("listener 1883 ", f"listener {port} ").replace(
        "/var/lib/mosquitto/", f"{folder}/"
    )
    config += "user root\n"  # otherwise root changes to another user
    (folder / "mosquitto.conf").write_text(config + more)
    program = shutil.which("mosquitto") or "/usr/sbin/mosquitto"
    with subprocess.Popen([program, "-c", folder / "mosquitto.conf"], stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: _accepts(port), "the broker")
            yield port
        finally:
            process.terminate()


@contextlib.contextmanager
def nats_server(folder: Path, port: int | None = None, *flags: object) -> Iterator[int]:
    """With JetStream, on loopback. Gives the port."""
    port = port or free_port()
    program = shutil.which("nats-server") or "/usr/sbin/nats-server"
    command = [program, "-js", "-a", "127.0.0.1", "-p", port, "-sd", folder / "jetstream", *flags]
    with subprocess.Popen([*map(str, command)], stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: _accepts(port), "nats-server")
            yield port
        finally:
            process.terminate()


class Line:
    """A relay to a port on loopback, which counts what it carries and can be cut."""

    def __init__(self, target: int, bytes_per_second: float = math.inf) -> None:
        self.carried = self.connections = 0
        self._target = target
        self._speed = bytes_per_second
        self._ends: list[socket.socket] = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._threads = [threading.Thread(target=self._accept)]
        self._threads[0].start()

    def cut(self) -> None:
        """Bytes under way are lost."""
        for end in list(self._ends):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                self._threads.append(threading.Thread(target=self._relay, args=[near]))
                self._threads[-1].start()

    def _relay(self, near: socket.socket) -> None:
        with near, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self._target)) as far:
            self._ends += [near, far]
            self.connections += 1
            while True:
                for end in select.select([near, far], [], [])[0]:
                    if not (data := end.recv(16384)):
                        return
                    self.carried += len(data)
                    time.sleep(len(data) / self._speed)
                    (far if end is near else near).sendall(data)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._threads[0].join()
        for thread in self._threads:
            while thread.is_alive():
                self.cut()
                thread.join(0.1)
        self._listener.close()


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


@contextlib.contextmanager
def publisher(port: int) -> Iterator[paho.Client]:
    client = paho.Client(paho.CallbackAPIVersion.VERSION2)
    client.connect("127.0.0.1", port)
    client.loop_start()
    try:
        yield client
    finally:
        client.disconnect()
        client.loop_stop()


def publish(port: int, messages: Iterable[tuple[str, bytes]]) -> None:
    """Returns once the broker has all, at QoS 1. A paho publisher would take a whole core."""
    with socket.create_connection(("127.0.0.1", port)) as connection, connection.makefile("rb") as answers:
        connection.sendall(b"\x10\x0c\x00\x04MQTT\x04\x02\x00\x00\x00\x00")
        assert answers.read(4) == b"\x20\x02\x00\x00"
        numbered = zip(itertools.cycle(range(1, 1 << 16)), messages)
        while batch := list(itertools.islice(numbered, 250)):
            parts = []
            for number, (topic, payload) in batch:
                head = len(name := topic.encode()).to_bytes(2) + name + number.to_bytes(2)
                parts += [b"\x32", pack_varint(len(head) + len(payload)), head, payload]
            connection.sendall(b"".join(parts))
            assert len(answers.read(4 * len(batch))) == 4 * len(batch)


class Disk:
    """A disk that can fill up or lose power, for what a daemon keeps under `folder`/store."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._synced = folder / "synced"
        self._full = folder / "full"
        library = folder / "disk_shim.so"
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-O1", "-o", library, Path(__file__).with_name("disk_shim.c")],
            check=True,
        )
        self.env = {
            "LD_PRELOAD": str(library),
            "DISK_ROOT": str(folder.resolve() / "store"),
            "DISK_FULL": str(self._full),
        }
        (folder / "store").mkdir()

    def fill(self) -> None:
        self._full.touch()

    def free(self) -> None:
        self._full.unlink()

    def track_syncs(self) -> None:
        """From now on, keep a copy of what each sync makes durable. What is there now counts as such."""
        self.env["DISK_SYNCED"] = str(self._synced)
        shutil.rmtree(self._synced, ignore_errors=True)
        self._synced.mkdir()
        store = self._folder / "store"
        for path in [store, *store.rglob("*")]:
            copy = self._synced / str(path.stat().st_ino)
            if path.is_socket():
                continue
            if path.is_file():
                shutil.copyfile(path, copy)
                os.link(path, f"{copy}.pin")
            else:
                kinds = ((child, "d" if child.is_dir() else "f") for child in path.iterdir())
                copy.write_text(
                    "".join(f"{kind} {child.stat().st_ino} {child.name}\n" for child, kind in kinds)
                )

    def lose_power(self) -> None:
        """With the daemon dead, discard every write and every change to a folder that was not synced."""
        store, survivor = self._folder / "store", self._folder / "survivor"
        self._rebuild(store.stat().st_ino, survivor)
        shutil.rmtree(store)
        survivor.rename(store)
        self.track_syncs()

    def _rebuild(self, inode: int, folder: Path) -> None:
        folder.mkdir()
        listing = self._synced / str(inode)
        for line in listing.read_text().splitlines() if listing.exists() else []:
            kind, child, name = line.split(" ", 2)
            if kind == "d":
                self._rebuild(int(child), folder / name)
            elif (self._synced / child).exists():
                shutil.copyfile(self._synced / child, folder / name)
            else:
                (folder / name).touch()
