"""Decodes a store, and tells whether it can take the place of a folder."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple

from streamd import files
from streamd.archive.content import Content
from streamd.archive.limits import Limits
from streamd.gzip.recipes import is_portable
from streamd.open_writers import is_open_for_writing
from streamd.sdk import StreamdError
from streamd.store.bucket import UnreachableError
from streamd.store.contents import Contents, file_path, latest_versions
from streamd.store.decoded_files import DecodedFile, Likeness, fill
from streamd.store.file_filter import FileFilter
from streamd.store.journal_file import WATCH, WatchNote
from streamd.store.names import escape, unescape
from streamd.store.query import Match, Query
from streamd.store.reader import StoreReader
from streamd.store.samples import folder_of
from streamd.store.selection import EVERYTHING
from streamd.store.shortfalls import Shortfalls

Verdict = Literal[
    "identical",
    "same content",
    "absent",
    "skipped",
    "waiting",
    "changed",
    "damaged",
    "unchecked",
    "lossy",
    "open",
    "unreadable",
]

_MEMORY_PER_STREAM = 512 << 20


class Finding(NamedTuple):
    path: Path
    verdict: Verdict
    size: int


class Place(NamedTuple):
    """Where a folder is in a store."""

    prefix: bytes
    """What comes before its files' paths. It is empty for a folder that `restore` has filled."""
    watch: WatchNote | None


def place_of(store: StoreReader, folder: Path, hint: str | None) -> Place:
    """By the path that a watch had, or else by the store's folder whose name ends most like its own."""
    watches = list((store.ask_journal(lambda journal: journal.notes(WATCH, WatchNote)) or {}).values())
    path = folder.resolve()
    for watch in watches:
        if path.is_relative_to(top := Path(os.fsdecode(watch.path))):
            return Place(os.fsencode(watch.top / path.relative_to(top)) + b"/", watch)
    known = {
        name for stream in map(folder_of, store.streams()) for name in (Path(stream), *Path(stream).parents)
    }
    named = [hint.rstrip("/")] if hint and Path(hint) in known else []
    for depth in range(1, len(path.parts)) if not named else ():
        tail = Path(escape("/".join(path.parts[depth:]))).parts
        if named := sorted(str(name) for name in known if name.parts[-len(tail) :] == tail):
            break
    if len(named) > 1:
        raise StreamdError(
            f"{folder} may be {' or '.join(named[:5])} in the store; give that name before --against"
        )
    if not (named or any(Path(escape(entry.name)) in known for entry in path.iterdir())):
        raise StreamdError(
            f"the store has no folder named like {folder}; give its name there before --against"
        )
    prefix = unescape(named[0]) + b"/" if named else b""
    return Place(
        prefix, next((each for each in watches if prefix.startswith(os.fsencode(each.top) + b"/")), None)
    )


