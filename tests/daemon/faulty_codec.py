"""A third party's codec that stores bytes as they are, and misbehaves when they tell it to."""

import os
import time
from pathlib import Path

from streamd.sdk import Codec, Coded, Decoder, Encoder, Options, hookimpl


class FaultyOptions(Options, frozen=True):
    level: str


class Plain(Encoder, Decoder):
    def encode(self, chunk):
        while b"WAIT" in chunk and not Path(os.environ["FAULTY_GATE"]).exists():
            time.sleep(0.01)
        if b"RAISE" in chunk:
            raise OSError("told to")
        if b"CRASH" in chunk:
            os._exit(99)
        return Coded(chunk.replace(b"WRONG", b"wrong"))

    def decode(self, payload, size):
        return payload

    def schedule(self, tasks, *args):
        return tasks.run(self.encode if len(args) == 1 else self.decode, *args, on=self)


class Faulty(Codec):
    name = "faulty"
    version = 1
    summary = "for tests"

    def preset(self, level):
        return FaultyOptions(level=level, chunk_size=1 << 16)

    def encoder(self, options):
        return Plain()

    decoder = encoder

    def memory(self, options, size):
        return min(size, 1 << 20)


@hookimpl
def register_codecs(register):
    register(Faulty())
