"""Sends each alert to each target at least once and in order, also across restarts."""

import hashlib

import anyio

from streamd.daemon.alerts import targets
from streamd.daemon.alerts.history import KEPT, AlertHistory
from streamd.daemon.config import Config
from streamd.daemon.config.alerts import AlertTopic, Webhook
from streamd.daemon.journal.inlet import Inlet
from streamd.daemon.journal.journal import Cursor
from streamd.daemon.monitoring.health import log
from streamd.daemon.retry import Retry
from streamd.store.groups import name_of

UNDELIVERED = "alerts cannot be sent"

_PUBLISHED_AT_ONCE = 200


class Delivery:
    def __init__(self, inlet: Inlet, history: AlertHistory) -> None:
        self._inlet = inlet
        self._history = history
        self._config = inlet.config.alerts
        self._sent: dict[str, int] = {}
        """By target, the id of the last alert that it has."""
        self._round = anyio.CancelScope()

    def reconfigure(self, config: Config) -> None:
        self._config = config.alerts
        self._round.cancel()

    async def run(self) -> None:
        while True:
            with anyio.CancelScope() as self._round:
                async with anyio.create_task_group() as tasks:
                    for target in self._config.targets:
                        tasks.start_soon(self._serve, target)
                    await anyio.sleep_forever()
            self._inlet.health.clear_all(UNDELIVERED)

    async def _serve(self, target: Webhook | AlertTopic) -> None:
        # A webhook's path is often its secret.
        owner = f"alerts sent/{hashlib.sha256(target.identity.encode()).hexdigest()[:32]}"
        if owner not in self._sent:
            saved = self._inlet.journal.cursor(owner)
            self._note_sent(owner, int(saved) if saved else self._history.last_id)
        retry = Retry(anyio.Event(), longest=30)
        while True:
            try:
                await self._send_all(target, owner, retry)
            except Exception as error:  # storing must go on
                self._inlet.health.warn(UNDELIVERED, target.label, error)
                await retry.wait()

    async def _send_all(self, target: Webhook | AlertTopic, owner: str, retry: Retry) -> None:
        history, most = self._history, 1 if isinstance(target, Webhook) else _PUBLISHED_AT_ONCE
        async with (
            targets.webhook(target) if isinstance(target, Webhook) else targets.mqtt_topic(target) as send
        ):
            while True:
                while not (alerts := history.after(self._sent[owner], most)):
                    await history.has_grown.wait()
                if self._sent[owner] < history.dropped_id:
                    log.error("alerts dropped", subject=target.label, cause=f"over {KEPT} were waiting")
                    self._sent[owner] = history.dropped_id
                if wanted := [alert for alert in alerts if target.takes(name_of(alert.stream, alert.topic))]:
                    await send(wanted)
                    self._inlet.health.clear(UNDELIVERED, target.label)
                    retry.reset()
                self._note_sent(owner, alerts[-1].id)
                await anyio.lowlevel.checkpoint()

    def _note_sent(self, owner: str, number: int) -> None:
        self._sent[owner] = number
        self._inlet.journal.note_cursor(Cursor(owner, b"%d" % number))
