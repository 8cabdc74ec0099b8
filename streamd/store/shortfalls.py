"""Names all that a reader was asked for and cannot give, so that no command succeeds with less."""

import math
import os
from collections.abc import Callable

from streamd.archive.catalog import StoredFile
from streamd.archive.walker import Loss
from streamd.store import layout
from streamd.store.bucket import UnreachableError, is_url
from streamd.store.contents import Contents, file_path, first_arrival, latest_versions
from streamd.store.gaps import is_expired
from streamd.store.query import Match, Query
from streamd.store.reader import StoreReader
from streamd.store.selection import EVERYTHING, Selection

_MAX_NAMED = 20


class Shortfalls:
    """`fail` hears of what is lost or still waiting, and `warn` of what is gone on purpose."""

    def __init__(
        self,
        store: StoreReader,
        fail: Callable[[str], object],
        warn: Callable[[str], object],
        times: Selection = EVERYTHING,
    ) -> None:
        self.failures: dict[str, None] = {}
        self.unreachable: dict[str, None] = {}
        """Those of the failures that say nothing of the data."""
        self._store = store
        self._fail = fail
        self._warn = warn
        self._times = times
        self._warned: set[str] = set()

    def fail(self, message: str) -> None:
        if message not in self.failures:
            self.failures[message] = None
            self._fail(message)

    def of_bucket(self, error: UnreachableError) -> None:
        self.unreachable[str(error)] = None
        self.fail(str(error))

    def warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self._warn(message)

    def of_query(self, query: Query, *, may_wait: bool = False) -> None:
        """Files that are in no archive."""
        waiting = [name for name, mtime_ns in query.waiting if mtime_ns / 1000 < self._times.until]
        late = [f"{name} is not archived yet" for name in waiting]
        hint = "; the daemon packs all that waits when it is stopped"
        for message in _shortened(late, "files are not archived yet"):
            (self.warn if may_wait else self.fail)(message + hint * (message == late[0]))
        vanished = [note for note in query.vanished if note.time * 1e6 >= self._times.since]
        for message in _shortened([f"{note.subject}: {note.kind}" for note in vanished], "files vanished"):
            self.fail(message)
        if layout.unrecorded_path(self._store.path).exists():
            self.fail("watched files may be missing: the daemon has seen some, and cannot write its journal")
        if self._store.journal_damage:
            self.fail(self._store.journal_damage)
        elif is_url(self._store.shown) and not self._store.journal:
            self.warn(
                f"{self._store.shown} has only what was offloaded; the store itself may have later data"
            )

    def of_skipped(self, query: Query) -> None:
        if (skipped := query.skipped()).files:
            self.warn(
                f"the watch leaves out {skipped.files:,} file{'s' * (skipped.files > 1)} "
                f"of {skipped.size:,} bytes, as links or for their names"
            )

    def of_contents(self, stream: str, contents: Contents) -> None:
        """Archives that are missing or cut."""
        for loss in contents.losses:
            if contents.catalog.files and contents.is_made_good:
                self.warn(f"{stream}: {loss}; all of its files have been stored again")
            else:
                self.of_loss(stream, loss)

    def of_files(self, match: Match, *, minds_cut_files: bool = True) -> None:
        """Files that are not whole. In a stream, expiry may take the start of one."""
        has_expired = bool(match.contents and match.contents.expired and not match.is_by_name)
        for file in latest_versions(match.files):
            if flaw := flaw_of(file, may_lack_start=has_expired):
                path = os.fsdecode(file_path(match.stream, file.cursor))
                say = self.warn if file.cursor.status == "cut" and not minds_cut_files else self.fail
                say(f"the store has only a part of {path}: {flaw}")

    def of_loss(self, stream: str, loss: Loss) -> None:
        may_be_older = not loss.start and self._times.since > -math.inf
        if may_be_older and self._times.since >= (first_arrival(self._store, stream) or math.inf):
            return
        if not is_expired(loss):
            self.fail(f"{stream}: {loss}")
        elif (loss.end or 0) <= (self._store.erased_to(stream) or 0):
            self.warn(f"{stream}: the first {loss.end} bytes have been erased")
        elif loss.start:
            self.warn(f"{stream}: bytes {loss.start} to {(loss.end or 0) - 1} have expired")
        else:
            self.warn(f"{stream}: the store no longer has the first {loss.end} bytes, which have expired")

    def while_reading(self, match: Match) -> Callable[[Loss], None]:
        """Watched files are judged one by one, as they may have been stored again."""

        def on_loss(loss: Loss) -> None:
            if (contents := match.contents) is None:
                return self.of_loss(match.stream, loss)
            loss = next((whole for whole in contents.expired if whole.start == loss.start), loss)
            end = math.inf if loss.end is None else loss.end
            is_known = any(
                known.start <= loss.start and end <= (known.end or math.inf) for known in contents.losses
            )
            hit = [
                file
                for file in match.files
                if file.first < end and file.data_end > loss.start - (end == loss.start)
            ]
            if is_expired(loss) or not (is_known or match.is_by_name or contents.precedes_a_copy(loss)):
                self.of_loss(match.stream, loss)
            if hit := [file for file in hit if file.is_whole and not is_known]:
                self.fail(f"{match.stream}: {loss}")
                names = [
                    f"{os.fsdecode(file_path(match.stream, file.cursor))} may lack bytes" for file in hit
                ]
                for message in _shortened(names, "files may lack bytes"):
                    self.fail(message)
            return None

        if match.contents:
            self.of_contents(match.stream, match.contents)
        return on_loss


def flaw_of(file: StoredFile, may_lack_start: bool = False) -> str | None:
    if file.size < file.cursor.size and not may_lack_start:
        return "some of its archives have expired or are lost"
    if file.cursor.status == "cut":
        return "the gzip file was cut short or damaged"
    return None if file.cursor.status == "whole" else "its end has not been stored"


def _shortened(messages: list[str], summary: str) -> list[str]:
    more = len(messages) - _MAX_NAMED
    return [*messages[:_MAX_NAMED], f"{more:,} more {summary}"] if more > 1 else messages
