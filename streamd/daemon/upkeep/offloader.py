"""Moves the oldest closed archives to a bucket, by age and by the room that the store takes on its disk."""

import math
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

import anyio

from streamd.daemon.config import Config
from streamd.daemon.journal import disk_room
from streamd.daemon.journal.inlet import Inlet
from streamd.daemon.monitoring.health import log
from streamd.daemon.retry import Retry
from streamd.daemon.upkeep.audit import Audit, Finding
from streamd.daemon.upkeep.expiry import own_size
from streamd.daemon.upkeep.rounds import run_round
from streamd.sdk import StreamdError
from streamd.store import layout
from streamd.store.bucket import UnreachableError
from streamd.store.folder_storage import FolderStorage
from streamd.store.layout import ArchiveName
from streamd.store.offloading import checked_objects, claim_bucket, delete_objects, offload
from streamd.store.store_files import StoreFiles

T = TypeVar("T")

BUCKET_FAILS = "cannot use the bucket"
STAYS = "archive cannot be offloaded"

_IDLE_SECONDS = 1
_CHECK_SECONDS = 6 * 3600
_STAY_SECONDS = 3600
_DISK_RETRY_SECONDS = 10


class Due(NamedTuple):
    closed_ns: int
    stream: str
    name: ArchiveName
    size: int

    def __str__(self) -> str:
        return f"{self.stream}/{self.name}"


def due_archives(config: Config, stays: Callable[[Due], bool]) -> list[Due]:
    """Oldest first."""
    if (rule := config.offload) is None:
        return []
    size, closed, due = own_size(config.store), list[Due](), list[Due]()
    with StoreFiles(config.store) as store:
        for stream in store.storage.streams():
            row = store.row(stream)
            for name in store.archives(stream):
                if (status := store.storage.status(stream, name)) and not status.is_offloaded:
                    size += status.size
                    # Recovery reads an archive until the journal has a durable note that it is closed.
                    if row and not name.is_open and name.number < row.archive_number:
                        closed.append(Due(status.closed_ns, stream, name, status.size))
    for archive in sorted(closed):
        is_old = time.time() - archive.closed_ns / 1e9 > (rule.after or math.inf)
        if (is_old or size > (rule.max_size or math.inf)) and not stays(archive):
            due.append(archive)
            size -= archive.size
    return due


def _findings(store: StoreFiles) -> list[Finding]:
    return [
        Finding(stream, name, loss.start, loss.end or loss.start, loss.cause)
        if loss
        else Finding(stream, name)
        for stream, name, loss in checked_objects(FolderStorage(store.path))
    ]


class Offloader:
    """It also deletes the objects of archives that have expired, and finds those that are missing."""

    def __init__(self, inlet: Inlet, audit: Audit) -> None:
        self._inlet = inlet
        self._audit = audit
        self._config = inlet.config
        self._stays_until: dict[str, float] = {}

    async def run(self) -> None:
        """Until it is cancelled. A long upload holds up no deletion, and a job that fails no other."""
        async with anyio.create_task_group() as jobs:
            jobs.start_soon(self._repeat, "offloading", self._offload_due)
            jobs.start_soon(self._repeat, "deleting", self._delete)
            jobs.start_soon(self._repeat, "checking", self._check)

    async def _repeat(self, subject: str, job: Callable[[], Awaitable[float]]) -> None:
        """`job` returns how long to pause."""
        health, retry = self._inlet.health, Retry(anyio.Event(), longest=60)
        while True:
            try:
                pause = await job()
            except (OSError, StreamdError) as error:
                health.warn(BUCKET_FAILS, subject, error)
                await retry.wait()
            else:
                health.clear(BUCKET_FAILS, subject)
                retry.reset()
                await anyio.sleep(pause)

    async def _offload_due(self) -> float:
        if (config := self._inlet.config) is not self._config:
            self._config = config
            self._stays_until.clear()
            self._inlet.health.clear_all(STAYS)
        if config.offload is None:
            return _IDLE_SECONDS
        now = time.monotonic()
        due, pause = await run_round(
            lambda: due_archives(config, lambda archive: self._stays_until.get(str(archive), 0) > now)
        )
        if due:
            await self._offload(config.offload.url, due)
        return pause

    async def _delete(self) -> float:
        if any(layout.pending_path(self._config.store).glob("[!.]*")):
            await self._with_store(delete_objects)
        return _IDLE_SECONDS

    async def _check(self) -> float:
        if layout.pending_path(self._config.store).exists():  # else nothing was ever offloaded
            await self._audit.report(await self._with_store(_findings))
        return _CHECK_SECONDS

    async def _with_store(self, work: Callable[..., T], *arguments: object) -> T:
        """A stop does not wait for the bucket, as it is safe to be killed at any moment."""

        def run() -> T:
            with StoreFiles(self._config.store) as store:
                return work(store, *arguments)

        return await anyio.to_thread.run_sync(run, abandon_on_cancel=True)

    async def _offload(self, url: str, due: list[Due]) -> None:
        health, remote = self._inlet.health, await self._with_store(claim_bucket, url)
        if disk_room.is_full(self._config.store):
            disk_room.give_up_reserve(self._config.store)  # a pointer needs room before its archive makes any
        for archive in due:
            if self._inlet.config is not self._config:
                return
            try:
                await self._with_store(offload, remote, archive.stream, archive.name)
            except UnreachableError:
                raise
            except (OSError, StreamdError) as error:
                health.warn(STAYS, str(archive), error)
                self._stays_until[str(archive)] = time.monotonic() + (
                    _DISK_RETRY_SECONDS if isinstance(error, OSError) else _STAY_SECONDS
                )
            else:
                health.clear(STAYS, str(archive))
                log.info(
                    "archive offloaded", stream=archive.stream, archive=str(archive.name), size=archive.size
                )
