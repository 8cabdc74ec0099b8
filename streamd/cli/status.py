import socket
from datetime import datetime, timedelta
from pathlib import Path

import click
import msgspec

from streamd.cli.failures import printable
from streamd.protocol import Activity, Status, status_socket_path
from streamd.sdk import StreamdError


@click.command()
@click.argument("glob", default="*")
@click.option(
    "--store", type=click.Path(path_type=Path), default="/var/lib/streamd", show_default=True, metavar="DIR"
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def status(glob: str, store: Path, as_json: bool) -> None:
    """Show what a store's daemon is doing. Exits with 1 if it is not storing everything."""
    answer = _ask(store, glob)
    try:
        found = msgspec.json.decode(answer, type=Status)
    except msgspec.DecodeError as error:
        raise StreamdError(f"the daemon is stopping, or is of another version: {error}") from error
    is_healthy = not any(problem.stops_storing for problem in found.problems)
    click.echo(answer if as_json else "\n".join(map(printable, _lines(found, is_healthy))))
    raise click.exceptions.Exit(not is_healthy)


def _ask(store: Path, glob: str) -> bytes:
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.settimeout(30)
        try:
            with status_socket_path(store) as path:
                daemon.connect(path)
        except (FileNotFoundError, ConnectionRefusedError):
            raise StreamdError(f"no daemon is running on the store {store}") from None
        daemon.sendall((glob or "*").encode(errors="replace"))
        with daemon.makefile("rb") as answer:
            return answer.read()


def _lines(found: Status, is_healthy: bool) -> list[str]:
    state = "storing" if is_healthy else "NOT STORING EVERYTHING"
    lines = [f"streamd {found.version}, up for {timedelta(seconds=round(found.uptime))}: {state}"]
    lines += [f"{problem.problem}: {problem.subject}: {problem.cause}" for problem in found.problems]
    behind = f", {found.steps_down} steps down to keep up" if found.steps_down else ""
    lines.append(f"journal: {_size(found.journal_used)} of {_size(found.journal_limit)}{behind}")
    if link := found.forwarding:
        lines.append(f"forwarded: {_size(link.sent)}, streams waiting: {link.waiting_streams}")
    total = msgspec.structs.replace(found.total, name="(all, since the start)", last_anomaly=None)
    width = min(max(len(activity.name) for activity in [total, *found.streams]), 60)
    lines += ["", f"{'STREAM':{width}} {'RATE':>11} {'SIZE':>9} {'RATIO':>6} {'BACKLOG':>9}  LAST ANOMALY"]
    lines += [_row(activity, width) for activity in [*found.streams, total]]
    if left_out := found.stream_count - len(found.streams):
        lines.append(f"{left_out} quieter streams are left out; name them with a GLOB")
    return lines


def _row(activity: Activity, width: int) -> str:
    ratio = "-" if activity.ratio is None else f"{activity.ratio:.1f}"
    last = activity.last_anomaly
    anomaly = f"{datetime.fromtimestamp(last.time):%Y-%m-%d %H:%M:%S} {last.message}" if last else "-"
    sizes = f"{_size(activity.rate):>9}/s {_size(activity.size):>9} {ratio:>6} {_size(activity.backlog):>9}"
    return f"{activity.name:{width}} {sizes}  {anomaly}"


def _size(size: float) -> str:
    from rich.filesize import decimal

    return decimal(round(size)).replace("bytes", "B").replace("byte", "B")
