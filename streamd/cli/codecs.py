import click
import msgspec

from streamd.codecs import registry
from streamd.sdk import LEVELS


@click.command()
@click.option("-v", "--verbose", is_flag=True, help="Show each level's options.")
def codecs(verbose: bool) -> None:
    """List the installed codecs."""
    for codec in registry.codecs().values():
        notes = [f"from {distribution}"] if (distribution := registry.distribution_of(codec)) else []
        notes += [f"decodes version {earlier.version}" for earlier in codec.earlier_versions()]
        click.echo(f"{codec.name:<8} version {codec.version}  {'; '.join([codec.summary, *notes])}")
        for level in LEVELS if verbose else ():
            values = msgspec.structs.asdict(codec.preset(level))
            click.echo(f"  {level:<8} {' '.join(f'{key}={value}' for key, value in values.items())}")
