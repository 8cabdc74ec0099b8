"""Runs every target on its seeds and on seeded mutations of them, with no fuzzer and no sanitizer."""

import functools
import sys
import tempfile
from pathlib import Path
from random import Random

import msgspec
from mutation import mutate
from targets import TARGETS


def _change_bytes(dice: Random, data: bytes) -> bytes:
    at = dice.randint(0, len(data))
    return data[:at] + dice.randbytes(dice.randint(0, 2)) + data[at + dice.randint(0, 2) :]


def main(mutations: int) -> None:
    for name, entry in TARGETS.items():
        with tempfile.TemporaryDirectory() as scratch:
            target, dice = entry.make(Path(scratch)), Random(0)
            seeds = [msgspec.msgpack.encode(seed) for seed in target.seeds()]
            for seed in seeds:
                target.check(msgspec.msgpack.decode(seed, type=target.kind))
            for seed in dice.choices(seeds, k=mutations):
                mutate(case := msgspec.msgpack.decode(seed), dice, functools.partial(_change_bytes, dice))
                target.run(msgspec.msgpack.encode(case))
        print(f"{name}: {len(seeds)} seeds, {mutations} mutations")


if __name__ == "__main__":
    main(int(sys.argv[1]))
