import hashlib
import random
import shutil

import msgspec
import pytest
import xxhash

import fleet_bench
import streamd
from daemon_probes import EAGER, FAULTY, ZSTD, archived, health
from fleet_bench import CENTRE, FORWARD, TOKEN, archives_under
from harness import Line, free_port, wait_for
from streamd.codecs.attachments import Need
from streamd.daemon.forwarding import wire
from streamd.daemon.forwarding.wire import Elsewhere, Failed, Piece, Place
from streamd.store.backup import back_up


@pytest.fixture
def port(tmp_path):
    (tmp_path / "token").write_text(TOKEN + "\r\n")
    return free_port()


@pytest.fixture
def centre(serve, port):
    return serve(CENTRE.format(port) + '[limits]\nhttp_idle = "1s"', folder="centre")


def same(gateway, centre):
    wait_for(lambda: archives_under(gateway.store) == archives_under(centre.store / "site"), "a whole copy")


def ship(centre, *pieces, token=TOKEN, sender="one", upload=None):
    body = msgspec.msgpack.encode(wire.Shipment(sender, 1.0, list(pieces), upload))
    status, answer = centre.request("POST", wire.PATH, body, {"Authorization": f"Bearer {token}"})
    return msgspec.msgpack.decode(answer, type=wire.Receipt).refusals if status == 200 else status


def test_cuts_and_power_cuts_leave_an_identical_copy(tmp_path):
    assert "all identical" in fleet_bench.forwarding(tmp_path, faults=4, seed=1)


def test_the_centre_needs_no_codec_and_gets_the_references(serve, centre, port, faulty, tmp_path, cli):
    (tmp_path / "genome.fa").write_bytes(random.Random(0).randbytes(600_000))
    route = FAULTY + 'reference = "../genome.fa"\n'
    gateway = serve(EAGER + route + FORWARD.format(port) + 'match = ["sent/*"]', folder="gateway", env=faulty)
    gateway.wait_event("route ready")
    assert gateway.post("sent/a", b"one\n") == gateway.post("private", b"two\n") == 200
    gateway.stop()
    assert [path.relative_to(centre.store).as_posix() for path in centre.archives()] == [
        "site/sent/a/00000000-0.smd"
    ]
    assert cli("cat", "--store", centre.store, "site/sent/a", env=faulty).stdout == b"one\n"


def test_a_sites_reference_serves_no_other_site_and_is_in_a_backup(serve, port, faulty, tmp_path, cli):
    (tmp_path / "other").write_text(other := TOKEN[::-1])
    (tmp_path / ".genome.fa").write_bytes(genome := b"ACGT")
    centre = serve(CENTRE.format(port) + '[[receive]]\nname = "b"\ntoken_file = "../other"', folder="centre")
    need, wrong = Need("reference", ".genome.fa", hashlib.sha256(genome).digest()[:16]), b"TTTT"
    upload = wire.Upload(need, 0, wrong, xxhash.xxh3_128_digest(wrong))
    assert ship(centre, token=other, upload=upload) == {}
    route = FAULTY + 'reference = "../.genome.fa"\n'
    gateway = serve(EAGER + route + FORWARD.format(port), folder="gateway", env=faulty)
    gateway.wait_event("route ready")
    gateway.post("a", b"one\n")
    gateway.stop()
    for daemon, stream in ((centre, "site/a"), (gateway, "a")):
        back_up(daemon.store, backup := daemon.store.with_name("backup"))
        assert cli("cat", "--store", backup, stream, env=faulty).stdout == b"one\n"


def test_two_daemons_that_forward_to_each_other_send_nothing_back(serve, port):
    ports = port, free_port()
    pair = [
        serve(
            CENTRE.format(own) + '[packer]\nflush_after = "10ms"\n' + FORWARD.format(other), folder=str(own)
        )
        for own, other in (ports, ports[::-1])
    ]
    for name in "abc":
        for one, other in (pair, pair[::-1]):
            one.post(name, b"one\n")
            wait_for(lambda other=other, name=name: other.read(f"site/{name}"))
    assert [daemon.streams() for daemon in pair] == [[*"abc", "site/a", "site/b", "site/c"]] * 2


def test_sites_cannot_take_the_last_of_the_disk(serve, port, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import shutil, types\n"
        "shutil.disk_usage = lambda path: types.SimpleNamespace(total=100, free=4 + (path / 'room').exists())"
    )
    centre = serve(CENTRE.format(port), folder="centre", env={"PYTHONPATH": str(tmp_path)})
    piece = Piece("a", Place(0, 0), 0, 0, streamd.compress(b"one"), closes=True)
    assert (ship(centre, piece), centre.post("own", b"one"), health(centre)[0]) == (503, 200, 503)
    (centre.store / "room").touch()
    assert (ship(centre, piece), health(centre)[0]) == ({}, 200)
    assert ship(centre, *[piece] * (wire.MAX_PIECES + 1)) == 400


def test_one_connection_outlasts_the_idle_limit_and_the_centre_leaves_open_archives_alone(
    serve, centre, port
):
    with Line(port) as line:
        gateway = serve(EAGER + ZSTD + FORWARD.format(line.port).replace("50ms", "1.5s"), folder="gateway")
        gateway.post("a", b"one\n")
        wait_for(lambda: centre.read("site/a") == b"one\n")
        assert line.connections == 1
        centre.stop()
        assert centre.start().post("site/a", b"foreign") == 409
        gateway.post("a", b"two\n")
        gateway.stop()
    assert archives_under(gateway.store) == archives_under(centre.store / "site")


