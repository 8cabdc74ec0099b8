"""Configs and looks into a store that the daemon's tests share."""

import contextlib
import io
import os
import sqlite3

from harness import wait_for
from streamd.archive.reader import read_records
from streamd.archive.records import Header

HTTP = '[[http]]\nurl = "127.0.0.1:0"\n'
EAGER = HTTP + '[packer]\nflush_after = "10ms"\n'
LOGS = 'include = ["*.log"]'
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


def watching(watch="", packer="", settle="100ms"):
    """A config that follows the folder "run" with little delay."""
    source = f'[[watch]]\npath = "run"\npoll = "20ms"\nsettle = "{settle}"\n{watch}'
    return f'{source}\n[packer]\nflush_after = "20ms"\n{packer}'


def append(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(data)


def stored(daemon, content, stream="run"):
    wait_for(lambda: daemon.read(stream) == content, f"{len(content)} bytes in {stream}")


def waiting(daemon):
    """The watched files that the journal has as seen and not packed."""
    with journal(daemon) as database:
        return {path.decode() for (path,) in database.execute("SELECT path FROM unstored")}


def flip(path, share=0.5):
    """Damage a file, and leave its size and its time."""
    data, before = bytearray(path.read_bytes()), path.stat()
    data[int(len(data) * share)] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
