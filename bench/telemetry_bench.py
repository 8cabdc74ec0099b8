"""A gateway's mix of quiet topics, live through Mosquitto with default settings: what is kept and written."""

import argparse
import re
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import zstandard

from harness import Daemon, broker, publisher, wait_for
from report import print_table
from streamd.archive.marks import differences
from streamd.store.reader import Message, StoreReader
from telemetry_samples import KINDS, START, mix

CONFIG = '[[mqtt]]\nurl = "mqtt://127.0.0.1:{}"\ntopics = ["#"]\n'
Sent = list[tuple[float, str, bytes]]


class Outcome(NamedTuple):
    store: Path
    written: int


def in_bursts(messages: Sent) -> Sent:
    """As from one poller, which publishes all of a second's messages in a row."""
    return [(int(at), topic, payload) for at, topic, payload in messages]


def stop_and_count_writes(daemon: Daemon) -> int:
    """The kernel's count of bytes for the disk, which can be read until the ended process is waited for."""
    daemon.process.terminate()
    wait_for(lambda: not daemon.usage("VmRSS"), "the daemon to stop", timeout=600)
    written = re.search(r"^write_bytes: (\d+)", Path(f"/proc/{daemon.pid}/io").read_text(), re.M)
    assert not daemon.process.wait(), daemon.log()
    return int(written[1])


def stored_messages(store: Path) -> dict[str, list[Message]]:
    with StoreReader(store) as reader:
        return {name.removeprefix("mqtt/"): list(reader.messages(name)) for name in reader.streams()}


def run(folder: Path, messages: Sent, restarts: int = 0) -> Outcome:
    folder.mkdir()
    written, sent = 0, defaultdict(list)
    restart_at = {len(messages) * number // (restarts + 1) for number in range(1, restarts + 1)}
    with broker(folder) as port, publisher(port) as client, Daemon(folder, CONFIG.format(port)) as daemon:
        daemon.start().wait_event("subscribed")
        ahead = START - time.monotonic()
        for number, (at, topic, payload) in enumerate(messages):
            if number in restart_at:
                written += stop_and_count_writes(daemon)
                daemon.spawn()
            if (early := at - ahead - time.monotonic()) > 0:
                time.sleep(early)
            client.publish(topic, payload, qos=1)
            sent[topic].append(payload)

        def has_all() -> bool:
            found = stored_messages(daemon.store).items()
            return sent == {topic: [message.payload for message in kept] for topic, kept in found}

        wait_for(has_all, "all messages", pause=1)
        written += stop_and_count_writes(daemon)
        assert has_all()
    return Outcome(daemon.store, written)


def zstd_sizes(messages: list[Message]) -> tuple[int, int]:
    """Of each message behind its time, and of all the payloads followed by the steps between their times."""
    times = [message.time for message in messages]
    if not any(at % 1000 for at in times):
        times = [at // 1000 for at in times]
    lines = b"".join(b"%d %s\n" % (at, message.payload) for at, message in zip(times, messages, strict=True))
    columns = b"".join(message.payload + b"\n" for message in messages)
    columns += b"".join(b"%d\n" % step for step in differences(0, times))
    return len(zstandard.compress(lines, 19)), len(zstandard.compress(columns, 19))


def print_sizes(title: str, store: Path) -> None:
    found, rows = stored_messages(store), {}
    for name, kind in KINDS.items():
        messages = found[kind.topic]
        stored = sum(path.stat().st_size for path in (store / "mqtt" / kind.topic).glob("*.smd*"))
        rows[name] = len(messages), sum(len(each.payload) for each in messages), stored, *zstd_sizes(messages)
    rows["All"] = tuple(map(sum, zip(*rows.values(), strict=True)))
    print_table(
        [title, "Messages", "Payloads", "Stored", "zstd -19", "On columns", "Ratio", "To columns"],
        (
            [name, *(f"{size:,}" for size in sizes), *(f"{sizes[2] / peer:.2f}" for peer in sizes[3:])]
            for name, sizes in rows.items()
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, nargs="?", help="for real readings")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--dir", help="a folder on the disk to measure")
    parser.add_argument("--keep", action="store_true", help="leave the stores there")
    args = parser.parse_args()
    messages = mix(60 * args.minutes, args.corpus)
    runs = {
        "In a burst each second": (in_bursts(messages), 0),
        "Each at its own moment": (messages, 0),
        "In bursts, with a restart": (in_bursts(messages), 1),
    }
    with tempfile.TemporaryDirectory(dir=args.dir) as temporary, ThreadPoolExecutor(len(runs)) as pool:
        folder = Path(args.dir if args.keep else temporary)
        started = {title: pool.submit(run, folder / f"run{n}", *runs[title]) for n, title in enumerate(runs)}
        outcomes = {title: future.result() for title, future in started.items()}
        for title, outcome in outcomes.items():
            print_sizes(title, outcome.store)
        print_table(
            ["Run", "Written, MB", "Journal left, bytes"],
            (
                [title, f"{written / 1e6:.1f}", f"{(store / '.streamd/journal.db').stat().st_size:,}"]
                for title, (store, written) in outcomes.items()
            ),
        )


if __name__ == "__main__":
    main()
