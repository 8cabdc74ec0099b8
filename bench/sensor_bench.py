"""The sensor codec on a corpus: exact and bounded sizes beside the peers', speed, and a live stream's cost.

Speed is CPU time of the Python calls on one thread, the best of three. The best peer on a file is the
smallest of those run here and those in peers.tsv. Bounded sizes have only those.
"""

import argparse
import contextlib
import csv
import io
import re
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np

import streamd
from report import print_row, print_table, rounded
from sensor_peers import Run, is_pcm, run_peers, timed
from streamd.codecs.registry import Settings
from streamd.sdk import LEVELS
from streamd_sensor.channels import Channel, read_channels
from streamd_sensor.options import SampleType

RAW_NAME = re.compile(r"(?:_(\d+)ch)?\.([if])(\d+)$")
LIVE_FILE = "city_senml.jsonl"
OURS = [f"streamd {level}" for level in LEVELS]


class Input(NamedTuple):
    path: Path
    data: bytes
    options: dict[str, object]
    codec: str
    """That the content chooses."""
    channels: list[Channel]
    peers: dict[str, int]
    """The sizes in peers.tsv."""

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def types(self) -> list[SampleType]:
        return Settings("sensor", options=self.options).resolve(self.data)[1].types

    def compress(self, level: str = "default", **options: object) -> bytes:
        return streamd.compress(
            self.data, codec=self.codec, level=level, options=self.options | options, threads=1
        )

    def run(self, level: str) -> Run:
        archive, encoding = timed(partial(self.compress, level))
        restored, decoding = timed(partial(streamd.decompress, archive, threads=1))
        assert restored == self.data, self.name
        return Run(len(archive), encoding, decoding)


def load(path: Path, rows: list[dict[str, str]]) -> Input:
    options: dict[str, object] = {}
    if raw := RAW_NAME.search(path.name):
        options = {"dtype": {"i": "int", "f": "float"}[raw[2]] + raw[3], "channels": int(raw[1] or 1)}
    data = path.read_bytes()
    peers = {row["peer"]: int(row["bytes"]) for row in rows if Path(row["file"]).name == path.name}
    codec, _ = Settings(options=options).resolve(data)
    return Input(path, data, options, codec.name, read_channels(data, options), peers)


def speeds(amount: int, run: Run) -> list[str]:
    return [rounded(amount / max(seconds, 1e-6) / 1e6) for seconds in (run.encoding, run.decoding)]


def report_sizes(inputs: list[Input], runs: list[dict[str, Run]]) -> list[int]:
    """Returns the best peer's size on each file."""
    tools = [tool for tool in ("pcodec 12", "OpenZL") if tool in runs[0]] + OURS
    print_table(["File", "Best peer", *tools, "default / best"])
    bests, ratios = [], []
    for each, run in zip(inputs, runs, strict=True):
        sizes = {tool: size for tool, (size, _, _) in run.items() if tool not in OURS}
        sizes |= {tool: size for tool, size in each.peers.items() if "bound" not in tool}
        peer = min(sizes, key=sizes.__getitem__)
        bests.append(sizes[peer])
        ratios.append(run[OURS[1]].size / sizes[peer])
        cells = (f"{sizes[tool] if tool in sizes else run[tool].size:,}" for tool in tools)
        print_row(each.name, f"{sizes[peer]:,} ({peer})", *cells, f"{ratios[-1]:.3f}")
    print(f"\nGeometric mean {geometric_mean(ratios):.3f}, worst {max(ratios):.3f}")
    return bests


def report_exact(inputs: list[Input], with_peers: bool) -> None:
    runs = [{tool: each.run(level) for tool, level in zip(OURS, LEVELS, strict=True)} for each in inputs]
    print_table(["File", *(f"{level}, M samples/s" for level in LEVELS), "default, MB/s"])
    for each, run in zip(inputs, runs, strict=True):
        count = sum(len(channel.values) for channel in each.channels)
        cells = [*(speeds(count, run[tool]) for tool in OURS), speeds(len(each.data), run[OURS[1]])]
        print_row(each.name, *map(" / ".join, cells))
        run |= run_peers(each.path, each.channels, each.types) if with_peers else {}
    bests = report_sizes(inputs, runs)
    for title, pcm in ("Integer signals", True), ("Tables, JSON and other arrays", False):
        files = [
            file
            for file in zip(inputs, runs, bests, strict=True)
            if is_pcm(file[0].path, file[0].types) == pcm
        ]
        if files:
            print(f"\n{title}, {len(files)} files:")
            report_summary(files)


def report_summary(files: list[tuple[Input, dict[str, Run], int]]) -> None:
    print_table(["Tool", "Size", "Encode, MB/s", "Decode, MB/s"])
    for tool in files[0][1]:
        size = geometric_mean(run[tool].size / best for _, run, best in files)
        rates = (
            geometric_mean(len(each.data) / max(run[tool][way], 1e-6) / 1e6 for each, run, _ in files)
            for way in (1, 2)
        )
        print_row(tool, f"{size:.3f}", *map(rounded, rates))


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
    print_table(["File", "Bound", "Bytes", "Better peer", "Ratio", "Frames not sent", "With history=0"])
    ratios: dict[float, list[float]] = {0.01: [], 0.001: []}
    for each in inputs:
        for share in ratios:
            peers = {name: size for name, size in each.peers.items() if name.endswith(f" bound={share}")}
            if not peers:
                continue
            bounds, peer = bounds_of(each, share), min(peers, key=peers.__getitem__)
            archive = each.compress(error=bounds)
            check_bounds(each, streamd.decompress(archive), bounds)
            ratios[share].append(len(archive) / peers[peer])
            print_row(
                *(each.name, f"{share:.1%}", f"{len(archive):,}", f"{peers[peer]:,} ({peer.split()[0]})"),
                *(f"{ratios[share][-1]:.3f}", f"{unsent_share(each, bounds):.1%}"),
                f"{len(each.compress(error=bounds, history=0)):,}",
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
    print(f"\n{each.name}, flushed after every line: {archive.tell() / len(lines):.1f} bytes a line")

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
    parser.add_argument("--files", default="*.*", help="a pattern for the files' names")
    parts = ["exact", "peers", "bounded", "live"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    with args.peers.open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    paths = sorted((args.corpus / "sensor").glob(args.files))
    inputs = [load(path, rows) for path in paths if path.suffix != ".md"]
    if {"exact", "peers"} & set(args.only):
        report_exact(inputs, "peers" in args.only)
    if "bounded" in args.only:
        report_bounded(inputs)
    for each in inputs:
        if "live" in args.only and each.name == LIVE_FILE:
            report_live(each)


if __name__ == "__main__":
    main()
