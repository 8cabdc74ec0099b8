"""Feeds a daemon simulated streams, and saves its status page as docs/status.png."""

import argparse
import itertools
import math
import random
import shutil
import tempfile
import time
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

import simulate
from fleet_bench import CENTRE, FORWARD, TOKEN
from harness import NO_HOST_NAMES, ROOT, Daemon, free_port

CONFIG = '[[http]]\nurl = "127.0.0.1:0"\n[[watch]]\npath = "../run1"\n'


def feed(daemon: Daemon, run: Path, seconds: int) -> None:
    rng, start = random.Random(0), time.monotonic()
    reads = simulate.long_reads(simulate.random_genome(50_000), 10**6)
    for second in range(seconds):
        for line, stream in enumerate(("plant/line1/pump", "plant/line2/press")):
            rows = []
            for tick in range(50 * second, 50 * second + 50):
                is_faulty = not line and 0 <= tick - 40 * seconds < 60
                flow = 20 + 3 * math.sin(tick / 8) + rng.gauss(0, 0.05) + 25 * is_faulty
                rows.append(b"%d,%.2f,%.1f\n" % (1_780_000_000_000 + 20 * tick, flow, rng.gauss(61, 0.1)))
            daemon.post(stream, b"time,flow,temperature\n" * (not second) + b"".join(rows))
        visits = range(round(120 + 100 * math.sin(second / 14)))
        request = b'10.0.0.%d "GET /item/%d HTTP/1.1" 200\n'
        daemon.post("logs/web", b"".join(request % (rng.randrange(9), rng.randrange(99)) for _ in visits))
        if not second % 7:
            folder = run / f"barcode{rng.randrange(1, 3):02}"
            folder.mkdir(exist_ok=True)
            (folder / f"{second}.fastq").write_bytes(b"".join(itertools.islice(reads, rng.randrange(20, 60))))
        time.sleep(max(start + second + 1 - time.monotonic(), 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=160)
    parser.add_argument("--width", type=int, default=1200)
    parser.add_argument("--output", type=Path, default=ROOT / "docs" / "status.png")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        (folder / "token").write_text(TOKEN)
        (folder / "run1").mkdir()
        with (
            Daemon(folder / "centre", CENTRE.format(port)).start(),
            Daemon(folder / "site", CONFIG + FORWARD.format(port).replace("50ms", "10s")).start() as daemon,
        ):
            feed(daemon, folder / "run1", args.seconds)
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(
                    executable_path=shutil.which("chromium"), args=[NO_HOST_NAMES]
                )
                tab = browser.new_page(viewport={"width": args.width, "height": 400})
                tab.goto(f"http://127.0.0.1:{daemon.port('http')}/#token={daemon.token}")
                tab.wait_for_selector("#rows tr")
                tab.screenshot(path=folder / "page.png", full_page=True)
        with Image.open(folder / "page.png") as page:
            page.convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(args.output, optimize=True)


if __name__ == "__main__":
    main()
