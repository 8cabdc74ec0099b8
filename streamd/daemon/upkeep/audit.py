"""Finds archives that are missing or damaged, so that their files are stored again in time."""

import contextlib
import functools
import os
import time
from collections.abc import Iterable
from typing import NamedTuple

import anyio

from streamd import files
from streamd.archive.archive_file import LocalFile
from streamd.archive.catalog import walked_catalog
from streamd.daemon.journal.inlet import Inlet
from streamd.daemon.journal.journal import Cursor
from streamd.daemon.journal.open_archive import OpenArchive
from streamd.daemon.journal.recovery import DAMAGED
from streamd.daemon.upkeep.rounds import run_round
from streamd.sdk import StreamdError
from streamd.store.gaps import missing_archives, opened_archive
from streamd.store.layout import ArchiveName
from streamd.store.store_files import StoreFiles

UNCHECKED = "archives cannot be checked"

_CHECKED = "audited"
_CLOCK_TICK_NS = 20_000_000  # by which a file's time may lag


class Finding(NamedTuple):
    stream: str
    name: ArchiveName
    start: int = 0
    end: float = 0
    cause: str | None = None
    """None for an archive that is sound."""


def _is_damaged(archive: OpenArchive) -> bool:
    with contextlib.suppress(OSError, StreamdError):
        if archive.is_open and archive.take_touch():
            if not archive.is_intact():
                return True
            with files.opened(archive.path, os.O_RDONLY) as descriptor:
                end, (catalog, losses) = (
                    archive.position.offset,
                    walked_catalog(LocalFile(descriptor), growing=True),
                )
            return bool(losses) or catalog.end < end
    return False


class Audit:
    """It checks an archive's checksums once it is closed, and whenever another has changed its ctime."""

    def __init__(self, inlet: Inlet, stopping: anyio.Event) -> None:
        self._inlet = inlet
        self._stopping = stopping
        self._checked_to = int(inlet.journal.cursor(_CHECKED) or 0)
        self._has_walked = False

    async def run(self) -> None:
        while not self._stopping.is_set():
            started = time.time_ns() - _CLOCK_TICK_NS
            pause = max(await self._close_damaged(), await self.look(walks=True))
            if not self._stopping.is_set() and (UNCHECKED, "store") not in self._inlet.health.warnings:
                self._checked_to = started
                if self._has_walked:
                    self._inlet.journal.note_cursor(Cursor(_CHECKED, b"%d" % started))
            with anyio.move_on_after(pause):
                await self._stopping.wait()

    async def _close_damaged(self) -> float:
        """Open archives, which `look` then comes to like any other. Returns how long to pause."""
        journal = self._inlet.journal
        streams = [stream for stream in journal.live if not journal.is_received(stream.name)]
        damaged, pause = await run_round(
            lambda: [stream for stream in streams if _is_damaged(stream.archive)]
        )
        for stream in damaged:
            journal.on_end(stream)
        return pause

    async def look(self, *, walks: bool) -> float:
        """Returns how long to pause. Without `walks`, it only finds what is missing, which is quick."""
        health = self._inlet.health
        try:
            findings, pause = await run_round(functools.partial(self._survey, walks))
        except (OSError, StreamdError) as error:
            health.warn(UNCHECKED, "store", error)
            return 10
        health.clear(UNCHECKED, "store")
        await self.report(findings)
        return pause

    async def report(self, findings: Iterable[Finding]) -> None:
        health, journal = self._inlet.health, self._inlet.journal
        for name, archive, start, end, cause in findings:
            if cause is None:
                health.regain(DAMAGED, f"{name}/{archive}")
            elif not health.has_lost(DAMAGED, f"{name}/{archive}") and (stream := journal.find(name)):
                async with stream.lock:
                    journal.lose_archive(stream, archive, start, end, cause)
                if stream.feed:
                    journal.on_waiting(stream)

    def _survey(self, walks: bool) -> list[Finding]:
        findings, self._has_walked = list[Finding](), False
        with StoreFiles(self._inlet.config.store) as store:
            for row in store.journal.streams() if store.journal else ():
                for first, loss in missing_archives(store, row.name):
                    if first.number < row.archive_number or not self._inlet.journal.is_received(row.name):
                        findings.append(Finding(row.name, first, loss.start, loss.end or 0, "it is missing"))
                names = store.archives(row.name) if walks else []
                for name, end in zip(
                    names, [*(name.offset for name in names[1:]), row.archived], strict=False
                ):
                    if self._stopping.is_set():
                        return findings
                    findings += self._walk(store, row.name, name, end) if not name.is_open else []
        return findings

    def _walk(self, store: StoreFiles, stream: str, name: ArchiveName, end: int) -> list[Finding]:
        status = store.storage.status(stream, name)
        if status is None or status.is_offloaded or min(self._checked_to, time.time_ns()) > status.changed_ns:
            return []
        with opened_archive(store, stream, name) as file:
            if file is None:
                return []
            self._has_walked, (_, losses) = True, walked_catalog(file, growing=False)
        if not losses:
            return [Finding(stream, name)]
        start = max(losses[0].start, name.offset)
        return [Finding(stream, name, start, losses[-1].end or max(end, start), losses[0].cause)]
