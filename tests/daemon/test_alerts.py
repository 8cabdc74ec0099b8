import http.server
import json
import random
import socket
import threading
from datetime import datetime
from types import SimpleNamespace

import pytest

from daemon_probes import HTTP, ZSTD, append, watching
from harness import broker, free_port, publish, wait_for
from streamd.daemon.alerts import history
from streamd.daemon.alerts.subjects import Content, Subjects
from streamd.daemon.config import Config, Route
from streamd.daemon.config.section import Seconds
from streamd.daemon.journal.stream import Stream
from streamd.protocol import Alert


def readings(count=60, level=20, seed=0):
    dice = random.Random(seed)
    return [b"%.2f" % dice.gauss(level, 0.2) for _ in range(count)]


def table(count=60):
    return b"temp\n" + b"\n".join(readings(count)) + b"\n"


def alerts(daemon, count):
    """Oldest first."""
    return wait_for(lambda: (found := daemon.status()["alerts"])[count - 1 :] and found[::-1], "alerts")


@pytest.fixture
def webhook():
    """It answers with each of `statuses` in turn, and then with the last."""
    hook = SimpleNamespace(statuses=[200], requests=[], accepted=[])

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            alert = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = hook.statuses.pop(0) if hook.statuses[1:] else hook.statuses[0]
            hook.requests.append((self.path, self.headers["Authorization"]))
            hook.accepted += [alert] * (status == 200)
            self.send_response(status)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        hook.config = f'[[alerts.webhook]]\nurl = "http://127.0.0.1:{server.server_port}/hook/secret"\n'
        yield hook
        server.shutdown()


def test_an_alert_outlasts_a_failing_webhook_and_a_kill(serve, webhook, tmp_path, cli):
    (tmp_path / "token").write_text("0123456789abcdef\n")
    webhook.statuses = [503]
    daemon = serve(f'{HTTP}{ZSTD}{webhook.config}token_file = "token"\nmatch = ["pump/*"]')
    for name in "other", "pump/refused", "pump/1":
        daemon.post(name, table())
        daemon.post(name, b"220.5\n")
    alert = alerts(daemon, 3)[-1]
    wait_for(lambda: webhook.requests[1:], "a retry")
    [problem] = daemon.status()["problems"]
    assert (problem["problem"], problem["stops_storing"]) == ("alerts cannot be sent", False)
    daemon.post("sync", b"x")
    assert "secret" not in daemon.log() + json.dumps(problem)
    daemon.kill()
    webhook.statuses = [500, 400, 200]
    daemon.start()
    [sent] = wait_for(lambda: webhook.accepted, "the alert")
    assert datetime.fromisoformat(sent["time"]).timestamp() == pytest.approx(alert["time"], abs=1e-3)
    assert sent | {"time": 0} == alert | {"time": 0}
    assert [sent[key] for key in ("stream", "channel", "value", "offset")] == [
        "pump/1",
        "temp",
        220.5,
        len(table()),
    ]
    assert 19 < sent["usual"][0] < sent["usual"][1] < 21
    assert set(webhook.requests) == {("/hook/secret", "Bearer 0123456789abcdef")}
    assert b"pump/1: temp: 220.5; usually " in cli("status", "--store", "store").stdout
    wait_for(lambda: not daemon.status()["problems"], "the end of the warning")
    daemon.stop()
    daemon.start().post("pump/2", table() + b"-7\n")
    wait_for(lambda: webhook.accepted[1:], "the next alert")
    assert [each["stream"] for each in webhook.accepted] == ["pump/1", "pump/2"]


