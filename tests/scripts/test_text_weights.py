import importlib
from pathlib import Path

from msgspec.structs import replace

from streamd_text import kernels
from streamd_text.options import PRESETS

TEXT = b"".join(b"Line %d of a text, which says much the same as line %d.\n" % (n, n * n) for n in range(400))


def test_the_script_trains_weights_that_the_codec_starts_better_from(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    monkeypatch.setenv("CFLAGS", "-O1")
    monkeypatch.delenv("STREAMD_CPU", raising=False)
    script = importlib.import_module("text_weights")
    options = replace(PRESETS["default"], units=32)

    def size_from(weights):
        monkeypatch.setattr(kernels, "starting_weights", lambda name: weights)
        return len(kernels.Model(options).encode(TEXT[:500]))

    network = script.train_network(options, TEXT, batches=200)
    mixer = script.train_mixer(options, network, [TEXT])
    assert size_from(network + mixer) < size_from(network) < size_from(b"")
    assert not hasattr(kernels.native.kernels, "study")
