import subprocess

import pytest

from daemon_probes import HTTP
from harness import broker, free_port, nats_server

# What Python does by itself from 3.13.
STRICT = """
import ssl
lenient = ssl.create_default_context
def strict(*args, **kwargs):
    context = lenient(*args, **kwargs)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    return context
ssl.create_default_context = strict
"""


@pytest.fixture
def strict(tmp_path, program):
    """Makes a CA with no key usage and a server's certificate. Gives the environment of a strict Python."""
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    (tmp_path / "names").write_text("subjectAltName=IP:127.0.0.1")
    for command in (
        f"req -x509 {key} -days 2 -extensions v3_ca -subj /CN=ca -keyout ca.key -out ca.crt",
        f"req {key} -subj /CN=server -keyout server.key -out server.csr",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -extfile names -out server.crt",
    ):
        subprocess.run([program("openssl"), *command.split()], cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(STRICT)
    return {"PYTHONPATH": str(tmp_path / "site")}


def test_send_takes_a_ca_with_no_key_usage(serve, cli, strict):
    daemon = serve(HTTP + 'tls_cert = "server.crt"\ntls_key = "server.key"')
    url = f"https://127.0.0.1:{daemon.port('http')}/v1/streams/a"
    assert b"CERTIFICATE" in cli("send", url, env=strict, code=1).stderr
    cli("send", url, "--cacert", "ca.crt", input=b"x", env=strict)


def test_brokers_are_trusted_by_a_ca_with_no_key_usage(serve, tmp_path, program, strict):
    program("mosquitto"), program("nats-server")
    cert, key, mqtt = tmp_path / "server.crt", tmp_path / "server.key", free_port()
    with (
        broker(tmp_path, more=f"listener {mqtt} 127.0.0.1\ncertfile {cert}\nkeyfile {key}\n"),
        nats_server(tmp_path, None, "--tls", "--tlscert", cert, "--tlskey", key) as nats,
    ):
        config = f'[[mqtt]]\nurl = "mqtts://127.0.0.1:{mqtt}"\ntopics = ["a"]\ntls_ca = "ca.crt"\n'
        config += (
            f'[[nats]]\nurl = "tls://127.0.0.1:{nats}"\nstream = "S"\npartitions = ["a"]\ntls_ca = "ca.crt"'
        )
        daemon = serve(config, env=strict)
        daemon.wait_event("subscribed")
        assert "stream not found" in daemon.wait_event("broker cannot be used")["cause"]
