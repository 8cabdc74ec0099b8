"""Measures alerts in a real daemon with default settings. It needs Mosquitto.

make bench SUITE=alerts
"""

import contextlib
import http.server
import json
import random
import threading
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from harness import Daemon, broker, publish, wait_for
from report import rounded, run_parts

TOPICS = 10_000
READINGS = 45  # enough to learn from
MESSAGES_PER_SECOND = 2500
STEPS = 50
HTTP = '[[http]]\nurl = "127.0.0.1:0"\n'


@contextlib.contextmanager
def webhook(heard: dict[str, tuple[float, float]]) -> Iterator[int]:
    """Notes when each topic's step reached the daemon, and when it is first reported."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            alert = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if alert["kind"] == "anomaly":
                name = alert["topic"] if alert["value"] > 200 else f"false {alert['id']}"
                heard.setdefault(name, (datetime.fromisoformat(alert["time"]).timestamp(), time.time()))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def received(daemon: Daemon) -> float:
    """The status would rank all the streams each time."""
    text = daemon.request("GET", "/metrics", None, {"Authorization": f"Bearer {daemon.token}"})[1].decode()
    return float(text.partition("\nstreamd_received_bytes_total ")[2].split()[0])


def steps(folder: Path, scale: float) -> str:
    """10,000 topics of JSON with three readings; steps on 50 of them, among 2,500 messages a second"""
    dice, topics = random.Random(0), [f"plant/pump{number}" for number in range(round(TOPICS * scale))]
    stepped_at: dict[str, float] = {}
    heard: dict[str, tuple[float, float]] = {}

    def message(topic: str) -> tuple[str, bytes]:
        readings = dice.gauss(60, 0.3) + 200 * (topic in stepped_at), dice.gauss(4, 0.05), dice.gauss(120, 1)
        return topic, b'{"temperature":%.1f,"pressure":%.2f,"flow":%.1f}' % readings

    with broker(folder) as port, webhook(heard) as hook:
        config = f'{HTTP}[[mqtt]]\nurl = "mqtt://127.0.0.1:{port}"\ntopics = ["plant/#"]\n'
        with Daemon(
            folder, f'{config}[[alerts.webhook]]\nurl = "http://127.0.0.1:{hook}/"'
        ).start() as daemon:
            daemon.wait_event("subscribed")
            sent = 0
            for _ in range(READINGS):
                publish(port, messages := list(map(message, topics)))
                sent += sum(len(payload) + 1 for _, payload in messages)
                wait_for(lambda size=sent: received(daemon) >= size, "a round", 600, 0.25)
            chosen, batch = set(dice.sample(topics, STEPS)), MESSAGES_PER_SECOND // 10
            for at in range(0, 2 * len(topics), batch):
                started, some = (
                    time.monotonic(),
                    [topics[each % len(topics)] for each in range(at, at + batch)],
                )
                stepped_at |= dict.fromkeys(chosen.intersection(some) - stepped_at.keys(), time.time())
                publish(port, map(message, some))
                time.sleep(max(started + 0.1 - time.monotonic(), 0))
            wait_for(lambda: chosen <= heard.keys(), "every alert")
            delays = sorted(heard[topic][1] - stepped_at[topic] for topic in chosen)
            own = max(heard[topic][1] - heard[topic][0] for topic in chosen)
            return (
                f"all {STEPS} at the webhook, after {rounded(delays[STEPS // 2])} s at the median and "
                f"{rounded(delays[-1])} s at most ({rounded(own)} s from arrival); "
                f"{len(heard) - STEPS} false alerts; "
                f"{daemon.status()['total']['watching']}; peak {daemon.usage('VmHWM') * 1024 / 1e6:.0f} MB"
            )


def bulk(folder: Path, scale: float) -> str:
    """400 MB of CSV over HTTP at the level fast, watched and not"""
    dice, results = random.Random(0), []
    body = b"".join(b"%.3f,%.3f,%.3f\n" % tuple(dice.gauss(50, 1) for _ in range(3)) for _ in range(200_000))
    count = max(round(400e6 * scale / len(body)), 1)
    route = '[[route]]\nmatch = "*"\ncodec = "sensor"\nlevel = "fast"\n'
    for name, options in ("watched", ""), ("not", "options = {anomaly_bits = 0}"):
        with Daemon(folder / name, HTTP + route + options).start() as daemon:
            started, before = time.monotonic(), daemon.cpu_seconds()
            assert all(daemon.post("table", body) == 200 for _ in range(count))
            speed = count * len(body) / (time.monotonic() - started) / 1e6
            wait_for(lambda daemon=daemon: not daemon.status()["total"]["backlog"], "packing", 600, 0.25)
            results.append(f"{name}: {rounded(speed)} MB/s, {daemon.cpu_seconds() - before:.1f} CPU seconds")
    return "; ".join(results)


if __name__ == "__main__":
    run_parts([steps, bulk], "Measures alerts.")
