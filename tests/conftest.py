import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from harness import SHARED_CORPUS

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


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
    """Runs the installed command in the test's folder, and checks its exit code."""

    def run(*args, input=b"", code=0, env=None):
        command = [Path(sys.executable).with_name("streamd"), *map(str, args)]
        result = subprocess.run(
            command, input=input, capture_output=True, cwd=tmp_path, env=os.environ | (env or {}), timeout=300
        )
        assert result.returncode == code, result.stderr.decode(errors="replace")
        return result

    return run
