"""A text archive has the same bits on every CPU path and compiler."""

import subprocess

import pytest
from msgspec.structs import replace

import c_drivers
import streamd
import text_samples
from streamd.sdk import LEVELS
from streamd_text import kernels
from streamd_text.options import PRESETS


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("path", ["baseline", "avx2", "avx512"])
def test_every_cpu_path_writes_and_reads_the_same_archive(cli, path, level):
    if kernels.lib.text_kernels(path.encode()) == kernels.ffi.NULL:
        pytest.skip(f"this CPU has no {path}")
    text, env = text_samples.mixed(8000 if level == "max" else 60_000), {"STREAMD_CPU": path}
    archive = streamd.compress(text, codec="text", level=level)
    assert cli("compress", "--codec", "text", "--level", level, input=text, env=env).stdout == archive
    assert cli("decompress", input=archive, env=env).stdout == text


@pytest.fixture(scope="module", params=c_drivers.BUILDS)
def driver(request, program, tmp_path_factory):
    return c_drivers.build(request.param, "text", program, tmp_path_factory.mktemp("driver"))


@pytest.mark.parametrize(
    "options",
    [
        PRESETS["fast"],
        PRESETS["default"],
        # As `max`, but small enough for an emulator.
        replace(PRESETS["max"], units=32, taps=32, replay=1, table_bits=18),
        replace(PRESETS["default"], model="network"),
    ],
    ids=["fast", "default", "like max", "network"],
)
def test_other_builds_of_the_kernels_write_and_read_the_same_payloads(driver, options, tmp_path):
    command, damaged_rounds = driver
    text = text_samples.mixed(2500)
    (tmp_path / "options").write_bytes(
        kernels.ffi.buffer(kernels.ffi.new("TextOptions *", kernels.c_fields(options)))
    )
    (tmp_path / "weights").write_bytes(kernels.starting_weights(options.weights))
    (tmp_path / "text").write_bytes(text)
    result = subprocess.run(
        [*command, "options", "weights", "text", str(damaged_rounds)], cwd=tmp_path, capture_output=True
    )
    assert result.returncode == 0, result.stderr.decode()

    model, half = kernels.Model(options), len(text) // 2
    assert result.stdout == model.encode(text[:half]) + model.encode(text[half : 2 * half])
