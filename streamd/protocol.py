"""What the daemon and its clients agree on."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from streamd import files
from streamd.archive.read_figures import ReadFigures
from streamd.store.layout import OWN_FOLDER

STREAMS_PATH = "/v1/streams/"
OFFSET_HEADER = "Streamd-Offset"
CRC_HEADER = "Streamd-CRC32"
SIZE_HEADER = "Streamd-Size"
LIMIT_HEADER = "Streamd-Body-Limit"
KEY_HEADER = "Streamd-Key"
SENDER_HEADER = "Streamd-Sender"
SEQUENCE_HEADER = "Streamd-Sequence"

STATUS_SOCKET = "socket"
ERASE_SOCKET = "erase"

_MAX_SOCKET_PATH = 100


@contextlib.contextmanager
def status_socket_path(store: Path, name: str = STATUS_SOCKET) -> Iterator[str]:
    """A socket's path must be short, so a deep store is reached through a descriptor."""
    path = store / OWN_FOLDER / name
    with files.opened(path.parent, os.O_RDONLY) as folder:
        yield str(path) if len(bytes(path)) < _MAX_SOCKET_PATH else f"/proc/self/fd/{folder}/{path.name}"


class Anomaly(NamedTuple):
    time: float
    """Seconds since 1970."""
    message: str


class Alert(msgspec.Struct):
    """docs/alerts.md describes each field."""

    kind: Literal["anomaly", "silent", "resumed"]
    time: float
    stream: str
    message: str
    topic: str | None = None
    file: str | None = None
    offset: int | None = None
    device: str | None = None
    channel: str | None = None
    value: float | None = None
    usual: tuple[float, float] | None = None
    measure: str | None = None
    id: int = 0


class Watching(msgspec.Struct):
    """How much is watched for anomalies."""

    channels: int = 0
    learning: int = 0
    """Those of the channels that have had too few readings for an alert."""
    shortfalls: dict[str, int] = {}
    """For each cause, how many streams, topics or files are not watched, or only in part."""

    @classmethod
    def sum_of(cls, parts: Iterable["Watching"]) -> "Watching":
        total, shortfalls = cls(), Counter[str]()
        for part in parts:
            total.channels += part.channels
            total.learning += part.learning
            if part.shortfalls:
                shortfalls.update(part.shortfalls)
        total.shortfalls = dict(shortfalls)
        return total

    def __str__(self) -> str:
        causes = [f"{cause} ({count:,})" if count > 1 else cause for cause, count in self.shortfalls.items()]
        if not self.channels:
            return f"not watched: {', '.join(causes) or 'nothing has arrived lately'}"
        parts = [f"{self.channels:,} channel{'s' * (self.channels > 1)}"]
        parts += [f"{self.learning:,} still learning"] * bool(self.learning)
        return ", ".join(parts) + (f"; not all watched: {', '.join(causes)}" if causes else "")


class Problem(msgspec.Struct):
    problem: str
    subject: str
    cause: str
    stops_storing: bool
    lost_at: float | None = None
    """Set for a loss, which stands until it is dismissed."""


class Watched(msgspec.Struct):
    folder: str
    skipped_files: int
    skipped_size: int


class Run(msgspec.Struct):
    """An instrument's run, or the rest of a watched folder."""

    name: str
    stored_files: int
    waiting_files: int
    skipped_files: int
    faulty_files: int
    lost: int
    source_size: int
    """What the stored files take in the watched folder."""
    stored: int
    reads: ReadFigures | None
    last_write: float
    """The time of the newest file, in seconds since 1970."""
    is_finished: bool
    """The file that the instrument writes last is stored."""
    state: Literal["counting", "faulty", "storing", "stored in part", "wholly stored"]


class StatusRequest(msgspec.Struct):
    glob: str
    dismisses: bool


class Activity(msgspec.Struct):
    """Sizes are bytes of content, and rates are per second."""

    name: str
    size: int
    """All that has become durable. For the whole daemon, that is since its start."""
    rate: float
    rates: list[int]
    """For each 10 s of the last five minutes."""
    backlog: int
    anomalies: int
    last_anomaly: Anomaly | None
    watching: str
    """What is watched for anomalies, and why the rest is not."""
    archived: int | None = None
    """What the archives hold, as `streamd ls` gives it. None until they have been counted."""
    stored: int | None = None
    ratio: float | None = None
    reads: ReadFigures | None = None
    topics: list[str] = []
    """For a group's stream: some of its topics that were searched for."""


class Forwarding(msgspec.Struct):
    sent: int
    waiting_streams: int
    caught_up_at: float | None
    """When no stream last waited, in seconds since 1970."""


class Status(msgspec.Struct):
    version: str
    uptime: float
    problems: list[Problem]
    total: Activity
    packed: int
    stored: int
    """These two count since the start."""
    backlogs: list[int]
    journal_used: int
    journal_limit: int
    steps_down: int
    stream_count: int
    forwarding: Forwarding | None
    connections: int
    watches: list[Watched]
    watching: Watching
    silent: int
    """How many streams, topics and devices are silent now."""
    streams: list[Activity] = []
    runs: list[Run] = []
    alerts: list[Alert] = []
    """The latest, newest first."""

    @property
    def is_healthy(self) -> bool:
        return not any(problem.stops_storing for problem in self.problems)
