"""Runs the real daemon, and a broker, on loopback. The demo, the benchmarks and the tests share it."""

import contextlib
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote

from paho.mqtt import client as paho

from streamd.store.reader import Store

T = TypeVar("T")
STREAMD = str(Path(sys.executable).with_name("streamd"))
ROOT = Path(__file__).parents[1]


def wait_for(condition: Callable[[], T], what: object = "a condition", timeout: float = 60) -> T:
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.02)
    return result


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
            self._log_start = log.tell()
            self.process = subprocess.Popen(command, stderr=log, env=os.environ | self.env)
        return self

    def start(self) -> Self:
        self.spawn().wait_event("ready")
        return self

    @property
    def pid(self) -> int:
        return self.process.pid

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
        return int(self.wait_event("listening", protocol=protocol)["address"].rpartition(":")[2])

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
        headers = {} if offset is None else {"Streamd-Offset": str(offset)}
        return self.request("POST", "/v1/streams/" + quote(stream), body, headers)[0]

    def streams(self) -> list[str]:
        with Store(self.store) as store:
            return store.streams()

    def read(self, stream: str) -> bytes:
        """The stream's content, or nothing if there is no such stream yet."""
        with Store(self.store) as store:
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


class Disk:
    """A disk that can fill up or lose power, for what a daemon keeps under `folder`/store."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._synced = folder / "synced"
        self._full = folder / "full"
        library = folder / "disk_shim.so"
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-O1", "-o", library, ROOT / "bench" / "disk_shim.c"], check=True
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
