import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from daemon_probes import EAGER, HTTP, ZSTD, archived, headers
from fleet_bench import TOKEN
from harness import ROOT, Daemon, Disk, broker, free_port, publisher, wait_for
from run_folders import bcl_convert_run, minknow_run, write_files
from streamd.sdk import StreamdError
from streamd.store.backup import back_up
from streamd.store.reader import StoreReader

DEPLOY = ROOT / "deploy"


def analyze(program, *args):
    result = subprocess.run([program("systemd-analyze"), *args], capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


def test_the_units_are_valid_and_hardened(program, tmp_path):
    service, verify = DEPLOY / "streamd.service", ("verify", "--recursive-errors=no")
    assert analyze(program, *verify, service, DEPLOY / "streamd.socket") == (0, "")
    (typo := tmp_path / service.name).write_text(service.read_text().replace("ProtectHome", "ProtectHom"))
    assert analyze(program, *verify, typo)[0]
    status, report = analyze(program, "security", "--offline=true", "--threshold=20", service)
    assert status == 0, report


def deployed(name, replaced):
    text = (DEPLOY / name).read_text().replace('store = "/var/lib/streamd"', "").replace(":8080", ":0")
    for old, new in replaced.items():
        assert old in text
        text = text.replace(old, str(new))
    return text


def test_whole_runs_go_through_the_sequencer_config(serve, tmp_path, cli):
    runs, data = {"minknow": minknow_run(2, 12), "bcl": bcl_convert_run(2, 100)}, tmp_path / "data"
    write_files(data, {"queued_reads/0.pod5": b"scratch"})
    daemon = serve(deployed("sequencer.toml", {'"/data"': '"data"'}))
    for name, files in runs.items():
        write_files(data / name, files)
    daemon.stop()
    for name in runs:
        cli("verify", "--store", "store", "--against", data / name)
    shutil.rmtree(data)
    cli("restore", "--store", "store", "-o", "back")
    back = tmp_path / "back" / "runs"
    assert {path: path.read_bytes() for path in back.rglob("*") if path.is_file()} == {
        back / name / path: content for name, files in runs.items() for path, content in files.items()
    }

    def codecs(stream):
        return {header.codec for header in headers(daemon, stream)}

    assert codecs("pod5") == {"zstd"} and "dna" not in codecs("minknow")
    assert codecs("fastq_fail") == codecs("bam_fail") == codecs("Sample1_S1") == {"dna"}


def test_the_gateway_config(serve, tmp_path, program):
    program("mosquitto")
    (tmp_path / "token").write_text(TOKEN)
    centre = serve(HTTP + '[[receive]]\nname = "site"\ntoken_file = "../token"', folder="centre")
    with broker(tmp_path) as port, publisher(port) as client:
        places = {
            "1883": port,
            "https://centre.example:8443": f"http://127.0.0.1:{centre.port('http')}",
            "/etc/streamd/forward.token": "token",
        }
        daemon = serve(deployed("gateway.toml", places))
        daemon.wait_event("subscribed")
        client.publish("plant/pump/flow", b"20.5", qos=1)
        wait_for(lambda: daemon.status()["total"]["size"])
        daemon.stop()
    with StoreReader(centre.store) as store:
        found = [message for name in store.streams() for message in store.messages(name)]
    assert [(message.topic, message.payload) for message in found] == [("plant/pump/flow", b"20.5")]


def test_readiness_reloading_and_the_watchdog(tmp_path, faulty):
    """The watchdog is fed although the reference never becomes ready."""
    (tmp_path / "genome.fa").write_bytes(b"WAIT")
    route = '[[route]]\nmatch = "*"\ncodec = "faulty"\nreference = "genome.fa"'
    env = faulty | {"NOTIFY_SOCKET": str(tmp_path / "notify"), "WATCHDOG_USEC": "150000"}
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager,
        Daemon(tmp_path, HTTP + route, env=env) as daemon,
    ):
        manager.bind(env["NOTIFY_SOCKET"])
        manager.settimeout(60)
        heard = iter(lambda: manager.recv(1000).split(b"\n")[0], None)
        states = (line for line in heard if line != b"WATCHDOG=1")
        daemon.spawn()
        assert next(states) == b"READY=1"
        assert daemon.post("a", b"x") == 200
        assert [next(heard) for _ in range(3)] == [b"WATCHDOG=1"] * 3
        daemon.reload()
        assert [next(states), next(states)] == [b"RELOADING=1", b"READY=1"]
        daemon.process.terminate()
        assert (next(states), daemon.process.wait(60)) == (b"STOPPING=1", 0)


