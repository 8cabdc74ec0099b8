"""Takes note of what has been stored, and has it looked at in a thread. Nothing here makes an ack wait."""

import asyncio
import os
import time
from collections.abc import Sequence

import anyio
import msgspec

from streamd.archive.marks import FilePart
from streamd.daemon.alerts.delivery import Delivery
from streamd.daemon.alerts.history import AlertHistory
from streamd.daemon.alerts.subjects import Awaited, Content, Key, Subjects, key_of
from streamd.daemon.journal.feed import Cut
from streamd.daemon.journal.inlet import Inlet
from streamd.daemon.journal.journal import Append, Cursor, now_in_microseconds
from streamd.daemon.journal.stream import Stream
from streamd.protocol import Alert, Anomaly, Watching
from streamd.sdk import NO_ROOM
from streamd.store.groups import group_of

NOT_ALL_WATCHED = "not all channels are watched"

_GATHER_SECONDS = 0.2
_SURVEY_SECONDS = 1
_SURVEY_SECONDS_PER_SUBJECT = 0.0003
# Bulk is watched with a few percent of a core. Messages and single lines are always watched.
_BULK_PER_SECOND = 2 << 20
_BULK_AT_ONCE = 16 << 20
_LARGEST_MESSAGE = 4 << 10
_SAMPLE_SIZE = 8 << 10
_MOST_WAITING = 64 << 20
_ALERTS_AT_ONCE = 50
_AWAITED = "alerts await"
_SAVE_SECONDS = 900


