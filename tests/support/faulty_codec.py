"""A third party's codec that stores bytes as they are and misbehaves when they tell it to, and a source."""

import asyncio
import ctypes
import hashlib
import os
import re
import resource
import signal
import threading
import time
from pathlib import Path

from streamd.sdk import Codec, Coded, Decoder, Encoder, Event, Options, Source, SourceOptions, hookimpl

BARRIER = threading.Barrier(int(os.environ.get("FAULTY_MEETING", 1)))


class FaultyOptions(Options, frozen=True):
    level: str
    rounding: bool = False


def wait_at_gate():
    while not Path(os.environ["FAULTY_GATE"]).exists():
        time.sleep(0.01)


class Plain(Encoder, Decoder):
    def __init__(self, rounding):
        self.rounding = rounding

    def encode(self, chunk):
        if b"WAIT" in chunk:
            wait_at_gate()
        if self.rounding:
            rounded = re.sub(rb"\.\d+", b"", chunk)
            return Coded(rounded, restored=rounded, by_lines=True)
        if b"RAISE" in chunk:
            raise OSError("told to")
        if b"LEAVE" in chunk:
            raise SystemExit
        if b"CRASH" in chunk:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            ctypes.string_at(0)
        if b"KILL" in chunk:
            os.kill(os.getpid(), signal.SIGKILL)
        if b"SLEEP" in chunk:
            time.sleep(1)
        if b"MEET" in chunk:  # goes on once so many chunks are being coded at the same time
            BARRIER.wait(30)
        events = [Event("anomaly", found.start(), "a spike") for found in re.finditer(b"SPIKE", chunk)]
        return Coded(chunk.replace(b"WRONG", b"wrong"), events)

    def decode(self, payload, size):
        return payload

    def schedule(self, tasks, *args):
        return tasks.run(self.encode if len(args) == 1 else self.decode, *args, on=self)


class Faulty(Codec):
    name = "faulty"
    version = 1
    summary = "for tests"
    takes_reference = True

    def preset(self, level):
        return FaultyOptions(level=level, chunk_size=1 << 16)

    def encoder(self, options):
        return Plain(options.rounding)

    decoder = encoder

    def loss(self, options):
        return "decimals" if options.rounding else None

    def with_reference(self, path):
        if b"WAIT" in (content := path.read_bytes()):
            wait_at_gate()
        if b"CRASH" in content:
            os._exit(99)
        return self, hashlib.sha256(content).digest()[:16]

    def memory(self, options, size):
        return min(size, 1 << 20)


@hookimpl
def register_codecs(register):
    register(Faulty())


class CountingOptions(SourceOptions, frozen=True):
    to: int


class Counting(Source):
    """Fails after every tenth number."""

    kind = "counting"
    options = CountingOptions

    async def run(self, options, inlet):
        for number in range(int(inlet.cursor() or 0) + 1, options.to + 1):
            await inlet.publish("../numbers", [b"%d" % number], cursor=b"%d" % number)
            if not number % 10:
                raise ValueError("told to")
        await inlet.append("end", b"done"[inlet.size("end") :])
        await asyncio.Event().wait()


@hookimpl
def register_sources(register):
    register(Counting())
