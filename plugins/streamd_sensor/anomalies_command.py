"""`streamd anomalies`: each frame's forecast and score, and the events, as CSV."""

import csv
import gzip
import math
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import click
import numpy as np
from numpy.typing import NDArray

from streamd.sdk import StreamdError
from streamd_sensor.anomalies import (
    ANOMALY_BITS,
    KINDS,
    LEAST_READINGS,
    Verdicts,
    frame_starts,
    judge,
    threshold_among,
)
from streamd_sensor.anomalies_plot import draw, label
from streamd_sensor.channels import Channel, read_channels

_COLUMNS = "device channel first_row last_row time kind p_new p_repeat p_back score event"
_ROWS_AT_ONCE = 1 << 14


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option(
    "--train", type=click.File("rb"), metavar="NORMAL", help="Learn from this file, and not from FILE."
)
@click.option(
    "-O", "pairs", metavar="KEY=VALUE", multiple=True, help="Describe raw samples, as for compress."
)
@click.option("--channel", "names", metavar="NAME", multiple=True, help="Only this channel. May be repeated.")
@click.option(
    "--threshold",
    type=click.IntRange(1),
    metavar="BITS",
    default=ANOMALY_BITS,
    show_default=True,
    help="The least score of an event, for a device with one channel.",
)
@click.option("--events", "only_events", is_flag=True, help="Print only the frames that are events.")
@click.option(
    "--plot", type=click.Path(dir_okay=False, path_type=Path), help="Also draw a .png or .svg file."
)
@click.option("-f", "--force", is_flag=True, help="Overwrite the plot.")
def anomalies(
    file: BinaryIO,
    train: BinaryIO | None,
    pairs: tuple[str, ...],
    names: tuple[str, ...],
    threshold: int,
    only_events: bool,
    plot: Path | None,
    force: bool,
) -> None:
    """Score the signals in FILE for anomalies.

    FILE is CSV, JSON, line protocol, WAV, NPY or raw samples, or -.
    """
    if plot and plot.suffix.lower() not in (".png", ".svg"):
        raise click.UsageError("--plot needs a name that ends in .png or .svg")
    if plot and not force and plot.exists():
        raise StreamdError(f"{plot} already exists; use -f to overwrite it")
    if bad := [pair for pair in pairs if "=" not in pair]:
        raise click.UsageError(f"-O needs KEY=VALUE, not {bad[0]!r}")
    options = dict(pair.split("=", 1) for pair in pairs)
    channels = _read(file, options)
    wanted = _measurements(channels, names, file.name)
    widths = Counter(channel.device for channel in wanted)
    thresholds = {device: threshold_among(count, threshold) for device, count in widths.items()}
    judged = _judge(wanted, _read(train, options) if train else None, (train or file).name, thresholds)
    if plot:
        draw(plot, Path(file.name).name, judged, thresholds)
    clock = _clock(channels)
    with open(1, "w", encoding="utf-8", errors="backslashreplace", newline="", closefd=False) as output:
        writer = csv.writer(output, lineterminator="\n")
        writer.writerow(_COLUMNS.split())
        for channel, verdicts in judged:
            writer.writerows(_rows(channel, verdicts, clock, only_events))


def _warn(problem: str) -> None:
    click.echo(f"streamd: warning: {problem}", err=True)


