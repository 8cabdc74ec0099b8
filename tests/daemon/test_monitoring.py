import json
import os
import pty
import re
import subprocess
import time
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from daemon_probes import EAGER, FAULTY, archived
from harness import STREAMD
from streamd.daemon.monitoring import meter
from streamd.daemon.monitoring.health import Health
from streamd.daemon.status import Monitor

MARKUP = "<img src=x onerror=\"document.title='run'\">&amp;"


@pytest.fixture
def daemon(serve, faulty, tmp_path):
    """With one stream that is packed and has an anomaly, and one that waits."""
    waiting = '[[route]]\nmatch = "waits"\ncodec = "faulty"\nreference = "genome.fa"\n'
    (tmp_path / "genome.fa").write_bytes(b"WAIT")
    daemon = serve(EAGER + waiting + FAULTY, env=faulty)
    daemon.post(MARKUP, b"SPIKE\n" * 2)
    daemon.post("waits", bytes(1500))
    archived(daemon, 12, MARKUP)
    daemon.wait_event("anomaly", 2)
    yield daemon
    daemon.stop()


def test_metrics_pass_promtool_and_name_no_stream(daemon, program):
    def series():
        text = daemon.request("GET", "/metrics", None, {"Authorization": f"Bearer {daemon.token}"})[1]
        return text, dict(line.rsplit(" ", 1) for line in text.decode().splitlines() if line[0] != "#")

    text, before = series()
    subprocess.run([program("promtool"), "check", "metrics"], input=text, check=True)
    wanted = {
        "anomalies_total": 2,
        "received_bytes_total": 1512,
        "packed_bytes_total": 12,
        "backlog_bytes": 1500,
    }
    assert {name: float(before[f"streamd_{name}"]) for name in wanted} == wanted
    for number in range(20):
        daemon.post(f"more/{number}", b"x")
    assert series()[1].keys() == before.keys()


def test_status(daemon, cli):
    assert daemon.request("GET", "/v1/status")[0] == 401
    [waits] = json.loads(cli("status", "--store", "store", "--json", "w*").stdout)["streams"]
    assert (waits["size"], waits["backlog"], waits["ratio"], waits["rate"] > 0) == (1500, 1500, None, True)
    table = cli("status", "--store", "store").stdout.decode()
    assert re.search(
        rf"^{re.escape(MARKUP)} .* 12 B .* a spike \[.*\]\nwaits .* 1.5 kB  - \[.*\]$", table, re.MULTILINE
    )
    assert b"no daemon is running" in cli("status", "--store", ".", code=1).stderr


def test_status_fails_while_data_is_not_stored(serve, tmp_path, cli):
    (tmp_path / "run").mkdir()
    daemon = serve('[[watch]]\npath = "../run"\npoll = "20ms"', folder="deep" * 30)
    (tmp_path / "run").rmdir()
    daemon.wait_event("folder cannot be read")
    assert b"folder cannot be read" in cli("status", "--store", daemon.store, code=1).stdout


def test_the_page_shows_names_as_text_and_nothing_without_the_token(daemon, page):
    page.goto(f"http://127.0.0.1:{daemon.port('http')}/")
    expect(page).to_have_title("streamd: Locked")
    assert "waits" not in page.content()
    page.get_by_label("token").fill(daemon.token)
    page.keyboard.press("Enter")
    expect(page).to_have_title("streamd: Storing")
    spiking, waiting = page.locator("#rows tr").all_inner_texts()
    assert spiking.startswith(MARKUP) and "ago: a spike" in spiking
    assert re.match(r"waits\s.*1\.50 kB", waiting, re.DOTALL)
    assert page.locator("#alerts tr").first.inner_text().endswith(f"{MARKUP}\ta spike")
    assert (page.locator("img").count(), page.locator("polyline").count()) == (0, 4)


def test_a_write_that_hangs_is_a_problem():
    health, journal = Health(), SimpleNamespace(busy_since=time.monotonic() - 60)
    monitor = Monitor(
        SimpleNamespace(journal=journal, health=health, config=SimpleNamespace(store=None)),
        SimpleNamespace(**vars(journal)),
        None,
        None,
    )
    monitor.check_progress()
    assert list(health.problems) == [("journal stalled", "journal")]
    journal.busy_since = None
    monitor.check_progress()
    assert not health.problems


def test_a_history_forgets_with_time(monkeypatch):
    history, now = meter.History(), [0]
    monkeypatch.setattr(meter.time, "monotonic", lambda: now[0])
    for now[0] in (1000, 1005, 1020):
        history.add(500)
    now[0] = 1030
    assert (history.rates()[-4:], history.rate(uptime=30)) == ([0, 100, 0, 50], 50)
    now[0] = 5000
    assert (set(history.rates()), history.rate(uptime=4000)) == ({0}, 0)


def test_the_log_is_not_json_on_a_terminal(tmp_path):
    screen, terminal = pty.openpty()
    with subprocess.Popen([STREAMD, "serve", "--store", tmp_path], stderr=terminal) as process:
        first = os.read(screen, 1000)
        process.terminate()
    os.close(screen)
    os.close(terminal)
    assert (b"ready" in first, b'"event"' in first) == (True, False)
