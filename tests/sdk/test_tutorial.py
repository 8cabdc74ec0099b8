"""The plugins that docs/plugins.md shows are built, installed and used as it says."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import streamd
from daemon_probes import ZSTD
from harness import Daemon, free_port, wait_for

PAGE = (Path(__file__).parents[2] / "docs" / "plugins.md").read_text()
FILES = dict(re.findall(r"Write `(\S+)`:\n\n```\w+\n(.*?)```", PAGE, re.DOTALL))


def python(*args, env=None, cwd=None):
    command = [sys.executable, *map(str, args)]
    result = subprocess.run(command, env=os.environ | (env or {}), cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install(project):
    """Returns the environment in which the project is installed."""
    site = project.with_name("site")
    python(
        "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "--target", site, project
    )
    return {"PYTHONPATH": str(site)}


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    (project := tmp_path_factory.mktemp("tutorial") / "project").mkdir()
    for name, text in FILES.items():
        (project / name).write_text(text)
    return project, install(project)


def test_the_codec_takes_under_60_lines():
    assert len(FILES["streamd_pcm.py"].splitlines()) < 60


def test_its_own_test_passes(tutorial):
    project, installed = tutorial
    assert "1 passed" in python("-m", "pytest", "test_pcm.py", env=installed, cwd=project)


def test_it_compresses_and_runs_only_when_named(tutorial, cli):
    _, installed = tutorial
    noise = np.random.default_rng(0).normal(0, 3, 50_000)
    recording = (3000 * np.sin(np.arange(50_000) / 400) + noise).astype("<i2").tobytes() + b"!"

    assert b"16-bit samples; from streamd-pcm" in cli("codecs", env=installed).stdout
    archive = cli("compress", "--codec", "pcm", "-O", "step=32", input=recording, env=installed).stdout
    assert len(archive) < len(recording) / 3
    assert cli("decompress", input=archive, env=installed).stdout == recording
    assert b"streamd-pcm" in cli("decompress", input=archive, code=1).stderr
    unnamed = cli("compress", "--level", "fast", input=recording, env=installed).stdout
    assert json.loads(cli("info", "--json", "-", input=unnamed).stdout)["codecs"][0]["name"] != "pcm"


def test_a_plugin_in_c_builds_on_the_installed_headers(tmp_path, cli):
    installed = install(shutil.copytree(Path(__file__).with_name("c_plugin"), tmp_path / "project"))
    text = PAGE.encode()
    archive = cli("compress", "--codec", "order1", input=text, env=installed).stdout
    assert len(archive) < 0.6 * len(text)
    assert cli("decompress", input=archive, env=installed).stdout == text
    imports = "from streamd.sdk.testing import check_codec; from streamd_order1 import Order1"
    python("-c", f"{imports}; check_codec(Order1(), [{text[:2000]!r}])", env=installed)


def source_daemon(folder, module, config):
    (info := folder / "site" / "example-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: example\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[streamd]\nexample = streamd_example\n")
    info.with_name("streamd_example.py").write_text(module)
    return Daemon(folder, config + ZSTD, env={"PYTHONPATH": str(info.parent)})


def test_the_source_keeps_every_datagram_of_a_burst_that_ends_with_a_stop(tmp_path):
    if int(Path("/proc/sys/net/core/rmem_max").read_text()) < 2 << 20:
        pytest.skip("net.core.rmem_max is too low for a burst on a busy machine")
    module, config = re.findall(r"```\w+\n(.*?)```", PAGE.partition("## Sources")[2], re.DOTALL)
    address, sent = ("127.0.0.1", free_port()), [b"reading %d" % number for number in range(2001)]
    with (
        source_daemon(tmp_path, module, config.replace("8125", str(address[1]))) as daemon,
        socket.socket(type=socket.SOCK_DGRAM) as sender,
    ):
        daemon.start()
        wait_for(lambda: sender.sendto(b"hello", address) and daemon.read("meters/datagrams"))
        for datagram in sent:
            sender.sendto(datagram, address)
        daemon.stop()
    records = [record for record in streamd.Store(daemon.store).records() if record.payload != b"hello"]
    assert [record.payload for record in records] == sent
    assert len({record.time for record in records}) > 1000


TIMED_SOURCE = """
from datetime import datetime
from streamd.sdk import Source, SourceOptions, hookimpl

class Timed(Source):
    kind, options = "timed", SourceOptions

    async def run(self, options, inlet):
        times = [1.7e9 + 0.25, datetime.fromisoformat("2020-01-01T01:00:00.000001+01:00"), 0]
        await inlet.publish("own", [b"a", b"b", b"c"] * 10, times=times * 10)
        for wrong in ([1.7e12], [float("nan")], [1, 2]):
            try:
                await inlet.publish("own", [b"d"], times=wrong)
            except ValueError as error:
                await inlet.publish("errors", [str(error).encode()])

@hookimpl
def register_sources(register):
    register(Timed())
"""


def test_a_source_gives_its_messages_own_times(tmp_path):
    with source_daemon(tmp_path, TIMED_SOURCE, '[[source]]\nkind = "timed"\nname = "t"\n') as daemon:
        daemon.start()
        wait_for(lambda: b"1 messages, but 2 times" in daemon.read("t/errors"))
        daemon.stop()
    assert daemon.read("t/errors").count(b"is not a `datetime` or seconds since 1970") == 2
    store = streamd.Store(daemon.store)
    times = ["2023-11-14T22:13:20.250000", "2020-01-01T00:00:00.000001", "1970-01-01T00:00:00"]
    assert [record.time.isoformat()[:-6] for record in store.records("t/own")] == times * 10
    assert [record.payload for record in store.records("t/own", since="2019-01-01", until="2021-01-01")] == [
        b"b"
    ] * 10