class Verifier:
    """`advance` hears of each piece of work, in bytes, of which there are `size`.

    A .gz that came cut is a failure only with `minds_cut_files`, as it says nothing of the files beside it.
    """

    def __init__(self, query: Query, shortfalls: Shortfalls, *, minds_cut_files: bool = True) -> None:
        self._minds_cut_files = minds_cut_files
        self.advance: Callable[[int], object] = lambda _: None
        self._query = query
        self._store = store = query.store
        self._shortfalls = shortfalls
        self._contents = {
            match.stream: match.contents or Contents(store, match.stream) for match in query.matches
        }
        self._decoded: dict[bytes, DecodedFile] = {}
        self._unchecked: set[bytes] = set()
        self.size = sum(contents.archived + contents.waiting for contents in self._contents.values())

    def decode(self) -> None:
        """Several streams at once, and each on its share of the cores."""
        store, limits, matches = self._store, self._store.limits, self._query.matches
        at_once = max(min(limits.cores, len(matches), limits.max_memory // _MEMORY_PER_STREAM), 1)
        # More threads than a share, or the largest stream would finish alone on few cores.
        store.limits = Limits(min(2 * limits.cores // at_once, limits.cores), limits.max_memory)
        with _pool(at_once) as pool:
            largest_first = sorted(matches, key=lambda match: -self._contents[match.stream].archived)
            list(pool.map(self._decode, largest_first))
        store.limits = limits
        for stream, name in store.damaged:
            store.storage.doubt(stream, name)

    def _decode(self, match: Match) -> None:
        def contents() -> Iterator[Content]:
            for span in self._store.spans(match.stream, match.selection(EVERYTHING), on_loss=on_loss):
                self.advance(span.content.size)
                yield span.content

        on_loss = self._shortfalls.while_reading(match)
        decoded = {file.cursor.version: DecodedFile(file.cursor, "sha256") for file in match.files}
        try:
            fill(decoded.values(), contents())
        except UnreachableError as error:
            self._shortfalls.of_bucket(error)
            self._unchecked |= {file_path(match.stream, file.cursor) for file in match.files}
            return
        except (StreamdError, OSError) as error:
            self._shortfalls.fail(f"{match.stream}: {error}")
        self._shortfalls.of_files(match, minds_cut_files=self._minds_cut_files)
        for file in latest_versions(match.files):
            path = file_path(match.stream, file.cursor)
            self._decoded[path] = copy = decoded[file.cursor.version]
            if file.is_whole and not copy.is_whole:
                self._shortfalls.fail(f"{os.fsdecode(path)} does not come back whole")

    def compare(
        self, folder: Path, place: Place, entries: list[tuple[Path, os.stat_result]]
    ) -> list[Finding]:
        """After `decode`."""
        waiting = {os.fsencode(name) for name, _ in self._query.waiting}

        def judge(entry: tuple[Path, os.stat_result]) -> Finding:
            path, status = entry
            name = place.prefix + os.fsencode(path.relative_to(folder))
            verdict: Verdict = "waiting"
            if not stat.S_ISREG(status.st_mode):
                verdict = "skipped"
            elif name in self._unchecked:
                verdict = "unchecked"
            elif name not in waiting:
                copy = self._decoded.get(name)
                verdict = (
                    _compare(path, copy)
                    if copy
                    else "skipped"
                    if _is_left_out(name, place.watch)
                    else "absent"
                )
            self.advance(status.st_size)
            return Finding(path, verdict, status.st_size)

        with _pool(self._store.limits.cores) as pool:
            return list(pool.map(judge, entries))


@contextlib.contextmanager
def _pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    pool = ThreadPoolExecutor(threads)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def entries_under(folder: Path) -> list[tuple[Path, os.stat_result]]:
    """All but folders, and with no link followed. A folder that cannot be listed is an error."""
    found, folders = [], [folder]
    while folders:
        for path in folders.pop().iterdir():
            status = path.lstat()
            folders.append(path) if stat.S_ISDIR(status.st_mode) else found.append((path, status))
    return sorted(found, key=lambda entry: files.natural_order(bytes(entry[0])))


def _is_left_out(name: bytes, watch: WatchNote | None) -> bool:
    if watch is None:
        return False
    chosen, parts = (
        FileFilter(watch.include, watch.exclude),
        os.fsdecode(name).removeprefix(watch.top + "/").split("/"),
    )
    steps = [("".join(part + "/" for part in parts[:depth]), parts[depth]) for depth in range(len(parts))]
    return any(chosen.excludes(*step) for step in steps) or not chosen.includes(*steps[-1])


def _compare(path: Path, copy: DecodedFile) -> Verdict:
    if copy.is_lossy:
        return "lossy"
    if not copy.is_whole:
        return "damaged"
    try:
        with files.opened(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK) as descriptor:
            before, likeness = os.fstat(descriptor), copy.likeness(descriptor)
            if likeness is Likeness.DIFFERENT or os.fstat(descriptor).st_ctime_ns != before.st_ctime_ns:
                return "changed"
            if is_open_for_writing(descriptor):
                return "open"
    except OSError:
        return "unreadable"
    return (
        "identical" if likeness is Likeness.IDENTICAL and is_portable(copy.recipe or []) else "same content"
    )