@pytest.mark.parametrize("is_configured", [True, False])
def test_socket_activation(tmp_path, program, is_configured):
    port, raw = free_port(), tmp_path / "raw"
    config = f'[[listen]]\nurl = "unix://{raw}"\n' + f'[[http]]\nurl = "127.0.0.1:{port}"\n' * is_configured
    with Daemon(tmp_path, config + ZSTD) as daemon, socket.socket(socket.AF_UNIX) as first:
        daemon.wrapper = [program("systemd-socket-activate"), "-l", f"127.0.0.1:{port}", "-l", str(raw)]
        daemon.spawn()
        wait_for(lambda: not first.connect_ex(str(raw)))
        if not is_configured:
            assert (daemon.process.wait(60), f"listens on 127.0.0.1:{port}, but" in daemon.log()) == (1, True)
            return
        first.sendall(b"before the start")
        first.close()
        assert daemon.post("a", b"after") == 200
        daemon.stop()
    assert [daemon.read(name) for name in daemon.streams()] == [b"after", b"before the start"]
    assert raw.is_socket()


def test_an_older_daemon_refuses_a_newer_store_and_leaves_it_alone(serve, cli):
    daemon = serve(EAGER + ZSTD)
    daemon.post("a", b"one")
    archived(daemon, 3)
    daemon.kill()
    (daemon.store / ".streamd" / "version").write_text("3\n")
    before = {path: path.read_bytes() for path in daemon.store.rglob("*") if path.is_file()}
    for command in (["serve"], ["cat", "a"], ["backup", "copy"]):
        assert b"needs a newer streamd" in cli(*command, "--store", "store", code=1).stderr
    assert {path: path.read_bytes() for path in daemon.store.rglob("*") if path.is_file()} == before


def test_a_backup_of_a_busy_store_is_restored_and_the_sender_goes_on(serve, tmp_path, cli):
    daemon, sent, is_done = serve(EAGER + 'close_size = "500B"\n' + ZSTD), bytearray(), False

    def send():
        while not is_done:
            body = b"line %d\n" % len(sent)
            assert daemon.post("a", body, offset=len(sent)) == 200
            sent.extend(body)

    with ThreadPoolExecutor(1) as pool:
        sender = pool.submit(send)
        try:
            for count in range(1, 6):
                daemon.wait_event("archive closed", count)
                acked = bytes(sent)
                back_up(daemon.store, tmp_path / "backup")
                with StoreReader(tmp_path / "backup") as store:
                    assert b"".join(store.read("a")).startswith(acked)
            cli("backup", "--store", "store", "backup")
        finally:
            is_done = True
        sender.result()
    token = daemon.token
    daemon.kill()
    shutil.rmtree(daemon.store)
    shutil.copytree(tmp_path / "backup", daemon.store)
    cli(
        "send",
        f"http://127.0.0.1:{daemon.start().port('http')}/v1/streams/a",
        input=bytes(sent),
        env={"STREAMD_TOKEN": daemon.token},
    )
    daemon.stop()
    assert (daemon.read("a"), daemon.token, daemon.events("archive damaged")) == (sent, token, [])
    with pytest.raises(StreamdError, match="neither empty nor a backup"):
        back_up(tmp_path / "backup", daemon.store)


def test_a_restored_store_is_not_backed_up_over_the_history_that_it_has_left(serve, tmp_path):
    daemon = serve(HTTP + ZSTD)
    for name in ("monday", "tuesday"):
        daemon.post("a", name.encode())
        daemon.stop()
        back_up(daemon.store, tmp_path / name)
        daemon.start()
    daemon.kill()
    shutil.rmtree(daemon.store)
    shutil.copytree(tmp_path / "monday", daemon.store)
    daemon.start().post("a", b"again")
    with pytest.raises(StreamdError, match="restored from another backup"):
        back_up(daemon.store, tmp_path / "tuesday")
    for name in ("monday", "monday", "new", "new"):
        back_up(daemon.store, tmp_path / name)
        with StoreReader(tmp_path / name) as store:
            assert b"".join(store.read("a")) == b"mondayagain"


def test_a_source_that_a_reload_stops_by_force_leaves_the_daemon_healthy(serve, tmp_path, program):
    program("mosquitto")
    (tmp_path / "sitecustomize.py").write_text(
        "import streamd.daemon.running_sources as running\nrunning._STOP_SECONDS = 0.5"
    )
    disk = Disk(tmp_path)
    with broker(tmp_path) as port, publisher(port) as client:
        source = f'[[mqtt]]\nurl = "127.0.0.1:{port}"\ntopics = ["a"]'
        daemon = serve(HTTP + source, env=disk.env | {"PYTHONPATH": str(tmp_path)})
        daemon.wait_event("subscribed")
        disk.fill()
        client.publish("a", b"x", qos=1)
        daemon.wait_event("journal cannot be written")
        daemon.configure(HTTP)
        daemon.reload()
        daemon.wait_event("source stopped by force")
    disk.free()
    wait_for(lambda: daemon.request("GET", "/healthz")[0] == 200)
