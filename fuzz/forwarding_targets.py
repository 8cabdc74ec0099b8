"""A receiver takes or refuses any shipment, and keeps only records that can be read."""

import functools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import structlog
from targets import Target

import archive_samples
from streamd import files
from streamd.archive.archive_file import LocalFile
from streamd.archive.walker import Walker
from streamd.codecs.attachments import Need
from streamd.daemon.forwarding.receiver import _Site
from streamd.daemon.forwarding.wire import Piece, Place, Receipt, Shipment, Upload
from streamd.daemon.journal.open_archive import OpenArchive
from streamd.daemon.journal.stream import Stream
from streamd.sdk import StreamdError


def _seeds() -> Iterator[Shipment]:
    upload = Upload(Need("model", "a.model", bytes(16)), 0, b"model", None)
    for archive in archive_samples.archives().values():
        pieces = [
            Piece("a", Place(0, 0), 0, data=archive[:90]),
            Piece("a", Place(0, 90), 0, data=archive[90:], closes=True),
            Piece("a", Place(1, 0), 3, data=archive[:-6]),
        ]
        yield Shipment("sender", 1.0, pieces, upload)


def _receive(store: Path, shipment: Shipment) -> None:
    shutil.rmtree(store, ignore_errors=True)
    stream = Stream(1, "site/a", False, OpenArchive(store, "site/a"))
    try:
        _Site(store, "site").take(shipment, dict.fromkeys(range(len(shipment.pieces)), stream), Receipt(""))
    except StreamdError:
        return
    for path in store.glob("site/a/*"):
        with files.opened(path, os.O_RDONLY) as descriptor:
            list(Walker(LocalFile(descriptor), growing=True).steps())


def receive(scratch: Path) -> Target:
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    return Target(Shipment, _seeds, functools.partial(_receive, scratch / "store"))
