"""All that a source is handed: the way into the journal."""

from dataclasses import dataclass

from streamd.daemon.config import Config
from streamd.daemon.journal.journal import Journal
from streamd.daemon.monitoring.health import Health


@dataclass
class Inlet:
    journal: Journal
    health: Health
    config: Config
    """It is replaced on a reload."""
    store_id: str
    connections: int = 0
    """Those open at all listeners, which share one limit."""
    is_stopping: bool = False
    """The whole daemon is, and not just a source that a reload has removed."""