@pytest.mark.parametrize("route", ["", '[[route]]\nmatch = "mqtt/pump/*"\ngroup = "g"\nshards = 1\n'])
def test_each_of_200_pumps_raises_its_alert_on_a_topic(serve, program, tmp_path, route, cli):
    program("mosquitto")
    port = free_port()
    url = f'url = "mqtt://127.0.0.1:{port}"'
    with broker(tmp_path, port):
        daemon = serve(f'{HTTP}[[mqtt]]\n{url}\ntopics = ["#"]\n[[alerts.mqtt]]\n{url}\n{route}')
        daemon.wait_event("subscribed")
        publish(port, [(f"pump/{n}", value) for value in readings(45) for n in range(200)])
        publish(port, [(f"pump/{n}", b"%d" % (220 + n)) for n in range(200)])
        wait_for(lambda: daemon.read("mqtt/streamd/alerts").count(b"\n") >= 200, "200 alerts", pause=0.2)
        assert b" mqtt/pump/7: channel 1: 227; " in cli("status", "--store", "store", "mqtt/pump/7").stdout
    sent = list(map(json.loads, daemon.read("mqtt/streamd/alerts").splitlines()))
    assert {(each["topic"], each["value"]) for each in sent} == {(f"pump/{n}", 220 + n) for n in range(200)}
    assert len(sent) == 200
    if route:
        last = max(sent, key=lambda each: each["offset"])
        assert daemon.read(last["stream"])[last["offset"] :] == b"419\n"


def test_watching_goes_on_after_an_idle_close_and_says_what_it_leaves_out(serve):
    daemon = serve(f'{HTTP}[packer]\nflush_after = "10ms"\nclose_idle = "50ms"\n{ZSTD}')
    daemon.post("pump", table())
    daemon.wait_event("archive closed", stream="pump")
    daemon.post("pump", b"220\n")
    assert alerts(daemon, 1)[0]["value"] == 220
    daemon.stop()
    daemon.configure(HTTP + ZSTD)
    daemon.start().post("log", b"the pump was serviced on day 5 of this month\n" * 9)
    daemon.post("pump", table(9))
    wanted = {"log": "not watched: no readings", "pump": "1 channel, 1 still learning"}
    wait_for(lambda: {each["name"]: each["watching"] for each in daemon.status()["streams"]} == wanted)


def test_silence_stands_across_a_restart_and_a_closed_connection_is_none(serve):
    listen = '[[listen]]\nurl = "127.0.0.1:0"\n'
    daemon = serve(f'{HTTP}{listen}[[route]]\nmatch = "*"\nsilent_after = "1s"')
    with socket.create_connection(("127.0.0.1", daemon.port("raw"))) as connection:
        connection.sendall(table())
    wait_for(daemon.streams)
    daemon.post("door", b"open\n")
    assert [(each["kind"], each["stream"]) for each in alerts(daemon, 1)] == [("silent", "door")]
    daemon.stop()
    assert daemon.start().status()["silent"] == 1
    daemon.post("door", b"shut\n")
    assert [(each["kind"], each["stream"]) for each in alerts(daemon, 2)[:2]] == [
        ("silent", "door"),
        ("resumed", "door"),
    ]


def test_a_topic_that_stops_during_a_restart_is_missed(tmp_path):
    config, stream = Config(store=tmp_path), Stream(1, "mqtt/door", False, None)
    before, after = Subjects(config, set()), Subjects(config, set())
    before.look([Content(stream, [b"OFF\n"], 0, [0], 15 * count, "door") for count in range(20)])
    assert before.find_silent(300) == []
    after.expect(before.awaited(only_topics=True), 1000)
    assert [(each.kind, each.stream, each.topic) for each in after.find_silent(1080)] == [
        ("silent", "mqtt/door", "door")
    ]


def test_silent_after_holds_across_a_restart_from_the_first_message(tmp_path):
    config = Config(store=tmp_path, route=[Route(match="*", silent_after=Seconds(3600))])
    before, after = Subjects(config, set()), Subjects(config, set())
    before.look([Content(Stream(1, "mqtt/door", False, None), [b"OFF\n"], 0, [0], 0, "door")])
    assert before.find_silent(10) == []
    after.expect(before.awaited(only_topics=True), 1000)
    assert after.find_silent(4500) == []
    assert [each.message for each in after.find_silent(4700)] == [
        "silent for 3700 s, which is over silent_after"
    ]


