"""`streamd verify --store`."""

import os
from collections import Counter
from pathlib import Path

import click
import msgspec

from streamd.cli.failures import printable
from streamd.cli.store_flags import GivenStore
from streamd.cli.streams import progress_bar
from streamd.sdk import StreamdError
from streamd.store.names import as_text
from streamd.store.query import NoMatchError, Query
from streamd.store.verification import Finding, Verdict, Verifier, entries_under, place_of

_MEANINGS: dict[Verdict, str] = {
    "same content": "no recipe packs them the same on every machine; --same-content accepts that",
    "absent": "not in the store",
    "skipped": "left out by the watch, as links or for their names",
    "waiting": "seen by the daemon and not packed yet",
    "changed": "not as they are in the store",
    "damaged": "not whole in the store",
    "unchecked": "in a bucket that cannot be reached",
    "lossy": "stored with a loss",
    "open": "still open for writing",
    "unreadable": "cannot be read here",
}


def verify_store(
    given: GivenStore, glob: str | None, folder: Path | None, same_content: bool, as_json: bool
) -> None:
    with given.open() as (store, shortfalls):
        place = place_of(store, folder, glob) if folder else None
        entries = entries_under(folder) if folder else []
        if folder and store.path.resolve().is_relative_to(folder.resolve()):
            raise StreamdError(f"{folder} cannot be deleted, as the store is inside it")
        try:
            query = Query(store, glob or (os.fsdecode(place.prefix).rstrip("/") or None if place else None))
        except NoMatchError:
            if glob:
                raise
            query = Query(store, None)
        verifier = Verifier(query, shortfalls, minds_cut_files=not folder)
        with progress_bar(verifier.size + sum(status.st_size for _, status in entries)) as verifier.advance:
            verifier.decode()
            findings = verifier.compare(folder, place, entries) if folder and place else []
        shortfalls.of_query(query)
        if not folder:
            shortfalls.of_skipped(query)
        accepted = {"identical", "same content"} if same_content else {"identical"}
        is_ok = not shortfalls.failures and all(finding.verdict in accepted for finding in findings)
        unreachable = list(shortfalls.unreachable)
        problems = [failure for failure in shortfalls.failures if failure not in unreachable]
        if as_json:
            click.echo(_as_json(is_ok, len(query.matches), verifier.size, problems, unreachable, findings))
        else:
            for finding in findings:
                if finding.verdict not in accepted:
                    click.echo(printable(f"{finding.verdict}: {finding.path}"))
            count = len(query.matches)
            state = "NOT WHOLE" if problems else "NOT CHECKED" if unreachable else "ok"
            click.echo(
                printable(
                    f"{store.shown}: {state}, {verifier.size:,} bytes in {count:,} stream{'s' * (count != 1)}"
                )
            )
            if folder:
                click.echo("\n".join(map(printable, _summary(folder, findings, is_ok))))
    raise click.exceptions.Exit(not is_ok)


def _summary(folder: Path, findings: list[Finding], is_ok: bool) -> list[str]:
    counts, sizes = Counter(finding.verdict for finding in findings), Counter[Verdict]()
    for finding in findings:
        sizes[finding.verdict] += finding.size
    lines = [
        f"  {count:,} {verdict}, {sizes[verdict]:,} bytes"
        + (f": {_MEANINGS[verdict]}" if verdict in _MEANINGS else "")
        for verdict, count in counts.items()
    ]
    return [f"{folder}: {'can be deleted' if is_ok else 'MUST BE KEPT'}", *lines]


def _as_json(
    is_ok: bool, streams: int, size: int, problems: list[str], unreachable: list[str], findings: list[Finding]
) -> bytes:
    files = [{"path": as_text(str(path)), "state": verdict, "size": size} for path, verdict, size in findings]
    report = {
        "ok": is_ok,
        "streams": streams,
        "size": size,
        "problems": [*map(as_text, problems)],
        "unreachable": unreachable,
        "files": files,
    }
    return msgspec.json.format(msgspec.json.encode(report))
