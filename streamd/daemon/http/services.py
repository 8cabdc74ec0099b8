"""What HTTP offers beside ingestion. A daemon with no HTTP listener imports only this of the package."""

from typing import NamedTuple

from streamd.daemon.forwarding.receiver import Receiver
from streamd.daemon.status import Monitor


class Services(NamedTuple):
    token: str
    receiver: Receiver
    monitor: Monitor