def _read(file: BinaryIO, options: dict[str, str]) -> list[Channel]:
    data = file.read()
    try:
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b\x08") else data
        return read_channels(data, options, lambda problem: _warn(f"{file.name}: {problem}"))
    except (StreamdError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise StreamdError(f"{file.name}: {error}") from error


def _measurements(channels: list[Channel], names: tuple[str, ...], file: str) -> list[Channel]:
    """The channels that are named, or else all but times and identifiers."""
    known = dict.fromkeys(channel.name for channel in channels)
    folded, asked = set(map(str.casefold, known)), set(map(str.casefold, names))
    if unknown := [name for name in names if name.casefold() not in folded]:
        raise StreamdError(f"{file} has no channel {unknown[0]!r}; it has {', '.join(list(known)[:20])}")
    wanted = [
        one for one in channels if (one.name.casefold() in asked if names else one.kind == "measurement")
    ]
    if not wanted:
        others = f"{', '.join(list(known)[:20])} seem to be times or identifiers; name one with --channel"
        raise StreamdError(f"{file} has no measurements: {others if known else 'no column holds numbers'}")
    return wanted


def _judge(
    channels: list[Channel], normal: list[Channel] | None, teacher: str, thresholds: dict[str | None, float]
) -> list[tuple[Channel, Verdicts]]:
    """Leaves out, with a warning, each channel of which the file `teacher` has too little to learn from."""
    normal_values = {(channel.device, channel.name): channel.values for channel in normal or ()}
    judged, left_out = [], []
    for channel in channels:
        learned = normal_values.get((channel.device, channel.name), np.empty(0))
        if np.isfinite(channel.values if normal is None else learned).sum() < LEAST_READINGS:
            left_out.append(channel)
        else:
            judged.append((channel, judge(channel.values, learned, thresholds[channel.device])))
    if left_out:
        others = f" and {len(left_out) - 1} more channels" if left_out[1:] else ""
        problem = f"{teacher} has fewer than {LEAST_READINGS} values of {label(left_out[0])!r}{others}"
        if not judged:
            raise StreamdError(f"{problem}, which is too few to learn from")
        _warn(f"{problem}, which get no scores")
    return judged


def _rows(
    channel: Channel, verdicts: Verdicts, clock: Channel | None, only_events: bool
) -> Iterator[tuple[object, ...]]:
    names, starts = (_as_text(channel.device or ""), _as_text(channel.name)), frame_starts(verdicts)
    if only_events:
        verdicts, starts = verdicts[verdicts["event"]], starts[verdicts["event"]]
    for at in range(0, len(verdicts), _ROWS_AT_ONCE):
        some = verdicts[at : at + _ROWS_AT_ONCE]
        firsts, lasts = channel.rows[starts[at : at + _ROWS_AT_ONCE]], channel.rows[some["index"]]
        for first, last, time, (_, _, score, chances, kind, event) in zip(
            firsts.tolist(), lasts.tolist(), _times(clock, lasts), some.tolist(), strict=True
        ):
            forecast = (f"{chance:.4g}" for chance in chances.tolist())
            yield *names, first + 1, last + 1, time, KINDS[kind], *forecast, f"{score:.2f}", int(event)


def _clock(channels: list[Channel]) -> Channel | None:
    """The fullest column of times, for all devices. Dates count double, so that they beat row numbers."""
    fullness: Counter[str] = Counter()
    times = [channel for channel in channels if channel.kind == "time"]
    for channel in times:
        fullness[channel.name] += len(channel.rows) * (1 + channel.is_date)
    if not fullness.total():
        return None
    ((name, _),) = fullness.most_common(1)
    parts = [channel for channel in times if channel.name == name]
    rows, values = (
        np.concatenate([part.rows for part in parts]),
        np.concatenate([part.values for part in parts]),
    )
    order = np.argsort(rows)
    return parts[0]._replace(rows=rows[order], values=values[order])


def _times(clock: Channel | None, rows: NDArray[np.int64]) -> list[str]:
    if clock is None:
        return [""] * len(rows)
    places = np.searchsorted(clock.rows, rows).clip(max=len(clock.rows) - 1)
    times = np.where(clock.rows[places] == rows, clock.values[places], np.nan)
    if clock.is_date:
        moments = (times * 1e6).round().astype("datetime64[us]")
        texts = np.datetime_as_string(moments).tolist()
        return ["" if text == "NaT" else text.rstrip("0").rstrip(".") for text in texts]
    return [f"{time:.16g}" if math.isfinite(time) else "" for time in times.tolist()]


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
