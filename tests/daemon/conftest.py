import contextlib
import itertools
import shutil
import subprocess
from pathlib import Path

import pytest

import simulate
from harness import Daemon


@pytest.fixture(autouse=True)
def own_key(tmp_path_factory, monkeypatch):
    """Keeps the client's key out of the home folder."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture
def serve(tmp_path):
    """Starts a daemon, which is killed after the test. Its store is `folder`/store in the test's folder."""
    with contextlib.ExitStack() as daemons:

        def start(*args, folder="", **kwargs):
            return daemons.enter_context(Daemon(tmp_path / folder, *args, **kwargs)).start()

        yield start


@pytest.fixture
def reads():
    """Gives that many new FASTQ records."""
    records = simulate.short_reads(simulate.random_genome(20_000), 10**9)
    return lambda count: b"".join(itertools.islice(records, count))


@pytest.fixture
def certificate(tmp_path, program):
    """Makes NAME.crt and NAME.key for 127.0.0.1 in the test's folder."""

    def make(name):
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        details = f"-subj /CN={name} -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.crt"
        subprocess.run(
            [program("openssl"), *f"{request} {details}".split()],
            cwd=tmp_path,
            check=True,
            capture_output=True,
        )
        return tmp_path / f"{name}.crt", tmp_path / f"{name}.key"

    return make


@pytest.fixture
def faulty(tmp_path):
    """The environment in which the faulty codec is installed."""
    site = tmp_path / "site"
    (info := site / "faulty-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: faulty\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[streamd]\nfaulty = faulty_codec\n")
    shutil.copy(Path(__file__).with_name("faulty_codec.py"), site)
    return {"PYTHONPATH": str(site), "FAULTY_GATE": str(tmp_path / "gate")}
