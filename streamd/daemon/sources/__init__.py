"""Where bytes come from: one file a source."""

from abc import ABC, abstractmethod

import anyio

from streamd.daemon.journal.inlet import Inlet

UNREACHABLE = "broker cannot be used"


class Source(ABC):
    """Its constructor does all that can fail on a bad config, and nothing that would need undoing."""

    def __init__(self, inlet: Inlet) -> None:
        self.inlet = inlet
        self.stopping = anyio.Event()

    @abstractmethod
    async def run(self) -> None:
        """Return soon after `stopping` is set, with all that was received handed over."""
