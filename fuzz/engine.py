"""Runs a target under libFuzzer. run.py starts this, with the sanitizers' library loaded."""

import ctypes
import faulthandler
import gc
import importlib.util
import signal
import sys
import time
from pathlib import Path
from random import Random

import atheris
import msgspec
from mutation import mutate
from targets import TARGETS

_CPU_SECONDS_A_CASE = 20
_PACKAGES = ["streamd", *(f"streamd_{name}" for name in ("dna", "sensor", "text", "image", "zstd"))]


def _change_bytes(data: bytes) -> bytes:
    return atheris.Mutate(data or b"\0", len(data) + max(64, len(data) // 4))


def _mutate(data: bytes, most: int, seed: int) -> bytes:
    case = msgspec.msgpack.decode(data) if len(data) > 1 else None  # libFuzzer adds an empty input
    if not case:
        return data
    mutate(case, Random(seed), _change_bytes)
    changed = msgspec.msgpack.encode(case)
    return changed if len(changed) <= most else data


def _abort_on_hang() -> None:
    """libFuzzer's own time-out counts wall time, which says nothing on a busy machine."""
    libc = ctypes.CDLL(None)
    libc.signal(signal.SIGPROF, libc.abort)
    faulthandler.register(signal.SIGPROF, chain=True)


def main(name: str, seconds: str, folder: str, *flags: str) -> None:
    entry, scratch = TARGETS[name], Path(folder)
    if entry.native:
        spec = importlib.util.spec_from_file_location(entry.native, scratch.parent / f"{entry.native}.so")
        sys.modules[entry.native] = importlib.util.module_from_spec(spec)
    atheris.instrument_imports(include=_PACKAGES).__enter__()  # for good, since commands import late
    target = entry.make(scratch)
    for number, case in enumerate(target.seeds()):
        (scratch / "cases" / f"seed-{number}").write_bytes(msgspec.msgpack.encode(case))
    end = time.process_time() + float(seconds)

    def run(data: bytes) -> None:
        if time.process_time() > end:
            signal.raise_signal(signal.SIGUSR1)  # libFuzzer prints its figures and stops
        signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS_A_CASE)
        target.run(data)
        # An error's traceback holds its decoder. Left to pile up, tables lie at ever new addresses,
        # whose shadow memory the sanitizer never gives back.
        gc.collect(1)

    _abort_on_hang()
    atheris.Setup([name, *flags], run, custom_mutator=_mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