class Alerter:
    """It is made after the packer."""

    def __init__(self, inlet: Inlet) -> None:
        self._inlet = inlet
        self._loop = asyncio.get_running_loop()
        self.history = AlertHistory(inlet.journal)
        self.delivery = Delivery(inlet, self.history)
        self.watching: dict[str, Watching] = {}
        """By stream."""
        self.total = Watching()
        self.silent: dict[Key, set[str | None]] = {}
        """The devices of each subject that are silent now. None stands for the whole."""
        for alert in self.history.alerts:
            if alert.device is None:  # what devices there are is learned anew
                self._note_silence(alert)
        self._subjects = Subjects(inlet.config, set(self.silent))
        self._waiting: list[Content] = []
        self._waiting_size = 0
        self._ended: list[Key] = []
        self._allowance, self._allowed_at = float(_BULK_AT_ONCE), time.monotonic()
        self._surveyed_at = 0.0
        self._saved = inlet.journal.notes(_AWAITED, list[Awaited]).get("", [])
        self._thread = anyio.CapacityLimiter(1)
        self._stopping = anyio.Event()
        self._tell_packer_of_end = inlet.journal.on_end
        inlet.journal.on_stored, inlet.journal.on_end = self._note_stored, self._note_end

    def _note_stored(self, appends: Sequence[Append]) -> None:
        now = time.monotonic()
        for append in appends:
            if append.end is not None:
                size = sum(map(len, append.pieces))
                content = Content(
                    append.stream, append.pieces, append.end - size, append.times, now, append.topic
                )
                self._admit(content, size)

    def note_cut(self, stream: Stream, cut: Cut) -> None:
        """From a turn's thread. Watched files skip the journal, and are seen as they are packed."""
        files = [mark for mark in cut.marks if isinstance(mark, FilePart)]
        if not files or files[0].mate:
            return
        first, times, now = files[0].at, [now_in_microseconds()], time.monotonic()
        for file, end in zip(files, [*(file.at - first for file in files[1:]), len(cut.data)], strict=True):
            if data := cut.data[file.at - first : end]:
                content = Content(stream, [data], file.offset, times, now, file=os.fsdecode(file.name))
                self._loop.call_soon_threadsafe(self._admit, content, len(data))

    def _note_end(self, stream: Stream) -> None:
        """A connection that has closed is not a sensor that has fallen silent."""
        self._ended.append(key_of(stream.name, None))
        self._tell_packer_of_end(stream)

    def note_anomaly(self, stream: Stream, alert: Alert) -> None:
        """One that a plugin's codec has reported. From any thread."""
        self._loop.call_soon_threadsafe(self._raise, stream, alert)

    def _admit(self, content: Content, size: int) -> None:
        is_bulk = size > _LARGEST_MESSAGE * len(content.pieces)
        known = self.watching.get(content.stream.name) if is_bulk else None
        lacks_readings = known is not None and not known.channels and content.topic is None
        # Reads and logs must leave some of the allowance to streams with readings.
        reserve = _BULK_AT_ONCE // 2 if lacks_readings else 0
        if self._waiting_size < _MOST_WAITING and (not is_bulk or self._allows(size, reserve)):
            self._waiting_size += size
        else:
            # Its start is enough to notice that it has readings after all.
            pieces = [content.pieces[0][:_SAMPLE_SIZE]] if lacks_readings else [b""] * len(content.pieces)
            content = content._replace(pieces=pieces, is_skipped=True)
        self._waiting.append(content)

    def _allows(self, size: int, reserve: int) -> bool:
        now = time.monotonic()
        earned = (now - self._allowed_at) * _BULK_PER_SECOND
        self._allowance, self._allowed_at = min(self._allowance + earned, _BULK_AT_ONCE), now
        if self._allowance <= reserve:
            return False
        self._allowance -= size
        return True

    def stop(self) -> None:
        self._stopping.set()

    async def run(self) -> None:
        """Returns after `stop`, once all that has arrived has been looked at."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.delivery.run)
            if self._saved:
                await anyio.to_thread.run_sync(self._subjects.expect, self._saved, time.monotonic())
            save_at = time.monotonic() + _SAVE_SECONDS / 10
            while not self._stopping.is_set():
                with anyio.move_on_after(_GATHER_SECONDS):
                    await self._stopping.wait()
                await self._look()
                if time.monotonic() > save_at:  # any other stream may be a connection, which a crash ends
                    await self._save_awaited(only_topics=True)
                    save_at = time.monotonic() + _SAVE_SECONDS
            await self._look()
            await self._save_awaited(only_topics=False)
            tasks.cancel_scope.cancel()

    async def _save_awaited(self, *, only_topics: bool) -> None:
        awaited = await anyio.to_thread.run_sync(lambda: self._subjects.awaited(only_topics=only_topics))
        if [each[:2] for each in awaited] != [each[:2] for each in self._saved] or (
            awaited and not only_topics
        ):
            self._saved = awaited
            self._inlet.journal.note_cursor(Cursor(_AWAITED, msgspec.msgpack.encode(awaited)))

    async def _look(self) -> None:
        now = time.monotonic()
        interval = max(_SURVEY_SECONDS, _SURVEY_SECONDS_PER_SUBJECT * len(self._subjects))
        surveys = now - self._surveyed_at >= interval and not self._inlet.is_stopping
        if not (self._waiting or self._ended or (surveys and (self._subjects or self.watching))):
            return
        contents, ended = self._waiting, self._ended
        self._waiting, self._ended, self._waiting_size = [], [], 0

        def look() -> list[tuple[Stream | None, Alert]]:
            subjects = self._subjects
            subjects.reconfigure(self._inlet.config)
            alerts: list[tuple[Stream | None, Alert]] = [*subjects.look(contents)] if contents else []
            for key in ended:
                subjects.forget(key)
            if surveys:
                alerts += [(None, alert) for alert in subjects.find_silent(now)]
                self.watching, self._surveyed_at = subjects.survey(now), now
                self.total = Watching.sum_of(self.watching.values())
            return alerts

        try:
            alerts = await anyio.to_thread.run_sync(look, limiter=self._thread)
        except Exception as error:  # storing must go on
            self._inlet.health.warn(NOT_ALL_WATCHED, "alerts", f"{type(error).__name__}: {error}")
            return
        for count, (stream, alert) in enumerate(alerts, 1):
            self._raise(stream, alert)
            if not count % _ALERTS_AT_ONCE:
                await anyio.lowlevel.checkpoint()
        for key in ended:
            self.silent.pop(key, None)
        if surveys:
            self._warn_of_room()

    def _warn_of_room(self) -> None:
        if count := self.total.shortfalls.get(NO_ROOM):
            cause = f"it has no room for some channels of {count} streams, topics or files"
            self._inlet.health.warn(NOT_ALL_WATCHED, "alerts.memory", cause)
        else:
            self._inlet.health.clear(NOT_ALL_WATCHED, "alerts.memory")

    def _raise(self, stream: Stream | None, alert: Alert) -> None:
        self._note_silence(alert)
        if stream and alert.kind == "anomaly":
            is_shared = alert.topic and group_of(alert.stream)
            message = f"{alert.topic}: {alert.message}" if is_shared else alert.message
            stream.meter.add_anomaly(Anomaly(alert.time, message))
            self.history.add(alert, count=stream.meter.anomalies)
        else:
            self.history.add(alert)

    def _note_silence(self, alert: Alert) -> None:
        key = key_of(alert.stream, alert.topic)
        if alert.kind == "silent":
            self.silent.setdefault(key, set()).add(alert.device)
        elif alert.kind == "resumed" and (devices := self.silent.get(key)):
            devices.discard(alert.device)
            if not devices:
                del self.silent[key]
