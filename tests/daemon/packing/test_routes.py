import random
from pathlib import Path

import msgspec
import pytest

import simulate
from daemon_probes import EAGER, FAULTY, HTTP, archived, headers, health
from harness import wait_for
from streamd.codecs.primed import Model
from streamd.codecs.registry import codec_named
from streamd.sdk import Lesson

REFERENCE = FAULTY + 'reference = "genome.fa"\n'
LOSSY = FAULTY + "options = {rounding = true}\n"


def train(path, sample):
    codec = codec_named("zstd")
    options = codec.preset("default")
    lesson = Lesson(sample, codec.encoder(options).encode(sample).payload)
    path.write_bytes(Model("zstd", codec.version, msgspec.structs.asdict(options), [lesson]).to_bytes())


def test_the_store_keeps_every_model_that_its_archives_need(serve, tmp_path):
    samples = [random.Random(seed).randbytes(5000) for seed in (0, 1)]
    train(tmp_path / "primed", samples[0])
    daemon = serve(EAGER + '[[route]]\nmatch = "a"\nmodel = "primed"')
    daemon.post("a", samples[0])
    archived(daemon, 5000)
    train(tmp_path / "primed", samples[1])
    daemon.reload()
    daemon.wait_event("route ready", 2)
    (tmp_path / "primed").unlink()
    daemon.post("a", samples[1])
    daemon.stop()
    assert daemon.archives()[0].stat().st_size < 1000
    assert daemon.read("a") == b"".join(samples)


def test_acks_and_other_streams_do_not_wait_for_a_reference(serve, faulty, tmp_path, cli):
    (tmp_path / "genome.fa").write_bytes(b"WAIT")
    daemon = serve(EAGER + REFERENCE.replace('"*"', '"a"'), env=faulty)
    assert daemon.post("a", b"read\n") == daemon.post("b", b"other\n") == 200
    archived(daemon, 6, "b")
    assert (health(daemon)[0], daemon.archives("a/*")) == (200, [])
    Path(faulty["FAULTY_GATE"]).touch()
    archived(daemon, 5)
    daemon.stop()
    (tmp_path / "genome.fa").unlink()
    assert [need.name for header in headers(daemon) for need in header.needs] == ["genome.fa"]
    assert cli("cat", "--store", "store", "a", env=faulty).stdout == b"read\n"


@pytest.mark.parametrize("content", [b"WAIT", b"CRASH"])
def test_a_reference_that_is_not_ready_costs_no_data(serve, faulty, tmp_path, cli, content):
    (tmp_path / "genome.fa").write_bytes(content)
    daemon = serve(EAGER + REFERENCE, env=faulty)
    daemon.post("a", b"read\n")
    if content == b"CRASH":
        daemon.wait_event("reference or model cannot be used")
        archived(daemon, 5)
    daemon.stop()
    assert [header.needs for header in headers(daemon)] == [[]]
    assert cli("cat", "--store", "store", "a", env=faulty).stdout == b"read\n"


def test_an_anomaly_is_logged_with_its_place(serve, faulty):
    daemon = serve(EAGER + FAULTY, env=faulty)
    for count in (1, 2):
        daemon.post("a", b"calm\nSPIKE\n")
        found = daemon.wait_event("anomaly", count)
        assert (found["stream"], found["offset"], found["count"]) == ("a", 11 * count - 6, count)


def test_a_lossy_route_keeps_offsets_and_retries_across_a_kill(serve, faulty):
    daemon = serve(EAGER + LOSSY, env=faulty)
    assert daemon.post("a", b"1.25\n", offset=0) == 200
    archived(daemon, 5)
    daemon.kill()
    daemon.start()
    assert [daemon.post("a", body, offset=0) for body in (b"1.25\n", b"1.26\n")] == [200, 409]
    assert daemon.post("a", b"2.50\n", offset=5) == 200
    archived(daemon, 10)
    token = {"Authorization": f"Bearer {daemon.token}"}
    assert daemon.request("GET", "/v1/streams/a", None, token) == (200, b"1\n2\n")


def test_no_source_is_deleted_for_a_lossy_copy(serve, faulty, tmp_path):
    (tmp_path / "run").mkdir()
    (source := tmp_path / "run" / "a.csv").write_bytes(b"1.25\n")
    watch = (
        'path = "run"\ninclude = ["*"]\npoll = "20ms"\nsettle = "20ms"\ndelete = true\ndelete_after = "20ms"'
    )
    daemon = serve(f'{EAGER}close_idle = "50ms"\n{LOSSY}[[watch]]\n{watch}', env=faulty)
    wait_for(lambda: daemon.events("source kept") or not source.exists())
    assert source.read_bytes() == b"1.25\n"


def test_a_missing_reference_is_named(cli, tmp_path):
    (tmp_path / "c.toml").write_text(f'store = "s"\n{HTTP}{REFERENCE}')
    assert b"the `reference`" in cli("check-config", "c.toml", code=1).stderr


def test_the_sensor_codecs_error_bound_and_anomalies(serve):
    rng = random.Random(0)
    values = [20 + rng.gauss(0, 0.1) + 30 * (2500 <= row < 2520) for row in range(3000)]
    daemon = serve(EAGER + '[[route]]\nmatch = "rounded"\ncodec = "sensor"\noptions = {error = 0.05}')
    rows = [b"%d,%.4f\n" % (1_780_000_000 + row, value) for row, value in enumerate(values)]
    first, second = b"time,flow\n" + b"".join(rows[:1500]), b"".join(rows[1500:])
    daemon.post("rounded", first)
    archived(daemon, len(first), "rounded")
    daemon.kill()
    assert daemon.start().post("rounded", second) == daemon.post("exact", first + second) == 200
    assert "flow" in daemon.wait_event("anomaly", stream="exact")["message"]
    daemon.stop()
    stored = [float(line.split(b",")[1]) for line in daemon.read("rounded").splitlines()[1:]]
    assert 0.01 < max(abs(a - b) for a, b in zip(stored, values, strict=True)) <= 0.0501


def test_reads_are_coded_against_the_stores_copy_of_a_genome(serve, tmp_path):
    genome = simulate.random_genome(200_000)
    (tmp_path / "genome.fa").write_bytes(b">chr1\n" + bytes(b"ACGT"[code] for code in genome) + b"\n")
    daemon = serve(HTTP + '[[route]]\nmatch = "given"\ncodec = "dna"\nreference = "genome.fa"')
    daemon.wait_event("route ready")
    (tmp_path / "genome.fa").unlink()
    content = b"".join(simulate.short_reads(genome, 200))
    assert daemon.post("given", content) == daemon.post("alone", content) == 200
    daemon.stop()
    alone, given = (path.stat().st_size for path in daemon.archives())
    assert (daemon.read("given"), given < alone - 4000) == (content, True)


def test_content_that_a_routes_options_do_not_suit_is_no_fault_of_the_codec(serve):
    daemon = serve(EAGER + '[[route]]\nmatch = "*"\ncodec = "sensor"\noptions = {error = 0.05}')
    content = random.Random(0).randbytes(2000)
    for count in (1, 2, 3):
        daemon.post("a", content)
        archived(daemon, count * len(content))
    assert "dtype" in daemon.wait_event("route not applied")["cause"]
    assert (daemon.read("a"), daemon.events("codec fault")) == (content * 3, [])
    daemon.configure(EAGER + '[[route]]\nmatch = "*"\ncodec = "sensor"\noptions = {dtype = "int16"}')
    daemon.reload()
    daemon.wait_event("reloaded")
    daemon.post("a", content)
    daemon.stop()
    assert headers(daemon)[-1].codec == "sensor"
