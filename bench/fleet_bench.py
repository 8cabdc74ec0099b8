"""Several daemons at work: forwarding and JetStream under kills, and what one daemon takes from JetStream."""

import argparse
import asyncio
import contextlib
import itertools
import os
import random
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nats

from crash_bench import Load, require
from harness import STREAMD, Daemon, Disk, Line, free_port, nats_server, wait_for
from report import print_row, print_table
from streamd.store.reader import StoreReader

TOKEN = "a token for tests only"
CENTRE = '[[http]]\nurl = "127.0.0.1:{}"\n[[receive]]\nname = "site"\ntoken_file = "../token"\n'
FORWARD = '[forward]\nurl = "http://127.0.0.1:{}"\ntoken_file = "../token"\ninterval = "50ms"\n'
# Small archives and short waits, so that faults fall in every phase.
EAGER = '[packer]\nflush_after = "30ms"\nclose_size = "60kB"\n'
GATEWAY = '[[http]]\nurl = "127.0.0.1:{}"\n[[watch]]\npath = "../run"\npoll = "20ms"\nsettle = "100ms"\n'


def archives_under(folder: Path) -> dict[Path, bytes]:
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.smd*")}


def forwarding(folder: Path, faults: int, seed: int) -> str:
    """Each fault cuts the line, or kills a side and discards what it had not synced."""
    rng, near, far, counts = random.Random(seed), free_port(), free_port(), Counter()
    (folder / "token").write_text(TOKEN)
    disks = {}
    for name in ("run", "gateway", "centre"):
        (folder / name).mkdir()
    for name in ("gateway", "centre"):
        disks[name] = Disk(folder / name)
        disks[name].track_syncs()
    with (
        Line(far, bytes_per_second=300e3) as line,
        Daemon(folder / "centre", CENTRE.format(far), env=disks["centre"].env) as centre,
        Daemon(
            folder / "gateway",
            GATEWAY.format(near) + EAGER + FORWARD.format(line.port),
            env=disks["gateway"].env,
        ) as gateway,
    ):
        sides = {"centre": centre.spawn(), "gateway": gateway.spawn()}
        load = Load(folder, near, 0, seed)
        with load.running(load.post, load.write_files):
            for fault in itertools.islice(itertools.cycle(["line", "centre", "gateway"]), faults):
                carried = line.carried + rng.randrange(1000, 40_000)
                wait_for(lambda carried=carried: line.carried > carried, "forwarding to go on")
                counts[fault] += 1
                if fault == "line":
                    line.cut()
                    continue
                sides[fault].kill()
                disks[fault].lose_power()
                for event in ("archive damaged", "stream cannot be forwarded", "forwarded data refused"):
                    require(not sides[fault].events(event), sides[fault].log())
                sides[fault].spawn().wait_event("ready")
        wait_for(lambda: not gateway.status()["forwarding"]["waiting_streams"], "the backlog", timeout=300)
        gateway.stop()
        centre.stop()
    copies = archives_under(centre.store / "site")
    require(copies == archives_under(gateway.store), "the central archives differ from the gateway's")
    require(centre.read("site/posted") == load.acked, "the central stream is not what was acknowledged")
    subprocess.run([STREAMD, "verify", *centre.archives()], check=True, stdout=subprocess.DEVNULL)
    return (
        f"{counts['line']} cuts, {counts['centre']} power cuts at the centre and {counts['gateway']} at the "
        f"gateway: {len(copies)} archives of {sum(map(len, copies.values())):,} bytes, all identical"
    )


def jetstream_config(port: int, partitions: Iterable[int], more: str = "") -> str:
    filters = ", ".join(f'"plant.{number}.>"' for number in partitions)
    return f'[[nats]]\nurl = "nats://127.0.0.1:{port}"\nstream = "PLANT"\npartitions = [{filters}]\n{more}\n'


def publish(port: int, messages: Iterable[tuple[str, bytes]], **options: object) -> None:
    """To the stream PLANT, which is made if need be. Returns once the server has them all."""

    async def run() -> None:
        async with await nats.connect(f"nats://127.0.0.1:{port}", **options) as client:
            jetstream = client.jetstream(timeout=60)
            await jetstream.add_stream(name="PLANT", subjects=["plant.>"])
            for count, (message, following) in enumerate(
                itertools.pairwise(itertools.chain(messages, [None]))
            ):
                await (client if following and count % 500 else jetstream).publish(*message)

    asyncio.run(run())


def stored_messages(daemon: Daemon) -> dict[str, list[bytes]]:
    found: dict[str, list[bytes]] = {}
    with StoreReader(daemon.store) as store:
        for name in store.streams():
            for message in store.messages(name):
                found.setdefault(message.topic, []).append(message.payload)
    return found


