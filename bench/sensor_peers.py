"""The sensor codec's peers, run here on one thread. pcodec and OpenZL get parsed columns and keep no text."""

import resource
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from shutil import which
from typing import Any, NamedTuple

import numpy as np

import peers
from codecs_bench import measure
from streamd_sensor.channels import Channel
from streamd_sensor.options import SampleType


class Run(NamedTuple):
    size: int
    encoding: float
    decoding: float
    """CPU seconds."""


def timed(call: Callable[[], Any], runs: int = 3) -> tuple[Any, float]:
    seconds = []
    for _ in range(runs):
        start = time.process_time()
        result = call()
        seconds.append(time.process_time() - start)
    return result, min(seconds)


def _total(runs: list[Run]) -> Run:
    return Run(*map(sum, zip(*runs, strict=True)))


def _columns(channels: list[Channel], types: list[SampleType]) -> Iterator[np.ndarray]:
    by_name: dict[str, list[Channel]] = {}
    for channel in channels:
        by_name.setdefault(channel.name, []).append(channel)
    for number, parts in enumerate(by_name.values()):
        order = np.argsort(np.concatenate([part.rows for part in parts]), kind="stable")
        values = np.concatenate([part.values for part in parts])[order]
        if types:
            kind, size, _ = types[number % len(types)]
            yield values.astype(f"{kind}{max(size + size % 2, 2)}")
        else:
            yield values.astype("i8") if (values == values.round()).all() else values


def _pcodec(column: np.ndarray) -> Run:
    from pcodec import ChunkConfig, standalone

    packed, encoding = timed(partial(standalone.simple_compress, column, ChunkConfig(compression_level=12)))
    return Run(len(packed), encoding, timed(partial(standalone.simple_decompress, packed))[1])


def _openzl(column: np.ndarray) -> Run:
    """The smallest of six graphs for time series, with the time of that one alone."""
    import openzl.ext as zl

    runs, delta, zigzag = [], zl.nodes.DeltaInt, zl.nodes.Zigzag
    for nodes in (), (delta, zigzag), (delta, delta, zigzag):
        for backend in zl.graphs.Compress, zl.graphs.FieldLz:
            compressor = zl.Compressor()
            graph = backend()(compressor)
            for node in reversed(nodes):
                graph = node()(compressor, graph)
            compressor.select_starting_graph(graph)
            context = zl.CCtx()
            context.ref_compressor(compressor)
            context.set_parameter(zl.CParam.FormatVersion, zl.MAX_FORMAT_VERSION)
            inputs = [zl.Input(zl.Type.Numeric, column.view(f"u{column.itemsize}"))]
            packed, encoding = timed(partial(context.compress, inputs), 1)
            runs.append(Run(len(packed), encoding, timed(partial(zl.DCtx().decompress, packed), 1)[1]))
    return min(runs)


def _piped(command: str, data: bytes) -> tuple[bytes, float]:
    """Its output and CPU time."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    output = subprocess.run(command.split(), input=data, capture_output=True, check=True).stdout
    return output, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def _wavpack(path: Path, types: list[SampleType]) -> Run:
    raw, data = path.suffix != ".wav", path.read_bytes()
    layout = f"--raw-pcm=44100,{8 * types[0].size},{len(types)}" * raw
    packed, encoding = _piped(f"wavpack -qy -hhx6 {layout} - -o -", data)
    restored, decoding = _piped(f"wvunpack -qy {'--raw' * raw} - -o -", packed)
    assert restored == data
    return Run(len(packed), encoding, decoding)


def is_pcm(path: Path, types: list[SampleType]) -> bool:
    return path.suffix != ".npy" and bool(types) and types[0].kind != "f"


def run_peers(path: Path, channels: list[Channel], types: list[SampleType]) -> dict[str, Run]:
    """Those that are installed. `types` is empty for text."""
    columns = list(_columns(channels, types))
    runs = {
        name: _total(list(map(coder, columns)))
        for name, module, coder in (("pcodec 12", "pcodec", _pcodec), ("OpenZL", "openzl", _openzl))
        if find_spec(module)
    }
    if is_pcm(path, types) and which("wavpack"):
        runs["wavpack -hhx6"] = _wavpack(path, types)
    for tool in peers.installed("sensor"):
        result = measure(tool, path)
        assert result.exact, tool.name
        runs[tool.name] = Run(result.size, result.encode.seconds, result.decode.seconds)
    return runs
