import functools
import operator
from pathlib import Path

import click

from streamd.cli import interruption
from streamd.cli.compress_input import Source
from streamd.cli.flags import INPUT, codec_flags, reference_flag
from streamd.cli.streams import Outputs, open_input
from streamd.codecs import training
from streamd.codecs.attachments import Attachments
from streamd.codecs.primed import MAX_SAMPLE
from streamd.codecs.registry import Settings
from streamd.sdk import Level, StreamdError
from streamd.units import parse_size


@click.command()
@click.argument("samples", nargs=-1, type=INPUT, required=True, metavar="SAMPLE...")
@click.option("-o", "--output", type=click.Path(path_type=Path), required=True, help="Write the model here.")
@click.option("-f", "--force", is_flag=True, help="Overwrite an existing file.")
@codec_flags
@reference_flag
@click.option(
    "--size",
    type=parse_size,
    metavar="SIZE",
    default=f"{training.DEFAULT_SIZE >> 10}KiB",
    show_default=True,
    help="How much of the samples to keep. Each use of the model starts by coding that much.",
)
def train(
    samples: tuple[str, ...],
    output: Path,
    force: bool,
    codec: str | None,
    level: Level,
    options: dict[str, str],
    reference: Path | None,
    size: int,
) -> None:
    """Make a model for --model, with which even a first short message like the SAMPLEs compresses well.

    The model holds excerpts of the samples, so it gets only the permissions that all of them have.
    """
    if not 0 < size <= MAX_SAMPLE // 2:
        raise click.BadParameter(f"it must be from 1 byte to {MAX_SAMPLE >> 21} MiB", param_hint="--size")
    interruption.stop_on_signals()
    outputs = Outputs([*samples, reference], output, stdout=False, force=force)
    outputs.check(outputs.path)
    heads, modes = zip(*(read_head(name, MAX_SAMPLE // len(samples)) for name in samples), strict=True)
    if not any(heads):
        raise StreamdError("the samples are empty")
    settings = Settings(codec, level, options, Attachments(reference))
    coders, needs = settings.attachments.attach(*settings.resolve(next(filter(None, heads))))
    chunks = training.excerpts(coders.codec, heads, size)
    model = training.train(coders.codec, coders.options, chunks, *(need.digest for need in needs)).to_bytes()
    with outputs.open(outputs.path, functools.reduce(operator.and_, modes, 0o666)) as file:
        file.write(model)
    click.echo(f"{coders.codec.name} model of {sum(map(len, chunks)):,} bytes of samples", err=True)


def read_head(name: str, size: int) -> tuple[bytes, int]:
    """A sample's first bytes, and its permissions."""
    head = bytearray()
    with open_input(name, progress=False) as source:
        for piece in Source(source).pieces():
            head += piece
            if len(head) >= size:
                break
    return bytes(head), source.status.st_mode
