"""The sensor codec on the corpus: exact and bounded sizes beside the peers', speed, and a live stream's cost.

The peers' sizes come from peers.tsv. pcodec and OpenZL are run here if they are installed, on parsed columns
that do not keep the text. Speed is CPU time of the Python calls on one thread, the best of three.
"""

import argparse
import contextlib
import csv
import io
import re
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np

import streamd
from streamd.registry import Settings
from streamd.sdk import LEVELS
from streamd_sensor.channels import Channel, read_channels

RAW_NAME = re.compile(r"(?:_(\d+)ch)?\.([if])(\d+)$")
LIVE_FILE = "city_senml.jsonl"


class Input(NamedTuple):
    name: str
    data: bytes
    options: dict[str, object]
    channels: list[Channel]
    peers: dict[str, int]

    @property
    def is_text(self) -> bool:
        return self.name.endswith((".csv", ".jsonl"))

    def compress(self, level: str = "default", **options: object) -> bytes:
        return streamd.compress(
            self.data, codec="sensor", level=level, options=self.options | options, threads=1
        )


def load(path: Path, rows: list[dict[str, str]]) -> Input:
    options: dict[str, object] = {}
    if raw := RAW_NAME.search(path.name):
        options = {"dtype": {"i": "int", "f": "float"}[raw[2]] + raw[3], "channels": int(raw[1] or 1)}
    data = path.read_bytes()
    peers = {row["peer"]: int(row["bytes"]) for row in rows if Path(row["file"]).name == path.name}
    return Input(path.name, data, options, read_channels(data, options), peers)


def timed(call: Callable[..., Any], *args: object, runs: int = 3, **named: object) -> tuple[Any, float]:
    seconds = []
    for _ in range(runs):
        start = time.process_time()
        result = call(*args, **named)
        seconds.append(time.process_time() - start)
    return result, min(seconds)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in cells) + " |")


def print_head(title: str, *cells: str) -> None:
    print(f"\n## {title}\n")
    print_row(*cells)
    print("|" + "---|" * len(cells))


def report_exact(inputs: list[Input], level: str) -> None:
    against = "pcodec" if level == "fast" else "Best peer"
    print_head(
        f"Exact, {level}", "File", "Bytes", against, "Ratio", "M samples/s, in / out", "MB/s, in / out"
    )
    ratios = []
    for each in inputs:
        archive, encoding = timed(each.compress, level, runs=1 if level == "max" else 3)
        restored, decoding = timed(streamd.decompress, archive, threads=1, runs=1 if level == "max" else 3)
        assert restored == each.data, each.name
        exact = {name: size for name, size in each.peers.items() if "bound" not in name}
        peer = "pcodec 12" if level == "fast" else min(exact, key=exact.__getitem__)
        ratios.append(len(archive) / exact[peer])
        amounts = sum(len(channel.values) for channel in each.channels), len(each.data)
        speeds = (f"{amount / encoding / 1e6:.1f} / {amount / decoding / 1e6:.1f}" for amount in amounts)
        print_row(each.name, len(archive), f"{exact[peer]:,} ({peer})", f"{ratios[-1]:.3f}", *speeds)
    print(f"\nGeometric mean {geometric_mean(ratios):.3f}, worst {max(ratios):.3f}")


def typed_columns(each: Input) -> list[np.ndarray]:
    columns: dict[str, list[Channel]] = {}
    for channel in each.channels:
        columns.setdefault(channel.name, []).append(channel)
    typed = []
    for parts in columns.values():
        order = np.argsort(np.concatenate([part.rows for part in parts]), kind="stable")
        values = np.concatenate([part.values for part in parts])[order]
        whole = each.options.get("dtype", "int64" if each.is_text else "int16")
        typed.append(values.astype(whole) if (values == values.round()).all() else values)
    return typed


def openzl_size(column: np.ndarray) -> int:
    """The best of its generic graph and two for time series."""
    import openzl.ext as zl

    sizes = []
    for nodes in (
        (),
        (zl.nodes.DeltaInt, zl.nodes.Zigzag),
        (zl.nodes.DeltaInt, zl.nodes.DeltaInt, zl.nodes.Zigzag),
    ):
        for backend in (zl.graphs.Compress, zl.graphs.FieldLz):
            compressor = zl.Compressor()
            graph = backend()(compressor)
            for node in reversed(nodes):
                graph = node()(compressor, graph)
            compressor.select_starting_graph(graph)
            context = zl.CCtx()
            context.ref_compressor(compressor)
            context.set_parameter(zl.CParam.FormatVersion, zl.MAX_FORMAT_VERSION)
            sizes.append(
                len(context.compress([zl.Input(zl.Type.Numeric, column.view(f"u{column.itemsize}"))]))
            )
    return min(sizes)


