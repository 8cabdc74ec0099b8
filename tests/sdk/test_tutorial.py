"""The plugins that docs/plugins.md shows are built, installed and used as it says."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from harness import Daemon, wait_for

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


def test_the_source_feeds_the_daemon(tmp_path):
    module, config = re.findall(r"```\w+\n(.*?)```", PAGE.partition("## Sources")[2], re.DOTALL)
    (info := tmp_path / "site" / "poll-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: poll\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[streamd]\npoll = streamd_poll\n")
    info.with_name("streamd_poll.py").write_text(module)
    (sensor := tmp_path / "temp").write_text("41000\n")
    config = re.sub(r'"/sys.*"', f'"{sensor}", seconds = 0.05', config)
    with Daemon(tmp_path, config, env={"PYTHONPATH": str(info.parent)}) as daemon:
        daemon.start()
        wait_for(lambda: daemon.read("cpu/readings").startswith(b"41000\n" * 2))
