"""Archives of every released format open in every build, and all builds write the same bits.

The archives beside this file are never regenerated. If one stops decoding, so have users' archives.
"""

import functools
import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import other_builds
import streamd
from streamd.sdk import LEVELS
from streamd_dna import kernels

HERE = Path(__file__).parent
FORMAT1 = HERE / "format1"
ARCHIVES = json.loads((FORMAT1 / "archives.json").read_text())
LATER = [HERE / "text_fields", HERE / "messages", HERE / "bam"]
ALL_ARCHIVES = ARCHIVES | {
    name: entry
    for folder in LATER
    for name, entry in json.loads((folder / "archives.json").read_text()).items()
}


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    """A reference's index is saved beside it."""
    return shutil.copytree(FORMAT1, tmp_path_factory.mktemp("golden") / "format1")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a script with the image codec installed, and with the packages in `site` first."""
    folder = tmp_path_factory.mktemp("image")
    project = shutil.copytree(other_builds.ROOT / "plugins" / "streamd-image", folder / "project")
    offline = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "-t", folder, project], check=True)

    def script(*args, site=folder, python=sys.executable, **environment):
        environment = os.environ | environment | {"PYTHONPATH": f"{site}:{folder}"}
        result = subprocess.run([python, *args], env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return script


@pytest.fixture(scope="module")
def digests(run, copy):
    return lambda **build: json.loads(run(HERE / "digests.py", copy, *LATER, **build))


@pytest.fixture(scope="module")
def baseline(digests):
    return digests(STREAMD_CPU="baseline")


@pytest.fixture(scope="module")
def built(tmp_path_factory, program):
    @functools.cache
    def build(name):
        site = tmp_path_factory.mktemp(name)
        python, environment = getattr(other_builds, name)(site, program)
        return {"site": site, "python": python, **environment}

    return build


def test_the_golden_files_are_as_they_were_released():
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, FORMAT1.rglob("*"))):
        digest.update(bytes(path.relative_to(FORMAT1)) + path.read_bytes())
    assert digest.hexdigest() == "1e702dfc82ad582783728b0e7c5b588ed7c42ad1217c6766ecd827f48117f211"


def test_there_is_an_archive_for_every_codec_and_level():
    covered = {(name.partition("/")[0], entry["level"]) for name, entry in ARCHIVES.items()}
    assert covered == {
        (codec, level) for codec in [*streamd.codecs.registry.codecs(), "image"] for level in LEVELS
    }


@pytest.mark.parametrize("name", ALL_ARCHIVES)
def test_an_archive_gives_its_content(baseline, name):
    assert baseline[name]["content"] == ALL_ARCHIVES[name]["sha256"]


@pytest.mark.parametrize("path", ["avx2", "avx512"])
def test_every_cpu_path_reads_and_writes_the_same(baseline, digests, path):
    if kernels.lib.dna_kernels(path.encode()) == kernels.ffi.NULL:
        pytest.skip(f"this CPU has no {path}")
    assert digests(STREAMD_CPU=path) == baseline


@pytest.mark.parametrize("name", ["clang", "sanitizers"])
def test_every_other_build_reads_and_writes_the_same(baseline, digests, built, name):
    assert digests(**built(name)) == baseline


def test_the_arm_build_reads_and_writes_the_same(baseline, digests, built):
    found = digests(**built("neon"), STREAMD_FEWER_GOLDEN=os.environ.get("STREAMD_FEWER_GOLDEN", "1"))
    assert len(found) > 0.8 * len(baseline) and found == {name: baseline[name] for name in found}


@pytest.mark.parametrize("name", ["neon", "clang", "sanitizers"])
def test_every_other_build_makes_the_golden_gzip_files_again(run, built, name):
    found = json.loads(run(HERE / "gzip_recipes.py", HERE / "gzip", **built(name)))
    assert found and all(found.values()), found


def test_damaged_payloads_trip_no_sanitizer(run, built):
    assert "dna-decode" in run(other_builds.ROOT / "fuzz" / "smoke.py", "10", **built("sanitizers"))
