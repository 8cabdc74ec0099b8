"""Configs and looks into a store that the daemon's tests share."""

import contextlib
import io
import sqlite3

from harness import wait_for
from streamd.archive.reader import read_records
from streamd.archive.records import Header

HTTP = '[[http]]\nurl = "127.0.0.1:0"\n'
EAGER = HTTP + '[packer]\nflush_after = "10ms"\n'
FAULTY = '[[route]]\nmatch = "*"\ncodec = "faulty"\n'
ZSTD = '[[route]]\nmatch = "*"\ncodec = "zstd"\n'


def headers(daemon, stream="a"):
    data = b"".join(path.read_bytes() for path in daemon.archives(f"{stream}/*.smd"))
    return [record for record in read_records(io.BytesIO(data).read) if isinstance(record, Header)]


def journal(daemon):
    return contextlib.closing(sqlite3.connect(daemon.store / ".streamd" / "journal.db"))


def archived(daemon, size, stream="a"):
    """Wait until the journal knows that the stream's archives have `size` bytes."""
    with journal(daemon) as database:
        query = "SELECT archived FROM streams WHERE name = ?"
        wait_for(lambda: database.execute(query, [stream]).fetchall() == [(size,)], f"{size} archived bytes")


def health(daemon):
    return daemon.request("GET", "/healthz")
