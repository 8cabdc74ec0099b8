"""Kills a daemon at random moments while it offloads, takes its S3 server away, and checks what it kept."""

import argparse
import json
import os
import random
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from crash_bench import require
from harness import STREAMD, Daemon, Disk, Line, wait_for
from report import print_table
from s3_server import BUCKET, S3Server

URL = f"s3://{BUCKET}/crashes"
# The archives of "brief" expire about when they are offloaded, so that kills and races fall in deleting too.
CONFIG = f"""
[[http]]
url = "127.0.0.1:0"

[[route]]
match = "brief"
codec = "zstd"
max_age = "1500ms"

[[route]]
match = "*"
codec = "zstd"

[packer]
flush_after = "10ms"
close_size = "20kB"

[offload]
url = "{URL}"
after = "1ms"
"""
LINE_SPEED = 500e3
"""Slow enough for a kill to fall within an upload, or within reading it back."""


def streamd(env: dict[str, str], *arguments: object) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run([STREAMD, *map(str, arguments)], env=os.environ | env, capture_output=True)


def crash(folder: Path, server: S3Server, kills: int, away: range, seed: int = 0) -> Counter[str]:
    """The server is down for the kills in `away`. Every other kill also loses all that was not synced."""
    rng, disk, sent, counts = random.Random(seed), Disk(folder), bytearray(), Counter[str]()
    disk.track_syncs()
    with Line(server.port, LINE_SPEED) as line, Daemon(folder, CONFIG) as daemon:
        daemon.env = disk.env | server.env(line.port)
        for kill in range(kills):
            before = line.carried
            daemon.start()
            for stream in ("kept", "brief"):
                body = rng.randbytes(rng.randrange(25_000, 60_000))
                require(daemon.post(stream, body) == 200, "a write was refused")
                sent += body if stream == "kept" else b""
            wait_for(lambda: not daemon.status()["total"]["backlog"], "packing")
            if kill in away[1:]:
                daemon.wait_event("cannot use the bucket")
            else:
                goal, latest = before + rng.randrange(10_000, 250_000), time.monotonic() + 0.6
                while line.carried < goal and time.monotonic() < latest:
                    time.sleep(0.001)
            if kill == away.start:  # in the middle of a request
                server.kill()
            daemon.kill()
            counts["Kills with an object half moved or deleted"] += any(pending(daemon))
            if kill % 2:
                disk.lose_power()
            if kill == away[-1]:
                server.start()
        daemon.env |= server.env()
        daemon.configure(CONFIG.replace("1500ms", "1ms"))
        daemon.start().stop()  # which closes the last archives
        daemon.start()
        wait_for(lambda: not (daemon.archives() or daemon.archives("brief/*.offloaded")), "the rest to move")
        wait_for(lambda: not pending(daemon), "the last objects to be deleted")
        require(not daemon.status()["problems"], "the daemon reports a problem")
        daemon.stop()
    for store in (daemon.store, URL):
        result = streamd(server.env(), "cat", "--store", store, "kept")
        require((result.returncode, result.stdout) == (0, sent), f"{store} differs: {result.stderr!r}")
    pointers = [f"kept/{path.stem}.smd" for path in daemon.archives("*.offloaded")]
    objects = [key for key in server.keys("crashes") if not key.startswith(".")]
    require(objects == pointers, f"the bucket and the store disagree on {set(objects) ^ set(pointers)}")
    counts.update({"Archives offloaded": len(objects), "Bytes acknowledged, and read back": len(sent)})
    return counts


def pending(daemon: Daemon) -> list[Path]:
    return list(daemon.store.glob(".streamd/pending/[!.]*"))


def verdicts(store: Path, server: S3Server) -> list[tuple[str, str]]:
    def verify() -> str:
        result = streamd(server.env(), "verify", "--store", store, "--json")
        report = json.loads(result.stdout)
        causes = [f"{key}: {each}" for key in ("problems", "unreachable") for each in report[key]]
        return f"exit code {result.returncode}; " + ("; ".join(causes) or "ok")

    rows = [("verify", verify())]
    server.objects.delete("crashes/" + server.keys("crashes")[-2])
    rows.append(("verify, with an object deleted", verify()))
    server.kill()
    return [*rows, ("verify, with the server away", verify())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    away = range(args.kills // 2, args.kills // 2 + max(args.kills // 8, 2))
    with tempfile.TemporaryDirectory() as name, S3Server((folder := Path(name)) / "s3") as server:
        counts = crash(folder, server, args.kills, away, args.seed)
        rows = [("Kills", args.kills), ("Of those, with the server away", len(away)), *counts.items()]
        print_table(["Offloading", "Result"], [*rows, *verdicts(folder / "store", server)])


if __name__ == "__main__":
    main()
