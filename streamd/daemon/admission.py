"""Who gets one of the `limits.connections` places, which all listeners share.

When there is none, a quiet connection gives way to the new one, so that idle peers keep nobody out.
"""

import math
import time
from abc import ABC, abstractmethod

from streamd.daemon.journal.inlet import Inlet

_QUIET_SECONDS = 1


class Occupant(ABC):
    """An open connection."""

    @property
    @abstractmethod
    def quiet_since(self) -> float:
        """When its peer last did its part, by `time.monotonic`. Infinity while the daemon has the turn."""

    @property
    @abstractmethod
    def is_unused(self) -> bool:
        """Whether closing it would interrupt nothing."""

    @abstractmethod
    def drop(self, cause: str) -> None:
        """End it in a way that its peer cannot take for success."""


_occupants: set[Occupant] = set()


def enter(inlet: Inlet, occupant: Occupant) -> None:
    _occupants.add(occupant)
    inlet.connections = len(_occupants)


def leave(inlet: Inlet, occupant: Occupant) -> None:
    _occupants.discard(occupant)
    inlet.connections = len(_occupants)


def make_room(inlet: Inlet, newcomer: Occupant, spare: int = 0) -> bool:
    """For one that has entered. Returns whether it may stay, if there are `spare` more places."""
    if len(_occupants) <= inlet.config.limits.connections + spare:
        return True
    quiet_before = time.monotonic() - _QUIET_SECONDS
    quiet = [
        other
        for other in _occupants - {newcomer}
        if other.quiet_since < (math.inf if other.is_unused else quiet_before)
    ]
    if quiet:
        leave(inlet, quietest := min(quiet, key=lambda other: (not other.is_unused, other.quiet_since)))
        quietest.drop(f"{crowded(inlet)}, and this was the quietest")
    return bool(quiet)


def crowded(inlet: Inlet) -> str:
    return f"there are already {inlet.config.limits.connections} connections"
