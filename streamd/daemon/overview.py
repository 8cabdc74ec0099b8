"""The part of the status that lists things: streams, runs and alerts, as far as they were asked for."""

import heapq
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote

from streamd.archive.read_figures import figures_of
from streamd.daemon.alerts.alerter import Alerter
from streamd.daemon.inventory import Holdings, Inventory
from streamd.daemon.journal.inlet import Inlet
from streamd.daemon.journal.stream import Stream
from streamd.daemon.monitoring.meter import SLOT_SECONDS, SLOTS, Meter
from streamd.daemon.runs import runs_in
from streamd.daemon.sources.folders.watcher import UNREADABLE
from streamd.protocol import Activity, Status, Watching
from streamd.store.groups import group_of, name_of
from streamd.store.journal_file import SKIPPED, Tally
from streamd.store.names import as_text, is_under
from streamd.store.samples import folder_of

MAX_LISTED = 200

_MAX_QUERY = 4096
_MAX_TOPICS = 5

Search = Callable[[str], bool]


def search_for(glob: str, words: str = "") -> Search:
    """A name must match the glob, and hold each of the words as it was typed, in any case."""
    glob, wanted = glob[:_MAX_QUERY], words[:_MAX_QUERY].casefold().split()

    def finds(name: str) -> bool:
        texts = name.casefold(), unquote(name).casefold()
        return fnmatchcase(name, glob) and any(all(word in text for word in wanted) for text in texts)

    return finds if wanted or glob != "*" else bool


def backlog_of(stream: Stream) -> int:
    return stream.feed.backlog.size if stream.feed else max(stream.size - stream.archived, 0)


def activity_of(name: str, meters: Sequence[Meter], uptime: float, watching: Watching) -> Activity:
    """Without its sizes."""
    meters = meters or [Meter()]
    last = max(filter(None, (meter.last_anomaly for meter in meters)), default=None)
    return Activity(
        name=name,
        size=0,
        rate=sum(meter.history.rate(uptime) for meter in meters),
        rates=[*map(sum, zip(*(meter.history.rates() for meter in meters), strict=True))],
        backlog=0,
        anomalies=sum(meter.anomalies for meter in meters),
        last_anomaly=last and last._replace(message=as_text(last.message)),
        watching=str(watching),
    )


class Overview:
    """Made on the event loop, where it takes what it needs. `add_to` then runs in a thread."""

    def __init__(self, inlet: Inlet, alerter: Alerter, inventory: Inventory) -> None:
        self._journal = journal = inlet.journal
        self._alerter = alerter
        self._inventory = inventory
        self._live = {stream.name: stream for stream in (*journal.live, *journal.watched)}
        self._alerts = list(alerter.history.alerts)
        self._unstored = {stream.name: stream.unstored for stream in journal.watched}
        self._watches = {watch.prefix for watch in inlet.config.watch}
        self._skipped = journal.notes(SKIPPED, Tally) if self._watches else {}
        self._losses = [note.subject for note in inlet.health.standing_losses()] + _unread_folders(inlet)

    def add_to(self, status: Status, search: Search) -> None:
        holdings = self._inventory.take(self._live)
        _add_holdings(status.total, holdings.values())
        self._add_streams(status, holdings, search)
        # A file that waited at either end of the count may be in the archives in part.
        unstored = {name: before | self._live[name].unstored for name, before in self._unstored.items()}
        runs = runs_in(holdings, unstored, self._watches, self._skipped, self._losses)
        shown = {stream.name for stream in status.streams}
        found = (run for run in runs if search(run.name) or any(is_under(name, run.name) for name in shown))
        status.runs = heapq.nlargest(MAX_LISTED, found, key=lambda run: run.last_write)
        latest = (
            one
            for one in reversed(self._alerts)
            if search(name_of(one.stream, one.topic)) or search(one.stream)
        )
        status.alerts = list(itertools.islice(latest, MAX_LISTED))

    def _add_streams(self, status: Status, holdings: dict[str, Holdings | None], search: Search) -> None:
        """Recent anomalies come first, then the busiest. As in `ls`, a folder's samples are one."""
        parts, topics = defaultdict[str, list[str]](list), dict[str, list[str]]()
        for name, held in (dict.fromkeys(self._live) | holdings).items():
            if (group := group_of(name)) and held and not search(name):
                found = filter(search, map(group.name_of, held.topics))
                topics[name] = [*itertools.islice(found, _MAX_TOPICS)]
            is_empty_folder = name in self._unstored and name not in holdings
            if (topics.get(name) or search(folder_of(name))) and not is_empty_folder:
                parts[folder_of(name)].append(name)

        def streams_of(row: str) -> list[Stream]:
            return [self._live[name] for name in parts[row] if name in self._live]

        def rank(row: str) -> tuple[object, ...]:
            meters = [stream.meter for stream in streams_of(row)]
            since = time.time() - SLOTS * SLOT_SECONDS
            is_alarming = any(meter.last_anomaly and meter.last_anomaly.time > since for meter in meters)
            rate = sum(meter.history.rate(status.uptime) for meter in meters)
            return not is_alarming, -rate, -sum(map(backlog_of, streams_of(row))), not meters, row

        status.stream_count = len(parts)
        for row in heapq.nsmallest(MAX_LISTED, parts, key=rank):
            streams = streams_of(row)
            activity = activity_of(row, [each.meter for each in streams], status.uptime, self._watching(row))
            _add_holdings(activity, held := [holdings.get(name, Holdings()) for name in parts[row]])
            activity.size = sum(stream.size for stream in streams) or activity.archived or 0
            activity.backlog, activity.topics = sum(map(backlog_of, streams)), topics.get(row, [])
            counted = [*filter(None, held)]
            activity.reads = figures_of(
                [each.reads for each in counted], sum(each.size_with_reads for each in counted)
            )
            status.streams.append(activity)

    def _watching(self, name: str) -> Watching:
        if self._journal.is_received(name):
            return Watching(shortfalls={"a copy of another store's": 1})
        return self._alerter.watching.get(name) or Watching()


def _unread_folders(inlet: Inlet) -> list[str]:
    """By their paths in archives. Their files neither wait nor count as skipped."""
    paths = [Path(subject) for problem, subject in list(inlet.health.problems) if problem == UNREADABLE]
    return [
        str(watch.top / path.relative_to(watch.path))
        for watch, path in itertools.product(inlet.config.watch, paths)
        if path.is_relative_to(watch.path)
    ]


def _add_holdings(activity: Activity, parts: Iterable[Holdings | None]) -> None:
    if all(held := [*parts]):
        activity.archived = sum(each.size for each in held if each)
        activity.stored = sum(each.stored for each in held if each)
        activity.ratio = (
            activity.archived / activity.stored if activity.archived and activity.stored else None
        )
