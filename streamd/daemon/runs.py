"""Sums up watched folders as runs, so that the status can say whether each is finished and wholly stored."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath

from streamd.archive.read_figures import figures_of
from streamd.daemon.inventory import Holdings
from streamd.protocol import Run
from streamd.store.journal_file import Sighting, Tally
from streamd.store.names import escape

# The folders that MinKNOW, Dorado, Illumina's and PacBio's software make at the top of a run.
_IN_A_RUN = re.compile(
    r"/(?:(?:fastq|bam|pod5|fast5)_(?:pass|fail|skip)|pod5|other_reports|Reports|Logs|InterOp|hifi_reads)(?:/|$)"
)


def runs_in(
    holdings: Mapping[str, Holdings | None],
    unstored: Mapping[str, Mapping[bytes, Sighting]],
    watches: Collection[str],
    skipped: Mapping[str, Tally],
    losses: Collection[str],
) -> list[Run]:
    """A folder that lies in no instrument's run counts towards its watch. `losses` are paths and streams."""
    if not watches:
        return []
    names = {*holdings, *skipped}
    tops = {*watches, *(name[: found.start()] for name in names if (found := _IN_A_RUN.search(name)))}

    def top_of(name: str) -> str | None:
        folders = [name, *map(str, PurePosixPath(name).parents)]
        is_watched = any(folder in watches for folder in folders)
        return next(folder for folder in folders if folder in tops) if is_watched else None

    members, faults = defaultdict[str | None, list[str]](list), defaultdict[str | None, set[str]](set)
    for name in names:
        members[top_of(name)].append(name)
    for subject in losses:
        faults[top_of(subject) or top_of(escape(subject))].add(subject)
    return [
        _run(
            top,
            [holdings[name] for name in members[top] if name in holdings],
            {path: seen for name in members[top] for path, seen in unstored.get(name, {}).items()},
            sum(skipped[name].files for name in members[top] if name in skipped),
            faults[top],
        )
        for top in filter(None, members.keys() | faults.keys())
    ]


def _run(
    name: str, holdings: list[Holdings | None], waiting: dict[bytes, Sighting], skipped: int, faults: set[str]
) -> Run:
    held = [each for each in holdings if each is not None]
    current = [each for each in held if each.is_current]
    cut = {os.fsdecode(path) for each in current for path in each.partial_files - waiting.keys()}
    lost, times = sum(each.lost for each in held), [each.last_write_ns for each in held]
    run = Run(
        name=name,
        stored_files=sum(len(each.whole_files - waiting.keys()) for each in held),
        waiting_files=len(waiting),
        skipped_files=skipped,
        faulty_files=len(faults | cut),
        lost=lost,
        source_size=sum(each.source_size for each in held),
        stored=sum(each.stored for each in held),
        reads=figures_of([each.reads for each in held], sum(each.size_with_reads for each in held)),
        last_write=max([0, *times, *(seen.mtime_ns for seen in waiting.values())]) / 1e9,
        is_finished=any(each.ends_run for each in held),
        state="stored in part" if skipped else "wholly stored",
    )
    if run.faulty_files or lost:
        run.state = "faulty"
    elif waiting:
        run.state = "storing"
    elif len(current) < len(holdings):
        run.state = "counting"
    return run
