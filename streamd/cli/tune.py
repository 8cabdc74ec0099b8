import math
import shlex
import stat
import time
from pathlib import Path
from typing import NamedTuple

import click
import msgspec

from streamd.archive.limits import DEFAULT_MAX_MEMORY
from streamd.cli import interruption
from streamd.cli.flags import INPUT, attachment_flags, codec_flags
from streamd.cli.streams import Outputs
from streamd.cli.train import read_head
from streamd.codecs.attachments import Attachments
from streamd.codecs.primed import load_model
from streamd.codecs.registry import Settings
from streamd.sdk import HEAD_SIZE, LEVELS, Level, StreamdError
from streamd.tuning import pruning
from streamd.tuning.genes import Genes
from streamd.tuning.search import Search, best_of
from streamd.tuning.trials import Measure, Trials
from streamd.units import parse_seconds, parse_size

_LEAST_SAMPLE, _MOST_SAMPLE = 4096, 256 << 20


class _Speed(NamedTuple):
    amount: float
    is_relative: bool


def _parse_speed(text: str) -> _Speed:
    text = text.strip().lower()
    try:
        speed = (
            _Speed(float(text[:-1]), True)
            if text.endswith("x")
            else _Speed(parse_size(text.removesuffix("/s")), False)
        )
    except ValueError:
        speed = None
    if speed is None or not 0 < speed.amount < math.inf or text.replace(".", "").isdecimal():
        raise ValueError(f"{text!r} is not a speed such as 5MB/s, or 2x for twice the level's")
    return speed


def _parse_share(text: str) -> float:
    if not (text.endswith("%") and 0 <= float(text[:-1]) < math.inf):
        raise ValueError(f"{text!r} is not a share such as 1%")
    return float(text[:-1]) / 100


