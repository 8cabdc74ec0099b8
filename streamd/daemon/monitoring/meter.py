"""What a stream, or the whole daemon, has done since the start."""

import time
from array import array

from streamd.protocol import Anomaly

SLOT_SECONDS = 10
SLOTS = 30

_RATE_SLOTS = 6
_ZEROS = array("f", [0] * SLOTS)


class History:
    """Sums by slot of time. It needs no timer, so that a quiet stream costs nothing."""

    __slots__ = ("_slot", "_sums")

    def __init__(self) -> None:
        self._slot = 0
        self._sums = _ZEROS

    def add(self, amount: int) -> None:
        if (slot := int(time.monotonic() // SLOT_SECONDS)) != self._slot:
            self._sums, self._slot = self._up_to(slot), slot
        self._sums[-1] += amount

    def rates(self) -> list[int]:
        """Per second, for each slot that is over, oldest first."""
        sums = self._up_to(int(time.monotonic() // SLOT_SECONDS))
        return [round(amount / SLOT_SECONDS) for amount in sums[:-1]]

    def rate(self, uptime: float) -> float:
        """Per second, over the last minute."""
        slot, into = divmod(time.monotonic(), SLOT_SECONDS)
        seconds = min((_RATE_SLOTS - 1) * SLOT_SECONDS + into, max(uptime, 1))
        return sum(self._up_to(int(slot))[-_RATE_SLOTS:]) / seconds

    def _up_to(self, slot: int) -> "array[float]":
        passed = min(max(slot - self._slot, 0), SLOTS)
        return self._sums[passed:] + _ZEROS[:passed]


class Meter:
    """What is added to it also goes to `total`."""

    __slots__ = ("anomalies", "history", "last_anomaly", "packed", "received", "stored", "total")

    def __init__(self, total: "Meter | None" = None) -> None:
        self.total = total
        self.history = History()
        self.received = self.packed = self.stored = self.anomalies = 0
        self.last_anomaly: Anomaly | None = None

    def add_arrival(self, size: int) -> None:
        """For the rate. A watched file arrives when it is written, which may be long before it is packed."""
        self.history.add(size)
        if self.total:
            self.total.add_arrival(size)

    def add_received(self, size: int) -> None:
        self.received += size
        if self.total:
            self.total.add_received(size)

    def add_packed(self, size: int, stored: int) -> None:
        self.packed += size
        self.stored += stored
        if self.total:
            self.total.add_packed(size, stored)

    def add_anomaly(self, anomaly: Anomaly) -> None:
        self.anomalies += 1
        self.last_anomaly = anomaly
        if self.total:
            self.total.add_anomaly(anomaly)


TOTAL = Meter()