def jetstream(folder: Path, faults: int, seed: int) -> str:
    """Three daemons with two partitions each. The last to be killed loses its disk as well."""
    rng, done, sent = random.Random(seed), threading.Event(), []

    def messages() -> Iterable[tuple[str, bytes]]:
        for number in itertools.count():
            if not number % 500 and done.wait(0.1):
                return
            sent.append((f"plant.{number % 6}.sensor{number % 30}", b"%d" % number))
            yield sent[-1]

    with nats_server(folder) as port, contextlib.ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        publish(port, [])
        line = stack.enter_context(Line(port))

        def start(name: str, number: int, more: str = "") -> Daemon:
            source = jetstream_config(line.port, [number, number + 3], f'takeover_after = "2s"\n{more}')
            routes = '[[route]]\nmatch = "*"\ncodec = "zstd"\n[packer]\nflush_after = "200ms"\n'
            return stack.enter_context(Daemon(folder / name, source + routes)).spawn()

        daemons = [start(f"daemon{number}", number) for number in range(3)]
        publisher = pool.submit(publish, port, messages())
        try:
            for fault in range(faults):
                victim = daemons[number := rng.randrange(3)]
                victim.wait_event("partition taken", 2)
                time.sleep(rng.uniform(0.05, 0.5))
                if fault % 3 == 1:
                    line.cut()
                victim.kill()
                if fault == faults - 1:
                    daemons[number] = start("replacement", number, "replay = true")
                else:
                    victim.spawn()
        finally:
            done.set()
        publisher.result()
        wanted: dict[str, list[bytes]] = {}
        for subject, payload in sent:
            wanted.setdefault(subject, []).append(payload)
        for number, daemon in enumerate(daemons):
            daemon.wait_event("partition taken", 2)
            own = {subject: payloads for subject, payloads in wanted.items() if int(subject[6]) % 3 == number}
            size = sum(len(payload) + 1 for payloads in own.values() for payload in payloads)
            wait_for(lambda daemon=daemon, size=size: durable_bytes(daemon) >= size, "the last messages")
            daemon.stop()
            require(stored_messages(daemon) == own, "messages are missing, doubled or out of order")
    return f"{faults} kills, the last with a new store: each of {len(sent):,} messages once, and in order"


def durable_bytes(daemon: Daemon) -> int:
    time.sleep(0.1)
    with StoreReader(daemon.store) as store:
        ends = "SELECT id, size FROM streams UNION ALL SELECT stream, offset + size FROM entries"
        return sum(size for (size,) in store.journal.query(f"SELECT max(size) FROM ({ends}) GROUP BY id"))


def sizing(folder: Path, sensors: int) -> str:
    """One daemon's CPU and memory for a backlog in JetStream, with ten values from each sensor."""
    rng, count = random.Random(0), 10 * sensors
    levels = [rng.uniform(10, 90) for _ in range(sensors)]
    messages = (
        (f"plant.{n % 4}.site{n // 1000}.sensor{n % 1000}", b"%.2f" % rng.gauss(levels[n], 0.2))
        for _ in range(10)
        for n in range(sensors)
    )
    group = '[[route]]\nmatch = "nats/*"\ngroup = "all"\nshards = 100\ntime_step = "1ms"\n'
    group += '[packer]\nflush_after = "1m"\n[limits]\ncommit_interval = "1s"\n'
    with nats_server(folder) as port, Daemon(folder, jetstream_config(port, range(4)) + group) as daemon:
        total = 0
        publish(port, (message for message in messages if (total := total + len(message[1]) + 1)))
        idle = daemon.start().cpu_seconds()
        wait_for(lambda: durable_bytes(daemon) == total, "all messages", timeout=600)
        taking = daemon.cpu_seconds() - idle
        daemon.process.terminate()
        _, status, usage = os.wait4(daemon.pid, 0)
        require(not status, daemon.log())
    cpu, stored = (
        usage.ru_utime + usage.ru_stime - idle,
        sum(path.stat().st_size for path in daemon.archives()),
    )
    return (
        f"{count:,} messages of {sensors:,} sensors: {count / cpu:,.0f} a CPU second ({taking:.1f} s of "
        f"{cpu:.1f} s until all were acked), peak {usage.ru_maxrss * 1024 / 1e6:.0f} MB, "
        f"{stored / count:.1f} bytes a message"
    )


def main() -> None:
    parts = {
        "forwarding": lambda folder: forwarding(folder, args.faults, args.seed),
        "jetstream": lambda folder: jetstream(folder, args.faults, args.seed),
        "sizing": lambda folder: sizing(folder, args.sensors),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--faults", type=int, default=51)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sensors", type=int, default=125_000, help="for sizing")
    args = parser.parse_args()
    print_table(["Run", "Result"])
    for name in args.only or parts:
        with tempfile.TemporaryDirectory() as folder:
            print_row(name, parts[name](Path(folder)))


if __name__ == "__main__":
    main()
