"""The daemon's figures for Prometheus. No label names a stream, so the number of series is fixed."""

from collections import Counter
from collections.abc import Callable, Iterator

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streamd.daemon.monitoring.health import EVENT_COUNTS
from streamd.protocol import Status

_COUNTED_EVENTS = (
    "acknowledged data may be lost",
    "archive damaged",
    "codec fault",
    "file incomplete",
    "file vanished before it was stored",
    "journal entry damaged",
    "messages may be missing",
    "messages may be stored twice",
    "reload refused",
    "source stopped by force",
    "the broker lost the session",
)

# Sizes and counts would tell a local user how much others store, and how well a guess compresses with it.
_PUBLIC = (
    "streamd_healthy",
    "streamd_problems",
    "streamd_losses",
    "streamd_errors",
    "streamd_skipped_",
)


class Metrics(Collector):
    def __init__(self, summary: Callable[[], Status], has_token: bool) -> None:
        self._summary = summary
        self._has_token = has_token
        self._process = ProcessCollector(registry=None)

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        return (metric for metric in self._all() if self._has_token or metric.name.startswith(_PUBLIC))

    def _all(self) -> Iterator[Metric]:
        status = self._summary()
        counters = [
            ("received_bytes", "Content that has become durable.", status.total.size),
            ("packed_bytes", "Content that has gone into archives.", status.packed),
            ("stored_bytes", "What that content takes in the archives.", status.stored),
            ("anomalies", "Anomalies that have raised an alert.", status.total.anomalies),
        ]
        gauges: list[tuple[str, str, float]] = [
            ("healthy", "1 while all data is being stored, and no loss stands.", status.is_healthy),
            ("backlog_bytes", "Content that waits to be packed.", status.total.backlog),
            ("journal_used_bytes", "The journal's space in use.", status.journal_used),
            ("journal_limit_bytes", "The use at which senders are pushed back.", status.journal_limit),
            ("steps_down", "How far levels are lowered to keep up, from 0 to 3.", status.steps_down),
            ("streams", "Streams with waiting bytes or an open archive.", status.stream_count),
            ("watched_channels", "Channels that are watched for anomalies.", status.watching.channels),
            (
                "unwatched",
                "Streams, topics and files that are not all watched.",
                sum(status.watching.shortfalls.values()),
            ),
            ("silent", "Streams, topics and devices that are silent now.", status.silent),
            ("connections", "Open connections of all listeners.", status.connections),
            (
                "skipped_files",
                "Files that watches leave out.",
                sum(each.skipped_files for each in status.watches),
            ),
            ("skipped_bytes", "Their size.", sum(each.skipped_size for each in status.watches)),
            (
                "losses",
                "Losses that nobody has dismissed.",
                sum(each.lost_at is not None for each in status.problems),
            ),
        ]
        if link := status.forwarding:
            counters.append(("forwarded_bytes", "Bytes sent to the central daemon.", link.sent))
            gauges += [
                ("forward_waiting_streams", "Streams with chunks to forward.", link.waiting_streams),
                ("forward_caught_up_timestamp_seconds", "When none last had any.", link.caught_up_at or 0),
            ]
        yield from (CounterMetricFamily(f"streamd_{name}", text, value) for name, text, value in counters)
        yield from (GaugeMetricFamily(f"streamd_{name}", text, value) for name, text, value in gauges)
        problems = GaugeMetricFamily("streamd_problems", "Problems that are not over.", labels=["problem"])
        for name, count in Counter(problem.problem for problem in status.problems).items():
            problems.add_metric([name], count)
        errors = CounterMetricFamily("streamd_errors", "Log events that need a look.", labels=["event"])
        for event in _COUNTED_EVENTS:
            errors.add_metric([event], EVENT_COUNTS[event])
        yield from (problems, errors, *self._process.collect())
