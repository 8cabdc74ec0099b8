"""Installs this distribution into a folder of the test run's own, and leaves the environment as it is."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    copy = shutil.copytree(PROJECT, folder / "project", ignore=shutil.ignore_patterns(".*", "build"))
    offline = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "--target", folder / "site", copy], check=True
    )
    return folder / "site"


@pytest.fixture
def codec(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    from streamd_image import Image

    return Image()


@pytest.fixture
def run(site):
    """Runs Python where the plugin is installed."""

    def python(*args, input=b"", code=0, **env):
        env = os.environ | {"PYTHONPATH": str(site)} | env
        command = [sys.executable, *map(str, args)]
        result = subprocess.run(command, input=input, capture_output=True, env=env, cwd=site.parent)
        assert result.returncode == code, result.stderr.decode()
        return result

    return python
