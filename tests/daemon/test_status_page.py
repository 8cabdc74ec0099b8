"""The status gives the store's own figures, in a real browser."""

import gzip
import json
import os

from playwright.sync_api import expect

import fleet_bench
from daemon_probes import EAGER, HTTP, ZSTD, append, archived, watching
from harness import broker, nats_server, publish, wait_for
from run_folders import bcl_convert_run, write_files


def show(page, daemon):
    page.goto(daemon.wait_event("listening", protocol="http")["status_page"] + f"#token={daemon.token}")


def cell(page, name, heading):
    row = page.locator("tr", has=page.locator("td:first-child", has_text=name))
    return row.locator(f'td[data-heading="{heading}"]')


def agrees_with_ls(daemon, cli):
    listed = json.loads(cli("ls", "--store", "store", "--json").stdout)
    rows = {row["name"]: (row["size"], row["stored"]) for row in listed}
    status = daemon.status()
    shown = {row["name"]: (row["archived"], row["stored"]) for row in status["streams"]}
    total = status["total"]["archived"], status["total"]["stored"]
    return rows if (shown, total) == (rows, tuple(map(sum, zip(*rows.values(), strict=True)))) else None


def test_streams_of_all_sources_outlast_idling_and_a_restart(serve, cli, request, program, tmp_path):
    program("nats-server"), program("mosquitto")
    with broker(tmp_path) as mqtt, nats_server(tmp_path) as nats:
        fleet_bench.publish(nats, [("plant.0.a", b"21.5")] * 50)
        config = fleet_bench.jetstream_config(nats, [0]) + EAGER + 'close_idle = "200ms"\n' + ZSTD
        daemon = serve(f'{config}[[mqtt]]\nurl = "mqtt://127.0.0.1:{mqtt}"\ntopics = ["#"]\n')
        daemon.wait_event("subscribed")
        publish(mqtt, [("Sensor/487", b"OFF")] * 50)
        daemon.post("Pump [A]", b"a line\n" * 1000)
        daemon.post("Pump A", b"another\n")
        wait_for(lambda: len(daemon.archives()) >= 4 and not daemon.archives("*.part"), "idle closes")
        assert len(wait_for(lambda: agrees_with_ls(daemon, cli))) == 4
        daemon.stop()
    daemon = serve(HTTP)
    size, stored = agrees_with_ls(daemon, cli)["Pump [A]"]
    page = request.getfixturevalue("page")  # its event loop would have kept the NATS client from running
    show(page, daemon)
    expect(page.locator("#rows tr")).to_have_count(4)
    expect(cell(page, "Pump [A]", "Ratio")).to_have_text(f"{size / stored:.1f}×")  # noqa: RUF001
    for typed, found in ("sensor 487", "mqtt/Sensor/487"), ("Pump [A]", "Pump [A]"):
        page.locator("#filter").fill(typed)
        expect(page.locator("#rows td:first-child")).to_have_text([found])


def test_a_large_open_archive_is_counted_as_it_grows(serve, cli):
    daemon = serve(EAGER + ZSTD)
    for number in (1, 2, 3):
        daemon.post("a", os.urandom(700_000))
        archived(daemon, 700_000 * number)
        assert wait_for(lambda: agrees_with_ls(daemon, cli))["a"][0] == 700_000 * number


def test_a_run_shows_its_files_its_reads_and_what_it_saved(serve, cli, run, page):
    files = bcl_convert_run(samples=2, count=300)
    write_files(run / "first", files)
    daemon = serve(HTTP + watching('include = ["*"]'))
    show(page, daemon)
    expect(cell(page, "run/first", "State")).to_have_text("finished, wholly stored")
    [found], rows = daemon.status()["runs"], agrees_with_ls(daemon, cli)
    assert (found["stored_files"], found["reads"]["count"]) == (len(files), 1200)
    assert found["source_size"] == sum(map(len, files.values()))
    assert found["stored"] == sum(stored for _, stored in rows.values())
    assert "1,200 reads" in cli("status", "--store", "store").stdout.decode()

    (run / "first" / "link").symlink_to("Reports")
    expect(cell(page, "run/first", "State")).to_have_text("finished, stored in part")
    append(run / "first" / "cut.fastq.gz", gzip.compress(b"@r\nACGT\n+\nIIII\n" * 100)[:-12])
    expect(cell(page, "run/first", "Files")).to_have_text(f"{len(files)} stored, 1 skipped, 1 faulty")
    expect(cell(page, "run/first", "State")).to_have_text("finished, faulty")

    page.set_viewport_size({"width": 390, "height": 800})
    assert (
        max(
            each.bounding_box()["x"] + each.bounding_box()["width"]
            for each in page.locator("td:visible").all()
        )
        <= 390
    )
    cell(page, "run/first", "Files").select_text()
    with page.expect_response("**/v1/status*"):
        pass
    page.wait_for_timeout(200)
    assert "1 faulty" in page.evaluate("getSelection().toString()")


def test_files_that_wait_have_a_rate(serve, run, reads):
    daemon = serve(f'{HTTP}[[watch]]\npath = "run"\npoll = "20ms"\n[packer]\nflush_after = "1h"\n')
    append(run / "a.fastq", reads(1))
    wait_for(lambda: daemon.status()["runs"])
    append(run / "b.fastq", reads(100))
    wait_for(lambda: daemon.status()["runs"][0]["waiting_files"] == 2)
    status = daemon.status()
    assert (status["runs"][0]["state"], status["streams"][0]["archived"]) == ("storing", 0)
    assert status["streams"][0]["rate"] > 0


def test_a_run_with_a_folder_that_cannot_be_stored_is_faulty(serve, run, reads):
    daemon = serve(HTTP)
    daemon.post("run/fastq_fail", b"this name is taken\n")
    daemon.stop()
    write_files(run, {"fastq_pass/a.fastq": reads(1), "fastq_fail/b.fastq": reads(1)})
    daemon = serve(HTTP + watching())
    daemon.wait_event("folder cannot be read")
    wait_for(lambda: [each["stored_files"] for each in daemon.status()["runs"]] == [1])
    assert daemon.status()["runs"][0]["state"] == "faulty"
