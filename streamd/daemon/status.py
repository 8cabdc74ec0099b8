"""Sums up how the daemon is doing, for the status page, `streamd status` and the metrics."""

import contextlib
import socket
import time
from collections import deque
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import anyio
import msgspec

from streamd.daemon.alerts.alerter import Alerter
from streamd.daemon.config.addresses import Address, listen_on, stop_listening
from streamd.daemon.connection import Connection
from streamd.daemon.forwarding.sender import Forwarder
from streamd.daemon.inventory import Inventory
from streamd.daemon.journal import disk_room
from streamd.daemon.journal.inlet import Inlet
from streamd.daemon.monitoring.health import log
from streamd.daemon.monitoring.meter import SLOT_SECONDS, SLOTS, TOTAL
from streamd.daemon.overview import MAX_LISTED, Overview, Search, activity_of, backlog_of, search_for
from streamd.daemon.packing.packer import Packer
from streamd.protocol import Problem, Status, StatusRequest, status_socket_path
from streamd.sdk import StreamdError
from streamd.store.names import as_text

JOURNAL_STALLED = "journal stalled"
PACKER_STALLED = "packer stalled"

_COMMIT_SECONDS = 30
_TURN_SECONDS = 900


class Monitor:
    def __init__(self, inlet: Inlet, packer: Packer, forwarder: Forwarder, alerter: Alerter) -> None:
        self._alerter = alerter
        self._inlet = inlet
        self._journal = inlet.journal
        self._packer = packer
        self._forwarder = forwarder
        self._health = inlet.health
        self._started = time.monotonic()
        self._version = version("streamd-compress")
        self._backlogs = deque([0] * (SLOTS - 1), SLOTS - 1)
        self._inventory = Inventory(inlet.config.store)
        self._thread = anyio.CapacityLimiter(1)

    async def run(self) -> None:
        while True:
            await anyio.sleep(SLOT_SECONDS)
            self._backlogs.append(self._backlog)
            self.check_progress()
            disk_room.keep_reserve(self._inlet.config.store)

    def check_progress(self) -> None:
        """A disk or a codec that hangs raises no error."""
        for problem, subject, since, limit in (
            (JOURNAL_STALLED, "journal", self._journal.busy_since, _COMMIT_SECONDS),
            (PACKER_STALLED, "packer", self._packer.busy_since, _TURN_SECONDS),
        ):
            if since is not None and (seconds := time.monotonic() - since) > limit:
                self._health.report(problem, subject, f"one write has taken {seconds:.0f} s so far")
            else:
                self._health.clear(problem, subject)

    @property
    def _backlog(self) -> int:
        return self._journal.unarchived + sum(map(backlog_of, self._journal.watched))

    def problems(self) -> list[Problem]:
        health = self._health
        losses = [
            Problem(note.kind, note.subject, note.cause, True, note.time) for note in health.standing_losses()
        ]
        return [
            Problem(name, as_text(subject), as_text(cause), found is health.problems)
            for found in (health.problems, health.warnings)
            for (name, subject), cause in found.items()
        ] + losses

    def summary(self) -> Status:
        """Without the streams."""
        journal, uptime = self._journal, time.monotonic() - self._started
        total = activity_of("", [TOTAL], uptime, self._alerter.total)
        return Status(
            version=self._version,
            uptime=uptime,
            problems=self.problems(),
            total=msgspec.structs.replace(total, size=TOTAL.received, backlog=self._backlog),
            stored=TOTAL.stored,
            packed=TOTAL.packed,
            backlogs=list(self._backlogs),
            journal_used=journal.used,
            journal_limit=int(journal.bounds.journal),
            steps_down=self._packer.steps_down,
            stream_count=len(journal.live),
            forwarding=self._forwarder.summary(),
            connections=self._inlet.connections,
            watches=list(self._health.watches.values()),
            watching=self._alerter.total,
            silent=sum(map(len, self._alerter.silent.values())),
        )

    async def status(self, search: Search) -> bytes:
        """With what the store holds, and the streams, runs and alerts that are searched for."""
        status, overview = self.summary(), Overview(self._inlet, self._alerter, self._inventory)
        status.problems = sorted(status.problems, key=lambda problem: not problem.stops_storing)[:MAX_LISTED]

        def encode() -> bytes:
            overview.add_to(status, search)
            return msgspec.json.encode(status)

        return await anyio.to_thread.run_sync(encode, limiter=self._thread)

    async def answer(self, listener: socket.socket) -> None:
        """`streamd status` sends a `StatusRequest`, and reads JSON."""
        while True:
            await anyio.wait_readable(listener)
            try:
                with anyio.move_on_after(5):
                    async with Connection(listener.accept()[0]) as connection:
                        request = msgspec.json.decode(await connection.receive(), type=StatusRequest)
                        if request.dismisses and self._health.dismiss(request.glob):
                            await self._journal.save_losses()
                        await connection.send(await self.status(search_for(request.glob)))
            except (OSError, anyio.EndOfStream, msgspec.DecodeError):
                await anyio.sleep(0.1)
            except Exception:  # storing must go on
                log.exception("status failed")


@contextlib.contextmanager
def own_socket(store: Path, name: str) -> Iterator[socket.socket | None]:
    """Storing goes on without it, as on a file system that has no sockets."""
    with contextlib.ExitStack() as stack:
        try:
            path = stack.enter_context(status_socket_path(store, name))
            Path(path).unlink(missing_ok=True)
            listener = listen_on(Address(path=path))
            stack.callback(stop_listening, listener)
            listener.setblocking(False)
        except (OSError, StreamdError) as error:
            log.warning("streamd status will not work", socket=name, cause=str(error))
            listener = None
        yield listener
