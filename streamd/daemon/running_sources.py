"""Starts and stops the sources as the config changes."""

import contextlib
import importlib.util
import socket
from collections.abc import Callable
from dataclasses import dataclass, field

import anyio
from anyio.abc import TaskGroup

from streamd.daemon.config import Config, Listen, Listening, Mqtt, Nats, SourceConfig, Syslog, Watch
from streamd.daemon.config.addresses import Address, listen_on, stop_listening
from streamd.daemon.http.services import Services
from streamd.daemon.journal.inlet import Inlet
from streamd.daemon.monitoring.health import log
from streamd.daemon.sources import Source
from streamd.daemon.sources.folders.watcher import Watcher
from streamd.daemon.sources.plugin import PluginSource
from streamd.daemon.sources.sockets import RawListener
from streamd.daemon.sources.syslog import SyslogDatagrams, SyslogListener
from streamd.sdk import StreamdError
from streamd.store.bucket import bucket_at

_STOP_SECONDS = 20


@dataclass(eq=False)
class _Running:
    config: SourceConfig
    source: Source
    listener: socket.socket | None = None
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    done: anyio.Event = field(default_factory=anyio.Event)


def check_extras(config: Config) -> None:
    for key, module, users in (
        ("mqtt", "paho", config.mqtt or config.alerts.mqtt),
        ("nats", "nats", config.nats),
    ):
        if users and importlib.util.find_spec(module) is None:
            raise StreamdError(f"`{key}` needs the extra of that name: install streamd-compress[{key}]")
    if config.offload:
        bucket_at(config.offload.url)  # it checks the environment too, and sends nothing


class Sources:
    """One with unchanged settings runs on through a reload. `passed` sockets are the service manager's."""

    def __init__(
        self,
        inlet: Inlet,
        services: Services,
        tasks: TaskGroup,
        passed: dict[Address, socket.socket],
        on_change: Callable[[Config], object],
    ) -> None:
        self._services = services
        self._on_change = on_change
        self._inlet = inlet
        self._tasks = tasks
        self._passed = passed
        self._running: list[_Running] = []
        self.was_last_stop_forced = False

    async def change_to(self, config: Config) -> None:
        """Everything that can fail is done before anything is stopped."""
        inlet = self._inlet
        check_extras(config)
        config.check_secrets()
        self._services.receiver.check(config)
        for address in self._passed.keys() - {*config.listening_on}:
            raise StreamdError(
                f"the socket unit listens on {address}, but no `listen`, `syslog` or `http` has that `url`"
            )
        kept = [running for running in self._running if running.config in config.sources]
        leaving = [running for running in self._running if running not in kept]
        spare = self._passed | {
            running.config.address: running.listener
            for running in leaving
            if running.listener and isinstance(running.config, Listening)
        }
        before, inlet.config = inlet.config, config
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(setattr, inlet, "config", before)
            unchanged = [running.config for running in kept]
            added = [
                self._prepare(entry, spare, on_failure) for entry in config.sources if entry not in unchanged
            ]
            self._services.receiver.reconfigure(config)
            on_failure.pop_all()
        inlet.journal.bounds = config.limits
        self._on_change(config)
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
        inlet = self._inlet
        if isinstance(entry, Watch):
            return _Running(entry, Watcher(inlet, entry))
        if isinstance(entry, Listening):
            if (listener := spare.pop(entry.address, None)) is None:
                listener = listen_on(entry.address)
                on_failure.callback(stop_listening, listener)
            if isinstance(entry, Listen):
                return _Running(entry, RawListener(inlet, entry, listener), listener)
            if isinstance(entry, Syslog):
                kind = SyslogDatagrams if entry.address.is_udp else SyslogListener
                return _Running(entry, kind(inlet, entry, listener), listener)
            from streamd.daemon.http.listener import HttpSource

            return _Running(entry, HttpSource(inlet, self._services, entry, listener), listener)
        if isinstance(entry, Mqtt):
            from streamd.daemon.sources.brokers.mqtt import MqttSource

            return _Running(entry, MqttSource(inlet, entry))
        if isinstance(entry, Nats):
            from streamd.daemon.sources.brokers.jetstream import JetStreamSource

            return _Running(entry, JetStreamSource(inlet, entry))
        return _Running(entry, PluginSource(inlet, entry))

    async def _run(self, running: _Running) -> None:
        with running.scope:
            await running.source.run()
        if running.scope.cancelled_caught:
            kind, cause = type(running.source).__name__, "it could not hand over its bytes"
            if isinstance(running.config, Listen | Syslog):  # any other source's sender still has them
                self._inlet.health.lose("source stopped by force", running.config.url, cause, source=kind)
            else:
                log.error("source stopped by force", source=kind, cause=cause)
            self.was_last_stop_forced |= self._inlet.is_stopping
        running.done.set()

    async def _stop(self, leaving: list[_Running]) -> None:
        for running in leaving:
            running.source.stopping.set()
            running.scope.deadline = anyio.current_time() + _STOP_SECONDS
        kept = [*self._passed.values(), *(running.listener for running in self._running)]
        for running in leaving:
            await running.done.wait()
            if running.listener and running.listener not in kept:
                stop_listening(running.listener)
