"""Keeps streams' models between their turns, within a budget of memory. A turn has its model on lease."""

import math
import threading
import time
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from streamd.daemon.config import Packing
from streamd.daemon.packing.schedule import OVERDUE_SECONDS, flush_seconds

Key = TypeVar("Key", bound=Hashable)
Model = TypeVar("Model")

_MAX_MODELS = 256
_SHARE_FOR_NEW = 0.75  # the rest is for models to grow into, and for batches
_PAUSES_TO_IDLE = 3
_MAX_REMEMBERED = 100_000


class NoRoomError(Exception):
    def __init__(self, size: int) -> None:
        self.size = size


@dataclass(eq=False)
class Lease(Generic[Model]):
    model: Model
    size: int
    since: float
    idle_at: float = math.inf
    """It is infinite while a turn has the model."""


class ModelCache(Generic[Key, Model]):
    """Any thread may call it.

    A model is idle once its stream has been quiet for several times its last pause, so that one which gets
    a file every ten minutes keeps what it has learned.
    """

    def __init__(self, rules: Packing, clock: Callable[[], float] = time.monotonic) -> None:
        self.rules = rules
        self._clock = clock
        self._lock = threading.RLock()
        self._leases: dict[Key, Lease[Model]] = {}  # least recently used first
        self._returned_at: dict[int, float] = {}  # by hash, which keeps no stream alive
        self._view: dict[Key, tuple[float, int]] = {}
        """When each model is idle, and its size. It is replaced and never changed, so it needs no lock."""

    def modelled(self) -> Collection[Key]:
        return self._view

    def room_at(self, size: int) -> float:
        """When enough models will be idle to make room for a new one of that size."""
        models = self._view.values()
        excess = sum(taken for _, taken in models) + size - _SHARE_FOR_NEW * self.rules.memory
        surplus, at = len(models) + 1 - _SHARE_FOR_NEW * _MAX_MODELS, 0.0
        for idle_at, taken in sorted(models) if excess > 0 or surplus > 0 else ():
            excess, surplus, at = excess - taken, surplus - 1, idle_at
            if excess <= 0 and surplus <= 0:
                break
        return at

    def find(self, stream: Key) -> Model | None:
        return lease.model if (lease := self._leases.get(stream)) else None

    def lease(self, stream: Key, model: Model, size: int, *, may_evict: bool) -> Lease[Model]:
        """`model` takes the place of any that the stream has. Raises `NoRoomError` if it has to wait."""
        with self._lock:
            now = self._clock()
            if stream not in self._leases:
                in_use = [lease for lease in self._leases.values() if lease.idle_at == math.inf]
                may_come_back = any(now < lease.since + OVERDUE_SECONDS for lease in in_use)
                if may_come_back and size + _size_of(in_use) > self.rules.memory:
                    raise NoRoomError(size)
                if not may_evict and self.room_at(size) > now:
                    raise NoRoomError(size)
            self._leases.pop(stream, None)
            lease = self._leases[stream] = Lease(model, 0, now)
            self.resize(lease, size)
            return lease

    def resize(self, lease: Lease[Model], size: int) -> bool:
        """Returns whether all still fits, once resting models have given way: idle ones first."""
        with self._lock:
            lease.size, now = size, self._clock()
            excess = _size_of(self._leases.values()) - self.rules.memory
            if excess > 0 or len(self._leases) > _MAX_MODELS:
                for key, other in sorted(self._leases.items(), key=lambda item: item[1].idle_at > now):
                    if other.idle_at < math.inf and (excess > 0 or len(self._leases) > _MAX_MODELS):
                        excess -= self._leases.pop(key).size
            self._publish()
            return excess <= 0

    def give_back(self, stream: Key, size: int) -> None:
        with self._lock:
            lease, now = self._leases[stream], self._clock()
            pause = lease.since - self._returned_at.pop(hash(stream), lease.since)
            lease.idle_at = now + max(2 * flush_seconds(self.rules), _PAUSES_TO_IDLE * pause)
            self._returned_at[hash(stream)] = now
            if len(self._returned_at) > 2 * _MAX_REMEMBERED:
                self._returned_at = dict(list(self._returned_at.items())[-_MAX_REMEMBERED:])
            self.resize(lease, size)

    def drop(self, stream: Key) -> None:
        """This ends the stream's segment. Its end record is written with whatever follows."""
        with self._lock:
            if self._leases.pop(stream, None) is not None:
                self._publish()

    def _publish(self) -> None:
        self._view = {stream: (lease.idle_at, lease.size) for stream, lease in self._leases.items()}


def _size_of(leases: Collection[Lease[Model]]) -> int:
    return sum(lease.size for lease in leases)