def test_the_receiver_takes_only_sound_records_in_their_place(centre):
    archive = streamd.compress(random.Random(0).randbytes(1000))
    start, flipped = Place(0, 0), archive[:500] + bytes([archive[500] ^ 1]) + archive[501:]
    whole = Piece("a", start, 0, 0, archive, closes=True)
    assert [ship(centre, whole, token=token) for token in ("", "wrong", centre.token)] == [401] * 3
    assert centre.request("GET", "/v1/streams/site/a", None, {"Authorization": f"Bearer {TOKEN}"})[0] == 401
    assert ship(centre, Piece("../a", start, 0, 0, archive)) == 409
    for bad in (Piece("a", start, 0, 0, flipped), Piece("a", start, 0, 7, archive)):
        assert isinstance(ship(centre, bad)[0], Failed)
    assert centre.archives("*.smd*") == []
    assert ship(centre, Piece("a", start, 0, 0, archive[:500])) == {}
    assert ship(centre, Piece("a", Place(0, 500), 0, 0, archive[500:], closes=True)) == {}
    again = ship(centre, whole)[0]
    assert (type(again), again.place) == (Elsewhere, Place(1, 0))
    assert ship(centre, Piece("b", start, 0, 0, archive), sender="another") == 409
    assert [path.read_bytes() for path in centre.archives("*.smd*")] == [archive]


def test_a_centre_from_a_backup_catches_up_and_a_gateway_from_one_is_refused(serve, centre, port, tmp_path):
    gateway = serve(EAGER + ZSTD + FORWARD.format(port), folder="gateway")
    gateway.post("a", b"one\n")
    archived(gateway, 4)
    same(gateway, centre)
    for daemon, name in ((centre, "centre.old"), (gateway, "gateway.old")):
        back_up(daemon.store, tmp_path / name)
    gateway.post("a", b"two\n")
    gateway.stop()

    def restore(daemon, name):
        daemon.kill()
        shutil.rmtree(daemon.store)
        (tmp_path / name).rename(daemon.store)
        daemon.start()

    restore(centre, "centre.old")
    same(gateway.start(), centre)
    restore(gateway, "gateway.old")
    gateway.post("a", b"2\n")
    assert "other archives" in gateway.wait_event("stream cannot be forwarded")["cause"]
    assert (health(gateway)[0], centre.read("site/a")) == (200, b"one\ntwo\n")


def test_a_damaged_archive_holds_up_only_its_stream_until_it_is_moved_away(serve, centre, port):
    gateway = serve(EAGER + ZSTD, folder="gateway")
    gateway.post("a", random.Random(0).randbytes(1000))
    gateway.stop()
    [path] = gateway.archives()
    path.write_bytes(path.read_bytes()[:500] + bytes(10) + path.read_bytes()[510:])
    gateway.configure(EAGER + ZSTD + FORWARD.format(port))
    gateway.start()
    assert gateway.post("a", b"later") == gateway.post("b", b"other") == 200
    assert "checksum" in gateway.wait_event("stream cannot be forwarded")["cause"]
    wait_for(lambda: centre.read("site/b") == b"other")
    path.unlink()
    gateway.reload()
    same(gateway, centre)


def test_tls(serve, port, certificate, tmp_path):
    certificate("centre")
    certificate("other")
    secure = 'tls_cert = "../centre.crt"\ntls_key = "../centre.key"\n[[receive]]'
    centre = serve(CENTRE.format(port).replace("[[receive]]", secure), folder="centre")
    config = EAGER + ZSTD + FORWARD.format(port).replace("http:", "https:") + 'tls_ca = "../{}.crt"'
    gateway = serve(config.format("other"), folder="gateway")
    gateway.post("a", b"one\n")
    assert "CERTIFICATE" in gateway.wait_event("cannot forward")["cause"]
    gateway.configure(config.format("centre"))
    gateway.reload()
    wait_for(lambda: centre.read("site/a") == b"one\n")


def test_expiry_waits_until_an_archive_is_forwarded(serve, port):
    forward = FORWARD.format(port) + 'match = ["sent"]\n'
    gateway = serve(EAGER + 'close_size = "1B"\n' + ZSTD + 'max_age = "1ms"\n' + forward, folder="gateway")
    for count, name in enumerate(("sent", "local"), 1):
        gateway.post(name, b"one\n")
        gateway.wait_event("archive closed", count)
    wait_for(lambda: not gateway.archives("local/*"))
    assert gateway.archives("sent/*")
    centre = serve(CENTRE.format(port), folder="centre")
    wait_for(lambda: not gateway.archives())
    assert centre.read("site/sent") == b"one\n"


def test_a_line_that_never_ends_is_forwarded_too(serve, centre, port, faulty):
    gateway = serve(EAGER + FAULTY + FORWARD.format(port), folder="gateway", env=faulty)
    gateway.post("a", b"ended\nunended")
    wait_for(lambda: [stream["size"] for stream in centre.status()["streams"]] == [13])


def test_a_run_folder_is_restored_at_the_centre(serve, centre, port, tmp_path, reads, cli):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "a.fastq").write_bytes(content := reads(10))
    serve('[[watch]]\npath = "../run"\nsettle = "20ms"\n' + FORWARD.format(port), folder="gateway").stop()
    cli("restore", "--store", centre.store, "site", "-o", "restored")
    assert (tmp_path / "restored" / "site" / "run" / "a.fastq").read_bytes() == content
