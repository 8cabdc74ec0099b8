"""Where bytes come from: one file a source."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import anyio

from streamd.daemon.config import Config
from streamd.daemon.forwarding.receiver import Receiver
from streamd.daemon.forwarding.sender import Forwarder
from streamd.daemon.journal.journal import Journal
from streamd.daemon.monitoring.health import Health
from streamd.daemon.packing.packer import Packer
from streamd.daemon.status import Monitor

UNREACHABLE = "broker cannot be used"


@dataclass
class Context:
    """What the sources share. `config` is replaced on a reload."""

    config: Config
    journal: Journal
    packer: Packer
    forwarder: Forwarder
    receiver: Receiver
    monitor: Monitor
    health: Health
    store_id: str
    token: str
    connections: int = 0
    is_stopping: bool = False
    """The whole daemon is, and not just a source that a reload has removed."""


class Source(ABC):
    """Its constructor does all that can fail on a bad config, and nothing that would need undoing."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.stopping = anyio.Event()

    @abstractmethod
    async def run(self) -> None:
        """Return soon after `stopping` is set, with all that was received handed over."""