@click.command()
@click.argument("sample", type=INPUT)
@codec_flags
@attachment_flags
@click.option(
    "--min-speed", type=_parse_speed, metavar="SPEED", help="Per core, as in 5MB/s or 2x. [default: 1x]"
)
@click.option(
    "--max-memory",
    type=parse_size,
    metavar="SIZE",
    default=f"{DEFAULT_MAX_MEMORY >> 30}GiB",
    show_default=True,
)
@click.option("--time", "seconds", type=parse_seconds, metavar="TIME", default="5m", show_default=True)
@click.option(
    "--prune",
    type=_parse_share,
    metavar="SHARE",
    help="Only shrink the network, while the output grows by at most this, as in 1%.",
)
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), help="With --model: write the new model here."
)
@click.option("-f", "--force", is_flag=True, help="Overwrite an existing file.")
def tune(
    sample: str,
    codec: str | None,
    level: Level,
    options: dict[str, str],
    reference: Path | None,
    model: Path | None,
    min_speed: _Speed | None,
    max_memory: int,
    seconds: float,
    prune: float | None,
    output: Path | None,
    force: bool,
) -> None:
    """Search for the options that make data like SAMPLE smallest. Those given with -O stay as they are."""
    if prune is not None and min_speed is not None:
        raise click.UsageError("--prune and --min-speed exclude each other")
    if (model is None) != (output is None):
        raise click.UsageError("--model and -o go together, since other options make another model")
    interruption.stop_on_signals()
    outputs = Outputs([sample, reference, model], output, stdout=False, force=force)
    if output and not outputs.path:
        raise click.UsageError("standard output is for the report, so -o must name a file")
    outputs.check(output)
    began = time.monotonic()
    data, _ = read_head(sample, _MOST_SAMPLE)
    if len(data) < _LEAST_SAMPLE:
        raise StreamdError(f"a sample needs at least {_LEAST_SAMPLE} bytes, and this has {len(data)}")
    chosen, given = Settings(codec, level, options, Attachments(reference, model)).resolve(data)
    attached = Attachments(reference).attach(chosen, given)[0].codec

    def genes_at(level: Level) -> Genes:
        settings = Settings(chosen.name, level, options, Attachments(reference, model))
        return Genes(attached, settings, data[:HEAD_SIZE], max_memory)

    genes = genes_at(level)
    if prune is not None and not genes.cuts(genes.start):
        raise StreamdError(f"with these options, the {chosen.name} codec has no network to prune")
    trials = Trials(attached, data, load_model(model)[0] if model else None)
    amount, is_relative = min_speed or _Speed(1, True)
    trials.split(genes.start, seconds, math.inf if is_relative else amount)

    def show(step: str, measure: Measure) -> None:
        click.echo(f"{time.monotonic() - began:5.0f} s  {_row(step, measure)}", err=True)

    click.echo(
        f"Tuning {chosen.name} on {trials.part_size:,} bytes, to confirm on the next {trials.rest_size:,}",
        err=True,
    )
    show("start", trials.on_part(genes.start))
    before = time.monotonic()
    show("on the rest", start := trials.on_rest(genes.start))
    deadline, confirming_seconds = began + seconds, time.monotonic() - before
    if prune is not None:
        best = pruning.prune(genes, trials, start, prune, deadline - 2 * confirming_seconds, show)
    else:
        goal = amount * start.speed if is_relative else amount
        # A faster level may be another model altogether, to which no gene leads.
        faster = [] if model else list(LEVELS[: LEVELS.index(level)])
        best = Search(genes, trials, start, goal, show).run(deadline, confirming_seconds, bool(faster))
        while best.speed < goal and faster:
            genes = genes_at(faster.pop())
            show(genes.settings.level, again := trials.on_rest(genes.start))
            found = Search(genes, trials, again, goal, show).run(deadline, confirming_seconds, bool(faster))
            best = best_of((best, found), goal)
        if best.speed < goal:
            raise StreamdError(
                f"no options reached {goal / 1e6:.4g} MB/s; the fastest ran at {best.speed / 1e6:.4g} MB/s"
            )

    _print_result(genes, trials, start, best)
    tuned = {
        name: value for name, value in genes.of(best.options).items() if value != getattr(genes.given, name)
    }
    paths = {
        name: str(path.absolute()) for name, path in (("reference", reference), ("model", output)) if path
    }
    if model and output and (trained := trials.model_for(best.options)):
        click.echo(
            f"The new model has {', '.join(f'{k}={v}' for k, v in tuned.items()) or 'the same options'}."
        )
        # It holds the same sample, so it is as private as the old one.
        with outputs.open(output, stat.S_IMODE(model.stat().st_mode)) as file:
            file.write(trained.to_bytes())
        _print_settings({"codec": chosen.name, **paths}, dict(options))
    else:
        _print_settings({"codec": chosen.name, "level": genes.settings.level, **paths}, {**options, **tuned})


def _row(label: str, measure: Measure) -> str:
    return f"{label:<12}{measure.size:13,.0f} bytes {measure.speed / 1e6:9.2f} MB/s"


def _print_result(genes: Genes, trials: Trials, start: Measure, best: Measure) -> None:
    growth, gain = best.size / max(start.size, 1) - 1, best.speed / start.speed
    click.echo(f"After {len(trials.tried)} trials, on the {trials.rest_size:,} unseen bytes:")
    for name, each in (("start", start), ("tuned", best)):
        click.echo(f"  {_row(name, each)} {genes.memory(each.options) / (1 << 20):9.1f} MiB")
    click.echo(f"  {growth:+.1%} in size, at {gain:.2f} times the speed\n")


def _print_settings(flags: dict[str, str], options: dict[str, object]) -> None:
    words = [word for name, value in flags.items() for word in (f"--{name}", value)]
    words += [word for name, value in options.items() for word in ("-O", f"{name}={value}")]
    click.echo(f"For a command:\n  {shlex.join(words)}\nFor a [[route]] in the config:")
    # A JSON string, number or boolean is one in TOML too.
    for name, value in (flags | {f"options.{name}": value for name, value in options.items()}).items():
        click.echo(f"  {name} = {msgspec.json.encode(value).decode()}")
