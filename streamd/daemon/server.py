"""Puts the daemon together, and handles its signals."""

import contextlib
import gc
import signal
import sys
import time
from collections.abc import Callable

import anyio

from streamd.daemon import systemd
from streamd.daemon.alerts.alerter import Alerter
from streamd.daemon.config import Config
from streamd.daemon.forwarding.receiver import Receiver
from streamd.daemon.forwarding.sender import Forwarder
from streamd.daemon.http.services import Services
from streamd.daemon.journal import disk_room
from streamd.daemon.journal.database import Database
from streamd.daemon.journal.inlet import Inlet
from streamd.daemon.journal.journal import Journal
from streamd.daemon.journal.recovery import recover
from streamd.daemon.journal.stream import Stream
from streamd.daemon.monitoring.health import Health, log
from streamd.daemon.packing import allocator
from streamd.daemon.packing import packer as packer_module
from streamd.daemon.packing.faults import Faults
from streamd.daemon.packing.packer import Packer
from streamd.daemon.running_sources import Sources, check_extras
from streamd.daemon.status import Monitor, own_socket
from streamd.daemon.upkeep import erasure
from streamd.daemon.upkeep.audit import Audit
from streamd.daemon.upkeep.expiry import Expiry, note_earlier_expiry
from streamd.daemon.upkeep.offloader import Offloader
from streamd.daemon.upkeep.store_clock import StoreClock
from streamd.protocol import ERASE_SOCKET, STATUS_SOCKET
from streamd.sdk import StreamdError
from streamd.store import layout
from streamd.store.backup import adopt
from streamd.store.journal_file import JournalReader
from streamd.store.own_files import claimed, kept_secret, raise_version


def _tune_interpreter() -> None:
    sys.setswitchinterval(0.001)  # an ack takes the GIL several times, and waits this long for each
    allocator.configure()


def _open_journal(
    config: Config, clock: StoreClock, health: Health, stack: contextlib.ExitStack
) -> tuple[Database, JournalReader, list[Stream]]:
    """On a full disk, the reserve and then what may expire make room for that."""
    store = config.store
    if disk_room.is_full(store):
        disk_room.give_up_reserve(store)
    if layout.check_version(store) == 1:
        note_earlier_expiry(config)
    if disk_room.is_full(store):
        Expiry(clock, lambda stream, _: bool(config.forward and config.forward.takes(stream))).try_sweep(
            config
        )
    raise_version(store)
    adopt(store)
    database = stack.enter_context(contextlib.closing(Database(layout.journal_path(store))))
    reader = stack.enter_context(contextlib.closing(JournalReader(database.path)))
    return database, reader, recover(store, database, reader, health)


async def serve(load_config: Callable[[], Config]) -> None:
    """Run until SIGTERM or SIGINT. SIGHUP calls `load_config` again."""
    config = load_config()
    check_extras(config)
    _tune_interpreter()
    passed = systemd.passed_sockets()
    store, health = config.store, Health()
    with contextlib.ExitStack() as stack:
        signals = stack.enter_context(
            anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
        )
        stack.enter_context(claimed(store))
        clock = StoreClock(store)
        status_listener = stack.enter_context(own_socket(store, STATUS_SOCKET))
        erase_listener = stack.enter_context(own_socket(store, ERASE_SOCKET))
        database, reader, streams = _open_journal(config, clock, health, stack)
        names = {stream.id: stream.name for stream in streams}
        faults = stack.enter_context(contextlib.closing(Faults(store / layout.OWN_FOLDER, names)))
        faults.trace_crashes()
        # The packer's reader can be busy for long, and this one is used on the event loop.
        rows = stack.enter_context(contextlib.closing(JournalReader(database.path)))
        rows.has_tables()  # opens its files now, while there are descriptors to spare
        journal = Journal(store, database, rows, streams, config.limits, health)
        del streams, names  # or none of them could ever leave memory
        packer = Packer(config, journal, reader, faults, health)
        store_id, token = kept_secret(layout.id_path(store)), kept_secret(layout.token_path(store))
        forwarder = Forwarder(config, journal, health, store_id)
        receiver = Receiver(store, journal, health, store_id)
        inlet, is_packed = Inlet(journal, health, config, store_id), anyio.Event()
        alerter = Alerter(inlet)
        packer.events.on_cut, packer.events.on_anomaly = alerter.note_cut, alerter.note_anomaly
        monitor, audit = Monitor(inlet, packer, forwarder, alerter), Audit(inlet, is_packed)
        await audit.look(walks=False)
        disk_room.keep_reserve(store)

        def reconfigure(config: Config) -> None:
            packer.reconfigure(config)
            forwarder.reconfigure(config)
            alerter.delivery.reconfigure(config)

        async def pack() -> None:
            """Each of these stops once the one before it has handed over all that it had."""
            async with anyio.create_task_group() as watching:
                watching.start_soon(systemd.feed_watchdog)
                watching.start_soon(monitor.run)
                watching.start_soon(Offloader(inlet, audit).run)
                if status_listener:
                    watching.start_soon(monitor.answer, status_listener)
                if erase_listener:
                    watching.start_soon(erasure.answer, journal, erase_listener)
                async with anyio.create_task_group() as forwarding:
                    forwarding.start_soon(forwarder.run)
                    forwarding.start_soon(alerter.run)
                    await packer.run()
                    alerter.stop()
                    forwarder.stop()
                watching.cancel_scope.cancel()
            is_packed.set()
            journal.stop()

        async with anyio.create_task_group() as tasks:
            sources = Sources(inlet, Services(token, receiver, monitor), tasks, passed, reconfigure)
            await sources.change_to(config)
            tasks.start_soon(journal.run)
            tasks.start_soon(pack)
            tasks.start_soon(Expiry(clock, forwarder.is_waiting).run, inlet, is_packed)
            tasks.start_soon(audit.run)
            await anyio.lowlevel.checkpoint()
            gc.freeze()  # full collections would stall acks to walk what never goes away
            log.info("ready", store=str(store))
            systemd.notify("READY=1")
            async for number in signals:
                if number != signal.SIGHUP:
                    break
                faults.forgive()
                systemd.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
                await _reload(load_config, inlet, sources)
                systemd.notify("READY=1")
            systemd.notify("STOPPING=1")
            log.info("draining", hint="a second signal stops at once, and loses nothing acknowledged")
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, signal.SIG_DFL)
            inlet.is_stopping = True
            journal.hurry()
            await sources.stop()
            packer.stop()
    if failed := [name for problem, name in health.problems if problem == packer_module.UNWRITABLE]:
        raise StreamdError(
            f"{len(failed)} streams could not be archived; the next start will go on with them"
        )
    if sources.was_last_stop_forced:
        raise StreamdError("a source was stopped before all that it had received was stored")
    log.info("stopped")


async def _reload(load_config: Callable[[], Config], inlet: Inlet, sources: Sources) -> None:
    try:
        config = await anyio.to_thread.run_sync(load_config)  # it reads the routes' models
        if config.store != inlet.config.store:
            raise StreamdError("`store` cannot change without a restart")
        await sources.change_to(config)
    except (StreamdError, OSError, ValueError) as error:
        log.error("reload refused", cause=str(error))
    else:
        await anyio.lowlevel.checkpoint()
        log.info("reloaded")
