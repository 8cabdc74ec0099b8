"""Puts the daemon together, and handles its signals."""

import contextlib
import gc
import importlib.util
import signal
import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass, field

import anyio
from anyio.abc import TaskGroup

from streamd.daemon import packer as packer_module
from streamd.daemon.addresses import Address, listen_on, stop_listening
from streamd.daemon.config import Config, Http, Listen, SourceConfig, Watch
from streamd.daemon.database import Database
from streamd.daemon.expiry import Expiry
from streamd.daemon.faults import Faults
from streamd.daemon.health import Health, log
from streamd.daemon.journal import Journal
from streamd.daemon.packer import Packer
from streamd.daemon.recovery import recover
from streamd.daemon.sources import Context, Source
from streamd.daemon.sources.listener import Listener
from streamd.daemon.sources.watcher import Watcher
from streamd.daemon.store_files import claimed, kept_secret
from streamd.sdk import StreamdError
from streamd.store import layout
from streamd.store.journal_file import JournalReader

_STOP_SECONDS = 20
_CUT_OFF = "source stopped by force"


@dataclass(eq=False)
class _Running:
    config: SourceConfig
    source: Source
    listener: socket.socket | None
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    done: anyio.Event = field(default_factory=anyio.Event)


def check_extras(config: Config) -> None:
    if config.mqtt and importlib.util.find_spec("paho") is None:
        raise StreamdError("`mqtt` needs the extra of that name: install streamd-compress[mqtt]")


class _Sources:
    """The running sources. One whose settings are unchanged runs on through a reload."""

    def __init__(self, context: Context, tasks: TaskGroup) -> None:
        self._context = context
        self._tasks = tasks
        self._running: list[_Running] = []

    async def change_to(self, config: Config) -> None:
        """Everything that can fail is done before anything is stopped."""
        check_extras(config)
        kept = [running for running in self._running if running.config in config.sources]
        leaving = [running for running in self._running if running not in kept]
        spare = {
            running.config.address: running.listener
            for running in leaving
            if running.listener and isinstance(running.config, Listen | Http)
        }
        before, self._context.config = self._context.config, config
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(setattr, self._context, "config", before)
            unchanged = [running.config for running in kept]
            added = [
                self._prepare(entry, spare, on_failure) for entry in config.sources if entry not in unchanged
            ]
            on_failure.pop_all()
        self._context.journal.bounds = config.limits
        self._context.packer.reconfigure(config)
        self._running = kept + added
        await self._stop(leaving)
        for running in added:
            self._tasks.start_soon(self._run, running)

    async def stop(self) -> None:
        leaving, self._running = self._running, []
        await self._stop(leaving)

    def _prepare(
        self, entry: SourceConfig, spare: dict[Address, socket.socket], on_failure: contextlib.ExitStack
    ) -> _Running:
        context = self._context
        if isinstance(entry, Watch):
            return _Running(entry, Watcher(context, entry), None)
        if isinstance(entry, Listen | Http):
            if (listener := spare.pop(entry.address, None)) is None:
                listener = listen_on(entry.address)
                on_failure.callback(stop_listening, listener)
            if isinstance(entry, Listen):
                return _Running(entry, Listener(context, entry, listener), listener)
            from streamd.daemon.sources.http import HttpSource

            return _Running(entry, HttpSource(context, entry, listener), listener)
        from streamd.daemon.sources.mqtt import MqttSource

        return _Running(entry, MqttSource(context, entry), None)

    async def _run(self, running: _Running) -> None:
        with running.scope:
            await running.source.run()
        if running.scope.cancelled_caught:
            self._context.health.report(
                _CUT_OFF, type(running.source).__name__, "it could not hand over its bytes"
            )
        running.done.set()

    async def _stop(self, leaving: list[_Running]) -> None:
        for running in leaving:
            running.source.stopping.set()
            running.scope.deadline = anyio.current_time() + _STOP_SECONDS
        for running in leaving:
            await running.done.wait()
            if running.listener and all(running.listener is not other.listener for other in self._running):
                stop_listening(running.listener)


def _tune_interpreter() -> None:
    sys.setswitchinterval(0.001)  # an ack takes the GIL several times, and waits this long for each
    # Once glibc has freed a block this large, it reuses smaller ones instead of mapping new pages for
    # each. Page faults otherwise take a third of the time of a fast stream.
    bytes(30 << 20)


async def serve(load_config: Callable[[], Config]) -> None:
    """Run until SIGTERM or SIGINT. SIGHUP calls `load_config` again."""
    config = load_config()
    check_extras(config)
    _tune_interpreter()
    store, health = config.store, Health()
    with contextlib.ExitStack() as stack:
        signals = stack.enter_context(
            anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
        )
        stack.enter_context(claimed(store))
        database = stack.enter_context(contextlib.closing(Database(layout.journal_path(store))))
        reader = stack.enter_context(contextlib.closing(JournalReader(database.path)))
        faults = stack.enter_context(contextlib.closing(Faults(store / layout.OWN_FOLDER / "attempt")))
        # The packer's reader can be busy for long, and this one is used on the event loop.
        rows = stack.enter_context(contextlib.closing(JournalReader(database.path)))
        rows.has_tables()  # opens its files now, while there are descriptors to spare
        journal = Journal(store, database, rows, recover(store, database, reader), config.limits, health)
        packer = Packer(config, journal, reader, faults, health)
        store_id, token = kept_secret(store / layout.OWN_FOLDER / "id"), kept_secret(layout.token_path(store))
        context = Context(config, journal, packer, health, store_id, token)
        expiry = Expiry(lambda: context.config, lambda *_: False)

        async def pack() -> None:
            await packer.run()
            journal.stop()
            expiry.stop()

        async with anyio.create_task_group() as tasks:
            sources = _Sources(context, tasks)
            await sources.change_to(config)
            tasks.start_soon(journal.run)
            tasks.start_soon(pack)
            tasks.start_soon(expiry.run)
            await anyio.lowlevel.checkpoint()
            gc.freeze()  # full collections would stall acks to walk what never goes away
            log.info("ready", store=str(store))
            async for number in signals:
                if number != signal.SIGHUP:
                    break
                faults.forgive()
                await _reload(load_config, context, sources)
            log.info("draining", hint="a second signal stops at once, and loses nothing acknowledged")
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, signal.SIG_DFL)
            context.is_stopping = True
            journal.hurry()
            await sources.stop()
            packer.stop()
    if failed := [name for problem, name in health.problems if problem == packer_module.UNWRITABLE]:
        raise StreamdError(
            f"{len(failed)} streams could not be archived; the next start will go on with them"
        )
    if any(problem == _CUT_OFF for problem, _ in health.problems):
        raise StreamdError("a source was stopped before all that it had received was stored")
    log.info("stopped")


async def _reload(load_config: Callable[[], Config], context: Context, sources: _Sources) -> None:
    try:
        config = await anyio.to_thread.run_sync(load_config)  # it reads the routes' models
        if config.store != context.config.store:
            raise StreamdError("`store` cannot change without a restart")
        await sources.change_to(config)
    except (StreamdError, OSError, ValueError) as error:
        log.error("reload refused", cause=str(error))
    else:
        await anyio.lowlevel.checkpoint()
        log.info("reloaded")
