"""Makes the text codec's starting weights for one level, and prints their name for its preset.

    python scripts/text_weights.py LEVEL SOURCES

SOURCES is a folder for the downloads of text_sources.py, and for the trained network, which a later run uses
again. Released weights must stay, since archives name them.
"""

import sys
from pathlib import Path

import numpy as np
import zstandard
from msgspec.structs import replace
from text_sources import samples

from streamd_text.kernels import WEIGHTS, Model, weights_name
from streamd_text.options import PRESETS, TextOptions

BATCHES = 68_000  # of 512 bytes
STAGES = 20
PART_HEADER = 8


def train_network(options: TextOptions, text: bytes) -> bytes:
    model = Model(replace(options, model="network", taps=0), b"")
    for stage in range(STAGES):
        model.study(text, BATCHES // STAGES, 0.05 / options.units**0.5 * min(1, (STAGES - stage - 0.7) / 12))
    return model.weights()


def train_mixer(options: TextOptions, network: bytes, texts: list[bytes]) -> bytes:
    """Each text starts from the weights so far, which then move towards where that text took them."""
    part, numbers = b"", np.zeros(1)
    for count, text in enumerate(texts):
        model = Model(options, network + part)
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
