"""Builds streamd again: for 64-bit Arm, with clang, and with sanitizers."""

import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from streamd.sdk import C_FLAGS

ROOT = Path(__file__).parents[2]
ARM = ROOT / "build" / "arm"
PACKAGES = {"streamd.sdk": "sdk", "streamd_dna": "dna", "streamd_sensor": "sensor", "streamd_text": "text"}
PACKAGES["streamd.gzip"] = "deflate"
FOR_THIS_CPU = ["-march=native", f"-I{sysconfig.get_path('include')}"]


def build(compiler, site):
    """Copy the installed packages to `site`, with one CPU path of their kernels from this compiler."""
    for package in ("streamd", "streamd_dna", "streamd_sensor", "streamd_text", "streamd_zstd"):
        source = Path(importlib.util.find_spec(package).origin).parent
        shutil.copytree(source, site / package, ignore=shutil.ignore_patterns("*.so"))
    (metadata := site / "streamd_compress-0.dist-info").mkdir()
    for name in ("METADATA", "entry_points.txt"):
        (metadata / name).write_text(importlib.metadata.distribution("streamd-compress").read_text(name))
    for package, name in PACKAGES.items():
        source, binding = ROOT / "csrc" / name, site / f"{name}.c"
        generate = [sys.executable, "-m", "cffi.gen_src", "read-sources", f"{package}._{name}"]
        subprocess.check_output([*generate, source / "api.h", source / "binding.h", binding])
        flags = [*C_FLAGS, "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-fvisibility=hidden"]
        flags += [f"-I{ROOT / 'csrc'}", "-DCPU_PATH=baseline"]
        flags += [f"-D{name}_kernels_{path}={name}_kernels_baseline" for path in ("avx2", "avx512")]
        module = site / package.replace(".", "/") / f"_{name}.so"
        subprocess.run([*compiler, *flags, binding, *source.glob("*.c"), "-lm", "-o", module], check=True)


def neon(site, program):
    """Like the others, this returns the Python that runs the build and what its environment needs."""
    if not (ARM / "python").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("`.ci/arm-python build/arm` has not been run")
    program("qemu-aarch64")
    include = ARM / "root" / "usr" / "include"
    headers = [f"-I{next(include.glob('python3*'))}", f"-idirafter{include}"]
    build([program("aarch64-linux-gnu-gcc"), "-O3", *headers], site)
    return ARM / "python", {}


def clang(site, program):
    build([program("clang"), "-O2", *FOR_THIS_CPU], site)
    return sys.executable, {}


def sanitizers(site, program):
    checks = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-DSANITIZE_TABLES"]
    build([program("gcc"), "-O1", *checks, *FOR_THIS_CPU], site)
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    return sys.executable, {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0", "PYTHONMALLOC": "malloc"}