def pcodec_speeds(columns: list[np.ndarray]) -> str:
    from pcodec import ChunkConfig, standalone

    config, count = ChunkConfig(compression_level=12), sum(map(len, columns))
    packed, encoding = timed(
        lambda: [standalone.simple_compress(column, config) for column in columns], runs=1
    )
    _, decoding = timed(lambda: [standalone.simple_decompress(part) for part in packed])
    return f"{count / encoding / 1e6:.1f} / {count / decoding / 1e6:.1f}"


def report_column_peers(inputs: list[Input]) -> None:
    print_head("Peers on parsed columns", "File", "OpenZL, bytes", "pcodec 12, M samples/s, in / out")
    for each in inputs:
        columns = typed_columns(each)
        size = sum(map(openzl_size, columns)) if find_spec("openzl") else "not installed"
        print_row(each.name, size, pcodec_speeds(columns) if find_spec("pcodec") else "not installed")


def bounds_of(each: Input, share: float) -> dict[str, float]:
    """A share of each measurement's range, rounded down to four digits. Times and row numbers get none."""
    return {
        channel.name.removeprefix("channel "): float(f"{share * np.ptp(channel.values) * 0.9995:.4g}")
        for channel in each.channels
        if channel.kind == "measurement"
    }


def check_bounds(each: Input, restored: bytes, bounds: dict[str, float]) -> None:
    for before, after in zip(each.channels, read_channels(restored, each.options), strict=True):
        bound = bounds.get(before.name.removeprefix("channel "), 0)
        assert np.abs(before.values - after.values).max() <= bound, (each.name, before.name)


def unsent_share(each: Input, bounds: dict[str, float]) -> float:
    codec, options = Settings("sensor", "default", each.options | {"error": bounds}).resolve(each.data)
    encoder: Any = codec.encoder(options)
    encoder.encode(each.data)
    return encoder.model.unsent_frames / encoder.model.frames


def report_bounded(inputs: list[Input]) -> None:
    titles = "File", "Bound", "Bytes", "Better peer", "Ratio", "Frames not sent", "Bytes with history=0"
    print_head("Error-bounded, default", *titles, "M samples/s, in / out")
    ratios: dict[float, list[float]] = {0.01: [], 0.001: []}
    for each in inputs:
        for share in ratios:
            peers = {name: size for name, size in each.peers.items() if name.endswith(f" bound={share}")}
            if not peers:
                continue
            bounds, peer = bounds_of(each, share), min(peers, key=peers.__getitem__)
            archive, encoding = timed(each.compress, error=bounds, runs=1)
            restored, decoding = timed(streamd.decompress, archive, threads=1, runs=1)
            check_bounds(each, restored, bounds)
            ratios[share].append(len(archive) / peers[peer])
            count = sum(len(channel.values) for channel in each.channels) / 1e6
            print_row(
                *(each.name, f"{share:.1%}", len(archive), f"{peers[peer]:,} ({peer.split()[0]})"),
                *(f"{ratios[share][-1]:.3f}", f"{unsent_share(each, bounds):.1%}"),
                len(each.compress(error=bounds, history=0)),
                f"{count / encoding:.1f} / {count / decoding:.1f}",
            )
    means = (f"{geometric_mean(values):.3f} at {share:.1%}" for share, values in ratios.items() if values)
    print("\nGeometric mean", ", ".join(means))


def report_live(each: Input) -> None:
    lines, archive = each.data.splitlines(keepends=True), io.BytesIO()
    with contextlib.closing(streamd.open(archive, "wb", codec="sensor", threads=1)) as stream:
        for line in lines:
            stream.write(line)
            stream.flush()
    assert streamd.decompress(archive.getvalue()) == each.data
    print(
        f"\n## Live\n\n{each.name}, flushed after every line: {archive.tell() / len(lines):.1f} bytes a line"
    )

    samples = np.random.default_rng(0).normal(0, 20, (20_000, 8)).cumsum(0).astype("int16")
    codec, options = Settings("sensor", "default", {"dtype": "int16", "channels": 8}).resolve(
        samples.tobytes()
    )
    encoder: Any = codec.encoder(options)
    for part in np.split(samples, 200):
        encoder.encode(part.tobytes())
    declared = codec.memory(options, 1 << 40)
    print(f"An encoder of 8 channels holds {encoder.model.held:,} bytes, and declares {declared:,}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the folder that has sensor/")
    parser.add_argument("--peers", type=Path, default=Path(__file__).parents[2] / "shared/corpus/peers.tsv")
    parser.add_argument("--files", default="*", help="a pattern for the files' names")
    parts = [*LEVELS, "peers", "bounded", "live"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    with args.peers.open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    inputs = [load(path, rows) for path in sorted((args.corpus / "sensor").glob(args.files))]
    for level in LEVELS:
        if level in args.only:
            report_exact(inputs, level)
    if "peers" in args.only:
        report_column_peers(inputs)
    if "bounded" in args.only:
        report_bounded(inputs)
    for each in inputs:
        if "live" in args.only and each.name == LIVE_FILE:
            report_live(each)


if __name__ == "__main__":
    main()
