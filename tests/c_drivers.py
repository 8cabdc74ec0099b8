"""Builds a codec's kernels with a C driver, for other compilers, CPUs and sanitizers."""

import subprocess
from pathlib import Path

CSRC = Path(__file__).parents[1] / "csrc"

# The compiler, what runs its output, and how many damaged payloads to try.
BUILDS = {
    "NEON": (["aarch64-linux-gnu-gcc", "-O3", "-static"], ["qemu-aarch64"], 0),
    "clang": (["clang", "-O2", "-march=native"], [], 0),
    "sanitizers": (
        ["gcc", "-O1", "-march=native", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
        [],
        40,
    ),
}


FLAGS = "-std=gnu11 -Wall -Wextra -Werror -ffp-contract=off -fno-strict-aliasing -fwrapv -DCPU_PATH=tested"


def build(name, codec, program, folder):
    """The command that runs `tests/plugins/<codec>_driver.c`, and how many damaged payloads it should try."""
    (compiler, *flags), runner, damaged_rounds = BUILDS[name]
    binary = folder / f"{codec}_driver"
    sources = [CSRC / codec / "kernels.c", Path(__file__).parent / "plugins" / f"{codec}_driver.c"]
    command = [program(compiler), *flags, *FLAGS.split(), f"-I{CSRC}", *sources, "-lm", "-o", binary]
    subprocess.run(command, check=True)
    return [*map(program, runner), binary], damaged_rounds
