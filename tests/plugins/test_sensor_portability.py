"""A payload has the same bits on every CPU path and compiler, and no damaged one harms a decoder."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import c_drivers
import sensor_samples as samples
from streamd.registry import Settings
from streamd_sensor import kernels

CHUNK_SIZE = 24_000


def signals(dtype, scale):
    hum = 80 * np.sin(np.arange(5000) * 0.3) + samples.walk(5000)[:, 0]
    columns = np.stack([samples.beats(5000), hum, hum * 0.7 + samples.walk(5000, seed=1)[:, 0]], 1).round()
    signal = (columns * scale).astype(dtype)
    signal[::999, 1] = np.nan if "f" in dtype else np.iinfo(dtype).max
    return signal.tobytes(), {"dtype": dtype, "channels": 3}


INPUTS = {
    "text": (samples.mixed_text(300), {}),
    "devices": (samples.json_lines(samples.fleet(900, 30, int)), {}),
    "states": (samples.states(3000, [3, 40]).tobytes(), {"dtype": "i8", "channels": 2}),
    "int16": signals("i2", 1),
    "int64": signals("i8", 3.1e12),
    "float32": signals("f4", 0.0137),
}
MODES = [{}, {"refit": 0}, {"error": 2}, {"refit": 0, "error": 2}]
CASES = [(data, options | mode) for data, options in INPUTS.values() for mode in MODES]
CASES.append((INPUTS["int16"][0], INPUTS["int16"][1] | {"error": 9, "similarity": "spectral"}))
SETTLED = [(data, Settings("sensor", "default", options).resolve(data)[1]) for data, options in CASES]

PAYLOADS = f"""
from streamd_sensor.kernels import Model, Place

def payloads(data, options):
    model = Model(options)
    chunks = (data[at : at + {CHUNK_SIZE}] for at in range(0, len(data), {CHUNK_SIZE}))
    return b"".join(model.encode(chunk, Place(signal_end=len(chunk)))[0] for chunk in chunks)
"""


def payloads_on(path):
    script = "import pickle, sys\n" + PAYLOADS
    script += "pickle.dump([payloads(*case) for case in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)"
    command, environment = [sys.executable, "-Pc", script], os.environ | {"STREAMD_CPU": path}
    return pickle.loads(subprocess.check_output(command, input=pickle.dumps(SETTLED), env=environment))


@pytest.fixture(scope="module")
def expected():
    return payloads_on("baseline")


@pytest.mark.parametrize("path", ["avx2", "avx512"])
def test_every_cpu_path_writes_the_same_payloads(path, expected):
    if kernels.lib.sensor_kernels(path.encode()) == kernels.ffi.NULL:
        pytest.skip(f"this CPU has no {path}")
    assert payloads_on(path) == expected


@pytest.mark.parametrize("build", c_drivers.BUILDS)
def test_other_builds_write_and_read_the_same_payloads(build, expected, program, tmp_path):
    command, damaged_rounds = c_drivers.build(build, "sensor", program, tmp_path)
    for (data, options), payloads in zip(SETTLED, expected, strict=True):
        fields = kernels.ffi.new("SensorOptions *", kernels.c_fields(options))
        (tmp_path / "options").write_bytes(kernels.ffi.buffer(fields))
        (tmp_path / "input").write_bytes(data)
        arguments = ["options", "input", str(CHUNK_SIZE), str(damaged_rounds // 4)]
        result = subprocess.run([*command, *arguments], cwd=tmp_path, capture_output=True)
        assert result.returncode == 0, (options, result.stderr.decode())
        assert result.stdout == payloads, options
