"""Makes the text codec's starting weights for one level, and prints their name for its preset.

    python scripts/text_weights.py LEVEL SOURCES

SOURCES is a folder for the downloads of text_sources.py, and for the trained network, which a later run uses
again. Released weights must stay, since archives name them. The kernels that train are not installed with
streamd, so this builds them, and needs a C compiler.
"""

import functools
import importlib.util
import sys
import tempfile
from pathlib import Path
from types import ModuleType

import cffi
import numpy as np
import zstandard
from msgspec.structs import replace
from text_sources import samples

from streamd.sdk import C_FLAGS, Native
from streamd_text.kernels import WEIGHTS, c_fields, weights_name
from streamd_text.options import PRESETS, TextOptions

BATCHES = 68_000  # of 512 bytes
STAGES = 20
PART_HEADER = 8

SCRIPTS = Path(__file__).resolve().parent
CSRC = SCRIPTS.parent / "csrc"


@functools.cache
def training_kernels() -> ModuleType:
    builder = cffi.FFI()
    builder.cdef((CSRC / "text" / "api.h").read_text() + (SCRIPTS / "text_training.h").read_text())
    builder.set_source(
        "_text_training",
        '#include "text_training.c"',
        include_dirs=[str(SCRIPTS), str(CSRC)],
        extra_compile_args=[*C_FLAGS, "-march=native", "-g0"],
    )
    with tempfile.TemporaryDirectory() as folder:
        spec = importlib.util.spec_from_file_location("_text_training", builder.compile(folder))
        return importlib.util.module_from_spec(spec)


class Trainee:
    """A text model that starts from `weights`, and can tell what it has learned."""

    def __init__(self, options: TextOptions, weights: bytes) -> None:
        ffi, self._lib = training_kernels().ffi, training_kernels().lib
        self._native = native = Native("text", ffi, self._lib.text_kernels)
        shape = ffi.new("TextOptions *", c_fields(options))
        self._handle = native.create("Model", native.kernels.new_model, shape, native.span(weights))

    def encode(self, text: bytes) -> bytes:
        return self._native.bytes_from(self._native.kernels.encode, self._handle, self._native.span(text))

    def study(self, text: bytes, batches: int, rate: float) -> None:
        self._native.check(self._lib.study(self._handle, self._native.span(text), batches, rate))

    def weights(self) -> bytes:
        return self._native.bytes_from(self._lib.save, self._handle)


def train_network(options: TextOptions, text: bytes, batches: int = BATCHES) -> bytes:
    model = Trainee(replace(options, model="network", taps=0), b"")
    for stage in range(STAGES):
        model.study(text, batches // STAGES, 0.05 / options.units**0.5 * min(1, (STAGES - stage - 0.7) / 12))
    return model.weights()


def train_mixer(options: TextOptions, network: bytes, texts: list[bytes]) -> bytes:
    """Each text starts from the weights so far, which then move towards where that text took them."""
    part, numbers = b"", np.zeros(1)
    for count, text in enumerate(texts):
        model = Trainee(options, network + part)
        model.encode(text)
        learned = model.weights()
        numbers = numbers + (np.frombuffer(learned[PART_HEADER:], "<i2") - numbers) / (1 + count / 6)
        part = learned[:PART_HEADER] + numbers.round().astype("<i2").tobytes()
    return part


def main(level: str, sources: Path) -> None:
    options = PRESETS[level]
    for_network, for_mixer = samples(sources)
    kept = sources / f"network-{options.units}"
    if not kept.exists():
        kept.write_bytes(train_network(options, b"".join(for_network)))
    network = kept.read_bytes()
    # The second mixer is for `-O units=0`.
    mixers = [train_mixer(shape, network, for_mixer) for shape in (options, replace(options, units=0))]
    packed = zstandard.compress(b"".join([network, *mixers]), 19)
    (WEIGHTS / f"{weights_name(packed)}.zst").write_bytes(packed)
    print(weights_name(packed))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
