import contextlib
import itertools
import os
import shutil
import signal
import subprocess

import pytest
from hypothesis import HealthCheck, settings

import forked_commands
import simulate
from harness import NO_HOST_NAMES, SHARED_CORPUS, STREAMD, Daemon, install_faulty_codec

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# A shell starts a background job with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def program():
    """Finds a program that a test needs. Without it the test is skipped, except in CI, where it fails."""

    def find(name):
        path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
        if path is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
        return path

    return find


@pytest.fixture(scope="session")
def corpus(tmp_path_factory, program):
    """The folder of the real data."""
    if not SHARED_CORPUS.is_dir():
        pytest.skip("there is no ../shared/corpus")
    program("zstd")
    folder = tmp_path_factory.mktemp("corpus")
    for name in ("fastq", "fastq-format-suite", "dna", "sensor", "text"):
        subprocess.run(["tar", "-xf", SHARED_CORPUS / f"{name}.tar.zst", "-C", folder], check=True)
    return folder


@pytest.fixture
def cli(tmp_path):
    """Runs the command in the test's folder, and checks its exit code. With an `env`, it is not forked."""

    def run(*args, input=b"", code=0, env=None):
        if env is None:
            result = forked_commands.run([*map(str, args)], input, tmp_path)
        else:
            command, env = [STREAMD, *map(str, args)], os.environ | env
            result = subprocess.run(
                command, input=input, capture_output=True, cwd=tmp_path, env=env, timeout=300
            )
        assert result.returncode == code, result.stderr.decode(errors="replace")
        return result

    return run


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
def page(program):
    """A browser's page that can reach nothing but this machine."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=[NO_HOST_NAMES])
        yield browser.new_page()
        browser.close()


@pytest.fixture
def faulty(tmp_path):
    """The environment in which the faulty codec is installed."""
    return install_faulty_codec(tmp_path)


@pytest.fixture
def run(tmp_path):
    """An empty folder to watch."""
    (tmp_path / "run").mkdir()
    return tmp_path / "run"


@pytest.fixture
def restore(cli, tmp_path):
    """Restores the store, and gives each file's bytes by its path under the watched folder."""

    def restore(*args, code=0, store="store"):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        restore.errors = cli("restore", "--store", store, "-o", "out", *args, code=code).stderr.decode()
        top = tmp_path / "out" / "run"
        return {str(path.relative_to(top)): path.read_bytes() for path in top.rglob("*") if path.is_file()}

    return restore
