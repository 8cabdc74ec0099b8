import socket
from datetime import datetime, timedelta
from pathlib import Path

import click
import msgspec

from streamd.cli.failures import printable
from streamd.protocol import Activity, Alert, Problem, Run, Status, StatusRequest, status_socket_path
from streamd.sdk import StreamdError
from streamd.store.groups import name_of
from streamd.store.names import as_text

_ALERTS_SHOWN = _RUNS_SHOWN = 10


@click.command()
@click.argument("glob", default="*")
@click.option(
    "--store", type=click.Path(path_type=Path), default="/var/lib/streamd", show_default=True, metavar="DIR"
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--dismiss", is_flag=True, help="First dismiss the losses whose subjects match GLOB.")
def status(glob: str, store: Path, as_json: bool, dismiss: bool) -> None:
    """Show what a store's daemon is doing. Exits with 1 if it is not storing everything, or a loss stands."""
    answer = _ask(store, StatusRequest(as_text(glob or "*"), dismiss))
    try:
        found = msgspec.json.decode(answer, type=Status)
    except msgspec.DecodeError as error:
        raise StreamdError(f"the daemon is stopping, or is of another version: {error}") from error
    click.echo(answer if as_json else "\n".join(map(printable, _lines(found))))
    raise click.exceptions.Exit(not found.is_healthy)


def _ask(store: Path, request: StatusRequest) -> bytes:
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.settimeout(30)
        try:
            with status_socket_path(store) as path:
                daemon.connect(path)
        except (FileNotFoundError, ConnectionRefusedError):
            raise StreamdError(f"no daemon is running on the store {store}") from None
        daemon.sendall(msgspec.json.encode(request))
        with daemon.makefile("rb") as answer:
            return answer.read()


def _lines(found: Status) -> list[str]:
    is_stuck = any(problem.stops_storing and problem.lost_at is None for problem in found.problems)
    state = "storing" if found.is_healthy else "NOT STORING EVERYTHING" if is_stuck else "DATA WAS LOST"
    lines = [f"streamd {found.version}, up for {timedelta(seconds=round(found.uptime))}: {state}"]
    lines += map(_problem, found.problems)
    if any(problem.lost_at for problem in found.problems):
        lines.append("A loss stands until it is dismissed with `streamd status --dismiss [GLOB]`.")
    lines += [
        f"{watch.folder}: {watch.skipped_files:,} files of {_size(watch.skipped_size)} are skipped"
        for watch in found.watches
        if watch.skipped_files
    ]
    lines += [line for run in found.runs[:_RUNS_SHOWN] for line in _run(run)]
    behind = f", {found.steps_down} steps down to keep up" if found.steps_down else ""
    lines.append(f"journal: {_size(found.journal_used)} of {_size(found.journal_limit)}{behind}")
    if link := found.forwarding:
        lines.append(f"forwarded: {_size(link.sent)}, streams waiting: {link.waiting_streams}")
    lines.append(
        f"watching for anomalies: {found.total.watching}"
        + f"; {found.silent:,} silent now" * bool(found.silent)
    )
    lines += map(_alert, found.alerts[:_ALERTS_SHOWN])
    total = msgspec.structs.replace(found.total, name="(the whole store)", last_anomaly=None, watching="")
    width = min(max(len(activity.name) for activity in [total, *found.streams]), 60)
    lines += ["", f"{'STREAM':{width}} {'RATE':>11} {'SIZE':>9} {'RATIO':>6} {'BACKLOG':>9}  LAST ANOMALY"]
    lines += [_row(activity, width) for activity in [*found.streams, total]]
    if left_out := found.stream_count - len(found.streams):
        lines.append(f"{left_out} quieter streams are left out; name them with a GLOB")
    return lines


def _problem(problem: Problem) -> str:
    when = f"{datetime.fromtimestamp(problem.lost_at):%Y-%m-%d %H:%M:%S} " if problem.lost_at else ""
    return f"{when}{problem.problem}: {problem.subject}: {problem.cause}"


def _run(run: Run) -> list[str]:
    counts = {"waiting": run.waiting_files, "skipped": run.skipped_files, "faulty": run.faulty_files}
    others = "".join(f", {count:,} {kind}" for kind, count in counts.items() if count)
    saving = f"{_size(run.source_size)} on disk take {_size(run.stored)}"
    return [
        f"run {run.name}: {'finished, ' * run.is_finished}{run.state}",
        f"  files: {run.stored_files:,} stored{others}; {saving}",
        *([f"  {run.reads}"] if run.reads else []),
    ]


def _alert(alert: Alert) -> str:
    name = name_of(alert.stream, alert.topic)
    place = f"{name}: {alert.file}" if alert.file else name
    return f"  {datetime.fromtimestamp(alert.time):%Y-%m-%d %H:%M:%S} {place}: {alert.message}"


def _row(activity: Activity, width: int) -> str:
    ratio = "-" if activity.ratio is None else f"{activity.ratio:.1f}"
    size = "-" if activity.archived is None else _size(activity.archived)
    last = activity.last_anomaly
    anomaly = f"{datetime.fromtimestamp(last.time):%Y-%m-%d %H:%M:%S} {last.message}" if last else "-"
    sizes = f"{_size(activity.rate):>9}/s {size:>9} {ratio:>6} {_size(activity.backlog):>9}"
    return f"{activity.name:{width}} {sizes}  {anomaly}" + f" [{activity.watching}]" * bool(activity.watching)


def _size(size: float) -> str:
    from rich.filesize import decimal

    return decimal(round(size)).replace("bytes", "B").replace("byte", "B")