@pytest.mark.parametrize("by_model", [False, True])
def test_samples_are_read_by_their_routes_type(tmp_path, cli, by_model):
    samples = b"".join(round(100 * float(value)).to_bytes(2, "little") for value in readings(500))
    route = Route(match="*", codec="sensor", options={"dtype": "int16"})
    if by_model:
        cli("train", "-", "-O", "dtype=int16", "-o", "pump.model", input=samples)
        route = Route(match="*", model=tmp_path / "pump.model")
    content = Content(Stream(1, "a", False, None), [samples + (22_000).to_bytes(2, "little")], 0, [0], 0)
    [(_, alert)] = Subjects(Config(store=tmp_path, route=(route,)), set()).look([content])
    assert (alert.channel, alert.value, alert.offset) == ("channel 1", 22_000, 1000)


def test_bulk_is_watched_in_part_and_keeps_no_other_stream_from_its_alert(serve):
    daemon, rows = serve(HTTP + ZSTD), b"20.2500000000000\n" * 500_000

    def is_left_out():
        daemon.post("bulk", rows)
        return daemon.status()["watching"]["shortfalls"] == {"it arrives too fast": 1}

    wait_for(is_left_out, pause=0.3)
    daemon.post("pump", table() + b"220\n")
    assert [each["stream"] for each in alerts(daemon, 1)] == ["pump"]


def test_a_sequencers_table_of_reads_raises_no_alerts(serve, run):
    daemon = serve(HTTP + watching('include = ["*"]'))
    append(run / "sequencing_summary_FAX1.txt", table() + b"220\n")
    wait_for(lambda: "run" in daemon.streams() and daemon.read("run"))
    append(run / "a.csv", table() + b"220\n")
    assert [alert["file"] for alert in alerts(daemon, 1)] == ["run/a.csv"]


def test_a_watched_file_is_watched_whatever_its_codec(serve, run):
    daemon = serve(HTTP + watching('include = ["*.csv"]') + "\n" + ZSTD)
    append(run / "a.csv", table())
    append(run / "b.csv", b"temp\n500\n")
    wait_for(lambda: len(daemon.read("run")) > len(table()))
    append(run / "a.csv", b"220\n")
    [alert] = alerts(daemon, 1)
    assert (alert["file"], alert["offset"], alert["channel"]) == ("run/a.csv", len(table()), "temp")


@pytest.mark.parametrize(
    ("section", "complaint"),
    [
        ('[[alerts.webhook]]\nurl = "example.com/x"', "http:// or https://"),
        ('[[alerts.webhook]]\nurl = "http://example.com/x"\ntoken_file = "t"', "allow_insecure"),
        ('[[alerts.mqtt]]\nurl = "mqtt://localhost"\ntopic = "a/#"', "one topic"),
    ],
)
def test_a_bad_target_is_named(cli, tmp_path, section, complaint):
    (tmp_path / "c.toml").write_text(f'store = "s"\n{section}')
    assert complaint.encode() in cli("check-config", "c.toml", code=1).stderr


async def test_a_flood_is_logged_at_a_rate_and_the_history_is_bounded(monkeypatch):
    logged, now, saved = [], [0], {}
    monkeypatch.setattr(history, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(history, "log", SimpleNamespace(warning=lambda _, **fields: logged.append(fields)))
    monkeypatch.setattr(history, "KEPT", 250)
    journal = SimpleNamespace(
        notes=lambda *_: {}, note_cursor=lambda cursor: saved.update([cursor]), forget_cursor=saved.pop
    )
    kept = history.AlertHistory(journal)
    for number in range(300):
        now[0] = (1, 30, 62)[number // 100]
        kept.add(Alert("anomaly", 0, "a", "odd", offset=number))
    assert [line["offset"] for line in logged] == [*range(10), *range(200, 210)]
    assert ([alert.offset for alert in kept.after(0, 999)], len(saved)) == (list(range(50, 300)), 250)
