"""Draws channels with their scores and events."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from streamd.sdk import StreamdError
from streamd_sensor.anomalies import Verdicts, frame_starts
from streamd_sensor.channels import Channel

_MOST_CHANNELS = 8
_POINTS = 2000


def label(channel: Channel) -> str:
    return channel.name if channel.device is None else f"{channel.device}: {channel.name}"


def draw(
    path: Path, title: str, judged: Sequence[tuple[Channel, Verdicts]], thresholds: Mapping[str | None, float]
) -> None:
    try:
        import matplotlib
        from matplotlib.figure import Figure
    except ImportError as error:
        raise StreamdError("--plot needs matplotlib: install streamd with its `plot` extra") from error

    peaks = np.array([verdicts["score"].max(initial=0) for _, verdicts in judged])
    shown = [judged[i] for i in sorted(np.argsort(-peaks, kind="stable")[:_MOST_CHANNELS])]
    if len(shown) < len(judged):
        title = f"the {len(shown)} highest-scoring of {len(judged)} channels in {title}"
    figure = Figure(figsize=(11, 0.8 + 2 * len(shown)), layout="constrained")
    axes = figure.subplots(2 * len(shown), sharex=True, height_ratios=[2, 1] * len(shown))
    for signal, scores, (channel, verdicts) in zip(axes[::2], axes[1::2], shown, strict=True):
        rows, events = channel.rows + 1, verdicts["event"]
        ends = rows[verdicts["index"]]
        signal.plot(*_outline(rows, channel.values), "black", linewidth=0.6)
        signal.set_title(_legible(label(channel)), loc="left", fontsize="medium", parse_math=False)
        starts = rows[frame_starts(verdicts)[events]]
        spans = list(zip(starts, ends[events] - starts, strict=True))
        signal.broken_barh(spans, (0, 1), transform=signal.get_xaxis_transform(), color="red", alpha=0.4)
        scores.plot(*_outline(ends, verdicts["score"]), linewidth=0.6)
        scores.plot(ends[events], verdicts["score"][events], "r.")
        scores.axhline(thresholds[channel.device], color="red", linestyle=":", linewidth=0.8)
        scores.set(ylabel="bits", ylim=(0, None))
    axes[-1].set_xlabel("row")
    figure.suptitle(_legible(title), parse_math=False)
    with matplotlib.rc_context({"svg.fonttype": "none"}):  # so that names can be searched for
        figure.savefig(path)


def _outline(
    rows: NDArray[np.int64], values: NDArray[np.float64]
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The least and the greatest of each few values, so that a long signal draws fast and loses no spike."""
    starts = np.arange(0, len(values), len(values) // _POINTS + 1)
    values = np.where(np.isfinite(values), values.astype(np.float64).clip(-1e300, 1e300), np.nan)
    extremes = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    return rows[starts].repeat(2), np.column_stack(extremes).ravel()


def _legible(name: str) -> str:
    """SVG cannot hold control characters, and a long name would squeeze the plot."""
    return "".join(char if char.isprintable() else " " for char in name[:100])
