"""Fuzzes a target for some CPU seconds, under AddressSanitizer and UndefinedBehaviorSanitizer.

Cases, findings and the log stay in build/fuzz/TARGET, and the next run goes on from those cases.
The C code is built for this CPU; CFLAGS=-march=x86-64 or -march=haswell chooses another path.
"""

import argparse
import hashlib
import os
import re
import resource
import subprocess
import sys
import sysconfig
from pathlib import Path

import atheris
from targets import ROOT, TARGETS

_BUILD = ROOT / "build" / "fuzz"
_CSRC = ROOT / "csrc"
_COMPILE = """clang -std=gnu11 -O1 -g -shared -fPIC -ffp-contract=off -fno-strict-aliasing -fwrapv
    -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all -fno-sanitize-coverage=trace-cmp
    -DSANITIZE_TABLES -DCPU_PATH=baseline"""
_LIBFUZZER = "-max_len=12000 -len_control=0 -timeout=86400 -malloc_limit_mb=512 -rss_limit_mb=2048"
_LIBFUZZER += " -print_final_stats=1 -print_funcs=0 -report_slow_units=1000 -entropic_scale_per_exec_time=1"


def build(module: str) -> None:
    """One build of the kernels stands for every CPU path."""
    name = module.rpartition("._")[2]
    source, binding, output = _CSRC / name, _BUILD / f"{name}.c", _BUILD / f"{module}.so"
    command = [*_COMPILE.split(), *os.environ.get("CFLAGS", "-march=native").split()]
    command += [f"-D{name}_kernels_{path}={name}_kernels_baseline" for path in ("avx2", "avx512")]
    command += [f"-I{_CSRC}", f"-I{sysconfig.get_path('include')}"]
    files = sorted([*source.rglob("*.[ch]"), *(_CSRC / "common").iterdir()])
    stamp = hashlib.sha256(repr([command, *map(Path.read_bytes, files)]).encode()).hexdigest()
    if (built := output.with_suffix(".stamp")).exists() and built.read_text() == stamp:
        return
    generate = [sys.executable, "-m", "cffi.gen_src", "read-sources", module]
    subprocess.run(
        [*generate, source / "api.h", source / "binding.h", binding], check=True, stdout=subprocess.DEVNULL
    )
    subprocess.run([*command, binding, *source.glob("*.c"), "-lm", "-o", output], check=True)
    built.write_text(stamp)


def _cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("seconds", type=float)
    parser.add_argument("more", nargs=argparse.REMAINDER, help="libFuzzer's flags, or a finding to run again")
    args = parser.parse_args()
    folder = _BUILD / args.target
    (folder / "cases").mkdir(parents=True, exist_ok=True)
    environment = os.environ | {
        "LD_PRELOAD": str(Path(atheris.path(), "asan_with_fuzzer.so")),
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16",
        "UBSAN_OPTIONS": "print_stacktrace=1",
        "OPENBLAS_NUM_THREADS": "1",
        "XDG_CACHE_HOME": str(folder),
    }
    if native := TARGETS[args.target].native:
        build(native)
        environment["PYTHONMALLOC"] = "malloc"  # so that reading past a short payload is seen
    command = [sys.executable, Path(__file__).with_name("engine.py"), args.target, str(args.seconds), folder]
    command += [*_LIBFUZZER.split(), f"-artifact_prefix={folder}/", *args.more]
    if all(each.startswith("-") for each in args.more):
        command.append(folder / "cases")
    start = _cpu_seconds()
    with (folder / "log").open("w") as file:
        failed = subprocess.run(command, env=environment, stdout=file, stderr=file).returncode != 0
    log = (folder / "log").read_text(errors="replace")
    if failed:
        print(re.split(r"(?m)^(?:#\d+\t|INFO: ).*\n", log)[-1])
    runs = re.findall(r"number_of_executed_units: (\d+)", log) or ["0"]
    edges = re.findall(r" cov: (\d+)", log) or ["0"]
    print(
        f"{args.target}: {runs[-1]} executions, {_cpu_seconds() - start:.0f} CPU seconds, "
        f"{edges[-1]} edges covered, {'FAILED' if failed else 'no finding'}"
    )
    return failed


if __name__ == "__main__":
    sys.exit(main())
