"""Reads the files of a set side by side, so that a chunk holds some reads and then their mates."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from streamd.daemon.journal.feed import Cutter
from streamd.daemon.sources.folders.changes import Change
from streamd.daemon.sources.folders.intake import Intake
from streamd.store.samples import read_file

_RECORD_LINES = 4


def waiting_sets(changes: Iterable[Change], are_a_samples: bool) -> list[list[Change]]:
    """The files with Illumina's names that have something to store, as R1, R2, I1, I2.

    A sample's other files are sets of one, as each may be a mate that is being copied under another name.
    """
    sets: dict[object, list[Change]] = defaultdict(list)
    named = [(read_file(change.name), change) for change in changes if change.waiting_since is not None]
    for file, change in sorted(((file, each) for file, each in named if file), key=lambda entry: entry[0]):
        sets[file.set_name].append(change)
    return [*sets.values(), *([change] for file, change in named if are_a_samples and not file)]


def read_in_step(members: Sequence[tuple[Intake, Change]], cutter: Cutter) -> None:
    """While two of the files have whole records. One that was stored further waits for the others."""
    first = members[0][0]
    cutter.choose(first.reader.buffer, lambda size: first.reader.fill(first.descriptor, size))
    while cutter.has_room:
        ends = [_line_ends(intake, cutter.chunk_size // len(members)) for intake, _ in members]
        going = [(intake, change, found) for (intake, change), found in zip(members, ends, strict=True)]
        going = [entry for entry in going if _last_whole(entry[0], entry[2]) > entry[0].reader.lines]
        if len(going) < 2:
            return
        stop = min(_last_whole(intake, found) for intake, _, found in going)
        first.batch.end_chunk()
        for intake, change, found in going:
            if (count := stop - intake.reader.lines) > 0:
                intake.take(found[count - 1], change.arrived, cutter.chunk_size)
        first.batch.end_chunk()


def _line_ends(intake: Intake, reach: int) -> Sequence[int]:
    import numpy as np  # it is slow to import

    intake.reader.fill(intake.descriptor, reach)
    ends: list[int] = (
        np.flatnonzero(np.frombuffer(intake.reader.buffer[:reach], np.uint8) == 10) + 1
    ).tolist()
    return ends


def _last_whole(intake: Intake, ends: Sequence[int]) -> int:
    """How many lines the file has up to the last record's end among `ends`."""
    return (intake.reader.lines + len(ends)) // _RECORD_LINES * _RECORD_LINES
